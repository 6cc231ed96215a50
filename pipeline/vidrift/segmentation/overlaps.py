"""Overlaps between (count, 2) arrays of starts and ends."""

import numpy as np

from vidrift.recipe import Span

MIN_OVERLAP_RATIO = 0.5 - 1e-9  # of the shorter span, for two spans to match


def compute_overlap_ratio(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the overlap of (..., 2) spans as a fraction of the shorter one."""
    start = np.maximum(first[..., 0], second[..., 0])
    overlap = np.minimum(first[..., 1], second[..., 1]) - start
    shorter = np.minimum(np.diff(first), np.diff(second))[..., 0]
    return overlap.clip(0) / shorter.clip(1e-9)


def find_overlapping(spans: np.ndarray, span: Span | np.ndarray) -> slice:
    """Return the range of `spans` that overlap `span`. Their starts and ends must be sorted."""
    return slice(spans[:, 1].searchsorted(span[0], "right"), spans[:, 0].searchsorted(span[1]))
