"""Concatenation of several caches' features of the same clips, on the first cache's steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np

from vidrift.cache.cache import CacheSource, StepTiming
from vidrift.cache.sequences import Sequences
from vidrift.errors import VidriftError
from vidrift.schema import get_list

MAX_SAMPLE_STEPS = 8192  # from which the scaling is estimated
MAX_STANDARD_SCORE = 10.0  # bounds a channel that is nearly constant in the training clips
DURATION_TOLERANCE = 0.05  # relative, in addition to one step of each part
TIME_TOLERANCE = 1e-5


@dataclass(frozen=True, eq=False)
class JoinScaling:
    """Each channel's mean and standard deviation in the training clips."""

    means: np.ndarray
    deviations: np.ndarray

    def to_json(self) -> dict[str, Any]:
        return {"means": self.means.tolist(), "deviations": self.deviations.tolist()}

    @classmethod
    def from_json(cls, stored: Any) -> Self:
        means = get_list(stored, "means", float)
        deviations = get_list(stored, "deviations", float, len(means))
        return cls(np.array(means, np.float32), np.array(deviations, np.float32))


def join_steps(parts: Sequence[np.ndarray], scaling: JoinScaling | None = None) -> np.ndarray:
    """Concatenate one clip's features from several caches along the channel axis.

    With `scaling`, every channel is standardized and every part then has a total variance of 1, so
    that no part dominates by its unit or its width. Without it, each step of each part is scaled to
    unit length, which is the input of the zero-shot head and of runs that store no scaling.

    Args:
        parts: One array per cache, of (steps, channels) or (steps, channels, h, w). They may
            differ only in their number of channels.
        scaling: The statistics of the training clips.

    Returns:
        The concatenation as float32. A single array is returned unchanged.

    Example:
        >>> join_steps([np.array([[3.0, 4.0]]), np.array([[2.0]])])
        array([[0.6, 0.8, 1. ]], dtype=float32)
    """
    if len(parts) == 1:
        return parts[0]
    if scaling is None:
        arrays = [part.astype(np.float32) for part in parts]
        normalized = [a / np.linalg.norm(a, axis=1, keepdims=True).clip(1e-12) for a in arrays]
        return np.concatenate(normalized, axis=1)
    joined = np.concatenate(parts, axis=1, dtype=np.float32)
    widths = [part.shape[1] for part in parts]
    channels_last = np.moveaxis(joined, 1, -1)  # a view
    channels_last -= scaling.means
    channels_last /= scaling.deviations
    joined.clip(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE, out=joined)
    channels_last /= np.sqrt(np.repeat(widths, widths), dtype=np.float32)
    return joined


def _get_timing(view: Sequences, index: int) -> StepTiming:
    return cast(CacheSource, view.source).get_timing(int(view.rows[index]))


def _find_step_ranges(target: StepTiming, part: StepTiming) -> tuple[np.ndarray, np.ndarray]:
    """Return the start and stop indices of the steps of `part` that begin in each target step.

    If none begins in a target step, its range is the one step that is in progress at its start.
    """
    edges = np.append(target.starts, target.starts[-1] + target.step_seconds)
    bounds = part.starts.searchsorted(edges - TIME_TOLERANCE)
    stops = bounds[1:].clip(min=1)
    return np.minimum(bounds[:-1], stops - 1), stops


def _check_durations(target: StepTiming, part: StepTiming) -> None:
    if target.duration is None or part.duration is None:
        return
    tolerance = DURATION_TOLERANCE * target.duration + target.step_seconds + part.step_seconds
    if abs(target.duration - part.duration) > tolerance:
        raise VidriftError(
            f"`join` cannot align {target.description}, which lasts {target.duration:g} s, with "
            f"{part.description}, which lasts {part.duration:g} s. Import the features of the "
            "same recording, with their true `fps`."
        )


