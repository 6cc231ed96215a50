"""Interleaved timing of variants, and time and memory profiles of commands."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).resolve().parents[1]
DATA_DIRECTORY = ROOT.parent / "shared" / "data"


def export_source(commit: str, output_directory: Path) -> None:
    """Write the `pipeline` directory of `commit` into `output_directory`."""
    archive = subprocess.check_output(["git", "archive", commit, "pipeline"], cwd=ROOT)
    subprocess.run(["tar", "x"], input=archive, cwd=output_directory, check=True)


def measure_seconds(function: Callable[..., object], *args: object, **kwargs: object) -> float:
    start = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start


def measure_interleaved(
    variants: dict[str, Callable[[], float]], rounds: int = 3
) -> dict[str, float]:
    """Return each variant's median result. Runs are interleaved, so load affects all equally."""
    results: dict[str, list[float]] = {name: [] for name in variants}
    for _ in range(rounds):
        for name, measure in variants.items():
            time.sleep(0.3)  # the previous variant's idle threads spin-wait briefly
            results[name].append(measure())
    return {name: statistics.median(values) for name, values in results.items()}


def print_rates(title: str, rates: dict[str, float], unit: str) -> None:
    """Print each rate, and its ratio to the first."""
    print(title)
    baseline = next(iter(rates.values()))
    for name, rate in rates.items():
        print(f"  {name:<36}{rate:12,.1f} {unit}{rate / baseline:7.1f}x", flush=True)


class CommandProfile(NamedTuple):
    seconds: float
    memory_gb: list[float]  # samples of the total RSS of the process and its descendants
    stdout: str

    def __str__(self) -> str:
        return f"{self.seconds:7.1f} s, peak {max(self.memory_gb, default=0):5.2f} GB"


def build_command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "vidrift", *map(str, arguments)]


def profile_command(command: list[str], cwd: Path | None = None) -> CommandProfile:
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start, memory_gb = time.perf_counter(), []
        process = psutil.Popen(command, stdout=stdout, stderr=stderr, cwd=cwd)
        while process.poll() is None:
            with suppress(psutil.Error):
                process_tree = [process, *process.children(recursive=True)]
                memory_gb.append(sum(member.memory_info().rss for member in process_tree) / 1e9)
            with suppress(psutil.TimeoutExpired):
                process.wait(0.1)
        seconds = time.perf_counter() - start
        stdout.seek(0), stderr.seek(0)
        if process.wait():
            raise subprocess.SubprocessError(f"{command} failed:\n{stderr.read()}")
        return CommandProfile(seconds, memory_gb, stdout.read())
