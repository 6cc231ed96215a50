import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.video.helpers import (
    EVERY_FRAME,
    SQUASH_48,
    collect_steps,
    encode_video,
    make_job,
    read_frame_indices,
)
from tests.video.make_videos import render_frame
from vidrift.recipe import ReadOptions
from vidrift.video import DecodePool, read_frame_times
from vidrift.video.timestamps import TimestampNormalizer


@given(st.lists(st.just(math.nan) | st.integers(-(10**5), 10**5), min_size=1), st.booleans())
def test_normalized_timestamps_increase_strictly_from_zero(milliseconds, allows_discontinuities):
    normalizer = TimestampNormalizer(25, allows_discontinuities)
    times = [normalizer.normalize_timestamp(value / 1000) for value in milliseconds]
    assert times[0] == 0
    assert (np.diff(times) > 0).all()


def test_frame_times_end_with_the_duration(counter_video):
    np.testing.assert_allclose(read_frame_times(counter_video), np.arange(251) / 25, atol=1e-6)


@pytest.mark.parametrize("container", ["mp4", "mkv", "ts", "flv", "mpg"])
def test_times_count_from_the_start_of_earlier_audio(tmp_path, pool, container):
    audio_options = "-itsoffset -2 -f lavfi -i sine=duration=3 -copyts -output_ts_offset 2"
    codec = "-q:v 2" if container == "mpg" else "-pix_fmt yuv420p -c:v libx264"
    path = encode_video(
        tmp_path / f"late.{container}", map(render_frame, range(25)), f"{audio_options} {codec}"
    )
    times = read_frame_times(path)
    np.testing.assert_allclose(
        times, 2 + np.arange(26) / 25, atol=0.03
    )  # the audio encoder's delay
    assert pool.probe([path])[0].duration == pytest.approx(3, abs=0.1)
    assert read_frame_indices(path, start=times[10], end=times[12]) == [10, 11]
    assert read_frame_indices(path, fps=1)[:3] == [0, 0, 0]
    assert read_frame_indices(path, frames=5) == [2, 7, 12, 17, 22]
    steps = collect_steps(pool.decode([make_job(path)], EVERY_FRAME, SQUASH_48))
    assert [step[:2] for step in steps[:2]] == [(0, times[0]), (times[1], times[1])]


@pytest.mark.parametrize("container", ["ts", "mpg", "mkv"])
def test_long_gap_keeps_its_duration(tmp_path, container):
    options = r"-vf 'setpts=PTS+gte(N\,5)*30/TB' -fps_mode passthrough"
    path = encode_video(tmp_path / f"gap.{container}", map(render_frame, range(10)), options)
    expected = np.arange(11) / 25 + 30 * (np.arange(11) >= 5)
    np.testing.assert_allclose(read_frame_times(path), expected, atol=0.001)


@pytest.mark.parametrize("name", ["raw.h264", "raw.mjpeg", "raw.m2v"])
def test_frame_rate_applies_to_raw_streams_only(tmp_path, counter_video, name):
    path = encode_video(tmp_path / name, map(render_frame, range(10)), "")
    np.testing.assert_allclose(read_frame_times(path, frame_rate=4), np.arange(11) / 4)
    assert read_frame_indices(path, fps=1, frame_rate=4) == [0, 4, 8]
    with DecodePool(1, ReadOptions(frame_rate=4)) as pool:
        assert [info.duration for info in pool.probe([path, counter_video])] == [2.5, 10]
