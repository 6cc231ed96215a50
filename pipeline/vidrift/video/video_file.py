"""Random access to the frames of a video file, and the choice of decoding strategy."""

from array import array
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

import av
import numpy as np

from vidrift.errors import VideoError
from vidrift.recipe import Framing, ReadOptions, Span
from vidrift.video import decord_backend
from vidrift.video.conversion import FrameConverter
from vidrift.video.demuxing import Heartbeat, open_demuxer
from vidrift.video.frames import DecodedFrame, is_scaled_in_conversion
from vidrift.video.intensity import get_memoized_range, select_sample_indices
from vidrift.video.limits import check_video_length
from vidrift.video.packet_index import PacketIndex
from vidrift.video.seeking import SeekingDecoder
from vidrift.video.timestamps import FrameTimestamps, TimestampNormalizer, select_timestamps

MAX_BUFFER_BYTES = 2**27  # frames decoded for their timestamps are reused up to this total size

# Called with True before decord runs and False after it, so that a crash can be attributed to it.
DecordCallback = Callable[[bool], None]
RawFrame = tuple[av.VideoFrame, av.VideoCodecContext]  # with the context that has just decoded it


class VideoFile:
    """Timestamps come from the packet index if it is reliable, and else from a decoding pass."""

    def __init__(
        self,
        path: str,
        heartbeat: Heartbeat,
        on_decord: DecordCallback | None,
        options: ReadOptions,
    ) -> None:
        self._path, self._heartbeat, self._on_decord = path, heartbeat, on_decord
        self._options, self.decoder = options, "pyav"
        self._buffer: list[av.VideoFrame] = []
        with closing(open_demuxer(path, heartbeat, options.frame_rate)) as demuxer:
            demuxer.read_header_duration()  # checks the length limit
            self._index = index = PacketIndex(demuxer)
            packets = map(index.add_packet, demuxer.iter_packets())
            self._first_frame = demuxer.read_first_frame(demuxer.iter_frames(packets))
            self._converter, self._codec = FrameConverter(demuxer, self._first_frame), demuxer.codec
            self._start_time = demuxer.get_start_time(self._first_frame)
            for _ in packets:
                pass
            index.finalize(self._first_frame)
            self.is_corrupt = demuxer.is_corrupt or index.is_truncated()
        if index.is_reliable:
            seconds = (index.frame_pts - index.frame_pts[0]) * demuxer.time_base
            last_frame_duration = index.last_frame_duration or 1 / demuxer.frame_rate
            self.timestamps = FrameTimestamps.from_seconds(
                seconds, last_frame_duration, self._start_time
            )
        else:
            self.timestamps = self._decode_timestamps()
        check_video_length(path, self.timestamps.duration)
        self.width, self.height = self._converter.width, self._converter.height

    def _decode_timestamps(self) -> FrameTimestamps:
        timestamp_pairs, free_bytes = array("d"), MAX_BUFFER_BYTES
        frame_rate = self._options.frame_rate
        with closing(open_demuxer(self._path, self._heartbeat, frame_rate)) as demuxer:
            frames = demuxer.iter_frames()
            first_frame = demuxer.read_first_frame(frames)
            for frame in chain([first_frame], frames):
                timestamp_pairs.extend(demuxer.get_timestamps(frame))
                free_bytes -= sum(plane.buffer_size for plane in frame.planes) + 4096
                if (frame.width, frame.height) != (first_frame.width, first_frame.height):
                    free_bytes = -1  # converting this frame needs the codec's current state
                self._buffer.append(frame)
                if free_bytes < 0:
                    self._buffer.clear()
            self.is_corrupt |= demuxer.is_corrupt
        timestamps = select_timestamps(*np.reshape(timestamp_pairs, (-1, 2)).T)
        normalizer = TimestampNormalizer(demuxer.frame_rate, demuxer.allows_discontinuities)
        seconds = np.fromiter(map(normalizer.normalize_timestamp, timestamps), float)
        return FrameTimestamps.from_seconds(
            seconds, demuxer.get_frame_duration(frame), self._start_time
        )

    def iter_frames(
        self, indices: np.ndarray, framing: Framing | None = None
    ) -> Iterator[DecodedFrame]:
        """Yield the frames at increasing `indices`. `framing` is how they will be resized."""
        size = self.width, self.height
        # decord's scaler gives other pixels than PyAV's, so it decodes only at full size.
        is_full_size = not is_scaled_in_conversion(size, framing)
        if is_full_size and (batch := self._decode_with_decord(indices)) is not None:
            return (DecodedFrame.from_rgb(rgb, size) for rgb in batch)
        wrap_frame, intensity_range = self._converter.wrap_frame, self._intensity_range
        return (wrap_frame(*raw, intensity_range) for raw in self._decode_with_pyav(indices))

    @cached_property
    def _intensity_range(self) -> Span | None:
        if self._options.is_legacy or not self._converter.sample_format:
            return None
        indices = select_sample_indices(len(self.timestamps.times), self.width * self.height)
        return self._options.intensity_range or get_memoized_range(
            [Path(self._path)],
            lambda: (self._converter.read_samples(*raw) for raw in self._decode_with_pyav(indices)),
        )

    def _decode_with_pyav(self, indices: np.ndarray) -> Iterator[RawFrame]:
        if self._buffer:
            return ((self._buffer[index], self._codec) for index in indices)
        if self._index.is_reliable:
            return self._decode_with_seeking(indices)
        return self._decode_sequentially(indices)

    def _decode_with_decord(self, indices: np.ndarray) -> np.ndarray | None:
        is_supported = decord_backend.is_supported(self._index, self._converter, len(indices))
        if self._on_decord is None or self.is_corrupt or not is_supported:
            return None
        first_rgb = self._converter.wrap_frame(self._first_frame, self._codec).to_rgb()
        self._on_decord(True)
        batch = decord_backend.read_batch(self._path, indices, self._index.packet_count, first_rgb)
        self._on_decord(False)
        if batch is not None:
            self.decoder = "decord"
        return batch

    def _decode_with_seeking(self, indices: np.ndarray) -> Iterator[RawFrame]:
        with closing(SeekingDecoder(self._path, self._index, self._heartbeat)) as decoder:
            for frame in decoder.iter_frames(indices):
                self.is_corrupt |= decoder.demuxer.is_corrupt
                yield frame, decoder.demuxer.codec

    def _decode_sequentially(self, indices: np.ndarray) -> Iterator[RawFrame]:
        with closing(open_demuxer(self._path, self._heartbeat)) as demuxer:
            frames = demuxer.iter_frames()
            for gap in np.diff(indices, prepend=-1):
                if (frame := next(islice(frames, gap - 1, None), None)) is None:
                    raise VideoError(self._path, "the file changed during decoding; try again")
                yield frame, demuxer.codec
