"""Selects the frames of each step, for files and streams alike.

The selection depends only on the timestamps, so a resumed or partial pass equals a full one.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from vidrift.errors import VideoError
from vidrift.recipe import Sampling, Span
from vidrift.video.limits import MAX_FRAMES
from vidrift.video.timestamps import FrameTimestamps

_MAX_CHUNK_STEPS = 1024


@dataclass(frozen=True)
class StepPlan:
    positions: np.ndarray  # (steps,) increasing
    start_indices: np.ndarray  # (steps,) index of each step's first frame; non-decreasing
    offsets: np.ndarray  # (segment length,) of a step's frames from its first frame
    last_index: int  # later frame indices are clamped to this one

    def get_frame_indices(self, steps: range) -> np.ndarray:
        """Return frame indices of shape (steps, segment length)."""
        start_indices = self.start_indices[steps.start : steps.stop, None]
        return np.minimum(start_indices + self.offsets, self.last_index)

    def get_output_indices(self, steps: range) -> np.ndarray | None:
        """Return each step's index among its segment's outputs, if steps share segments."""
        return None

    def iter_frame_indices(self, steps: range) -> Iterator[np.ndarray]:
        """Yield the columns of `get_frame_indices`, in memory that is linear in the steps."""
        for offset in self.offsets:
            yield np.minimum(self.start_indices[steps.start : steps.stop] + offset, self.last_index)

    def count_complete_steps(self, lookahead: int = 0) -> int:
        """Count the steps that need no clamping, and have `lookahead` frames after their first."""
        max_start_index = self.last_index - max(self.offsets[-1], lookahead)
        return int(self.start_indices.searchsorted(max_start_index, side="right"))

    def find_overlapping_steps(self, spans: Sequence[Span]) -> list[range]:
        """Return the disjoint ranges of steps that overlap a span."""
        ranges: list[range] = []
        for low, high in spans:
            if high <= low:
                continue
            start = max(0, int(self.positions.searchsorted(low, side="right")) - 1)
            stop = int(self.positions.searchsorted(high))
            if ranges and start <= ranges[-1].stop:
                start = ranges.pop().start
            if start < stop:
                ranges.append(range(start, stop))
        return ranges

    def find_steps_within(self, start: float, end: float) -> range:
        """Return the steps positioned in [start, end), or else the last one before `start`."""
        low, high = self.positions.searchsorted([start, end]).tolist()
        return range(low, high) if low < high else range(max(0, low - 1), max(1, low))

    def split_steps(self, steps: range, max_frames: int) -> Iterator[range]:
        """Split `steps` into ranges with one segment, or at most `max_frames` distinct frames."""
        start, distinct = steps.start, set[int]()
        for step in steps:
            frame_indices = self.get_frame_indices(range(step, step + 1))[0].tolist()
            limit = max(max_frames, len(distinct))
            distinct.update(frame_indices)
            if step > start and (len(distinct) > limit or step - start == _MAX_CHUNK_STEPS):
                yield range(start, step)
                start, distinct = step, set(frame_indices)
        yield range(start, steps.stop)


@dataclass(frozen=True)
class SharedSegmentPlan(StepPlan):
    """A plan in which consecutive steps share a segment. `offsets` is unused."""

    step_frames: np.ndarray  # (steps, frames per step) frame indices
    segment_steps: int

    def get_frame_indices(self, steps: range) -> np.ndarray:
        members, _ = locate_segments(steps, len(self.positions), self.segment_steps)
        return self.step_frames[members].reshape(len(steps), len(self.offsets))

    def get_output_indices(self, steps: range) -> np.ndarray:
        return locate_segments(steps, len(self.positions), self.segment_steps)[1]

    def iter_frame_indices(self, steps: range) -> Iterator[np.ndarray]:
        first, last = locate_segments(
            [steps[0], steps[-1]], len(self.positions), self.segment_steps
        )[0]
        yield self.step_frames[first[0] : last[-1] + 1].ravel()


def locate_segments(
    steps: Sequence[int], step_count: int, segment_steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the steps in each step's segment, (steps, segment_steps), and its index among them.

    Segments are consecutive, except that the last one ends at the last step and may overlap its
    predecessor. Fewer steps than `segment_steps` are repeated evenly to fill one segment.
    """
    indices, offsets = np.asarray(steps, dtype=int), np.arange(segment_steps)
    if step_count < segment_steps:
        members = offsets * step_count // segment_steps
        return np.tile(members, (len(indices), 1)), members.searchsorted(indices)
    starts = np.minimum(indices - indices % segment_steps, step_count - segment_steps)
    return starts[:, None] + offsets, indices - starts


