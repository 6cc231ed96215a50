import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.video.helpers import read_frame_indices
from vidrift.errors import VidriftError
from vidrift.recipe import Sampling
from vidrift.video import read_frames
from vidrift.video.sampling import plan_steps, sample_stream
from vidrift.video.timestamps import FrameTimestamps

FRAME_RATES = st.sampled_from([Fraction(24000, 1001), Fraction(30000, 1001), 7, 25, 30, 60, 240])
SAMPLINGS = st.builds(
    Sampling,
    st.sampled_from(["fps", "every", "frames", "segments"]),
    st.integers(1, 40),
    st.integers(1, 40),
    st.integers(1, 3),
)


def make_constant_rate_timestamps(frame_count, rate):
    return FrameTimestamps.from_seconds(np.arange(frame_count) / rate, 1 / rate)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"fps": 0.4}, [0, 62, 125, 187]),
        ({"fps": 50, "end": 0.1}, [0, 0, 1, 1, 2]),
        ({"fps": 2, "start": 1, "end": 2}, [25, 37]),
        ({"fps": 1, "start": 1.2, "end": 1.8}, [25]),
        ({"fps": 1, "start": 60}, [225]),
        ({"every": 124, "segment_length": 3}, [0, 1, 2, 124, 125, 126, 248, 249, 249]),
        ({"frames": 4}, [31, 93, 156, 218]),
        ({"frames": 2, "start": 8, "end": 60}, [212, 237]),
        ({"frames": 4, "start": 1, "end": 1.08}, [25, 25, 26, 26]),
        ({"segments": 1}, list(range(121, 129))),
        ({"segments": 2, "segment_length": 3, "segment_stride": 2}, [60, 62, 64, 185, 187, 189]),
        ({"segments": 2, "segment_length": 4, "end": 0.2}, [0, 1, 2, 3, 1, 2, 3, 4]),
        ({"segments": 1, "segment_length": 4, "start": 9.92}, [248, 249, 249, 249]),
    ],
    ids=str,
)
def test_sampling_modes_select_the_documented_frames(counter_video, options, expected):
    assert read_frame_indices(counter_video, **options) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fps": 5, "every": 2}, "only one"),
        ({"start": -1}, "`start` must be"),
        ({"start": 2, "end": 1}, "greater than `start`"),
        ({"crop": (0, 0, 10)}, "four integers"),
        ({"crop": (100, 0, 100, 100)}, "not inside the 192x144 frame"),
        ({"frames": 2, "start": 11}, "ends at 10 s"),
    ],
)
def test_invalid_arguments_raise_a_descriptive_error(counter_video, options, message):
    with pytest.raises(VidriftError, match=message):
        list(read_frames(counter_video, **options))


def test_cropped_frames_are_independent_copies(counter_video):
    (_, first), (_, repeated) = read_frames(counter_video, fps=50, end=0.03, crop=(10, 20, 30, 40))
    first[:] = 7
    assert np.array_equal(repeated, next(read_frames(counter_video))[1][20:60, 10:40])


@given(FRAME_RATES, st.integers(1, 3000), st.integers(0, 1000))
def test_native_frame_rate_selects_each_frame_once_with_rounded_timestamps(
    rate, frame_count, offset
):
    seconds = (
        np.array([round((k + offset) * 1000 / Fraction(rate)) for k in range(frame_count)]) / 1000
    )
    timestamps = FrameTimestamps.from_seconds(seconds, int(1000 / rate) / 1000)
    plan = plan_steps("", timestamps, Sampling("fps", float(rate)))
    assert plan.start_indices.tolist() == list(range(frame_count))


@given(st.lists(st.integers(1, 50), min_size=1, max_size=60), st.sampled_from([1, 2, 5, 20, 100]))
def test_grid_step_selects_the_frame_displayed_at_its_position(centiseconds, fps):
    expected_indices = np.repeat(np.arange(len(centiseconds)), centiseconds)
    timestamps = FrameTimestamps.from_seconds(
        np.cumsum([0, *centiseconds[:-1]]) / 100, centiseconds[-1] / 100
    )
    plan = plan_steps("", timestamps, Sampling("fps", fps))
    assert plan.start_indices.tolist() == expected_indices[:: 100 // fps].tolist()


@given(SAMPLINGS, st.integers(1, 300))
def test_split_steps_partitions_steps_within_the_frame_limit(sampling, frame_count):
    plan = plan_steps("", make_constant_rate_timestamps(frame_count, 25), sampling)
    step_ranges = list(plan.split_steps(range(len(plan.positions)), 32))
    assert [step for step_range in step_ranges for step in step_range] == list(
        range(len(plan.positions))
    )
    for step_range in step_ranges:
        frames = np.unique(plan.get_frame_indices(step_range))
        assert len(frames) <= max(32, sampling.length)
        assert 0 <= frames[0] <= frames[-1] < frame_count


@given(SAMPLINGS, st.lists(st.integers(0, 120), unique=True, max_size=8))
def test_spans_select_exactly_the_overlapping_steps(sampling, bounds_in_tenths):
    bounds = sorted(tenth / 10 for tenth in bounds_in_tenths)
    spans = list(zip(bounds[::2], [*bounds[1::2], math.inf], strict=False))
    plan = plan_steps("", make_constant_rate_timestamps(200, 25), sampling)
    extents = zip(plan.positions, [*plan.positions[1:], math.inf], strict=True)
    assert [step for step_range in plan.find_overlapping_steps(spans) for step in step_range] == [
        step
        for step, (start, end) in enumerate(extents)
        if any(start < high and low < end for low, high in spans)
    ]


@given(
    st.lists(st.integers(1, 50), min_size=1, max_size=40),
    st.sampled_from(["fps", "every"]),
    st.sampled_from([1, 2, 5, 20, 100]),
    st.integers(1, 4),
    st.integers(1, 3),
)
def test_stream_sampling_yields_all_complete_segments(centiseconds, mode, amount, length, stride):
    times = np.cumsum([0, *centiseconds[:-1]]) / 100
    frames = [(times[index], value / 100, index) for index, value in enumerate(centiseconds)]
    starts = np.arange(len(frames))
    starts = starts.repeat(centiseconds)[:: 100 // amount] if mode == "fps" else starts[::amount]
    segments = [list(range(start, start + length * stride, stride)) for start in starts]
    expected = [(times[segment[0]], segment) for segment in segments if segment[-1] < len(frames)]
    assert list(sample_stream("", frames, Sampling(mode, amount, length, stride))) == expected


@pytest.mark.parametrize(
    ("sampling", "expected_count"),
    [(Sampling("every", 2), 1), (Sampling("fps", 5), 2), (Sampling("fps", 5, 3, 2), 5)],
)
def test_stream_sampling_reads_only_the_required_frames(sampling, expected_count):
    frames = ((index / 25, 0.04, index) for index in range(100))
    next(sample_stream("", frames, sampling))
    assert next(frames)[2] == expected_count
