"""Reads live input, which can be neither indexed nor decoded twice."""

import os
import queue
import re
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from itertools import batched, chain, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np

from vidrift.errors import VideoError
from vidrift.files import PathLike
from vidrift.recipe import Box, ReadOptions, Sampling
from vidrift.video.conversion import FrameConverter
from vidrift.video.demuxing import Demuxer, open_container, translate_av_errors
from vidrift.video.focusing import StreamFrame, iter_focused_stream
from vidrift.video.frames import DecodedFrame
from vidrift.video.intensity import estimate_range
from vidrift.video.reading import TimedFrame, read_steps
from vidrift.video.sampling import locate_segments, sample_stream
from vidrift.video.sources import DEFAULT_OPTIONS
from vidrift.video.timestamps import TimestampNormalizer

MAX_QUEUED_STEPS = 4  # the queue capacity, which absorbs bursts of input
_JOIN_TIMEOUT_SECONDS = 1.0
_END_OF_STREAM = object()


class StreamSegment(NamedTuple):
    """The frames of one segment, and the steps that it provides."""

    times: list[float]  # of the steps
    frames: list[DecodedFrame]
    output_indices: np.ndarray | None = None  # of the steps, if they share the segment
    geometry: np.ndarray | None = None  # of the subject at each step, with a focus


def stream_frames(source: PathLike | int, fps: float | None = None) -> Iterator[TimedFrame]:
    """Read frames as they arrive, with the same results as `read_frames`.

    Args:
        source: "-" for standard input, a named pipe, a camera's index or device, or a file.
        fps: Sample this many frames per second. The default is every frame.

    Returns:
        An iterator of (seconds, frame). A frame is a new RGB uint8 array of shape
        (height, width, 3).

    Raises:
        VideoError: During iteration, if the source cannot be opened or decoded.

    Example:
        >>> for seconds, rgb in stream_frames("clip.mp4", fps=5):
        ...     print(seconds, rgb.shape)
    """
    sampling = Sampling("every", 1) if fps is None else Sampling("fps", fps)
    steps = iter_stream_steps(source, sampling)
    return ((seconds, frame.to_rgb().copy()) for seconds, (frame,) in steps)


def iter_stream_steps(
    source: PathLike | int,
    sampling: Sampling,
    options: ReadOptions = DEFAULT_OPTIONS,
    crop: Box | None = None,
    has_focus: bool = False,
) -> Iterator[tuple[float, list[DecodedFrame]]]:
    """Yield each step's time and frames, for `fps` or `every` sampling.

    With `has_focus`, each frame has the subject within `crop`.
    """
    name = str(source) if isinstance(source, int) else os.fspath(source)
    if name != "-" and not name.isdecimal() and (Path(name).is_file() or Path(name).is_dir()):
        for step in read_steps(name, sampling, None, crop, options, has_focus):
            yield step[0][0], [frame for _, frame in step]
        return
    with translate_av_errors(name):
        demuxer = Demuxer(name, _open_live_input(name), frame_rate=options.frame_rate)
        with closing(demuxer):
            frames = _iter_timed_frames(demuxer, options)
            frames = iter_focused_stream(frames, crop) if has_focus else frames
            yield from sample_stream(name, frames, sampling)