@dataclass(eq=False)
class _JoinedSource:
    views: Sequence[Sequences]
    scaling: JoinScaling | None

    def __post_init__(self) -> None:
        first = self.views[0]
        channel_count = sum(view.step_shape[0] for view in self.views)
        self.lengths = first.lengths
        self.step_shape: tuple[int, ...] = (channel_count, *first.step_shape[1:])
        self.part_lengths = [view.lengths for view in self.views]

    def read(self, index: int, steps: np.ndarray | None) -> np.ndarray:
        return join_steps(self.read_parts(index, steps), self.scaling)

    def read_parts(self, index: int, steps: np.ndarray | None) -> list[np.ndarray]:
        """Parts with as many steps as the first are paired by index, and the others by time."""
        return [
            view.read(index, steps)
            if lengths[index] == self.lengths[index]
            else self._resample_part(view, index, steps)
            for view, lengths in zip(self.views, self.part_lengths, strict=True)
        ]

    def _resample_part(self, view: Sequences, index: int, steps: np.ndarray | None) -> np.ndarray:
        target = _get_timing(self.views[0], index)
        starts, stops = _find_step_ranges(target, _get_timing(view, index))
        if steps is not None:
            starts, stops = starts[steps], stops[steps]
        counts = stops - starts
        offsets = counts.cumsum() - counts
        indices = np.arange(counts.sum()) + np.repeat(starts - offsets, counts)
        unique_indices, inverse = np.unique(indices, return_inverse=True)
        values = view.read(index, unique_indices)[inverse]
        sums = np.add.reduceat(values, offsets, dtype=np.float32)
        return (sums.T / counts.astype(np.float32)).T


def join_sequences(views: Sequence[Sequences], scaling: JoinScaling | None = None) -> Sequences:
    """Return a lazy view that applies `join_steps` to each clip of these views of caches.

    It has the steps of the first view. A part with a higher rate is averaged over each step, and
    one with a lower rate is repeated.
    """
    first, *others = views
    for view in others:
        if view.step_shape[1:] != first.step_shape[1:]:
            raise VidriftError("`join` requires caches with the same `grid`.")
        for index in np.flatnonzero(view.lengths != first.lengths).tolist():
            _check_durations(_get_timing(first, index), _get_timing(view, index))
    return Sequences(_JoinedSource(views, scaling)) if others else first


def fit_join_scaling(training_clips: Sequences) -> JoinScaling | None:
    """Return the statistics of evenly spaced steps of the clips, or None if they are not joined."""
    source = training_clips.source
    if not isinstance(source, _JoinedSource):
        return None
    offsets = np.append(0, training_clips.lengths.cumsum())
    sample_size = min(offsets[-1], MAX_SAMPLE_STEPS)
    sample = np.linspace(0, offsets[-1] - 1, sample_size).round().astype(int)
    sample_by_clip = np.split(sample, sample.searchsorted(offsets[1:-1]))
    moments = np.zeros((2, source.step_shape[0]))
    for row, offset, steps in zip(training_clips.rows, offsets[:-1], sample_by_clip, strict=True):
        if len(steps):
            values = np.concatenate(
                source.read_parts(int(row), steps - offset), 1, dtype=np.float64
            )
            cells = values.reshape(*values.shape[:2], -1)
            moments[0] += cells.mean(2).sum(0)
            moments[1] += np.square(cells).mean(2).sum(0)
    means, mean_squares = moments / sample_size
    variances = mean_squares - np.square(means)
    is_constant = variances <= 1e-12 * mean_squares
    deviations = np.sqrt(np.where(is_constant, 1, variances))
    return JoinScaling(means.astype(np.float32), deviations.astype(np.float32))


def apply_join_scaling(clips: Sequences, scaling: JoinScaling | None) -> Sequences:
    """Return a view of the same clips with `scaling`. Clips that are not joined are unchanged."""
    if not isinstance(clips.source, _JoinedSource):
        return clips
    return Sequences(_JoinedSource(clips.source.views, scaling), clips.rows)
