"""Decodes a video from any time, at the cache's timestamps, without indexing the file first."""

import math
from bisect import bisect_right
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from itertools import accumulate, chain, dropwhile, islice
from pathlib import Path
from typing import Protocol

import av
import numpy as np

from vidrift.datasets.tiff_stacks import TIFF_EXTENSIONS
from vidrift.recipe import ReadOptions
from vidrift.video.conversion import FrameConverter
from vidrift.video.demuxing import Demuxer, open_demuxer
from vidrift.video.frames import DecodedFrame
from vidrift.video.sources import open_source
from vidrift.video.timestamps import TimestampNormalizer, select_timestamps

PROBE_FRAME_COUNT = 8
MIN_SKIPPED_BYTES = 2**13  # four packs of a program stream
DURATION_TOLERANCE = 1.0  # seconds between the header's duration and the cache's
BYTE_SEEKABLE_FORMATS = ("h264", "hevc", "mpegts", "mjpeg")

TimedFrames = Iterator[tuple[float, DecodedFrame]]


class FrameDecoder(Protocol):
    def iter_frames(self, start: float) -> TimedFrames:
        """Yield consecutive frames with their times, from one at or before `start`."""

    def close(self) -> None: ...


class IndexedDecoder:
    """Uses the frame source of extraction, which reads a video file completely when it opens."""

    def __init__(self, path: str, options: ReadOptions) -> None:
        self._source = open_source(path, options=options)

    def iter_frames(self, start: float) -> TimedFrames:
        timestamps = self._source.timestamps
        indices = np.arange(int(timestamps.find_frames_at(start)), len(timestamps.times))
        return zip(
            timestamps.times[indices].tolist(), self._source.iter_frames(indices), strict=False
        )

    def close(self) -> None:
        pass


class TimestampDecoder:
    """Seeks through the container's index. It requires continuous timestamps."""

    def __init__(self, path: str, options: ReadOptions) -> None:
        self._path, self._options = path, options
        self._demuxer = self._open_demuxer()
        frames = self._demuxer.iter_frames()
        first_frame = self._demuxer.read_first_frame(frames)
        self._converter = FrameConverter(self._demuxer, first_frame)
        probed = chain([first_frame], islice(frames, PROBE_FRAME_COUNT - 1))
        series = np.array(list(map(self._demuxer.get_timestamps, probed))).T
        selected = select_timestamps(*series)
        matches = [np.array_equal(selected, values, equal_nan=True) for values in series]
        self._start_time = self._demuxer.get_start_time(first_frame)
        self._series_index = int(np.argmax(matches))
        self._origin = float(selected[0]) - self._start_time
        self._has_timestamps = any(matches) and not math.isnan(self._origin)

    def is_applicable(self, duration: float) -> bool:
        """Whether the header's timeline is the cache's, which lasts `duration` seconds."""
        error = abs(self._start_time + self._demuxer.read_header_duration() - duration)
        is_continuous = not self._demuxer.allows_discontinuities or error < DURATION_TOLERANCE
        return self._has_timestamps and self._demuxer.has_timestamps and is_continuous

    @property
    def requires_intensity_range(self) -> bool:
        """Whether pixel values are scaled by a range that is estimated from the full video."""
        has_range = self._options.is_legacy or self._options.intensity_range
        return bool(self._converter.sample_format) and not has_range

    def iter_frames(self, start: float) -> TimedFrames:
        # A seek can end after `start`, or between keyframes, so earlier targets are tried.
        for margin in (0, 1, 4, 16, 64):
            if start - margin <= self._start_time:
                break
            with suppress(av.FFmpegError):
                keyframe_time = self._seek(start - margin)
                packets = self._demuxer.iter_packets()
                if self._demuxer.format == "mpeg":
                    _skip_packets(packets)
                frames = self._demuxer.iter_frames(packets)
                frames = dropwhile(lambda frame: not frame.key_frame, frames)
                if (keyframe := next(frames, None)) is not None:
                    keyframe_time = self._get_time(keyframe, keyframe_time)
                    if keyframe_time <= start:
                        return self._add_times(keyframe_time, chain([keyframe], frames))
        return self._decode_from_start()

    def close(self) -> None:
        self._demuxer.close()

    def _seek(self, seconds: float) -> float:
        """Seek near `seconds`, and return the next keyframe's time, or NaN if it is unknown."""
        offset = int((self._origin + seconds) / self._demuxer.time_base)
        self._demuxer.container.seek(offset, stream=self._demuxer.stream)
        return math.nan

    def _get_time(self, keyframe: av.VideoFrame, known_time: float) -> float:
        timestamp = self._demuxer.get_timestamps(keyframe)[self._series_index]
        return timestamp - self._origin if math.isnan(known_time) else known_time

    def _decode_from_start(self) -> TimedFrames:
        self._demuxer.close()
        self._demuxer = self._open_demuxer()
        return self._add_times(self._start_time, self._demuxer.iter_frames())

    def _add_times(self, first_time: float, frames: Iterator[av.VideoFrame]) -> TimedFrames:
        demuxer = self._demuxer
        intensity_range = self._options.intensity_range if self._converter.sample_format else None
        normalizer = TimestampNormalizer(demuxer.frame_rate, demuxer.allows_discontinuities)
        for frame in frames:
            timestamp = demuxer.get_timestamps(frame)[self._series_index]
            time = round(first_time + normalizer.normalize_timestamp(timestamp), 6)
            yield time, self._converter.wrap_frame(frame, demuxer.codec, intensity_range)

    def _open_demuxer(self) -> Demuxer:
        demuxer = open_demuxer(self._path, lambda: None, self._options.frame_rate)
        demuxer.codec.thread_type, demuxer.codec.thread_count = "AUTO", 0
        return demuxer