def iter_stream_segments(
    source: PathLike | int,
    sampling: Sampling,
    options: ReadOptions = DEFAULT_OPTIONS,
    crop: Box | None = None,
    has_focus: bool = False,
) -> Iterator[StreamSegment]:
    """Yield each segment as soon as its last frame has arrived."""

    def stack_geometry(frames: Iterable[DecodedFrame]) -> np.ndarray | None:
        return np.stack([frame.subjects[crop].geometry for frame in frames]) if has_focus else None

    if (size := sampling.segment_steps) == 1:
        steps = iter_stream_steps(source, sampling, options, crop, has_focus)
        for seconds, frames in steps:
            yield StreamSegment([seconds], frames, None, stack_geometry(frames[:1]))
        return
    samples = iter_stream_steps(source, sampling.frame_sampling, options, crop, has_focus)
    timed_frames = ((seconds, frame) for seconds, frames in samples for frame in frames)
    count = sampling.frames_per_step
    recent: deque[list[tuple[float, DecodedFrame]]] = deque(maxlen=size)
    for new_steps in batched(batched(timed_frames, count), size):
        recent.extend([*step, *step[-1:] * (count - len(step))] for step in new_steps)
        indices = range(len(recent) - len(new_steps), len(recent))
        members, output_indices = locate_segments(indices, len(recent), size)
        frames = [frame for member in members[0] for _, frame in recent[member]]
        geometry = stack_geometry(step[0][1] for step in new_steps)
        yield StreamSegment([step[0][0] for step in new_steps], frames, output_indices, geometry)


def _open_live_input(name: str) -> av.container.InputContainer:
    if name == "-":
        return open_container(name, "fd:", protocol="fd")
    if name.isdecimal() and sys.platform == "darwin":
        return av.open(f"{name}:none", "r", format="avfoundation", options={"framerate": "30"})
    path = Path(f"/dev/video{name}" if name.isdecimal() else name).resolve()
    if path.is_char_device() and re.fullmatch(r"video\d+", path.name):
        return av.open(str(path), "r", format="v4l2")
    if Path(name).is_fifo():
        return open_container(name, f"file:{Path(name).absolute()}")
    if "://" in name:
        raise VideoError(name, 'URLs are not supported; pipe the stream to stdin and pass "-"')
    raise VideoError(name, "there is no such file, pipe or camera; check the path or camera index")


def _iter_timed_frames(demuxer: Demuxer, options: ReadOptions) -> Iterator[StreamFrame]:
    """Yield (time, duration, frame). High-depth input is scaled by its first frame's range."""
    frames = demuxer.iter_frames()
    first_frame = demuxer.read_first_frame(frames)
    converter, start_time = (
        FrameConverter(demuxer, first_frame),
        demuxer.get_start_time(first_frame),
    )
    intensity_range = None
    if converter.sample_format and not options.is_legacy:
        samples = converter.read_samples(first_frame, demuxer.codec)
        intensity_range = options.intensity_range or estimate_range([samples])
        if not options.intensity_range:
            warnings.warn(
                f"{demuxer.name}: live input is scaled by its first frame's range, "
                f"{intensity_range}. Extract with `intensity_range` for a fixed one.",
                stacklevel=2,
            )
    normalizer = TimestampNormalizer(demuxer.frame_rate, demuxer.allows_discontinuities)
    for frame in chain([first_frame], frames):
        seconds = start_time + normalizer.normalize_timestamp(demuxer.get_timestamps(frame)[0])
        decoded = converter.wrap_frame(frame, demuxer.codec, intensity_range)
        yield round(seconds, 6), demuxer.get_frame_duration(frame), decoded


def drop_stale_items[Item](make_items: Callable[[], Iterable[Item]]) -> Generator[Item, None, None]:
    """Produce items in a thread, and drop the oldest whenever `MAX_QUEUED_STEPS` are queued."""
    items: queue.SimpleQueue[Any] = queue.SimpleQueue()
    stop_event = threading.Event()

    def produce_items() -> None:
        try:
            for item in takewhile(lambda _: not stop_event.is_set(), make_items()):
                if items.qsize() >= MAX_QUEUED_STEPS:
                    with suppress(queue.Empty):
                        items.get_nowait()
                items.put(item)
        except Exception as error:
            items.put(error)
        finally:
            items.put(_END_OF_STREAM)

    # A daemon thread, because a blocking read from a pipe cannot be interrupted.
    producer = threading.Thread(target=produce_items, daemon=True)
    producer.start()
    try:
        while (item := items.get()) is not _END_OF_STREAM:
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        stop_event.set()
        producer.join(_JOIN_TIMEOUT_SECONDS)
