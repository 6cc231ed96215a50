"""The points of one recording, independent of the file format."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

MIN_RELATIVE_CONFIDENCE = 0.6

PointKey = tuple[str, str]  # the names of the individual and of the point
SCENE = "single"  # DeepLabCut's individual for points that belong to no animal


@dataclass(frozen=True)
class PoseTracks:
    """A file's tracks. Missing coordinates are NaN."""

    path: str
    keys: list[PointKey]
    coordinates: np.ndarray  # (frames, points, 2)
    confidences: np.ndarray  # (frames, points), from 0 to 1

    @cached_property
    def is_reliable(self) -> np.ndarray:
        """The (frames, points) mask of the coordinates that are used as they are.

        Trackers scale their confidences differently, so the threshold is relative to the 90th
        percentile of the file's.
        """
        is_present = np.isfinite(self.coordinates).all(2)
        if not is_present.any():
            return is_present
        threshold = MIN_RELATIVE_CONFIDENCE * np.quantile(self.confidences[is_present], 0.9)
        return is_present & (self.confidences >= threshold)

    def fill_point(self, index: int) -> np.ndarray:
        """Return a point's path as x + iy, interpolated where it is unreliable, or all NaN."""
        known = np.flatnonzero(self.is_reliable[:, index])
        frames = np.arange(len(self.coordinates))
        if not len(known):
            return np.full(len(frames), complex(np.nan, np.nan), np.complex64)
        positions = self.coordinates[known, index] @ np.array([1, 1j])
        return np.interp(frames, known, positions).astype(np.complex64)
