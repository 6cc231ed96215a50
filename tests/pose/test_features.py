import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.pose.helpers import BODY, CORNERS, FPS, make_tracks, simulate_animal
from vidrift.errors import VidriftError
from vidrift.pose.features import compute_features
from vidrift.pose.skeleton import Skeleton

VALUES = simulate_animal(0, 200)[0]
SKELETON = Skeleton(1, tuple(BODY), tuple(CORNERS))


def test_points_that_do_not_move_are_static():
    assert Skeleton.fit([make_tracks(VALUES)]) == SKELETON
    assert Skeleton.from_recipe(SKELETON.make_recipe(FPS)) == SKELETON


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.floats(0, 7), st.floats(0.01, 10), st.booleans(), st.permutations(range(7)))
def test_features_do_not_depend_on_the_camera_or_the_column_order(angle, scale, mirror, order):
    points = (VALUES[..., :2] @ [1, -1j if mirror else 1j] + 300) * scale * np.exp(1j * angle)
    moved = np.stack([points.real, points.imag, VALUES[..., 2]], 2)[:, order]
    tracks = make_tracks(moved, [("", (BODY + CORNERS)[index]) for index in order])
    expected = compute_features(make_tracks(VALUES), SKELETON, FPS)
    np.testing.assert_allclose(compute_features(tracks, SKELETON, FPS), expected, atol=0.01)


def test_an_unreliable_point_is_interpolated():
    values = np.array([[[0, 0, 1]], [[900, 900, 0.1]], [[np.nan] * 2 + [0]], [[3, 6, 1]]])
    path = make_tracks(values, [("", "nose")]).fill_point(0)
    np.testing.assert_allclose(path, [0, 1 + 2j, 2 + 4j, 3 + 6j])


@pytest.mark.parametrize("frame_count", [1, 50])
@pytest.mark.parametrize("point_count", [1, 2, 5, 7])
def test_any_skeleton_gives_finite_features(point_count, frame_count):
    values = VALUES[:frame_count, :point_count].copy()
    values[:, 1:2] = [np.nan, np.nan, 0]  # never tracked
    tracks = make_tracks(values, [("", name) for name in (BODY + CORNERS)[:point_count]])
    features = compute_features(tracks, Skeleton.fit([tracks]), FPS)
    assert len(features) == frame_count
    assert np.isfinite(features).all()


def test_the_distance_between_two_animals_is_a_feature():
    first, second = VALUES[:, :3], simulate_animal(1, 200)[0][::-1, :3]
    keys = [(animal, name) for animal in "ab" for name in BODY]
    tracks = make_tracks(np.hstack([first, second]), keys)
    features = compute_features(tracks, Skeleton.fit([tracks]), FPS)
    distances = np.linalg.norm(first[:, 1, :2] - second[:, 2, :2], axis=1)
    assert any((np.diff(channel[distances.argsort()]) >= 0).all() for channel in features.T[-10:])


def test_a_file_with_another_skeleton_is_rejected():
    other = make_tracks(VALUES[:, 1:], [("", name) for name in (BODY + CORNERS)[1:]])
    with pytest.raises(VidriftError, match=r"a\.csv lacks the point\(s\) .?neck"):
        compute_features(other, SKELETON, FPS)