def select_first_frames(
    frame_indices: np.ndarray, output_indices: np.ndarray | None, sampling: Sampling
) -> np.ndarray:
    """Return each step's own first frame, given (steps, segment length) `frame_indices`."""
    columns = 0 if output_indices is None else output_indices * sampling.frames_per_step
    return frame_indices[np.arange(len(frame_indices)), columns]


def _plan_shared_segments(
    path: str, timestamps: FrameTimestamps, sampling: Sampling, interval: Span | None
) -> SharedSegmentPlan:
    steps = plan_steps(path, timestamps, Sampling(sampling.mode, sampling.amount), interval)
    frames = plan_steps(path, timestamps, sampling.frame_sampling, interval)
    indices = frames.get_frame_indices(range(len(frames.positions))).ravel()
    # The last step repeats the last sampled frame if the video ends within it.
    rows = np.arange(len(steps.positions) * sampling.frames_per_step)
    step_frames = indices.take(rows, mode="clip").reshape(len(steps.positions), -1)
    return SharedSegmentPlan(
        steps.positions,
        step_frames[:, 0],
        np.arange(sampling.length),
        steps.last_index,
        step_frames,
        sampling.segment_steps,
    )


def plan_steps(
    path: str,
    timestamps: FrameTimestamps,
    sampling: Sampling,
    interval: Span | None = None,
    *,
    first_step: int = 0,
    first_frame: int = 0,
) -> StepPlan:
    """Plan all steps of a video's grid or, for `frames` and `segments`, of `interval`.

    To continue the grid of a stream, pass the index of the next step as `first_step`, and the
    timestamps from frame `first_frame` on. The plan's frame indices are relative to that frame.
    """
    if sampling.segment_steps > 1:
        return _plan_shared_segments(path, timestamps, sampling, interval)
    offsets = np.arange(sampling.length) * sampling.stride
    last_index, amount = len(timestamps.times) - 1, sampling.amount
    if sampling.mode == "every":
        starts = np.arange(first_step * int(amount) - first_frame, last_index + 1, int(amount))
        return StepPlan(timestamps.times[starts], starts, offsets, last_index)
    if sampling.mode == "fps":
        stop_step = max(1, math.ceil(timestamps.grid_end * amount))
        if stop_step - first_step > MAX_FRAMES:
            raise VideoError(path, f"`fps={amount:g}` gives over {MAX_FRAMES:,} steps; reduce it")
        positions = np.round(np.arange(first_step, stop_step) / amount, 6)
        return StepPlan(positions, timestamps.find_frames_at(positions), offsets, last_index)

    (start, end), duration = interval or (0.0, math.inf), timestamps.duration
    if start >= duration:
        reason = f"the interval starts at {start:g} s, but the video ends at {duration:g} s"
        raise VideoError(path, f"{reason}; correct the start time")
    end = min(end, duration)
    first_index = int(timestamps.find_frames_at(start))
    last_index = max(first_index, timestamps.find_last_frame_before(end))
    positions, extent = np.arange(amount, dtype=float), int(offsets[-1])
    centers = timestamps.find_frames_at(start + (positions + 0.5) * (end - start) / amount)
    starts = (centers - (extent + 1) // 2).clip(first_index, max(first_index, last_index - extent))
    return StepPlan(positions, starts, offsets, last_index)


def sample_stream[Frame](
    name: str, frames: Iterable[tuple[float, float, Frame]], sampling: Sampling
) -> Iterator[tuple[float, list[Frame]]]:
    """Apply `plan_steps` to a sliding window over (time, duration, frame) tuples.

    Yields each step's time and frames as soon as they are determined. Segments that extend past
    the end of the stream are omitted. `sampling` must be `fps` or `every`.
    """
    window_size = max((sampling.length - 1) * sampling.stride + 1, 2)
    window: deque[tuple[int, float, float, Frame]] = deque(maxlen=window_size)
    step_count = 0
    for frame_index, timed_frame in enumerate(chain(frames, [None])):  # None ends the stream
        if timed_frame:
            window.append((frame_index, *timed_frame))
        indices, times, durations, buffered = zip(*window, strict=True)
        end_time = times[-1] if timed_frame else round(times[-1] + durations[-1], 6)
        timestamps = FrameTimestamps(np.array(times), end_time)
        plan = plan_steps(name, timestamps, sampling, first_step=step_count, first_frame=indices[0])
        # With `fps`, the steps that start at a frame depend on the next frame's timestamp.
        lookahead = 1 if timed_frame and sampling.mode == "fps" else 0
        for segment in plan.get_frame_indices(range(plan.count_complete_steps(lookahead))):
            yield times[segment[0]], [buffered[index] for index in segment]
            step_count += 1
