"""Demuxes and decodes a container with PyAV, skipping corrupt data."""

import math
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import av
from av.stream import Discard, Disposition

from vidrift.errors import VideoError
from vidrift.video.limits import MAX_PIXELS, check_frame_size, check_video_length
from vidrift.video.timestamps import MAX_FORWARD_GAP

Heartbeat = Callable[[], None]  # called for every packet or image, so that a hang is detectable

# Self-contained formats only. Playlists, concat scripts and file patterns are excluded, because
# they make FFmpeg open other files or network connections.
ALLOWED_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,flv,live_flv,asf,ogg,mxf,nut,dv,rm,wtv,swf,nsv,nuv,gxf,ivf,"
    "dhav,ifv,amv,cine,ser,bink,smk,flic,gif,apng,yuv4mpegpipe,h264,hevc,vvc,av1,obu,vc1,h261,"
    "h263,m4v,mpegvideo,dirac,dnxhd,mjpeg,mpjpeg,jpeg_pipe,png_pipe,ppm_pipe"
)
_RAW_FORMATS = ALLOWED_FORMATS[ALLOWED_FORMATS.index("h264") :].split(",")  # without timestamps
_TS_PACKET_SIZES = (188, 192, 204)
DEFAULT_FRAME_RATE = 25.0
_MIN_START_TIME = 0.1  # in seconds; a shorter offset is the delay of an audio or video encoder


@contextmanager
def translate_av_errors(path: str) -> Iterator[None]:
    """Convert FFmpeg and operating system errors to `VideoError`."""
    try:
        yield
    except (av.FFmpegError, OSError) as error:
        raise VideoError(path, f"the file cannot be read: {error.strerror or error}") from error


def open_container(
    name: str, url: str, protocol: str = "file", **options: str
) -> av.container.InputContainer:
    allowlists = {"format_whitelist": ALLOWED_FORMATS, "protocol_whitelist": protocol}
    codec_options = {"max_pixels": str(2 * MAX_PIXELS)}  # for the frames decoded while probing
    try:
        return av.open(url, "r", container_options=allowlists, options=codec_options | options)
    except av.FFmpegError as error:
        if isinstance(error, PermissionError):
            raise
        reason = "the file is not a video, or its header or index is missing"
        raise VideoError(name, f"{reason}; check that it was copied completely") from error


