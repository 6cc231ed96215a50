import logging

import pytest

from vidrift.extraction import estimate, make_recipe
from vidrift.video import DecodeJob, TrackRequest, VideoInfo


@pytest.mark.parametrize(
    ("duration", "expected"),
    [
        (3600, ["Estimated time: about 30 min. The fastest preset is `preset='fast'`."]),
        (200, []),
    ],
)
def test_long_extraction_logs_its_time(duration, expected, monkeypatch, caplog):
    monkeypatch.setattr(estimate, "_measure_seconds_per_frame", lambda runner: 0.1)
    jobs, infos = [DecodeJob("a", (TrackRequest("a"),))], {"a": VideoInfo(duration, 25, 64, 64)}
    with caplog.at_level(logging.INFO, "vidrift.extraction.estimate"):
        estimate.log_time_estimate(None, make_recipe(), jobs, infos, 1)
    messages = [message for message in caplog.messages if message.startswith("Estimated")]
    assert messages == expected
