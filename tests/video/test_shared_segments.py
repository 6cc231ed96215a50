from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vidrift.recipe import Sampling
from vidrift.video import streams
from vidrift.video.sampling import plan_steps, sample_stream
from vidrift.video.timestamps import FrameTimestamps


def make_plan(frame_count, rate, sampling):
    timestamps = FrameTimestamps.from_seconds(np.arange(frame_count) / rate, 1 / rate)
    plan = plan_steps("a.mp4", timestamps, sampling)
    steps = range(len(plan.positions))
    return plan, plan.get_frame_indices(steps), plan.get_output_indices(steps)


@pytest.mark.parametrize("rate", [10, 30, 60])
def test_frames_are_spaced_in_seconds_and_the_last_segment_ends_at_the_last_step(rate):
    _, frames, outputs = make_plan(5 * rate, rate, Sampling("fps", 1, 4, segment_steps=2))
    starts = np.array([0, 0, 2, 2, 3])[:, None]
    np.testing.assert_array_equal(frames / rate, starts + np.array([0, 0.5, 1, 1.5]))
    assert outputs.tolist() == [0, 1, 0, 1, 1]


def test_short_video_fills_one_segment_by_even_repetition():
    _, frames, outputs = make_plan(30, 10, Sampling("fps", 1, 8, segment_steps=8))
    assert frames.tolist() == [[0, 0, 0, 10, 10, 10, 20, 20]] * 3
    assert outputs.tolist() == [0, 3, 6]


@given(
    st.integers(1, 90),
    st.sampled_from(["fps", "every", "frames"]),
    st.integers(1, 12),
    st.integers(2, 8),
    st.integers(1, 2),
)
def test_each_step_selects_its_frame_in_files_and_streams(count, mode, amount, size, tubelet):
    sampling = Sampling(mode, amount, size * tubelet, segment_steps=size)
    plan, frames, outputs = make_plan(count, 10, sampling)
    np.testing.assert_array_equal(
        plan.positions, make_plan(count, 10, Sampling(mode, amount))[0].positions
    )
    np.testing.assert_array_equal(frames[range(len(frames)), outputs * tubelet], plan.start_indices)
    for steps in plan.split_steps(range(len(frames)), 1):
        assert set(frames[steps].flat) == set(np.concatenate(list(plan.iter_frame_indices(steps))))
    if mode != "fps":
        return

    def iter_steps(source, frame_sampling, *options):
        return sample_stream(source, [(i / 10, 0.1, i) for i in range(count)], frame_sampling)

    with patch.object(streams, "iter_stream_steps", iter_steps):
        segments = list(streams.iter_stream_segments("-", sampling))
    assert [s.frames for s in segments for _ in s.times] == frames.tolist()
    assert [index for s in segments for index in s.output_indices] == outputs.tolist()
