"""Serves a video as JPEG frames with exact times, so that a browser needs no codec."""

import io
import threading
from collections import OrderedDict
from typing import NamedTuple

import numpy as np
from PIL import Image

from vidrift.annotation.items import Item
from vidrift.errors import VideoError
from vidrift.recipe import ReadOptions
from vidrift.video.demuxing import translate_av_errors
from vidrift.video.frames import DecodedFrame
from vidrift.video.random_access import FrameDecoder, TimedFrames, open_decoder

MAX_FRAME_WIDTH_OR_HEIGHT = 1280
JPEG_QUALITY = 88
MAX_OPEN_PLAYERS = 4
MAX_FORWARD_SECONDS = 2.0  # over a longer distance, seeking is faster than decoding
TIME_TOLERANCE = 0.001  # many containers round timestamps to milliseconds


class EncodedFrame(NamedTuple):
    start: float
    end: float  # the next frame's time
    jpeg: bytes


class Player:
    """Keeps the decoder's position, so that consecutive requests decode each frame once."""

    def __init__(self, item: Item, options: ReadOptions) -> None:
        self._item, self._options, self._lock = item, options, threading.Lock()
        self._decoder: FrameDecoder | None = None
        self._frames: TimedFrames = iter(())
        self._current: tuple[float, DecodedFrame] | None = None
        self._next: tuple[float, DecodedFrame] | None = None

    def read_frames(self, start: float, count: int, stride: float = 0) -> list[EncodedFrame]:
        """Return up to `count` frames: the one shown at `start`, then one per `stride` seconds."""
        frames: list[EncodedFrame] = []
        with self._lock, translate_av_errors(self._item.clip.path):
            try:
                while len(frames) < count and (not frames or self._next is not None):
                    frames.append(self._read_frame(start))
                    start = max(frames[-1].end, start + stride)
                    if start >= self._item.end:
                        break
            except BaseException:
                self._current = None  # the decoder's position is unknown
                raise
        return frames

    def close(self) -> None:
        with self._lock:
            if self._decoder is not None:
                self._decoder.close()
            self._decoder = self._current = None

    def _read_frame(self, seconds: float) -> EncodedFrame:
        path, limit = self._item.clip.path, seconds + TIME_TOLERANCE
        self._decoder = self._decoder or open_decoder(
            path, self._item.video_duration, self._options
        )
        if self._current is None or not 0 <= limit - self._current[0] <= MAX_FORWARD_SECONDS:
            self._frames = self._decoder.iter_frames(limit)
            self._current, self._next = next(self._frames, None), next(self._frames, None)
        if self._current is None:
            raise VideoError(path, "no frame can be decoded; check that the file is complete")
        while self._next is not None and self._next[0] <= limit:
            self._current, self._next = self._next, next(self._frames, None)
        start, frame = self._current
        end = max(self._item.end, limit) if self._next is None else self._next[0]
        return EncodedFrame(start, end, _encode_jpeg(frame.to_rgb(self._item.clip.crop)))


def _encode_jpeg(rgb: np.ndarray) -> bytes:
    image, file = Image.fromarray(rgb), io.BytesIO()
    image.reduce(-(-max(image.size) // MAX_FRAME_WIDTH_OR_HEIGHT)).save(
        file, "jpeg", quality=JPEG_QUALITY
    )
    return file.getvalue()


class PlayerPool:
    """The players of the most recently used items."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._players: OrderedDict[str, Player] = OrderedDict()
        self._lock = threading.Lock()

    def get_player(self, item: Item) -> Player:
        with self._lock:
            player = self._players.setdefault(item.key, Player(item, self._options))
            self._players.move_to_end(item.key)
            is_full = len(self._players) > MAX_OPEN_PLAYERS
            evicted = self._players.popitem(last=False)[1] if is_full else None
        if evicted:
            evicted.close()
        return player

    def close(self) -> None:
        for player in list(self._players.values()):
            player.close()
