"""Groups decoded frames into chunks, for any number of requests in one pass over a source."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xxhash

from vidrift.errors import VideoError
from vidrift.recipe import Box, Framing, Sampling
from vidrift.video.focusing import iter_focused_frames
from vidrift.video.frames import DecodedFrame
from vidrift.video.jobs import Chunk, DecodeJob
from vidrift.video.sampling import StepPlan, plan_steps, select_first_frames
from vidrift.video.sources import FrameSource
from vidrift.video.transforms import check_crop

MAX_CHUNK_FRAMES = 32
MAX_CHUNK_BYTES = 2**24


@dataclass(frozen=True)
class StepSelection:
    """Ranges of steps of one plan, with one crop."""

    plan: StepPlan
    step_ranges: Sequence[range]
    crop: Box | None = None
    key: str = ""


@dataclass
class PendingChunk:
    """Consecutive steps of a selection, with the frames that have been decoded for them."""

    selection: StepSelection
    steps: range
    source_indices: np.ndarray  # (distinct frames,) increasing frame indices in the source
    frame_indices: np.ndarray  # (steps, segment length) indices into `source_indices`
    frames: list[Any] = field(default_factory=list)  # parallel to `source_indices`
    geometry: list[np.ndarray] = field(default_factory=list)  # likewise, with a focus


def _split_selection(selection: StepSelection, max_frames: int) -> Iterator[PendingChunk]:
    for step_range in selection.step_ranges:
        for steps in selection.plan.split_steps(step_range, max_frames):
            indices = selection.plan.get_frame_indices(steps)
            distinct = np.unique(indices)
            yield PendingChunk(selection, steps, distinct, distinct.searchsorted(indices))


def _find_required_frames(source: FrameSource, selections: Sequence[StepSelection]) -> np.ndarray:
    is_required = np.zeros(len(source.timestamps.times), bool)
    for selection in selections:
        for steps in filter(None, selection.step_ranges):
            for indices in selection.plan.iter_frame_indices(steps):
                is_required[indices] = True
    return np.flatnonzero(is_required)


def _decode_with_subjects(
    source: FrameSource, selections: Sequence[StepSelection], framing: Framing | None
) -> Iterator[DecodedFrame]:
    by_crop = defaultdict(list)
    for selection in selections:
        if any(selection.step_ranges):
            by_crop[selection.crop].append(selection)
    indices = {crop: _find_required_frames(source, group) for crop, group in by_crop.items()}
    return iter_focused_frames(source, indices, framing)


def iter_chunks(
    source: FrameSource,
    selections: Sequence[StepSelection],
    framing: Framing | None = None,
    has_focus: bool = False,
) -> Iterator[PendingChunk]:
    """Yield each chunk as soon as its last frame is decoded.

    Each frame is decoded once and transformed once per crop. Only partly filled chunks are held
    in memory. Without `framing`, chunks have `DecodedFrame`s and are as small as possible.
    `has_focus` locates the subject in each frame, which a `framing` with a focus requires.
    """
    max_frames = min(MAX_CHUNK_FRAMES, MAX_CHUNK_BYTES // (3 * framing.size**2)) if framing else 1
    required_indices = _find_required_frames(source, selections)
    if not len(required_indices):
        return
    iterators = (_split_selection(selection, max_frames) for selection in selections)
    chunks = enumerate(heapq.merge(*iterators, key=lambda chunk: chunk.source_indices[0]))
    upcoming = next(chunks, None)
    waiting = defaultdict(list)  # frame index -> (sequence number, chunk) that needs it next
    if has_focus:
        frames = _decode_with_subjects(source, selections, framing)
    else:
        frames = source.iter_frames(required_indices, framing)
    for index, frame in zip(required_indices, frames, strict=True):
        while upcoming and upcoming[1].source_indices[0] == index:
            waiting[index].append(upcoming)
            upcoming = next(chunks, None)
        by_crop = {}
        for sequence_number, chunk in sorted(waiting.pop(index)):
            if (crop := chunk.selection.crop) not in by_crop:
                by_crop[crop] = frame.resize(framing, crop) if framing else frame
            chunk.frames.append(by_crop[crop])
            if has_focus:
                chunk.geometry.append(frame.subjects[crop].geometry)
            if len(chunk.frames) < len(chunk.source_indices):
                waiting[chunk.source_indices[len(chunk.frames)]].append((sequence_number, chunk))
            else:
                yield chunk


def iter_job_chunks(
    source: FrameSource, job: DecodeJob, sampling: Sampling, framing: Framing
) -> Iterator[Chunk | tuple[str, str]]:
    """Yield (key, reason) for each invalid request, then the chunks of the valid ones."""
    timestamps, selections = source.timestamps, []
    grid_plan = plan_steps(job.path, timestamps, sampling) if sampling.is_on_grid else None
    if grid_plan:  # the first step also covers the time before a video stream's late start
        grid_plan = replace(grid_plan, positions=np.append(0.0, grid_plan.positions[1:]))
    for request in job.requests:
        try:
            check_crop(job.path, request.crop, source.width, source.height)
            interval = timestamps.clip_interval(request.interval)
            plan = grid_plan or plan_steps(job.path, timestamps, sampling, interval)
        except VideoError as error:
            yield request.key, error.reason
        else:
            step_ranges = plan.find_overlapping_steps(request.spans)
            selections.append(StepSelection(plan, step_ranges, request.crop, request.key))

    for chunk in iter_chunks(source, selections, framing, framing.has_focus):
        positions, steps = chunk.selection.plan.positions, chunk.steps
        is_last, frames = steps.stop == len(positions), np.stack(chunk.frames)
        output_indices = chunk.selection.plan.get_output_indices(steps)
        first_frames = select_first_frames(chunk.frame_indices, output_indices, sampling)
        yield Chunk(
            key=chunk.selection.key,
            positions=positions[steps.start : steps.stop],
            until=math.inf if is_last else float(positions[steps.stop]),
            times=timestamps.times[chunk.selection.plan.start_indices[steps.start : steps.stop]],
            frames=frames,
            digests=np.array([xxhash.xxh3_128_digest(frame.data) for frame in frames], "V16"),
            frame_indices=chunk.frame_indices,
            duration=timestamps.duration if is_last else None,
            cut_short=source.is_corrupt,
            output_indices=output_indices,
            geometry=np.stack(chunk.geometry)[first_frames] if framing.has_focus else None,
        )
