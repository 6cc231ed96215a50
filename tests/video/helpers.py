"""Helpers that encode test videos and inspect decoded frames."""

import shlex

import numpy as np

from tests.video.corpus import require_ffmpeg
from tests.video.make_videos import decode_frame_index, run_ffmpeg
from vidrift.recipe import Framing, Sampling
from vidrift.video import Chunk, DecodeJob, TrackRequest, read_frames

SQUASH_48 = Framing(48, "squash")
EVERY_FRAME = Sampling("every", 1)


def read_frame_indices(path, **options):
    return [decode_frame_index(rgb) for _, rgb in read_frames(path, **options)]


def make_job(path, key="clip"):
    return DecodeJob(str(path), (TrackRequest(key),))


def collect_steps(events, key="clip"):
    """Return (position, time, frames) for each step of one request."""
    return [
        (position, time, chunk.frames[frame_indices])
        for chunk in events
        if isinstance(chunk, Chunk) and chunk.key == key
        for position, time, frame_indices in zip(
            chunk.positions, chunk.times, chunk.frame_indices, strict=True
        )
    ]


def collect_start_indices(events, key="clip"):
    return [decode_frame_index(frames[0]) for _, _, frames in collect_steps(events, key)]


def assert_rows_equal(actual, expected):
    assert len(actual) == len(expected) > 0
    for actual_row, expected_row in zip(actual, expected, strict=True):
        assert all(np.array_equal(a, b) for a, b in zip(actual_row, expected_row, strict=True))


def encode_video(path, frames, options, fps=25):
    """Encode the frames with the ffmpeg executable, and return `path`."""
    require_ffmpeg()
    frames = np.stack(list(frames))
    input_options = (
        f"-f rawvideo -pix_fmt rgb24 -s {frames.shape[2]}x{frames.shape[1]} -r {fps} -i -"
    )
    run_ffmpeg(*input_options.split(), *shlex.split(options), path, data=frames.tobytes())
    return path
