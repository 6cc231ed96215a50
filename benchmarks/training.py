"""`vidrift train` and `predict` against another commit, idle and beside a busy process.

python -m benchmarks.training [--cache features] [--baseline cab2018]

The cache must be one that the baseline can open: by default, the baseline extracts the workouts.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import DATA_DIRECTORY, ROOT, export_source


def time_command(source_root, directory, *arguments):
    environment = os.environ | {"PYTHONPATH": str(source_root / "pipeline")}
    command, start = [sys.executable, "-m", "vidrift", *map(str, arguments)], time.perf_counter()
    subprocess.run(command, cwd=directory, env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path)
    parser.add_argument("--baseline", default="cab2018")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        export_source(options.baseline, directory)
        if options.cache:
            ignored = shutil.ignore_patterns("summaries")
            shutil.copytree(options.cache, directory / "features", ignore=ignored)
        else:
            time_command(directory, directory, "extract", DATA_DIRECTORY / "workouts.csv")
        video = next(DATA_DIRECTORY.glob("hockey/*/*.avi"))
        for root in (directory, ROOT):  # compiles the source
            time_command(root, directory, "train", "--head", "sum", "--out", f"{root.name}-run")
        # Exports the backbone once, as an extraction on this machine would have.
        time_command(ROOT, directory, "predict", f"{directory.name}-run", video)
        rows = {
            "train": ["train"],
            "train --head auto, again": ["train", "--head", "auto"],
            "train --head mean": ["train", "--head", "mean"],
            "predict, one new clip": ["predict", f"{directory.name}-run", video],
        }
        seconds = {}
        for title, arguments in rows.items():
            before, after = (
                time_command(root, directory, *arguments) for root in (directory, ROOT)
            )
            print(f"{title:<28}{before:7.1f} s{after:7.1f} s{before / after:6.1f}x", flush=True)
            seconds[title] = after
        for path in list(directory.glob("features/**/summaries")):
            shutil.rmtree(path)
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
            try:
                shared = time_command(ROOT, directory, "train")
            finally:
                busy.kill()
        print(
            f"train beside a busy process: {shared:.1f} s, {shared / seconds['train']:.1f}x slower"
        )


if __name__ == "__main__":
    main()