class Demuxer:
    """The main video stream of an open container.

    `frame_rate` applies only to a raw stream, whose frames have no timestamps.

    Attributes:
        is_corrupt: Whether truncation or corrupt data has been detected so far.
        max_end_time: The latest end time of any packet read so far, in seconds.
    """

    def __init__(
        self,
        name: str,
        container: av.container.InputContainer,
        heartbeat: Heartbeat = lambda: None,
        frame_rate: float | None = None,
    ) -> None:
        self.name, self.container, self._heartbeat = name, container, heartbeat
        self.format = container.format.name.split(",")[0]
        self.is_corrupt, self.max_end_time = False, 0.0
        try:
            self.stream = stream = self._select_video_stream()
        except VideoError:
            container.close()
            raise
        self.codec = stream.codec_context
        self.codec.thread_count = 1  # with more, corrupt frames decode nondeterministically
        self.time_base = float(stream.time_base or 0)
        # In other formats, the average rate is a default value or includes dropped frames.
        average_rate = stream.average_rate if self.format in ("mov", "matroska") else None
        self.has_timestamps = self.format not in _RAW_FORMATS
        self.given_frame_rate = None if self.has_timestamps else frame_rate
        stored_rate = average_rate or stream.guessed_rate or stream.average_rate
        self.frame_rate = float(self.given_frame_rate or stored_rate or DEFAULT_FRAME_RATE)
        self.allows_discontinuities = self.format in ("mpegts", "mpeg")
        self.stores_only_dts = self.format in ("avi", "asf")

    def _select_video_stream(self) -> av.VideoStream:
        still_image = Disposition.attached_pic | Disposition.timed_thumbnails
        streams = [s for s in self.container.streams.video if not s.disposition & still_image]
        if not streams:
            raise VideoError(self.name, "the file has no video stream; remove it from the input")
        stream = max(streams, key=lambda s: bool(s.disposition & Disposition.default))
        if stream.codec_context is None:
            raise VideoError(self.name, "the video codec is not supported; transcode to H.264")
        check_frame_size(self.name, stream.codec_context.width, stream.codec_context.height)
        return stream

    def close(self) -> None:
        self.container.close()

    def read_header_duration(self) -> float:
        """Return the header's duration in seconds, or 0. Raises if it exceeds the limit."""
        seconds = (self.stream.duration or 0) * self.time_base
        seconds = max(0, seconds or (self.container.duration or 0) / av.time_base)
        # With discontinuities, the first and last timestamps do not determine the duration.
        check_video_length(self.name, 0 if self.allows_discontinuities else seconds)
        return seconds

    def iter_packets(self) -> Iterator[av.Packet]:
        """Yield the video stream's complete packets, from the container's current position."""
        # MPEG-TS flags a valid packet as corrupt where two files were concatenated, and does not
        # flag the incomplete last packet of a truncated file.
        is_mpegts, file_size = self.format == "mpegts", max(0, self.container.size or 0)
        if is_mpegts and all(file_size % size for size in _TS_PACKET_SIZES):
            yield from (packet for packet, _ in pairwise(self._demux_packets()))  # all but the last
            self.is_corrupt = True
            return
        for packet in self._demux_packets():
            if packet.is_corrupt and not is_mpegts:
                self.is_corrupt = True
            else:
                yield packet

    def _demux_packets(self) -> Iterator[av.Packet]:
        # In Matroska and FLV the header's duration covers all streams, so audio packets count too.
        streams: list[Any] = list(self.container.streams)
        video_index = self.stream.index
        if self.format not in ("matroska", "flv"):
            for stream in streams:
                if stream.index != video_index:
                    stream.discard = Discard.all
            streams = [self.stream]
        time_bases = {stream.index: float(stream.time_base or 0) for stream in streams}
        try:
            for packet in self.container.demux(streams):
                self._heartbeat()
                if packet.size:
                    end_pts = (packet.pts or packet.dts or 0) + (packet.duration or 0)
                    end_time = end_pts * time_bases[packet.stream_index]
                    self.max_end_time = max(self.max_end_time, end_time)
                    if packet.stream_index == video_index:
                        yield packet
        except (av.InvalidDataError, av.EOFError):
            self.is_corrupt = True

    def decode_packet(self, packet: av.Packet | None) -> list[av.VideoFrame]:
        """Decode a packet, or flush the decoder if it is None. Invalid data gives no frames."""
        try:
            frames = self.codec.decode(packet)
        except av.FFmpegError as error:
            if isinstance(error, MemoryError):
                raise
            self.is_corrupt = True
            return []
        self.is_corrupt |= any(frame.is_corrupt for frame in frames)
        return frames

    def iter_frames(self, packets: Iterable[av.Packet] | None = None) -> Iterator[av.VideoFrame]:
        """Decode `packets`, by default all that remain, and yield frames in presentation order."""
        was_corrupt, has_output = self.is_corrupt, False
        for packet in self.iter_packets() if packets is None else packets:
            frames = self.decode_packet(packet)
            if not has_output:  # errors are expected if a recording starts between keyframes
                self.is_corrupt, has_output = was_corrupt, bool(frames)
            yield from frames
        yield from self.decode_packet(None)

    def read_first_frame(self, frames: Iterator[av.VideoFrame]) -> av.VideoFrame:
        if (frame := next(frames, None)) is None:
            raise VideoError(self.name, "no frame can be decoded; check that the file is complete")
        return frame

    def get_timestamps(self, frame: av.VideoFrame) -> list[float]:
        """Return the frame's preferred and fallback timestamps in seconds, NaN where missing."""
        if self.given_frame_rate:
            return [math.nan, math.nan]
        values = (frame.dts, frame.pts) if self.stores_only_dts else (frame.pts, frame.dts)
        return [math.nan if value is None else value * self.time_base for value in values]

    def get_start_time(self, first_frame: av.VideoFrame) -> float:
        """Return the first frame's time in a player, whose 0 is the earliest stream's start."""
        if (origin := self.container.start_time) is None or not self.has_timestamps:
            return 0.0
        seconds = self.get_timestamps(first_frame)[0] - origin / av.time_base
        if self.stores_only_dts:  # the frame has the dts of the packet that caused its output
            seconds -= self.codec.reorder_depth / self.frame_rate
        max_seconds = MAX_FORWARD_GAP if self.allows_discontinuities else math.inf
        return round(seconds, 6) if _MIN_START_TIME <= seconds < max_seconds else 0.0

    def get_frame_duration(self, frame: av.VideoFrame) -> float:
        """Return how many seconds the frame is displayed for if it is the last one."""
        duration = 0 if self.given_frame_rate else max(0, frame.duration or 0)
        return duration * self.time_base or 1 / self.frame_rate


def open_demuxer(path: str, heartbeat: Heartbeat, frame_rate: float | None = None) -> Demuxer:
    """Open a regular file. The caller must close the result."""
    status = Path(path).stat()
    if not stat.S_ISREG(status.st_mode):
        raise VideoError(path, "the path is a pipe or a device; save the stream to a file first")
    if not status.st_size:
        raise VideoError(path, "the file is empty; copy it again or remove it")
    url = f"file:{Path(path).absolute()}"
    if path.lower().endswith((".mp4", ".mov", ".m4v")):
        # FFmpeg decodes a frame to find the codec's parameters, which is most of the time to open
        # a file. For H.264, an MP4 index already gives the size and the reordering depth.
        demuxer = Demuxer(path, open_container(path, url, skip_frame="all"), heartbeat, frame_rate)
        if demuxer.format == "mov" and demuxer.codec.name == "h264" and demuxer.stream.frames:
            demuxer.codec.options.pop("skip_frame", None)
            return demuxer
        demuxer.close()
    return Demuxer(path, open_container(path, url), heartbeat, frame_rate)
