"""Decodes selected frames of an indexed file with PyAV, skipping the packets they do not need."""

from collections.abc import Iterator
from itertools import chain

import av
import numpy as np

from vidrift.video.demuxing import Heartbeat, open_demuxer
from vidrift.video.packet_index import PacketIndex

_SEEKABLE_FORMATS = ("mov", "matroska", "avi")
_MIN_SEEK_PACKETS = 64  # over a shorter distance, packets are read and discarded


class SeekingDecoder:
    def __init__(self, path: str, index: PacketIndex, heartbeat: Heartbeat) -> None:
        self._path, self._index, self._heartbeat = path, index, heartbeat
        self.demuxer = open_demuxer(path, heartbeat)
        self._packets, self._next_packet_index = self.demuxer.iter_packets(), 0
        self._can_seek, self._can_skip = index.format in _SEEKABLE_FORMATS, True

    def close(self) -> None:
        self.demuxer.close()

    def iter_frames(self, frame_indices: np.ndarray) -> Iterator[av.VideoFrame]:
        """Yield a frame for each increasing index. An undecodable frame repeats its predecessor."""
        target_pts = self._index.frame_pts[frame_indices]
        frames: Iterator[av.VideoFrame] = iter(())
        current = lookahead = None
        for pts, keyframe in zip(target_pts, self._index.find_keyframes(target_pts), strict=True):
            if current is None or (self._can_skip and keyframe > self._next_packet_index):
                frames, lookahead = self._decode_from_keyframe(int(keyframe), target_pts), None
                current = self.demuxer.read_first_frame(frames)
            while (current.pts or 0) < pts:
                lookahead = lookahead or next(frames, None)
                if lookahead is None or (lookahead.pts or 0) > pts:
                    self.demuxer.is_corrupt = True
                    break
                current, lookahead = lookahead, None
            yield current

    def _decode_from_keyframe(self, index: int, target_pts: np.ndarray) -> Iterator[av.VideoFrame]:
        if index:
            self._advance_to_packet(index)
            self.demuxer.codec.flush_buffers()
            frames = self.demuxer.iter_frames(self._iter_packets(target_pts))
            keyframe_pts = self._index.packet_pts[index]
            first = next((frame for frame in frames if (frame.pts or 0) >= keyframe_pts), None)
            if first is not None and first.key_frame and first.pts == keyframe_pts:
                return chain([first], frames)
            self._can_skip = False  # the file's keyframe flags are incorrect
            self._reopen_file()
        return self.demuxer.iter_frames(self._iter_packets(target_pts))

    def _reopen_file(self) -> None:
        was_corrupt = self.demuxer.is_corrupt
        self.close()
        self.demuxer = open_demuxer(self._path, self._heartbeat)
        self.demuxer.is_corrupt = was_corrupt
        self._packets, self._next_packet_index = self.demuxer.iter_packets(), 0

    def _advance_to_packet(self, index: int) -> None:
        should_seek = self._can_seek and index - self._next_packet_index > _MIN_SEEK_PACKETS
        if should_seek and not self._try_seek(index):
            self._can_seek = False
            self._reopen_file()
        for _ in range(index - self._next_packet_index):
            next(self._packets, None)
        self._next_packet_index = index

    def _try_seek(self, target_index: int) -> bool:
        """Seek, and return whether that reached an indexed packet at or before `target_index`."""
        try:
            pts = int(self._index.packet_pts[target_index])
            self.demuxer.container.seek(pts, stream=self.demuxer.stream)
        except av.FFmpegError:
            return False
        packets = self.demuxer.iter_packets()
        if (packet := next(packets, None)) is None or packet.pts is None:
            return False
        if (index := self._index.find_packet(packet.pts)) is None or index > target_index:
            return False
        self._packets, self._next_packet_index = chain([packet], packets), index
        return True

    def _iter_packets(self, target_pts: np.ndarray) -> Iterator[av.Packet]:
        """Yield the next packets. The decoder skips non-reference H.264 frames not requested."""
        codec = self.demuxer.codec
        for packet in self._packets:
            self._next_packet_index += 1
            if self._index.codec_name == "h264":
                rank = min(int(target_pts.searchsorted(packet.pts or 0)), len(target_pts) - 1)
                codec.skip_frame = "DEFAULT" if target_pts[rank] == packet.pts else "NONREF"
            yield packet
