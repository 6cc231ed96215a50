import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.video.scenes import (
    HEIGHT,
    SUBJECT_SIZE,
    WIDTH,
    compute_position,
    make_texture,
    render_scene,
)
from vidrift.video.frames import DecodedFrame
from vidrift.video.subject import GEOMETRY_CHANNEL_COUNT, prepend_geometry
from vidrift.video.tracking import SAMPLE_RATE, SubjectTracker, find_required_samples


def locate_subject(render_frame, seconds):
    """Return the subject at `seconds` in the video that `render_frame(seconds)` defines."""
    index, tracker = round(seconds * SAMPLE_RATE), SubjectTracker(None)
    for required in find_required_samples(np.array([index]), 10**7).tolist():
        rgb = render_frame(required / SAMPLE_RATE)
        tracker.add_sample(required, DecodedFrame.from_rgb(rgb, (WIDTH, HEIGHT)))
    return tracker.locate_subject(index)


def assert_box_fits(box, *positions, max_area=0.15):
    assert box is not None
    x, y, width, height = box
    for left, top in positions:
        assert x - 2 <= left and left + SUBJECT_SIZE <= x + width + 2
        assert y - 2 <= top and top + SUBJECT_SIZE <= y + height + 2
    assert width * height <= max_area * WIDTH * HEIGHT


@pytest.mark.parametrize("seconds", [0, 1.5, 7, 3601])
def test_box_and_geometry_follow_a_moving_subject(seconds):
    box, geometry = locate_subject(lambda t: render_scene(compute_position(t)), seconds)
    assert_box_fits(box, position := compute_position(seconds))
    expected = [*np.add(position, SUBJECT_SIZE / 2), SUBJECT_SIZE, SUBJECT_SIZE]
    np.testing.assert_allclose(geometry[:4] * ([WIDTH, HEIGHT] * 2), expected, atol=4)


@pytest.mark.parametrize("has_clock", [False, True])
@pytest.mark.parametrize(("stop", "seconds"), [(4, 10), (4, 600), (100, 130), (1000, 30_000)])
def test_resting_subject_keeps_its_box(stop, seconds, has_clock):
    def render_frame(t):
        frame = render_scene(compute_position(min(t, stop)))
        if has_clock:
            frame[2:6, 2:7] = np.random.default_rng(int(t)).choice([0, 255], (4, 5, 1))
        return frame

    box, geometry = locate_subject(render_frame, seconds)
    assert_box_fits(box, compute_position(stop))
    assert geometry[-1] < 0.1


@pytest.mark.parametrize("seconds", [0, 2, 5])
def test_box_excludes_the_path_of_a_large_slow_subject(seconds):
    width, height = 60, 45

    def render_frame(t):
        frame, left = render_scene(), 20 + round(20 * t)
        frame[30 : 30 + height, left : left + width] = make_texture(width, height, 4, 0, 110, 3)
        return frame

    x, _, box_width, _ = locate_subject(render_frame, seconds).box
    assert x == pytest.approx(20 + 20 * seconds, abs=6)
    assert box_width == pytest.approx(width, abs=8)


def test_box_excludes_the_position_of_an_earlier_rest():
    def render_frame(t):
        return render_scene(compute_position(np.clip(t - 300, 0, 4)))

    assert_box_fits(locate_subject(render_frame, 400).box, compute_position(4))


@pytest.mark.parametrize("gains", [(0.5, 0.5, 0.5), (1.3, 1.1, 0.8)])
def test_lighting_change_does_not_move_the_box(gains):
    def render_frame(t):
        frame = render_scene(compute_position(min(t, 6)))
        return (frame * gains).astype(np.uint8) if t > 19 else frame

    assert_box_fits(locate_subject(render_frame, 20).box, compute_position(6))


def test_box_contains_several_subjects():
    def get_positions(t):
        return (20 + round(6 * t), 10), (90 - round(6 * t), 60)

    box = locate_subject(lambda t: render_scene(*get_positions(t)), 10).box
    assert_box_fits(box, *get_positions(10), max_area=0.4)


def render_noisy_scene(t):
    noise = np.random.default_rng(round(4 * t)).normal(0, 4, (HEIGHT, WIDTH, 3))
    return (render_scene() * (1 + 0.2 * np.sin(t)) + noise).astype(np.uint8)


def render_departure(t):
    return render_scene(compute_position(max(t - 5, 0))) if t < 9 else render_scene()


def render_pan(t):
    return np.roll(make_texture(WIDTH, HEIGHT, 6, 0, 255, seed=2), round(8 * t), axis=1)


@pytest.mark.parametrize("render_frame", [render_noisy_scene, render_departure, render_pan])
@pytest.mark.parametrize("seconds", [13, 200])
def test_scene_without_a_subject_gives_the_full_frame(render_frame, seconds):
    assert locate_subject(render_frame, seconds).box is None


@given(st.integers(0, 100 * 3600 * SAMPLE_RATE))
def test_a_late_start_requires_few_earlier_samples(index):
    required = find_required_samples(np.array([index]), index + 1)
    assert index in required
    assert len(required) <= 20 + 2 * index.bit_length()


@pytest.mark.parametrize("step_shape", [(5,), (5, 2, 2)])
def test_geometry_channels_precede_the_features_and_scale_with_them(step_shape):
    rng = np.random.default_rng(0)
    features, geometry = rng.random((3, *step_shape), np.float32), rng.random((3, 8), np.float32)
    joined = prepend_geometry(features, geometry)
    np.testing.assert_array_equal(joined[:, GEOMETRY_CHANNEL_COUNT:], features)
    np.testing.assert_allclose(prepend_geometry(10 * features, geometry), 10 * joined, rtol=1e-5)
    assert not np.allclose(prepend_geometry(features, geometry[::-1]), joined)