class ByteOffsetDecoder(TimestampDecoder):
    """For raw streams and concatenated recordings: scans packets only as far as is requested."""

    def __init__(self, path: str, options: ReadOptions) -> None:
        super().__init__(path, options)
        self._scanner = self._scan_keyframes()
        self._keyframes: list[tuple[float, int]] = []

    def is_applicable(self, duration: float) -> bool:
        return self._demuxer.format in BYTE_SEEKABLE_FORMATS

    def close(self) -> None:
        self._scanner.close()
        super().close()

    def _seek(self, seconds: float) -> float:
        while not self._keyframes or self._keyframes[-1][0] <= seconds:
            if (keyframe := next(self._scanner, None)) is None:
                break
            self._keyframes.append(keyframe)
        index = bisect_right(self._keyframes, (seconds, math.inf)) - 1
        if index <= 0:
            return math.inf  # no later keyframe precedes `seconds`
        keyframe_time, offset = self._keyframes[index]
        self._demuxer.container.seek(offset, unsupported_byte_offset=True)
        return keyframe_time

    def _scan_keyframes(self) -> Generator[tuple[float, int], None, None]:
        """Yield each keyframe's time and byte offset."""
        with closing(self._open_demuxer()) as demuxer:
            normalizer = TimestampNormalizer(demuxer.frame_rate, demuxer.allows_discontinuities)
            first_time = None
            for packet in demuxer.iter_packets():
                dts, pts = math.nan, math.nan
                if demuxer.has_timestamps and packet.dts is not None and packet.pts is not None:
                    dts, pts = packet.dts * demuxer.time_base, packet.pts * demuxer.time_base
                time = normalizer.normalize_timestamp(dts) + (pts - dts if pts > dts else 0)
                if packet.is_keyframe and packet.pos is not None:
                    first_time = time if first_time is None else first_time
                    yield round(time - first_time + self._start_time, 6), packet.pos


def _skip_packets(packets: Iterator[av.Packet]) -> None:
    """After a seek in a program stream, the first packets can have other frames' timestamps."""
    for count, size in enumerate(accumulate(packet.size for packet in packets), 1):
        if count >= PROBE_FRAME_COUNT and size >= MIN_SKIPPED_BYTES:
            break


def open_decoder(path: str, duration: float, options: ReadOptions) -> FrameDecoder:
    """Return the fastest decoder that reproduces the cache's timestamps for this video."""
    if Path(path).is_file() and not path.lower().endswith(TIFF_EXTENSIONS):
        for decoder_class in (TimestampDecoder, ByteOffsetDecoder):
            decoder = decoder_class(path, options)
            if decoder.is_applicable(duration) and not decoder.requires_intensity_range:
                return decoder
            decoder.close()
    return IndexedDecoder(path, options)
