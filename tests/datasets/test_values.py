from contextlib import suppress
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vidrift.datasets.values import make_clip_id, parse_crop, parse_time
from vidrift.errors import VidriftError


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("83.5", 83.5), ("83,5", 83.5), (" 83 s", 83), ("1:23.5", 83.5), ("00:01:23,500", 83.5),
        ("90:00", 5400), ("1,234.5", 1234.5), ("1.234,5", 1234.5), ("1\u00a0234", 1234),
        ("1.5E+2", 150), (".5", 0.5),
    ],
)  # fmt: skip
def test_parse_time_accepts_common_notations(text, seconds):
    assert parse_time(text) == seconds


@pytest.mark.parametrize(
    "text", ["", "-1", "nan", "inf", "1e99", "1:75", "1:75:00", "00:00:01:12", "12:01:30 AM", "1_0"]
)
def test_parse_time_rejects_invalid_text(text):
    with pytest.raises(VidriftError):
        parse_time(text)


@given(st.integers(0, 86_399_999))
def test_parse_time_inverts_timedelta_formatting(milliseconds):
    assert parse_time(str(timedelta(milliseconds=milliseconds))) == milliseconds / 1000


@given(st.text("0123456789:.,-+e s"))
def test_parse_time_returns_a_value_in_range_or_raises(text):
    with suppress(VidriftError):
        assert 0 <= parse_time(text) <= 1e7


@pytest.mark.parametrize("text", ["4,0,32,24", "4 0 32 24", "(4, 0, 32, 24)", "4;0;32.0;24"])
def test_parse_crop_accepts_any_separator(text):
    assert parse_crop(text) == (4, 0, 32, 24)


@pytest.mark.parametrize("text", ["", "1,2,3", "1,2,0,4", "-1,2,3,4", "0.1,0.1,0.5,0.5"])
def test_parse_crop_rejects_invalid_text(text):
    with pytest.raises(VidriftError, match="X,Y,W,H"):
        parse_crop(text)


def test_a_clip_id_contains_the_interval_and_the_crop():
    assert make_clip_id("a.mp4", None, None, None) == "a.mp4"
    assert make_clip_id("a.mp4", 100.0, None, None) == "a.mp4@100-end"
    assert make_clip_id("a.mp4", 0, 7200.125, (1, 2, 3, 4)) == "a.mp4@0-7200.125#1,2,3,4"
