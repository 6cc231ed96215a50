"""Sliding windows over consecutive steps, as clips with labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from vidrift.cache import Sequences
from vidrift.model_selection.target_types import Calibration, TargetType
from vidrift.segmentation.metrics import find_events
from vidrift.segmentation.overlaps import MIN_OVERLAP_RATIO, compute_overlap_ratio, find_overlapping
from vidrift.segmentation.sections import StepArray
from vidrift.segmentation.steps import TIME_TOLERANCE
from vidrift.segmentation.timeline import Windowing, compute_time_bins, rescale_events

BATCH_WINDOWS = 2048

ClipFunction = Callable[[Sequences], np.ndarray]  # returns a row for each clip


class Windows(NamedTuple):
    """The windows that cover the `steps` of one recording."""

    recording: int
    steps: slice
    ranges: np.ndarray  # (windows, 2) start and stop indices in the recording
    bins: np.ndarray  # (windows, 2): the time nearest to each, in seconds from the first step
    step_seconds: float

    @classmethod
    def cover_steps(
        cls, recordings: Sequence[StepArray], index: int, steps: slice, windowing: Windowing
    ) -> Self:
        """A step of a plain array lasts one second."""
        step_seconds = getattr(recordings[index], "step_seconds", 1.0)
        step_count = steps.stop - steps.start
        windowing.check_count(step_count * step_seconds)
        spans = windowing.make_spans(0, step_count * step_seconds)
        starts, stops = np.ceil((spans.T - TIME_TOLERANCE) / step_seconds).astype(int)
        starts = starts.clip(0, step_count - 1)
        ranges = steps.start + np.column_stack([starts, stops.clip(starts + 1, step_count)])
        return cls(index, steps, ranges, compute_time_bins(spans), step_seconds)

    @property
    def table(self) -> np.ndarray:
        """(windows, 3): the recording's index, and each window's start and stop."""
        return np.column_stack([np.full(len(self.ranges), self.recording), self.ranges])

    def find_step_bins(self, bins: np.ndarray) -> np.ndarray:
        """Return the index of the bin that contains each step's midpoint."""
        midpoints = (np.arange(self.steps.stop - self.steps.start) + 0.5) * self.step_seconds
        return bins[:-1, 1].searchsorted(midpoints)

    def compute_labels(
        self, step_labels: np.ndarray, is_event: np.ndarray, target_type: TargetType
    ) -> np.ndarray:
        """Return the (windows, classes) mask, given the recording's (steps, classes) mask.

        A window has an event's class if their overlap is at least half of the shorter span. Of
        exclusive classes it has the best match, and in a tie that of the shorter event.
        """
        matches = np.tile(np.where(is_event, 0, MIN_OVERLAP_RATIO), (len(self.ranges), 1))
        ranges = self.ranges - self.steps.start
        for start, stop, column in find_events(step_labels[self.steps] & is_event).tolist():
            nearby = find_overlapping(ranges, (start, stop))
            ratios = compute_overlap_ratio(ranges[nearby], np.array([start, stop]))
            priorities = ratios + 1e-6 / (stop - start)
            matches[nearby, column] = np.maximum(matches[nearby, column], priorities)
        if target_type.is_exclusive:
            return np.arange(len(is_event)) == matches.argmax(1)[:, None]
        return matches > MIN_OVERLAP_RATIO


@dataclass(frozen=True)
class WindowSlider:
    """Applies a function of clips to sliding windows, and assigns the results to steps."""

    windowing: Windowing
    smooth: float | None = None  # the radius in seconds; by default one window

    def apply_to_windows(
        self, recording: StepArray, steps: slice, compute_values: ClipFunction
    ) -> tuple[Windows, np.ndarray]:
        windows = Windows.cover_steps([recording], 0, steps, self.windowing)
        clips = view_windows([recording], windows.table)
        batches = (clips[row : row + BATCH_WINDOWS] for row in range(0, len(clips), BATCH_WINDOWS))
        return windows, np.concatenate(list(map(compute_values, batches)))

    def compute_step_values(
        self, recording: StepArray, steps: slice, compute_values: ClipFunction
    ) -> np.ndarray:
        """Return for each step the smoothed value of the window whose midpoint is nearest."""
        windows, values = self.apply_to_windows(recording, steps, compute_values)
        return self.windowing.smooth(values, self.smooth)[windows.find_step_bins(windows.bins)]

    def decode_logits(
        self, windows: Windows, logits: np.ndarray, calibration: Calibration, classes: list[str]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (steps, classes) probabilities, and the mask of the labels."""
        probabilities = self.windowing.smooth(calibration.compute_outputs(logits), self.smooth)
        selected = calibration.make_decisions(probabilities)
        scales = calibration.duration_scales
        bins, selected, _ = rescale_events(windows.bins, selected, scales, classes)
        step_probabilities = probabilities[windows.find_step_bins(windows.bins)]
        return step_probabilities, selected[windows.find_step_bins(bins)]


class _WindowSource:
    def __init__(self, recordings: Sequence[StepArray], table: np.ndarray) -> None:
        self.recordings = recordings
        self.table = table
        self.lengths = table[:, 2] - table[:, 1]
        self.step_shape: tuple[int, ...] = recordings[table[0, 0]][:1].shape[1:]

    def read(self, index: int, steps: np.ndarray | None) -> np.ndarray:
        recording, start, stop = self.table[index].tolist()
        return self.recordings[recording][slice(start, stop) if steps is None else start + steps]


def view_windows(recordings: Sequence[StepArray], table: np.ndarray) -> Sequences:
    """Return the rows of `Windows.table` as lazy clips."""
    return Sequences(_WindowSource(recordings, table))
