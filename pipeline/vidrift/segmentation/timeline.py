"""Sliding windows, and the labelled intervals derived from their probabilities."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import scipy  # its subpackages load on first use

from vidrift.datasets import BACKGROUND, Clip
from vidrift.errors import VidriftError, check_number, format_list
from vidrift.segmentation.spans import merge_spans, sum_seconds

logger = logging.getLogger(__name__)

UNFAMILIAR = "unfamiliar"
MIN_SECONDS = 0.01
MAX_SECONDS = 86_400
MAX_WINDOWS = 2_000_000
MAX_HOPS_PER_WINDOW = 1000
TIME_DIGITS = 3  # times are rounded to milliseconds


class Interval(NamedTuple):
    """A labelled span of a timeline, from `start` to `end` seconds."""

    start: float
    end: float
    label: str
    probability: float  # the mean over its windows


@dataclass(frozen=True)
class Timeline:
    """The labelled intervals along one recording.

    Attributes:
        video: The recording's name.
        classes: The model's classes.
        intervals: `Interval(start, end, label, probability)`, sorted by start.
        cells: (cells, 2): the start and end, in seconds, of each step or window's time bin.
        probabilities: (cells, classes). Those of windows are smoothed.
        error: Why the recording could not be read, if so. It then has no intervals.
        trained_on: Whether the model was fitted on this recording, or on a part of it.
        clip: The path and crop box of the recording, unless it could not be read.

    Example:
        >>> timeline = model.timeline("day2.mp4", closed_set=True)
        >>> count, seconds = timeline.totals["spin"]
        >>> seconds / timeline.scored_seconds
    """

    video: str
    classes: list[str] = field(repr=False)
    intervals: list[Interval] = field(default_factory=list)
    cells: np.ndarray = field(default_factory=lambda: np.empty((0, 2)), repr=False)
    probabilities: np.ndarray = field(default_factory=lambda: np.empty(0), repr=False)
    error: str | None = None
    trained_on: bool = False
    clip: Clip | None = field(default=None, repr=False)

    @property
    def unscored_seconds(self) -> float:
        """The time that is unlike the training footage, and therefore has no class."""
        return _sum_durations([item for item in self.intervals if self._is_unscored(item.label)])

    @property
    def scored_spans(self) -> np.ndarray:
        """The (spans, 2) time that the model labelled, background included."""
        return merge_spans([i[:2] for i in self.intervals if not self._is_unscored(i.label)])

    @property
    def scored_seconds(self) -> float:
        """The length of `scored_spans`. The totals of the classes cover only this time."""
        return round(sum_seconds(self.scored_spans), TIME_DIGITS)

    @property
    def totals(self) -> dict[str, tuple[int, float] | tuple[None, None]]:
        """The number of intervals and their seconds, by class, or None if no time was scored."""
        by_label = defaultdict(list, {name: list[Interval]() for name in self.classes})
        for interval in self.intervals:
            by_label[interval.label].append(interval)
        is_scored = self.scored_seconds > 0
        return {
            name: (len(items), _sum_durations(items)) if is_scored or items else (None, None)
            for name, items in by_label.items()
        }

    def _is_unscored(self, label: str) -> bool:
        return label == UNFAMILIAR and label not in self.classes

    def to_json(self) -> dict[str, Any]:
        if self.error:
            return {"video": self.video, "intervals": [], "totals": {}, "error": self.error}
        scored_seconds = self.scored_seconds
        totals = {
            name: {"count": count, "seconds": seconds, "scored_seconds": scored_seconds}
            for name, (count, seconds) in self.totals.items()
        }
        return {
            "video": self.video,
            "intervals": [interval._asdict() for interval in self.intervals],
            "totals": totals,
            "trained_on": self.trained_on,
        }


def _sum_durations(intervals: Sequence[Interval]) -> float:
    return round(math.fsum(item.end - item.start for item in intervals), TIME_DIGITS)


def describe_unscored_time(timelines: Sequence[Timeline]) -> str | None:
    """Name the recordings whose totals omit unfamiliar time, starting with the least scored."""
    incomplete = [timeline for timeline in timelines if timeline.unscored_seconds]
    if not incomplete:
        return None
    incomplete.sort(key=lambda timeline: timeline.scored_seconds / timeline.unscored_seconds)
    descriptions = [
        f"{item.video} ({item.scored_seconds:,.1f} of "
        f"{item.scored_seconds + item.unscored_seconds:,.1f} s scored)"
        for item in incomplete
    ]
    return (
        f"Footage that is unlike the training footage was not scored: {format_list(descriptions)}. "
        "Totals cover only the scored time, and are empty if there is none. Label some of this "
        "footage and train again."
    )


def warn_of_unscored_time(timelines: Sequence[Timeline]) -> None:
    if message := describe_unscored_time(timelines):
        logger.warning(message)


@dataclass(frozen=True)
class Windowing:
    window: float  # seconds
    hop: float

    def __post_init__(self) -> None:
        check_number("`window`", self.window, MIN_SECONDS, MAX_SECONDS)
        min_hop = max(self.window / MAX_HOPS_PER_WINDOW, MIN_SECONDS / 10)
        check_number("`hop`", self.hop, min_hop, MAX_SECONDS)
        if self.hop > self.window:
            raise VidriftError(
                f"`hop={self.hop:g}` exceeds `window={self.window:g}`, so the time between windows "
                "would be skipped. Decrease `hop`."
            )

    @classmethod
    def from_options(cls, window: float | None, hop: float | None) -> Self | None:
        if window is None:
            if hop is not None:
                raise VidriftError("`hop` requires `window`.")
            return None
        check_number("`window`", window, MIN_SECONDS, MAX_SECONDS)
        return cls(window, window / 2 if hop is None else hop)

    def check_count(self, seconds: float) -> None:
        if (count := seconds / self.hop) > MAX_WINDOWS:
            raise VidriftError(
                f"`hop={self.hop:g}` gives {count:,.0f} windows, and the limit is "
                f"{MAX_WINDOWS:,}. Increase `hop`, or process fewer recordings at a time."
            )

    def make_spans(self, start: float, end: float) -> np.ndarray:
        """Return (windows, 2) spans. The last ends at `end`, and a short range is one window."""
        last = max(end - self.window, start)
        starts = np.append(start + self.hop * np.arange(math.ceil((last - start) / self.hop)), last)
        starts = np.unique(starts.round(TIME_DIGITS))
        return np.column_stack([starts, np.minimum(starts + self.window, end).round(TIME_DIGITS)])

    def smooth(self, probabilities: np.ndarray, radius: float | None = None) -> np.ndarray:
        """Smooth (windows, classes) probabilities with a triangular kernel of `radius` seconds.

        The default radius is one window, which weights each neighbour by its overlap.
        """
        hops = (self.window if radius is None else radius) / self.hop
        if hops <= 1:
            return probabilities
        weights = 1 - np.abs(np.arange(-int(hops), int(hops) + 1)) / hops
        weights /= weights.sum()
        return scipy.ndimage.convolve1d(probabilities, weights, axis=0, mode="nearest")


def compute_time_bins(spans: np.ndarray) -> np.ndarray:
    """Return each consecutive window's time bin: the time that is nearest to its midpoint."""
    midpoints = spans.mean(1)
    inner = ((midpoints[1:] + midpoints[:-1]) / 2).round(TIME_DIGITS)
    return np.column_stack([np.append(spans[0, 0], inner), np.append(inner, spans[-1, 1])])


