"""Set operations on time. `Spans` are (spans, 2) seconds: sorted, and separated by gaps."""

from collections.abc import Sequence

import numpy as np

type Spans = np.ndarray

DIGITS = 6  # times are rounded to microseconds, so that shifted boundaries stay equal
EMPTY: Spans = np.empty((0, 2))


def merge_spans(*parts: np.ndarray | Sequence[Sequence[float]]) -> Spans:
    """Return the union of (start, end) pairs in any order."""
    spans = np.concatenate([EMPTY, *(np.reshape(part, (-1, 2)) for part in parts)]).round(DIGITS)
    spans = spans[spans[:, 0] < spans[:, 1]]
    if len(spans) < 2:
        return spans
    starts, ends = np.sort(spans, axis=0).T
    is_gap = starts[1:] > ends[:-1]
    return np.column_stack([starts[np.append(True, is_gap)], ends[np.append(is_gap, True)]])


def intersect_spans(first: Spans, second: Spans) -> Spans:
    spans = np.concatenate([first, second])
    # Two spans overlap from each start to the end that precedes it in sorted order.
    overlaps = np.column_stack([np.sort(spans[:, 0])[1:], np.sort(spans[:, 1])[:-1]])
    return overlaps[overlaps[:, 0] < overlaps[:, 1]]


def subtract_spans(first: Spans, second: Spans) -> Spans:
    complement = np.concatenate([[-np.inf], second.ravel(), [np.inf]]).reshape(-1, 2)
    return intersect_spans(first, complement)


def sum_seconds(spans: Spans) -> float:
    return float(np.diff(spans).sum())


def measure_overlaps(spans: Spans, windows: np.ndarray) -> np.ndarray:
    """Return the seconds of finite `spans` within each of the (windows, 2) `windows`."""
    if not len(spans):
        return np.zeros(len(windows))
    cumulative_seconds = np.append(0, np.diff(spans).cumsum()).repeat(2)[1:-1]
    return np.diff(np.interp(windows, spans.ravel(), cumulative_seconds))[:, 0]
