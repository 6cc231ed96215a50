"""Default `vidrift train` against another commit: wall time with start-up, and each head's score.

python -m benchmarks.training [--cache features] [--baseline deca0f9] [--rounds 1]

The cache must be one that the baseline can open. By default, the baseline extracts the workouts.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.measure import DATA_DIRECTORY, ROOT, export_source, measure_interleaved


def run_command(source_root: Path, directory: Path, *arguments: object) -> str:
    environment = os.environ | {"PYTHONPATH": str(source_root / "pipeline")}
    command = [sys.executable, "-m", "vidrift", *map(str, arguments)]
    return subprocess.run(
        command, cwd=directory, env=environment, check=True, capture_output=True, text=True
    ).stdout


def measure_training(source_root: Path, directory: Path, scores: dict[str, float]) -> float:
    """Time a first `train` on a copy of the cache, and record each head's score in `scores`."""
    with tempfile.TemporaryDirectory(dir=directory) as scratch:
        ignored = shutil.ignore_patterns("summaries")  # which older commits store and reuse
        shutil.copytree(directory / "features", Path(scratch, "features"), ignore=ignored)
        start = time.perf_counter()
        output = run_command(source_root, Path(scratch), "train", "--json")
        seconds = time.perf_counter() - start
    scores.update((result["head"], result["mean"]) for result in json.loads(output)["results"])
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path)
    parser.add_argument("--baseline", default="deca0f9")
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        export_source(options.baseline, directory)
        if options.cache:
            shutil.copytree(options.cache, directory / "features")
        else:
            run_command(directory, directory, "extract", DATA_DIRECTORY / "workouts.csv")
        roots = {options.baseline: directory, "this tree": ROOT}
        for root in roots.values():  # an installed package has its bytecode
            subprocess.run(
                [sys.executable, "-m", "compileall", "-q", root / "pipeline"], check=True
            )
        run_command(ROOT, directory, "train", "--head", "sum")  # warms the page cache
        scores: dict[str, dict[str, float]] = {name: {} for name in roots}
        variants = {
            name: partial(measure_training, root, directory, scores[name])
            for name, root in roots.items()
        }
        seconds = measure_interleaved(variants, options.rounds)
    for name, elapsed in seconds.items():
        heads = ", ".join(f"{head} {100 * score:.1f}" for head, score in scores[name].items())
        print(f"{name:<12}{elapsed:6.1f} s{seconds[options.baseline] / elapsed:6.2f}x   {heads}")


if __name__ == "__main__":
    main()
