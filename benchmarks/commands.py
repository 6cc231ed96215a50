"""Time and memory of the common commands on the workouts data set, and the time of each head.

python -m benchmarks.commands [CACHE]
"""

import sys
import tempfile
from pathlib import Path

import vidrift
from benchmarks.measure import DATA_DIRECTORY, build_command, measure_seconds, profile_command
from vidrift.heads import HEADS


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory, labels_path = Path(temporary_directory), DATA_DIRECTORY / "workouts.csv"
        cache = Path(sys.argv[1]).resolve() if sys.argv[1:] else output_directory / "features"
        clip = min(DATA_DIRECTORY.glob("workouts/*/*.avi"))
        commands = {
            "--help": ["--help"],
            "extract": ["extract", labels_path, "--cache", cache],
            "extract, fully cached": ["extract", labels_path, "--cache", cache],
            "info": ["info", cache],
            "train --head esn-ridge": ["train", "--cache", cache, "--head", "esn-ridge"],
            "train --head auto": ["train", "--cache", cache, "--head", "auto"],
            "train": ["train", "--cache", cache, "--out", "run"],
            "predict, one clip": ["predict", "run", clip, "--cache", "empty-cache"],
            "predict, the cache": ["predict", "run", cache],
            "report": ["report", "run"],
        }
        for title, arguments in commands.items():
            profile = profile_command(build_command(*arguments), output_directory)
            print(f"  {title:<26}{profile}", flush=True)
        print("vidrift.train: five folds, the refit and the report")
        for head in HEADS:
            seconds = measure_seconds(vidrift.train, cache, head, out=output_directory / head)
            score = vidrift.open_run(output_directory / head).results[0]["mean"]
            print(f"  {head:<26}{seconds:7.1f} s, accuracy {100 * score:.1f}", flush=True)


if __name__ == "__main__":
    main()
