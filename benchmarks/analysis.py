"""Times `analyze` and `agreement` on 20 recordings of 10 minutes, and at ten times the size.

python -m benchmarks.analysis [--recordings 20]

The command's time includes start-up. `analyze` writes its tables, figures and page.
"""

import argparse
import logging
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import vidrift
from benchmarks.measure import build_command, measure_seconds, profile_command
from vidrift.files import write_csv
from vidrift.segmentation.timeline import find_runs

CLASSES = np.array(["background", "grooming", "supported", "unsupported"])
USUAL_SECONDS, SPAN_SECONDS, BOUT_SECONDS = 600, 6, 2
AUDIT_FRACTION, ERROR_FRACTION = 0.1, 0.15
HEADER = ("path", "label", "start", "end", "source")


def iter_rows(labels: np.ndarray, mask: np.ndarray, source: str) -> Iterator[tuple]:
    """Yield a row for each run of a class in the (recordings, steps) `labels`, within `mask`."""
    for index, (steps, is_included) in enumerate(zip(labels, mask, strict=True)):
        for label in CLASSES:
            for span in (BOUT_SECONDS * find_runs((steps == label) & is_included)).tolist():
                yield f"{index}.mp4", label, *span, source


def write_study(directory: Path, recording_count: int, seconds: int) -> None:
    rng, shape = np.random.default_rng(0), (recording_count, seconds // BOUT_SECONDS)
    true, noise = rng.choice(CLASSES, (2, *shape), p=[0.7, 0.04, 0.16, 0.1])
    predicted = np.where(rng.random(shape) < ERROR_FRACTION, noise, true)
    is_drawn = rng.random((recording_count, seconds // SPAN_SECONDS)) < AUDIT_FRACTION
    is_audited, everything = is_drawn.repeat(SPAN_SECONDS // BOUT_SECONDS, 1), np.ones(shape, bool)
    write_csv(directory / "events.csv", [HEADER, *iter_rows(predicted, everything, "accepted")])
    write_csv(directory / "rater.csv", [HEADER, *iter_rows(true, true != CLASSES[0], "manual")])
    write_csv(directory / "audit.csv", [HEADER, *iter_rows(true, is_audited, "audit")])
    design = [(f"{index}.mp4", "ab"[index % 2]) for index in range(recording_count)]
    write_csv(directory / "design.csv", [("path", "condition"), *design])


def measure_study(directory: Path) -> dict[str, float]:
    events, rater, audit, design = (
        directory / f"{name}.csv" for name in ("events", "rater", "audit", "design")
    )
    out = directory / "out"
    options = ["--design", design, "--labels", audit, "--bin", 60, "--out", out]
    return {
        "vidrift analyze": profile_command(build_command("analyze", events, *options)).seconds,
        "vidrift.analyze": measure_seconds(vidrift.analyze, events, design, audit, bin=60, out=out),
        "vidrift agreement": profile_command(build_command("agreement", events, rater)).seconds,
        "vidrift.agreement": measure_seconds(vidrift.agreement, events, rater),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recordings", type=int, default=20)
    count = parser.parse_args().recordings
    logging.getLogger("vidrift").setLevel(logging.ERROR)
    sizes = {
        "usual": (count, USUAL_SECONDS),
        "10x the recordings": (10 * count, USUAL_SECONDS),
        "10x the length": (count, 10 * USUAL_SECONDS),
    }
    usual: dict[str, float] = {}
    for title, size in sizes.items():
        with TemporaryDirectory() as name:
            write_study(directory := Path(name), *size)
            if not usual:  # keeps the imports out of the first timing
                vidrift.analyze(directory / "events.csv", out=directory / "out")
            timings = measure_study(directory)
        usual = usual or timings
        print(f"{title}: {size[0]:,} recordings of {size[1]:,} s")
        for call, seconds in timings.items():
            print(f"  {call:<20}{seconds:7.2f} s{seconds / usual[call]:6.1f}x", flush=True)


if __name__ == "__main__":
    main()
