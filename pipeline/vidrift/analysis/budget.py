"""The time budget of a recording: how much of each class it has in each time bin."""

import math
from typing import NamedTuple

import numpy as np

from vidrift.analysis.recording import Recording
from vidrift.segmentation.spans import DIGITS, measure_overlaps

MEASURES = ("seconds", "fraction", "bouts", "mean_bout_seconds", "latency")


class Budget(NamedTuple):
    """One class in each time bin. An undefined value is NaN, as all are without scored time."""

    seconds: np.ndarray
    fraction: np.ndarray  # of the scored time
    bouts: np.ndarray  # that start in the bin
    mean_bout_seconds: np.ndarray  # the full length of those bouts
    latency: np.ndarray  # from the start of the bin to the first of them


def count_bins(recording: Recording, bin_seconds: float | None) -> int:
    return max(math.ceil(round(recording.end / bin_seconds, DIGITS)), 1) if bin_seconds else 1


def make_bins(recording: Recording, bin_seconds: float | None) -> np.ndarray:
    """Return (bins, 2) seconds from 0 to the recording's end. By default there is one bin."""
    starts = (np.arange(count_bins(recording, bin_seconds)) * (bin_seconds or 0.0)).round(DIGITS)
    return np.column_stack([starts, np.append(starts[1:], recording.end)])


def compute_budget(recording: Recording, label: str, bins: np.ndarray) -> Budget:
    spans = recording.labels.get_bouts(label)
    scored_seconds = measure_overlaps(recording.labels.scored, bins)
    seconds = np.where(scored_seconds > 0, measure_overlaps(spans, bins), np.nan)
    first, stop = spans[:, 0].searchsorted(bins).T
    counts = np.where(scored_seconds > 0, stop - first, np.nan)
    cumulative_seconds = np.append(0, np.diff(spans).cumsum())
    bout_seconds = cumulative_seconds[stop] - cumulative_seconds[first]
    latencies = np.append(spans[:, 0], np.nan)[first] - bins[:, 0]
    return Budget(
        seconds=seconds,
        fraction=seconds / scored_seconds,
        bouts=counts,
        mean_bout_seconds=bout_seconds / np.where(counts > 0, counts, np.nan),
        latency=np.where(counts > 0, latencies, np.nan),
    )
