"""`predict` on one clip with the `fast` preset, start-up included: a run and its exported model.

python -m benchmarks.prediction [--baseline COMMIT] [--clips N] [--rounds N]

A baseline commit extracts and trains its own run, on the same clips.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.measure import (
    DATA_DIRECTORY,
    ROOT,
    build_command,
    export_source,
    measure_interleaved,
    measure_seconds,
)

MAX_CLIPS = 48  # two classes


def run_command(source: Path, directory: Path, *arguments: object) -> None:
    environment = os.environ | {"PYTHONPATH": str(source / "pipeline")}
    command = build_command(*arguments)
    subprocess.run(command, cwd=directory, env=environment, check=True, capture_output=True)


def train_run(source: Path, directory: Path, labels_path: Path) -> None:
    """Write `directory`/run with the code in `source`, which is compiled as pip would do."""
    subprocess.run([sys.executable, "-m", "compileall", "-q", source / "pipeline"], check=True)
    run_command(source, directory, "extract", labels_path, "--preset", "fast")
    run_command(source, directory, "train", "--out", "run")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", metavar="COMMIT")
    parser.add_argument("--clips", type=int, default=MAX_CLIPS)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    new_clip, *clips = sorted(DATA_DIRECTORY.glob("workouts/*/*.avi"))
    clips = clips[: MAX_CLIPS : max(MAX_CLIPS // arguments.clips, 1)]
    rows = [f"{clip},{clip.parent.name}" for clip in clips]
    with tempfile.TemporaryDirectory() as temporary_directory:
        current, baseline = (Path(temporary_directory, name) for name in ("current", "baseline"))
        current.mkdir()
        labels_path = current / "labels.csv"
        labels_path.write_text("\n".join(["path,label", *rows]))
        variants = {"run": (ROOT, current, "run"), "exported model": (ROOT, current, "model.onnx")}
        if arguments.baseline:
            baseline.mkdir()
            export_source(arguments.baseline, baseline)
            train_run(baseline, baseline, labels_path)
            variants = {f"run, {arguments.baseline}": (baseline, baseline, "run"), **variants}
        train_run(ROOT, current, labels_path)
        run_command(ROOT, current, "onnx", "run", "model.onnx", "--with-backbone")
        measurements = {
            name: partial(measure_seconds, run_command, source, path, "predict", model, new_clip)
            for name, (source, path, model) in variants.items()
        }
        seconds = measure_interleaved(measurements, arguments.rounds)
    reference = next(iter(seconds.values()))
    for name, value in seconds.items():
        print(f"  {name:<26}{value:7.2f} s{reference / value:7.1f}x")


if __name__ == "__main__":
    main()
