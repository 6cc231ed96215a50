"""Presentation times of frames, and the repair of missing or inconsistent timestamps."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from vidrift.recipe import Span

# In seconds. Many containers round timestamps to milliseconds.
START_TOLERANCE = 0.001_001
_END_TOLERANCE = 0.002  # the end is a rounded timestamp plus a rounded duration
MAX_FORWARD_GAP = 3600.0  # a longer gap is a discontinuity, in formats that allow those
_MAX_BACKWARD_GAP = 0.25  # a longer step backwards is a discontinuity in any format
_MAX_REORDER_GAP = 1.0


@dataclass(frozen=True)
class FrameTimestamps:
    times: np.ndarray  # (frames,) increasing seconds on a player's time base, to six decimals
    duration: float

    @classmethod
    def from_seconds(
        cls, seconds: np.ndarray, last_frame_duration: float, start_time: float = 0.0
    ) -> Self:
        """Shift `seconds` so that the first frame is at `start_time`."""
        times = np.round(seconds - seconds[0] + start_time, 6)
        return cls(times, round(float(times[-1]) + last_frame_duration, 6))

    @cached_property
    def _display_starts(self) -> np.ndarray:
        """The time from which each frame counts as displayed."""
        return self.times - np.minimum(START_TOLERANCE, np.diff(self.times, prepend=-np.inf) / 2)

    def find_frames_at(self, seconds: np.ndarray | float) -> np.ndarray:
        """Return the index of the frame that is displayed at each time, or 0 before the first."""
        return np.asarray(self._display_starts[1:].searchsorted(seconds, side="right"))

    def clip_interval(self, interval: Span | None) -> Span:
        """Return the part of `interval` from the first frame on, or all of it if there is none."""
        (start, end), first_time = interval or (0.0, math.inf), float(self.times[0])
        return max(start, first_time) if end > first_time else start, end

    def find_last_frame_before(self, seconds: float) -> int:
        if seconds >= self.duration:
            return len(self.times) - 1
        return int(np.searchsorted(self.times, seconds - START_TOLERANCE)) - 1

    @property
    def grid_end(self) -> float:
        """The exclusive upper bound of step positions."""
        return self.duration - min(_END_TOLERANCE, (self.duration - float(self.times[-1])) / 2)


def select_timestamps(preferred: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    """Return the timestamp series with the fewest order violations. NaN marks a missing value.

    The decoder always outputs frames in presentation order. If neither series is increasing, the
    muxer has assigned valid timestamps to the wrong frames, and sorting repairs that.
    """
    is_reordered = (np.diff(preferred) > -_MAX_REORDER_GAP).all()
    repaired = np.sort(preferred) if is_reordered else preferred
    return min(preferred, fallback, repaired, key=_count_order_violations)


def _count_order_violations(timestamps: np.ndarray) -> float:
    present = timestamps[~np.isnan(timestamps)]
    return float((np.diff(present) <= 0).sum()) if len(present) else np.inf


class TimestampNormalizer:
    """Maps timestamps that may be NaN, repeated or discontinuous to increasing seconds from 0."""

    def __init__(self, frame_rate: float, allows_discontinuities: bool) -> None:
        self._frame_interval = 1 / frame_rate
        self._max_gap = MAX_FORWARD_GAP if allows_discontinuities else math.inf
        self._origin, self._time = math.nan, -self._frame_interval

    def normalize_timestamp(self, timestamp: float) -> float:
        gap = timestamp - self._origin - self._time  # NaN without a timestamp or an origin
        if -_MAX_BACKWARD_GAP < gap < self._max_gap:
            self._time += gap if gap > 0 else self._frame_interval / 16
        else:
            self._time += self._frame_interval
            if not math.isnan(timestamp):
                self._origin = timestamp - self._time
        return self._time
