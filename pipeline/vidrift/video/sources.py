"""Opens and probes a frame source: a video file, a TIFF stack or a directory of images."""

from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from vidrift.datasets.tiff_stacks import TIFF_EXTENSIONS
from vidrift.recipe import ReadOptions
from vidrift.video.conversion import FrameConverter
from vidrift.video.demuxing import Heartbeat, open_demuxer
from vidrift.video.images import ImageSequence, ImageSource, TiffStack
from vidrift.video.jobs import VideoInfo
from vidrift.video.video_file import DecordCallback, VideoFile

DEFAULT_OPTIONS = ReadOptions()
_MAX_PROBE_PACKETS = 2000
_FORMAT_1_MAX_GAP = 10.0  # in seconds; format 1 removed longer gaps from MPEG streams

FrameSource = VideoFile | ImageSource


def _get_image_source_class(path: str) -> type[ImageSequence | TiffStack] | None:
    if Path(path).is_dir():
        return ImageSequence
    return TiffStack if path.lower().endswith(TIFF_EXTENSIONS) and Path(path).is_file() else None


def open_source(
    path: str,
    heartbeat: Heartbeat = lambda: None,
    on_decord: DecordCallback | None = None,
    options: ReadOptions = DEFAULT_OPTIONS,
) -> FrameSource:
    """Open a file or a directory. decord is used only if `on_decord` is given."""
    if source_class := _get_image_source_class(path):
        return source_class(path, heartbeat, options)
    return VideoFile(path, heartbeat, on_decord, options)


def probe_source(
    path: str, heartbeat: Heartbeat, options: ReadOptions = DEFAULT_OPTIONS
) -> VideoInfo:
    """Read the metadata, and check that the first frame can be decoded."""
    if source_class := _get_image_source_class(path):
        images = source_class(path, heartbeat, replace(options, is_legacy=False))
        # Format 1 ignored names without a number too.
        has_ignored_frames = any(c in "*0123456789" for c in "".join(images.ignored_images))
        return VideoInfo(
            images.timestamps.duration,
            images.frame_rate,
            images.width,
            images.height,
            has_timestamps=False,
            has_high_depth=images.has_high_depth,
            ignored_images=tuple(images.ignored_images),
            has_new_timing=options.is_legacy and has_ignored_frames,
        )
    with closing(open_demuxer(path, heartbeat, options.frame_rate)) as demuxer:
        duration = demuxer.read_header_duration()
        frames = demuxer.iter_frames(islice(demuxer.iter_packets(), _MAX_PROBE_PACKETS))
        converter = FrameConverter(demuxer, first_frame := demuxer.read_first_frame(frames))
        start_time = demuxer.get_start_time(first_frame)
        if start_time and duration:
            duration = max(duration, (demuxer.container.duration or 0) / 1e6)
        can_have_new_gaps = options.is_legacy and demuxer.allows_discontinuities
    if not duration or not demuxer.has_timestamps:
        with closing(open_demuxer(path, heartbeat, options.frame_rate)) as demuxer:
            duration = start_time + sum(1 for _ in demuxer.iter_packets()) / demuxer.frame_rate
            duration = max(duration, demuxer.max_end_time if demuxer.has_timestamps else 0)
    has_new_timing = options.is_legacy and start_time > 0
    if can_have_new_gaps and not has_new_timing:
        times = VideoFile(path, heartbeat, None, options).timestamps.times
        has_new_timing = bool((np.diff(times) >= _FORMAT_1_MAX_GAP).any())
    return VideoInfo(
        duration,
        demuxer.frame_rate,
        converter.width,
        converter.height,
        has_timestamps=demuxer.has_timestamps,
        has_high_depth=converter.sample_format is not None,
        has_new_timing=has_new_timing,
    )
