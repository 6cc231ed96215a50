"""Per-frame features that do not depend on the position, rotation or scale of the image."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
from scipy.spatial import ConvexHull, QhullError

from vidrift.pose.skeleton import Skeleton
from vidrift.pose.tracks import PoseTracks

MAX_PAIRS = 100  # of points, within one individual or between two
MAX_MAGNITUDE = 1000.0
MIN_SPEED = 0.1  # in body lengths per second: below it, the tracker's jitter dominates
MIN_DISTANCE, MIN_POSTURE_DISTANCE = 0.1, 0.02  # in body lengths

Paths = np.ndarray  # (points, frames) complex positions, in body lengths


def compute_features(tracks: PoseTracks, skeleton: Skeleton, fps: float) -> np.ndarray:
    """Return (frames, channels) float16 features: each individual's, and then each pair's.

    Features of a point that is never tracked in this file are 0.

    Raises:
        VidriftError: If `tracks` lacks points of `skeleton`, or has another number of individuals.
    """
    body_columns, static_columns = skeleton.find_columns(tracks.path, tracks.keys)
    bodies = [np.array(list(map(tracks.fill_point, columns))) for columns in body_columns]
    landmarks = np.array([_locate_static_point(tracks, index) for index in static_columns])
    body_length = _measure_body_length(bodies)
    bodies = [body / body_length for body in bodies]

    def iter_channels() -> Iterator[np.ndarray]:
        for body, columns in zip(bodies, body_columns, strict=True):
            yield from _iter_posture(body)
            yield from _iter_motion(body, fps)
            # Occlusion is informative: a rearing or grooming animal hides some of its points.
            yield from -np.log(1.01 - tracks.confidences[:, columns].T)
            yield from _iter_scene_distances(body, landmarks / body_length)
        for first, second in combinations(bodies, 2):
            yield from _iter_social_distances(first, second, fps)

    channels = (np.nan_to_num(c).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE) for c in iter_channels())
    return np.column_stack([channel.astype(np.float16) for channel in channels])


def _locate_static_point(tracks: PoseTracks, index: int) -> complex:
    path = tracks.fill_point(index)
    return complex(np.median(path.real), np.median(path.imag))


def _select_tracked(body: Paths) -> Paths:
    """Return the points that have coordinates, or all points if none has."""
    is_tracked = np.isfinite(body[:, 0])
    return body[is_tracked] if is_tracked.any() else body


def _compute_centroid(body: Paths) -> np.ndarray:
    return _select_tracked(body).mean(0)


def _measure_body_length(bodies: Sequence[Paths]) -> float:
    """Return the median diameter of the animals or, for single points, the spread of their path."""
    tracked = [body for body in map(_select_tracked, bodies) if np.isfinite(body[0, 0])]
    if not tracked:
        return 1.0
    radii = [np.abs(body - body.mean(0)).max(0) for body in tracked]
    return float(2 * np.median(radii) or np.std(np.concatenate(tracked)) or 1)


def _limit_pairs(pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    count = min(len(pairs), MAX_PAIRS)
    return [pairs[index * len(pairs) // count] for index in range(count)]


def _iter_posture(body: Paths) -> Iterator[np.ndarray]:
    """Yield the log distances between points."""
    for first, second in _limit_pairs(list(combinations(range(len(body)), 2))):
        yield np.log(np.abs(body[first] - body[second]) + MIN_POSTURE_DISTANCE)


def _differentiate(values: np.ndarray) -> np.ndarray:
    return np.gradient(values) if len(values) > 1 else np.zeros_like(values)


def _iter_motion(body: Paths, fps: float) -> Iterator[np.ndarray]:
    """Yield each point's speed, acceleration, speed relative to the body, and outward speed.

    The last is along the line from the centroid, so its sign tells forward from backward.
    """
    centroid = _compute_centroid(body)
    body_velocity = fps * _differentiate(centroid)
    for path in body:
        velocity = fps * _differentiate(path)
        for vectors in (velocity, _differentiate(velocity), velocity - body_velocity):
            yield np.log(np.abs(vectors) + MIN_SPEED)
        offsets = path - centroid
        directions = offsets * (1 / (np.abs(offsets) + MIN_POSTURE_DISTANCE))  # NaN if untracked
        yield np.arcsinh((velocity * directions.conj()).real / MIN_SPEED)


def _iter_scene_distances(body: Paths, landmarks: np.ndarray) -> Iterator[np.ndarray]:
    """Yield distances to the static points, and to the outline of the area that they span."""
    if not len(landmarks):
        return
    centroid = _compute_centroid(body)
    yield from (np.abs(centroid - landmark) for landmark in landmarks)
    edges = _find_outline(landmarks)
    for path in body:
        nearest = np.fmin.reduce([np.abs(path - landmark) for landmark in landmarks])
        yield np.log(nearest + MIN_DISTANCE)
        if len(landmarks) > 2:
            depths = [-(x * path.real + y * path.imag + offset) for x, y, offset in edges]
            yield np.arcsinh(np.min(depths, 0) / MIN_DISTANCE)


def _find_outline(landmarks: np.ndarray) -> np.ndarray:
    """Return the (edges, 3) outward normals and offsets of the convex hull, or zeros if flat."""
    known = landmarks[np.isfinite(landmarks)]
    try:
        return ConvexHull(np.column_stack([known.real, known.imag])).equations
    except (QhullError, ValueError):
        return np.zeros((1, 3))


def _iter_social_distances(first: Paths, second: Paths, fps: float) -> Iterator[np.ndarray]:
    """Yield the log distances between two animals' points, and the speed at which they separate."""
    for row, column in _limit_pairs(list(np.ndindex(len(first), len(second)))):
        yield np.log(np.abs(first[row] - second[column]) + MIN_DISTANCE)
    distances = np.abs(_compute_centroid(first) - _compute_centroid(second))
    yield np.arcsinh(fps * _differentiate(distances) / MIN_SPEED)
