"""Probing, sampling and decoding of videos. Importing this loads neither torch nor decord."""

from typing import TYPE_CHECKING, Any

from vidrift.lazy_exports import import_export
from vidrift.video.jobs import (
    FULL_SPANS,
    Chunk,
    DecodeCompleted,
    DecodeFailure,
    DecodeJob,
    TrackRequest,
    VideoInfo,
)
from vidrift.video.pool import DecodePool

if TYPE_CHECKING:
    from vidrift.video.reading import read_frame_times, read_frames
    from vidrift.video.streams import stream_frames
    from vidrift.video.transforms import frame_picture
    from vidrift.video.writing import write_video

__all__ = [
    "FULL_SPANS",
    "Chunk",
    "DecodeCompleted",
    "DecodeFailure",
    "DecodeJob",
    "DecodePool",
    "TrackRequest",
    "VideoInfo",
    "frame_picture",
    "read_frame_times",
    "read_frames",
    "stream_frames",
    "write_video",
]

# Imported lazily: the parent of decode workers needs neither PyAV nor Pillow.
_LAZY_MODULES = {
    "frame_picture": "video.transforms",
    "read_frame_times": "video.reading",
    "read_frames": "video.reading",
    "stream_frames": "video.streams",
    "write_video": "video.writing",
}


def __getattr__(name: str) -> Any:
    return import_export(__name__, _LAZY_MODULES, name)
