"""Synthetic tracks of an animal that rears in a square arena, and writers of track files."""

import numpy as np
import pytest

from vidrift.pose.tracks import PoseTracks

pd = pytest.importorskip("pandas")

FPS = 10
BODY, CORNERS = ["neck", "nose", "tail"], ["corner0", "corner1", "corner2", "corner3"]


def simulate_animal(seed, frame_count=400):
    """Return (frames, 7, 3) x, y and confidence, and the mask of the frames in which it rears."""
    rng, time = np.random.default_rng(seed), np.arange(frame_count)
    is_rearing = (time + rng.integers(50)) % 50 < 15
    center = 200 + 200j + 120 * np.exp(1j * (time / 40 + seed))
    heading = np.exp(1j * time / 17) * np.where(is_rearing, 0.5, 1)
    body = center[:, None] + heading[:, None] * np.array([10, 25, -25])
    points = np.hstack([body, np.tile([0, 400, 400j, 400 + 400j], (frame_count, 1))])
    values = np.stack([points.real, points.imag, np.full(points.shape, 0.95)], 2)
    values[..., :2] += rng.normal(0, 0.3, (*points.shape, 2))
    return values.astype(np.float32), is_rearing


def make_tracks(values, keys=None):
    keys = keys or [("", name) for name in BODY + CORNERS]
    return PoseTracks("a.csv", keys, values[..., :2], values[..., 2])


def make_table(values, keys=None):
    """Return DeepLabCut's data frame. `keys` are (individual, point) pairs, or (point,)."""
    keys = keys or [(name,) for name in BODY + CORNERS]
    names = ["scorer", "individuals", "bodyparts", "coords"]
    columns = pd.MultiIndex.from_tuples(
        [("DLC", *key, axis) for key in keys for axis in ("x", "y", "likelihood")],
        names=names if len(keys[0]) == 2 else [names[0], *names[2:]],
    )
    return pd.DataFrame(values.reshape(len(values), -1).astype(float), columns=columns)