def find_runs(mask: np.ndarray) -> np.ndarray:
    """Return the (runs, 2) start and stop indices of the runs of true values."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def rescale_events(
    bins: np.ndarray, selected: np.ndarray, scales: Sequence[float] | None, classes: Sequence[str]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Scale each run of a class about its midpoint, by that class's factor in `scales`.

    Return finer bins for the contiguous `bins`, their label mask, and each one's original index.
    A run grows only into time that has no event.
    """
    if scales is None or set(scales) == {1}:
        return bins, selected, np.arange(len(bins))
    events = []
    for mask, scale in zip(selected.T, scales, strict=True):
        runs = find_runs(mask)
        starts, ends = bins[runs[:, 0], 0], bins[runs[:, 1] - 1, 1]
        margins = (1 - scale) * (ends - starts) / 2
        bounds = np.sort([starts + margins, ends - margins])
        events.append(bounds.round(TIME_DIGITS).clip(bins[0, 0], bins[-1, 1]))
    edges = np.union1d(bins, np.hstack(events))
    midpoints = (edges[1:] + edges[:-1]) / 2
    rows, is_event = bins[:, 1].searchsorted(midpoints), np.array(classes) != BACKGROUND
    covered = np.column_stack(
        [a.searchsorted(midpoints) > b.searchsorted(midpoints) for a, b in events]
    )
    covered &= is_event
    is_idle = ~(selected[rows] & is_event).any(1, keepdims=True)
    scaled = covered & (selected[rows] | (is_idle & (covered.cumsum(1) == 1)))
    scaled[:, ~is_event] = ~scaled.any(1, keepdims=True)
    return np.column_stack([edges[:-1], edges[1:]]), scaled, rows


def make_intervals(
    bins: np.ndarray,
    probabilities: np.ndarray,
    selected: np.ndarray,
    classes: Sequence[str],
    is_unfamiliar: np.ndarray,
) -> list[Interval]:
    """Return the sorted runs of each label. Time without a label is background or unfamiliar."""
    columns = {name: (selected[:, n], probabilities[:, n]) for n, name in enumerate(classes)}
    columns.setdefault(BACKGROUND, (selected.sum(1) == 0, 1 - probabilities.max(1)))
    columns = {name: (mask & ~is_unfamiliar, values) for name, (mask, values) in columns.items()}
    columns.setdefault(UNFAMILIAR, (is_unfamiliar, np.ones(len(bins))))
    return sorted(
        Interval(float(bins[i, 0]), float(bins[j - 1, 1]), name, float(values[i:j].mean()))
        for name, (mask, values) in columns.items()
        for i, j in find_runs(mask)
    )
