"""Reads full-size frames in the caller's process, with the same sampling as extraction."""

import math
import os
import warnings
from collections.abc import Iterator
from numbers import Integral

import numpy as np

from vidrift.errors import VidriftError, check_number
from vidrift.files import PathLike
from vidrift.recipe import Box, Framing, ReadOptions, Sampling, Span
from vidrift.video.chunking import StepSelection, iter_chunks
from vidrift.video.demuxing import translate_av_errors
from vidrift.video.frames import DecodedFrame
from vidrift.video.sampling import plan_steps
from vidrift.video.sources import DEFAULT_OPTIONS, open_source
from vidrift.video.transforms import check_crop

TimedFrame = tuple[float, np.ndarray]


def read_frames(
    path: PathLike,
    *,
    fps: float | None = None,
    every: int | None = None,
    frames: int | None = None,
    segments: int | None = None,
    segment_length: int | None = None,
    segment_stride: int = 1,
    start: float | None = None,
    end: float | None = None,
    crop: Box | None = None,
    frame_rate: float | None = None,
    image_pattern: str | None = None,
    intensity_range: Span | None = None,
    framing: Framing | None = None,
    show_focus: bool = False,
) -> Iterator[TimedFrame]:
    """Read sampled frames, corrected for rotation and pixel aspect ratio.

    Give at most one of `fps`, `every`, `frames` and `segments`. The default is every frame.

    Args:
        path: A video file, a TIFF stack, or a directory of numbered images.
        fps: Sample this many steps per second.
        every: Start a step at every nth frame.
        frames: Sample this many evenly spaced steps.
        segments: Like `frames`, with a default `segment_length` of 8.
        segment_length: The number of frames per step.
        segment_stride: The distance between the frames of a step, in frames.
        start: The start of the interval to read, in seconds.
        end: The exclusive end of the interval, in seconds.
        crop: (x, y, width, height) in pixels of the corrected frame.
        frame_rate: Frames per second of a raw stream, a TIFF stack or images. The default is 25.
        image_pattern: A glob that selects the frames in a directory with several image series.
        intensity_range: The values of high-depth input that become 0 and 255. By default, the
            video's own range.
        framing: Resize each frame to exactly the pixels that extraction gives the backbone.
        show_focus: Outline the region that `focus="motion"` gives the backbone. It cannot be
            combined with `framing`.

    Returns:
        An iterator of (seconds, frame) for each frame of each step. A frame is a new RGB uint8
        array of shape (height, width, 3).

    Raises:
        VidriftError: An argument is invalid.
        VideoError: During iteration, if the file cannot be read. A truncated or corrupt file
            yields its decodable frames, with a `UserWarning`.

    Example:
        >>> for seconds, rgb in vidrift.read_frames("clip.mp4", fps=5, start=10, end=20):
        ...     print(seconds, rgb.shape)
    """
    if fps is None and every is None and frames is None and segments is None:
        every = 1
    sampling = Sampling.from_options(fps, every, frames, segments, segment_length, segment_stride)
    start, end = 0.0 if start is None else start, math.inf if end is None else end
    check_number("`start`", start, 0)
    if end != math.inf:
        check_number("`end`", end, 0)
    if end <= start:
        raise VidriftError(f"`end` ({end:g}) must be greater than `start` ({start:g}).")
    if crop is not None:
        if np.shape(crop) != (4,) or not all(isinstance(value, Integral) for value in crop):
            raise VidriftError(f"`crop` must be four integers (x, y, width, height), not {crop!r}.")
        x, y, width, height = map(int, crop)
        crop = x, y, width, height
    if show_focus and framing:
        raise VidriftError("`show_focus` and `framing` are mutually exclusive. Pass only one.")
    is_legacy = framing is not None and framing.preprocessing == 1
    options = ReadOptions(frame_rate, image_pattern, intensity_range, is_legacy)
    has_focus = framing.has_focus if framing else show_focus

    def render_frame(frame: DecodedFrame) -> np.ndarray:
        if show_focus:
            return frame.draw_subject_box(crop)
        return (frame.resize(framing, crop) if framing else frame.to_rgb(crop)).copy()

    return (
        (seconds, render_frame(frame))
        for step in read_steps(os.fspath(path), sampling, (start, end), crop, options, has_focus)
        for seconds, frame in step
    )


def read_frame_times(
    path: PathLike, *, frame_rate: float | None = None, image_pattern: str | None = None
) -> np.ndarray:
    """Read the time at which a player shows each frame. Most files need no decoding for this.

    Args:
        path: A video file, a TIFF stack, or a directory of numbered images.
        frame_rate: As in `read_frames`.
        image_pattern: As in `read_frames`.

    Returns:
        Increasing seconds of shape (frames + 1,). Frame `i`, counted from 0, is displayed from
        `times[i]` to `times[i + 1]`, so the last value is the end of the video.

    Raises:
        VideoError: The file cannot be read.

    Example:
        >>> times = read_frame_times("clip.mp4")
        >>> start, end = times[30], times[90]  # frames 30 to 89
    """
    with translate_av_errors(name := os.fspath(path)):
        timestamps = open_source(name, options=ReadOptions(frame_rate, image_pattern)).timestamps
    return np.append(timestamps.times, timestamps.duration)


def read_steps(
    path: str,
    sampling: Sampling,
    interval: Span | None = None,
    crop: Box | None = None,
    options: ReadOptions = DEFAULT_OPTIONS,
    has_focus: bool = False,
) -> Iterator[list[tuple[float, DecodedFrame]]]:
    """Yield the frames of each step in `interval`, after checking that they contain `crop`.

    Without `interval`, the steps are those of a stream: no segment extends past the last frame.
    With `has_focus`, each frame has the subject within `crop`.
    """
    # decord runs only in worker processes. PyAV gives the same pixels.
    with translate_av_errors(path):
        source = open_source(path, options=options)
        check_crop(path, crop, source.width, source.height)
        plan = plan_steps(
            path, source.timestamps, sampling, source.timestamps.clip_interval(interval)
        )
        if interval is None:
            steps = range(plan.count_complete_steps())
        elif sampling.is_on_grid:
            steps = plan.find_steps_within(*interval)
        else:
            steps = range(len(plan.positions))
        has_warned = False
        for chunk in iter_chunks(source, [StepSelection(plan, [steps], crop)], None, has_focus):
            if source.is_corrupt and not has_warned:
                has_warned = True
                message = f"{path} is truncated or corrupt; reading its decodable frames."
                warnings.warn(message, stacklevel=3)
            times = source.timestamps.times[chunk.source_indices].tolist()
            for segment in chunk.frame_indices:
                yield [(times[index], chunk.frames[index]) for index in segment]
