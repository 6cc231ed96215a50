import os
import threading

import av
import imagecodecs
import numpy as np
import pytest
from PIL import Image

from tests.video.helpers import EVERY_FRAME, collect_steps, make_job
from vidrift.recipe import Framing
from vidrift.video import read_frames, stream_frames
from vidrift.video.intensity import estimate_range

# The brightness rises over time, so a range per frame or per sampling would change the pixels.
EXPECTED = np.random.default_rng(0).integers(0, 56, (5, 32, 32)) + 50 * np.arange(5)[:, None, None]


def read_gray(path, **options):
    return np.array([rgb[..., 1] for _, rgb in read_frames(path, **options)])


def write_lossless_video(path, values, pixel_format):
    with av.open(path, "w") as container:
        stream = container.add_stream("ffv1", 25, width=32, height=32, pix_fmt=pixel_format)
        for image in values.astype("<u2"):
            frame = av.VideoFrame(32, 32, pixel_format)
            for plane in frame.planes:
                plane.update(image.tobytes())
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("tif", (7700 + EXPECTED).astype("u2")),
        ("png", (16 * EXPECTED).astype("u2")),
        ("pgm", (16 * EXPECTED).astype("u2")),
        ("tif", (EXPECTED / 255).astype("f4")),
        ("tif", (1000 * EXPECTED - 70_000).astype("i4")),
    ],
    ids=["thermal", "12-bit-png", "12-bit-pgm", "float", "int32"],
)
def test_high_depth_images_are_scaled_by_one_range(tmp_path, name, values):
    for index, image in enumerate(values):
        Image.fromarray(image).save(tmp_path / f"{index}.{name}")
    assert np.array_equal(read_gray(tmp_path), EXPECTED)
    assert np.array_equal(read_gray(tmp_path, start=0.07, end=0.1), EXPECTED[2:3])


@pytest.mark.parametrize("extension", ["png", "tif", "ppm"])
def test_12_bit_color_images_keep_their_low_bits(tmp_path, extension):
    encoders = {
        "png": imagecodecs.png_encode,
        "tif": imagecodecs.tiff_encode,
        "ppm": lambda rgb: b"P6 32 32 65535\n" + rgb.astype(">u2").tobytes(),
    }
    for index, image in enumerate((16 * EXPECTED).astype("u2")):
        (tmp_path / f"{index}.{extension}").write_bytes(encoders[extension](np.dstack([image] * 3)))
    assert np.array_equal(read_gray(tmp_path), EXPECTED)


@pytest.mark.parametrize("pixel_format", ["gray16le", "gray12le", "gbrp16le"])
def test_high_depth_video_is_scaled_alike_in_every_reader(tmp_path, pool, pixel_format):
    path = write_lossless_video(tmp_path / "a.mkv", 3000 + EXPECTED, pixel_format)
    assert np.array_equal(read_gray(path), EXPECTED)
    assert np.array_equal(read_gray(path, every=3), EXPECTED[::3])
    steps = collect_steps(pool.decode([make_job(path)], EVERY_FRAME, Framing(32, "squash")))
    assert np.array_equal([frames[0, ..., 1] for _, _, frames in steps], EXPECTED)
    assert np.array_equal(read_gray(path, intensity_range=(3100, 3355)), (EXPECTED - 100).clip(0))


def test_preprocessing_version_1_keeps_the_high_byte(tmp_path):
    Image.fromarray((7700 + EXPECTED[4]).astype("u2")).save(tmp_path / "1.tif")
    assert np.array_equal(
        read_gray(tmp_path, framing=Framing(32, "squash", preprocessing=1)),
        (7700 + EXPECTED[4:]) // 256,
    )


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="requires named pipes")
def test_live_input_states_that_its_range_is_the_first_frame(tmp_path):
    path = write_lossless_video(tmp_path / "a.mkv", 3000 + EXPECTED, "gray16le")
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=(path.read_bytes(),), daemon=True).start()
    with pytest.warns(UserWarning, match=r"first frame's range, \(3000.0, 3063.75\)"):
        (_, first), *_ = stream_frames(pipe)
    assert np.array_equal(first[..., 0], 4 * EXPECTED[0])


def test_narrow_integer_range_gets_an_integer_gain():
    assert estimate_range([np.array([[7700, 7911]], "u2")]) == (7700, 7955)
    assert estimate_range([np.array([[7700, 7750]], "u2")]) == (7700, 7751)


def test_range_ignores_defective_pixels_and_nan_but_not_a_lone_object():
    frames = (7700 + EXPECTED).astype("f4")
    frames[:, 0, :3] = 0, 65535, np.nan
    assert estimate_range(frames) == (7700, 7955)
    assert estimate_range([np.pad(np.full((1, 1), 900, "u2"), 50)]) == (0, 900)
