"""Joined caches are scaled by training statistics, and resampled to the first cache's steps."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import StandardScaler

import vidrift
from vidrift.cache import as_sequences
from vidrift.cache.joining import (
    JoinScaling,
    apply_join_scaling,
    fit_join_scaling,
    join_sequences,
    join_steps,
)


def import_arrays(directory, arrays, fps):
    directory.mkdir()
    for index, array in enumerate(arrays):
        np.save(directory / f"{index:02}.npy", array)
    return vidrift.import_features(
        directory, directory.parent / "features", fps=fps, layout="time-first"
    )


def test_scaling_equals_a_standard_scaler_that_sees_only_the_training_clips():
    rng = np.random.default_rng(0)
    video = rng.random((6, 5, 4))
    sensor = rng.normal(100, 7, (6, 5, 1))
    sensor[4:] += 20  # the test clips
    joined = join_sequences([as_sequences(video), as_sequences(sensor)])
    scaling = fit_join_scaling(joined[:4])
    steps = np.concatenate([video, sensor], axis=2)
    scaler = StandardScaler().fit(steps[:4].reshape(-1, 5))
    expected = scaler.transform(steps[5]) / [2, 2, 2, 2, 1]
    np.testing.assert_allclose(apply_join_scaling(joined[4:], scaling)[1], expected, atol=1e-4)
    restored = JoinScaling.from_json(json.loads(json.dumps(scaling.to_json())))
    np.testing.assert_allclose(join_steps([video[5], sensor[5]], restored), expected, atol=1e-4)


def test_a_channel_that_is_constant_in_training_stays_bounded():
    maps = np.zeros((3, 2, 1, 2, 2))
    maps[2] = 1e4
    joined = join_sequences([as_sequences(maps)] * 2)
    scaled = apply_join_scaling(joined, fit_join_scaling(joined[:2]))
    assert (scaled[0].max(), scaled[2].max()) == (0, 10)


def test_a_single_cache_is_not_scaled():
    clips = as_sequences(np.ones((2, 3, 4)))
    assert fit_join_scaling(join_sequences([clips])) is None
    assert apply_join_scaling(clips, None) is clips


@given(first_rate=st.sampled_from([2, 5, 25]), second_rate=st.sampled_from([1, 4, 30]))
def test_a_part_is_averaged_or_repeated_over_the_steps_of_the_first(
    tmp_path_factory, first_rate, second_rate
):
    directory = tmp_path_factory.mktemp("rates")
    first = import_arrays(directory / "a", [np.ones((3 * first_rate, 1))], first_rate)
    second = import_arrays(directory / "b", [np.arange(3.0 * second_rate)[:, None]], second_rate)
    identity = JoinScaling(np.zeros(2), np.array([1, 100]))
    joined = join_sequences([first.sequences(), second.sequences()], identity)
    expected = []
    for step in range(3 * first_rate):
        inside = [i for i in range(3 * second_rate) if i * first_rate // second_rate == step]
        expected.append(np.mean(inside or [step * second_rate // first_rate]))
    np.testing.assert_allclose(100 * joined[0][:, 1], expected, atol=1e-4)
    np.testing.assert_array_equal(joined.read(0, np.array([4, 1, 1])), joined[0][[4, 1, 1]])


def test_parts_of_different_durations_are_rejected(tmp_path):
    video = import_arrays(tmp_path / "video", [np.ones((20, 3))], fps=5)
    sensor = import_arrays(tmp_path / "sensor", [np.ones((100, 1))], fps=1)
    with pytest.raises(vidrift.VidriftError, match=r"lasts 4 s.*lasts 100 s.*`fps`"):
        join_sequences([video.sequences(), sensor.sequences()])
