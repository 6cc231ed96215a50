import logging

import pytest

from vidrift.backbones.assets import BackboneAssets
from vidrift.extraction import estimate, make_recipe
from vidrift.video import DecodeJob, TrackRequest, VideoInfo


@pytest.mark.parametrize(
    ("duration", "expected"),
    [
        # 18,000 frames at 0.1 s. ResNet-50 has 8.2 GFLOPs; `fast` has 3.6, at 2 steps a second.
        (3600, ["Estimated time: about 30 min. Faster: `preset='fast'` about 5 min, "]),
        (200, []),
    ],
)
def test_long_extraction_logs_its_time_and_the_faster_presets(
    duration, expected, monkeypatch, caplog, tmp_path
):
    monkeypatch.setattr(estimate, "_measure_seconds_per_frame", lambda runner: 0.1)
    jobs, infos = [DecodeJob("a", (TrackRequest("a"),))], {"a": VideoInfo(duration, 25, 64, 64)}
    with caplog.at_level(logging.INFO, "vidrift.extraction.estimate"):
        estimate.log_time_estimate(None, make_recipe(), BackboneAssets(tmp_path), jobs, infos, 1)
    messages = [message for message in caplog.messages if message.startswith("Estimated")]
    assert [message.partition("`preset='balanced'`")[0] for message in messages] == expected
    assert not any("accurate" in message for message in messages)


def test_old_preset_names_identify_the_recipes_of_format_1_caches():
    recipe = make_recipe(preset="balanced", format_1=True)
    assert (recipe.backbone, recipe.size, recipe.sampling.amount) == ("dinov2-small", 140, 5)
