"""Kills an extraction at random times, resumes it each time, and compares the caches.

python -m benchmarks.kills [--kills 50]
"""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import vidrift
from benchmarks.measure import profile_command
from vidrift.demo import render_dataset

# Small shards are written frequently, so that many kills interrupt a write.
SMALL_SHARDS_SCRIPT = """
from unittest.mock import patch
from vidrift.cli import main
with patch("vidrift.cache.writer.SHARD_BYTES", 20_000):
    main()
"""
EXTRACT_OPTIONS = {"backbone": "resnet18", "size": 64, "every": 1}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    kill_count, rng = parser.parse_args().kills, random.Random(0)
    with tempfile.TemporaryDirectory() as temporary_directory:
        videos = render_dataset(Path(temporary_directory, "videos"), 5)
        cache_directory = Path(temporary_directory, "features")
        command = [sys.executable, "-c", SMALL_SHARDS_SCRIPT, "extract", videos]
        command += [f"--{key}={value}" for key, value in EXTRACT_OPTIONS.items()]
        command += ["--cache", cache_directory]
        profile_command(command)
        expected = dict(vidrift.open_cache(cache_directory))
        timed_cache = vidrift.extract(videos, Path(temporary_directory, "timed"), **EXTRACT_OPTIONS)
        identical_count, remaining_steps = 0, []
        for _ in range(kill_count):
            shutil.rmtree(cache_directory)
            process = subprocess.Popen(
                command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
            while not cache_directory.exists():  # nothing is written before this
                time.sleep(0.001)
            time.sleep(rng.uniform(0, timed_cache.extraction.seconds))
            process.kill()
            process.wait()
            cache = vidrift.extract(videos, cache_directory, **EXTRACT_OPTIONS)
            remaining_steps.append(cache.extraction.steps)
            identical_count += all(
                np.array_equal(cache[name], steps) for name, steps in expected.items()
            )
    print(f"{identical_count} of {kill_count} resumed caches are bit-identical to the reference.")
    step_count = sum(map(len, expected.values()))
    print(f"Remaining: {min(remaining_steps)} to {max(remaining_steps)} of {step_count} steps.")


if __name__ == "__main__":
    main()
