"""Indexes a file's timestamps and keyframes from its packets, without decoding them."""

import re
from array import array
from collections.abc import Iterator

import av
import numpy as np

from vidrift.video.demuxing import Demuxer
from vidrift.video.limits import check_video_length
from vidrift.video.timestamps import MAX_FORWARD_GAP

_FORMATS_WITH_PTS = ("mov", "matroska", "mpegts", "flv", "mxf", "nut", "ivf")
_FRAME_PER_PACKET_CODECS = (
    "h264", "hevc", "vp8", "vp9", "av1", "mpeg4", "mpeg1video", "mpeg2video",
    "mjpeg", "prores", "dnxhd", "dvvideo", "rawvideo", "ffv1",
)  # fmt: skip
# NAL unit types of coded slices, random access points and parameter sets.
_NAL_TYPES = {
    "h264": (range(1, 6), (5,), (7, 8)),
    "hevc": (range(32), range(16, 22), (32, 33, 34)),
}
_MAX_MPEG4_NVOP_BYTES = 19  # an N-VOP is a placeholder without a coded frame
_DURATION_TOLERANCE = 0.5  # in seconds


class PacketIndex:
    """Pass each packet to `add_packet` in decoding order, then call `finalize`.

    Attributes:
        is_reliable: Whether each packet is one frame, with a valid presentation timestamp (pts).
        has_constant_parameters: Whether the codec parameters never change.
        has_closed_gops: Whether every group of pictures is closed and no packet is discarded.
        packet_pts: The pts of each packet, in decoding order.
        frame_pts: The pts of each displayed frame, in presentation order.
        keyframe_indices: The indices of the packets at which decoding can start.
    """

    def __init__(self, demuxer: Demuxer) -> None:
        self._demuxer, self.format = demuxer, demuxer.format
        self.codec_name = demuxer.codec.codec.canonical_name
        self._extradata = demuxer.codec.extradata or b""
        self._pts, self._keyframes, self._discarded = array("q"), array("q", [0]), array("q")
        self._last_dts = self._max_pts = -np.inf
        self._parameter_sets: bytes | None = None
        self.packet_count, self.last_frame_duration = 0, 0.0
        self.is_reliable = self.has_constant_parameters = self.has_closed_gops = True

    def add_packet(self, packet: av.Packet) -> av.Packet:
        """Record the packet, and return it."""
        index, pts, dts = self.packet_count, packet.pts, packet.dts
        self.packet_count += 1
        if index % 100_000 == 0:
            check_video_length(self._demuxer.name, frame_count=index)
        if pts is None or (dts is not None and dts < self._last_dts) or self._is_invisible(packet):
            self.is_reliable = False
        if pts is None or not self.is_reliable:
            return packet
        self._pts.append(pts)
        self._last_dts = self._last_dts if dts is None else dts
        if packet.is_discard:
            self._discarded.append(index)
        elif pts > self._max_pts:
            self._max_pts = pts
            self.last_frame_duration = (packet.duration or 0) * self._demuxer.time_base
        if packet.is_keyframe and self._is_random_access_point(packet):
            if index:
                self._keyframes.append(index)
        elif packet.is_keyframe or not index or pts < self._pts[self._keyframes[-1]]:
            self.has_closed_gops = False
        return packet

    def finalize(self, first_frame: av.VideoFrame) -> None:
        """Build the lookup arrays. `first_frame` is the decoder's first output."""
        self.packet_pts = np.array(self._pts, np.int64)
        self.keyframe_indices = np.array(self._keyframes, np.int64)
        self._pts_order = np.argsort(self.packet_pts)
        frame_pts = np.sort(np.delete(self.packet_pts, self._discarded))
        self.frame_pts = frame_pts[frame_pts >= (first_frame.pts or 0)]
        self.has_closed_gops &= len(self.frame_pts) == self.packet_count
        self.is_reliable = self.is_reliable and self._has_valid_pts(first_frame)
        if self.codec_name == "h264" and "444" in first_frame.format.name:
            # Old x264 4:4:4 streams need the version SEI from their first packet.
            self.keyframe_indices = self.keyframe_indices[:1]

    def _has_valid_pts(self, first_frame: av.VideoFrame) -> bool:
        demuxer = self._demuxer
        gaps = np.diff(self.packet_pts[self._pts_order]) * demuxer.time_base
        if demuxer.codec.has_b_frames:
            # With B-frames, monotonic pts were synthesized from the decoding order.
            has_pts = self.format in _FORMATS_WITH_PTS and any(np.diff(self.packet_pts) < 0)
        else:
            has_pts = self.format in _FORMATS_WITH_PTS or demuxer.stores_only_dts
        has_field_packets = self.format == "mpegts" and self.codec_name == "h264"
        return bool(
            has_pts
            and self.codec_name in _FRAME_PER_PACKET_CODECS
            and not (first_frame.interlaced_frame and has_field_packets)
            and len(self.frame_pts)
            and self.frame_pts[0] == first_frame.pts
            and (gaps > 0).all()
            and not (demuxer.allows_discontinuities and (gaps >= MAX_FORWARD_GAP).any())
        )

    def find_packet(self, pts: int) -> int | None:
        """Return the index of the packet with this pts, or None."""
        rank = int(np.searchsorted(self.packet_pts, pts, sorter=self._pts_order))
        index = int(self._pts_order[min(rank, self.packet_count - 1)])
        return index if self.packet_pts[index] == pts else None

    def find_keyframes(self, pts: np.ndarray) -> np.ndarray:
        """For each pts, return the last packet index from which it decodes as in a full pass."""
        keyframe_pts = self.packet_pts[self.keyframe_indices[1:]]
        return self.keyframe_indices[keyframe_pts.searchsorted(pts, side="right")]

    def is_truncated(self) -> bool:
        """Whether the header's duration exceeds the end of the last packet."""
        demuxer, expected = self._demuxer, 0.0
        if self.format in ("matroska", "flv"):
            expected = (demuxer.container.duration or 0) / av.time_base
        elif self.format == "avi":
            expected = demuxer.stream.frames * demuxer.time_base
        elif self.format == "mov" and demuxer.stream.frames > self.packet_count:
            expected = demuxer.read_header_duration()
        return expected > demuxer.max_end_time + _DURATION_TOLERANCE + 1 / demuxer.frame_rate

    def _is_invisible(self, packet: av.Packet) -> bool:
        if self.codec_name == "vp8":
            return not memoryview(packet)[0] & 0x10  # the show_frame flag
        return self.codec_name == "mpeg4" and packet.size <= _MAX_MPEG4_NVOP_BYTES

    def _is_random_access_point(self, packet: av.Packet) -> bool:
        """Whether decoding can start at this keyframe. Also tracks parameter changes."""
        if packet.has_sidedata("new_extradata"):
            self.has_constant_parameters = False
        if self.codec_name not in _NAL_TYPES:
            return self.has_constant_parameters
        slice_types, access_types, parameter_set_types = _NAL_TYPES[self.codec_name]
        parameter_sets, nal_type = b"", -1
        for unit in iter_nal_units(memoryview(packet), self._get_nal_length_size()):
            nal_type = unit[0] & 0x1F if self.codec_name == "h264" else unit[0] >> 1 & 0x3F
            if nal_type in slice_types:
                break
            if nal_type in parameter_set_types:
                parameter_sets += bytes(unit)
        if self._parameter_sets is None:
            self._parameter_sets = parameter_sets
        elif parameter_sets and parameter_sets != self._parameter_sets:
            self.has_constant_parameters = False
        return nal_type in access_types and (self.has_constant_parameters or bool(parameter_sets))

    def _get_nal_length_size(self) -> int:
        """Return the size in bytes of a NAL unit's length prefix, or 0 for Annex B start codes."""
        offset = 4 if self.codec_name == "h264" else 21
        if len(self._extradata) <= offset or self._extradata[:2] == b"\0\0":
            return 0
        return (self._extradata[offset] & 3) + 1


def iter_nal_units(data: memoryview, length_size: int) -> Iterator[memoryview]:
    if not length_size:
        yield from (memoryview(unit) for unit in re.split(b"\0\0\1", data)[1:] if unit)
        return
    end = 0
    while (start := end + length_size) < len(data):
        end = start + int.from_bytes(data[end:start])
        if end > start:
            yield data[start:end]
