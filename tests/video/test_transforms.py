import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from timm.data import create_transform

from tests.video.make_videos import render_frame
from vidrift.recipe import Framing
from vidrift.video import frame_picture, read_frames


def apply_reference_transform(rgb, framing):
    """Apply the equivalent of torchvision's Resize and CenterCrop, as timm does."""
    shorter_length = int(framing.size / framing.crop_share)
    width, height = (
        int(shorter_length * length / min(rgb.shape[:2])) for length in rgb.shape[1::-1]
    )
    resampling = Image.Resampling[framing.interpolation.upper()]
    resized = np.asarray(Image.fromarray(rgb).resize((width, height), resampling))
    top, left = (round((length - framing.size) / 2) for length in (height, width))
    return resized[top : top + framing.size, left : left + framing.size].astype(int)


@given(
    st.integers(8, 120),
    st.integers(8, 120),
    st.sampled_from([0.875, 0.95, 1.0]),
    st.sampled_from(["bilinear", "bicubic"]),
)
def test_center_crop_matches_the_reference_on_small_frames(height, width, fraction, resampling):
    rgb = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    framing = Framing(32, "crop", fraction, resampling)
    expected = apply_reference_transform(rgb, framing)
    assert np.abs(frame_picture(rgb, framing) - expected).max() <= 2  # rounding


@given(
    st.integers(16, 120),
    st.integers(16, 120),
    st.sampled_from([0.875, 1.0, 1.15]),
    st.sampled_from(["squash", "border"]),
)
def test_squash_and_border_crop_modes_match_timm(height, width, fraction, mode):
    fraction = fraction if mode == "border" else min(fraction, 1.0)
    rgb = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    options = {"crop_pct": fraction, "crop_mode": mode, "mean": (0.2, 0.4, 0.6)}
    transform = create_transform(32, interpolation="bicubic", normalize=False, **options)
    expected = transform(Image.fromarray(rgb)).permute(1, 2, 0).numpy().astype(int)
    framing = Framing(32, "crop", fraction, "bicubic", mode, (51, 102, 153))
    assert np.abs(frame_picture(rgb, framing) - expected).max() <= 2  # rounding


def test_center_crop_approximates_the_reference_at_4k(shared_data):
    _, rgb = next(read_frames(shared_data / "surveillance" / "fi077.mp4"))
    rgb, framing = np.tile(rgb, (2, 2, 1)), Framing(224, "crop", 0.875)
    assert np.abs(frame_picture(rgb, framing) - apply_reference_transform(rgb, framing)).mean() < 1


def test_pad_centers_the_frame_on_a_black_background():
    padded = frame_picture(np.full((50, 100, 3), 200, np.uint8), Framing(32, "pad"))
    assert padded[:, :, 0].tolist() == [[0] * 32] * 8 + [[200] * 32] * 16 + [[0] * 32] * 8


@pytest.mark.parametrize("resize", ["crop", "squash", "pad"])
def test_pixels_outside_the_crop_do_not_affect_the_output(resize):
    red_block = frame_picture(render_frame(0), Framing(32, resize), crop=(0, 0, 24, 24))
    assert red_block.shape == (32, 32, 3)
    assert (red_block == (255, 0, 0)).all()
