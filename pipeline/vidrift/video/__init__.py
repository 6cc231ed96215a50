"""Probing, sampling and decoding of videos. Importing this loads neither torch nor decord."""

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
