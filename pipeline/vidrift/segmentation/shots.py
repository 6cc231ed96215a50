"""Detects shot boundaries in edited video from its features.

A head that was trained on single clips mistakes a cut for motion, so no window may span one.
"""

import math

import numpy as np
from scipy.ndimage import maximum_filter

from vidrift.cache import Sequences

MIN_DISTANCE = 0.1  # cosine distance between consecutive steps
MIN_RATIO = 1.5  # to the largest distance nearby: fast motion is not a cut
NEIGHBORHOOD_STEPS = 3
BLOCK_VALUES = 2**23


def find_cuts(recording: Sequences) -> np.ndarray:
    """Return the indices of the steps that start a new shot, in the only clip of `recording`."""
    length, block = recording.lengths[0], max(BLOCK_VALUES // math.prod(recording.step_shape), 1)
    distances = np.zeros(length)  # from the step before
    for start in range(1, length, block):
        rows = np.arange(start - 1, min(start + block, length))
        steps = recording.read(0, rows).reshape(len(rows), -1).astype(np.float32)
        steps /= np.linalg.norm(steps, axis=1, keepdims=True).clip(1e-12)
        distances[rows[1:]] = 1 - (steps[1:] * steps[:-1]).sum(1)
    footprint = np.arange(-NEIGHBORHOOD_STEPS, NEIGHBORHOOD_STEPS + 1) != 0
    local_maxima = maximum_filter(distances, footprint=footprint, mode="constant")
    return np.flatnonzero(distances > np.maximum(MIN_RATIO * local_maxima, MIN_DISTANCE))
