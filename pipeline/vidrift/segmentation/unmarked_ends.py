"""The time before a recording's first row and after its last, which may not have been labelled."""

from collections.abc import Sequence

import numpy as np

EXHAUSTIVE_FORMATS = ("frame-table", "frame-list", "cvat")  # they mark all unwatched time
# An unmarked start or end is ambiguous if it is longer than each of these.
MAX_PAUSE_RATIO, MAX_END_FRACTION, MAX_END_SECONDS = 2, 0.1, 15


def list_unmarked_ends(marked: np.ndarray, duration: float) -> np.ndarray:
    """Return the (2, 2) spans before and after the sorted `marked` spans. Either may be empty."""
    return np.array([[0, marked[0, 0]], [marked[-1, 1], duration]]).clip(max=duration)


def find_longest_pause(marked_spans: Sequence[np.ndarray]) -> float:
    return max(((m[1:, 0] - m[:-1, 1]).max(initial=0) for m in marked_spans), default=0)


def find_ambiguous_ends(marked: np.ndarray, duration: float, longest_pause: float) -> np.ndarray:
    """Return the unmarked ends that are too long to be a pause between events."""
    limit = max(MAX_PAUSE_RATIO * longest_pause, MAX_END_SECONDS, MAX_END_FRACTION * duration)
    ends = list_unmarked_ends(marked, duration)
    return ends[np.diff(ends)[:, 0] > limit]
