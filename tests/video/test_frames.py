"""Frames above 640x480 are scaled inside the colour conversion."""

import struct

import numpy as np
import pytest
from PIL import Image

from tests.video.helpers import EVERY_FRAME, collect_steps, make_job
from vidrift.recipe import Framing
from vidrift.video import frame_picture, read_frames, write_video
from vidrift.video.streams import iter_stream_steps


@pytest.fixture(scope="module", params=["landscape", "rotated"])
def large_video(request, tmp_path_factory):
    blocks = np.random.default_rng(0).integers(30, 226, (2, 9, 16, 3), np.uint8)
    frames = (np.asarray(Image.fromarray(rgb).resize((800, 450))) for rgb in blocks)
    write_video(path := tmp_path_factory.mktemp("large") / "large.mp4", frames, 25)
    if request.param == "rotated":
        data = bytearray(path.read_bytes())
        struct.pack_into(">5i", data, data.rindex(b"tkhd") + 44, 0, 1 << 16, 0, -1 << 16, 0)
        path.write_bytes(data)
    return path


def decode_in_pool(pool, path, framing):
    steps = collect_steps(pool.decode([make_job(path)], EVERY_FRAME, framing))
    return np.concatenate([frames for _, _, frames in steps])


@pytest.mark.parametrize(
    "framing",
    [
        Framing(96, "squash"),
        Framing(96, "pad", interpolation="bicubic"),
        Framing(96, "crop", 0.875, "lanczos"),
        Framing(96, "crop", 0.9, crop_mode="squash"),
        Framing(96, "crop", 0.9, crop_mode="border", border_color=(1, 2, 3)),
    ],
    ids=lambda framing: f"{framing.resize}-{framing.crop_mode}",
)
def test_all_readers_give_equal_pixels_that_are_close_to_pillow(large_video, pool, framing):
    actual = decode_in_pool(pool, large_video, framing)
    assert np.array_equal(actual, [rgb for _, rgb in read_frames(large_video, framing=framing)])
    steps = iter_stream_steps(large_video, EVERY_FRAME)
    assert np.array_equal(actual, [frame.resize(framing) for _, (frame,) in steps])
    expected = [frame_picture(rgb, framing) for _, rgb in read_frames(large_video)]
    assert 0 < np.abs(actual.astype(int) - expected).mean() < 2


def test_preprocessing_version_1_resizes_the_full_size_frame_with_pillow(large_video, pool):
    expected = [
        Image.fromarray(rgb).resize((160, 160), Image.Resampling.BILINEAR)
        for _, rgb in read_frames(large_video)
    ]
    actual = decode_in_pool(pool, large_video, Framing(160, "squash", preprocessing=1))
    assert np.array_equal(actual, expected)
