"""The subject of one frame, and the feature channels that describe its geometry."""

from typing import NamedTuple

import numpy as np

from vidrift.recipe import Box

GEOMETRY_VALUE_COUNT, THRESHOLD_COUNT = 8, 16
GEOMETRY_CHANNEL_COUNT = GEOMETRY_VALUE_COUNT * THRESHOLD_COUNT
THRESHOLD_SLOPE = 4.0
GEOMETRY_GAIN = 0.08  # a geometry channel's amplitude, relative to the norm of the step's features
MIN_MOTION_FRACTION = 0.001


class Subject(NamedTuple):
    """What `focus="motion"` finds in a frame.

    Attributes:
        box: The region that the backbone receives, or None for the full frame.
        geometry: (GEOMETRY_VALUE_COUNT,) values in 0..1, from `compute_geometry`.
    """

    box: Box | None
    geometry: np.ndarray


def compute_geometry(bounds: np.ndarray, motion_fraction: float) -> np.ndarray:
    """Return the centre, size, top, bottom, shape and log motion, each scaled to 0..1.

    `bounds` is (left, top, right, bottom) as fractions of the frame, and `motion_fraction` is the
    fraction of the frame's pixels that have just changed.
    """
    left, top, right, bottom = bounds
    width, height = right - left, bottom - top
    center = (left + right) / 2, (top + bottom) / 2
    motion = 1 - np.log(max(motion_fraction, MIN_MOTION_FRACTION)) / np.log(MIN_MOTION_FRACTION)
    shape = width / (width + height)
    return np.array([*center, width, height, top, bottom, shape, motion], np.float32)


def prepend_geometry(features: np.ndarray, geometry: np.ndarray) -> np.ndarray:
    """(steps, C, ...) and (steps, values) -> (steps, GEOMETRY_CHANNEL_COUNT + C, ...).

    Each value is encoded by soft thresholds, and scaled with the step's features. It then has
    a useful weight with any backbone, whether or not a head standardizes the channels. The
    channels come first, because text search reads the last ones.
    """
    thresholds = (np.arange(THRESHOLD_COUNT, dtype=np.float32) + 0.5) / THRESHOLD_COUNT
    codes = np.tanh(THRESHOLD_SLOPE * (geometry[:, :, None] - thresholds))
    codes = codes.reshape(len(features), -1, *[1] * (features.ndim - 2))
    norms = np.linalg.norm(features, axis=1, keepdims=True)
    return np.concatenate([GEOMETRY_GAIN * norms * codes, features], 1)
