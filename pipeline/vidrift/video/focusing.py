"""Runs subject trackers over a file or a stream, and stores their results in its frames."""

import heapq
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby, pairwise
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from vidrift.recipe import Box, Framing
from vidrift.video.frames import DecodedFrame
from vidrift.video.sources import FrameSource
from vidrift.video.tracking import WINDOW_SAMPLES, SubjectTracker, find_required_samples, is_sample

StreamFrame = tuple[float, float, DecodedFrame]  # time, duration, frame

_get_index = itemgetter(0)


class _FrameTask[Item](NamedTuple):
    item: Item  # the result for this frame
    frame: DecodedFrame
    sample_index: int  # of the latest sample
    sampling_trackers: Sequence[SubjectTracker]  # these take the frame as a sample
    locating_trackers: Sequence[SubjectTracker]  # these locate a subject in it


def iter_focused_frames(
    source: FrameSource, indices_by_crop: Mapping[Box | None, np.ndarray], framing: Framing | None
) -> Iterator[DecodedFrame]:
    """Yield each frame that any crop requires, in order, with that crop's subject."""
    times = source.timestamps.times
    sample_frames = np.union1d(
        [0, len(times) - 1], np.flatnonzero(is_sample(times[:-1], times[1:]))
    )
    is_required = np.zeros(len(times), bool)

    def find_sample_indices(frame_indices: np.ndarray | int) -> np.ndarray:
        return np.asarray(sample_frames.searchsorted(frame_indices, side="right") - 1)

    def iter_uses(
        crop: Box | None, sampled: np.ndarray, located: np.ndarray
    ) -> Iterator[tuple[int, bool, SubjectTracker]]:
        tracker = SubjectTracker(crop)  # freed after its last use
        uses = heapq.merge(
            ((i, True) for i in sampled), ((i, False) for i in located), key=_get_index
        )
        return ((index, is_sampled, tracker) for index, is_sampled in uses)

    iterators = []
    for crop, indices in indices_by_crop.items():
        samples = find_required_samples(find_sample_indices(indices), len(sample_frames))
        is_required[indices] = is_required[sample_frames[samples]] = True
        iterators.append(iter_uses(crop, sample_frames[samples], indices))

    def iter_tasks() -> Iterator[_FrameTask[DecodedFrame]]:
        frames = source.iter_frames(np.flatnonzero(is_required), framing)
        groups = groupby(heapq.merge(*iterators, key=_get_index), _get_index)
        for (index, group), frame in zip(groups, frames, strict=True):
            uses = list(group)
            sampling = [tracker for _, is_sampled, tracker in uses if is_sampled]
            locating = [tracker for _, is_sampled, tracker in uses if not is_sampled]
            yield _FrameTask(frame, frame, int(find_sample_indices(index)), sampling, locating)

    return _run_tasks(iter_tasks())


def iter_focused_stream(frames: Iterable[StreamFrame], crop: Box | None) -> Iterator[StreamFrame]:
    """Yield `frames` with their subjects, delayed by one frame, and by a window at the start."""
    trackers = [SubjectTracker(crop)]

    def iter_tasks() -> Iterator[_FrameTask[StreamFrame]]:
        sample_index = -1
        for current, following in pairwise(chain(frames, [None])):
            assert current is not None
            next_time = following[0] if following else math.inf
            is_sampled = sample_index < 0 or bool(is_sample(current[0], next_time))
            sample_index += is_sampled
            yield _FrameTask(current, current[2], sample_index, trackers * is_sampled, trackers)

    return _run_tasks(iter_tasks())


def _run_tasks[Item](tasks: Iterable[_FrameTask[Item]]) -> Iterator[Item]:
    """Yield the item of each task that has `locating_trackers`, once its subjects are set."""
    pending: list[_FrameTask[Item]] = []
    for task in tasks:
        for tracker in task.sampling_trackers:
            tracker.add_sample(task.sample_index, task.frame)
        if task.locating_trackers:
            pending.append(task)
        if task.sample_index >= WINDOW_SAMPLES - 1:
            yield from map(_locate_subjects, pending)
            pending.clear()
    yield from map(_locate_subjects, pending)


def _locate_subjects[Item](task: _FrameTask[Item]) -> Item:
    for tracker in task.locating_trackers:
        task.frame.subjects[tracker.crop] = tracker.locate_subject(task.sample_index)
    return task.item
