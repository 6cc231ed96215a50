import base64
import io
import re
from contextlib import chdir
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import vidrift
from tests.inference.helpers import SMALL_BACKBONE_OPTIONS, get_score_matrix
from tests.video.scenes import render_scene
from vidrift.errors import VidriftError
from vidrift.extraction.recipes import make_recipe
from vidrift.inference.thumbnails import write_report_with_thumbnails
from vidrift.recipe import Recipe
from vidrift.video import write_video
from vidrift.video.subject import GEOMETRY_CHANNEL_COUNT


def write_crossing(path, top, speed):
    write_video(
        path, (render_scene((10 + speed * i, top), (10 + speed * i, top + 8)) for i in range(20)), 5
    )
    return path


@pytest.fixture(scope="module")
def focus_run(tmp_path_factory):
    """A run on one subject that crosses the top or the bottom of one scene."""
    root = tmp_path_factory.mktemp("focus")
    for speed in range(3, 7):
        write_crossing(root / "videos" / "top" / f"{speed}.mp4", 2 * speed, speed)
        write_crossing(root / "videos" / "bottom" / f"{speed}.mp4", 60 + 2 * speed, speed)
    options = SMALL_BACKBONE_OPTIONS | {"focus": "motion", "group_by": r"\d+"}
    cache = vidrift.extract(root / "videos", root / "features", **options)
    run = vidrift.train(cache, "mean", folds=2, out=root / "run")
    with chdir(root):
        yield SimpleNamespace(root=root, cache=cache, run=run)


def test_watch_and_predict_give_equal_scores_for_a_new_video(focus_run):
    model = vidrift.load_model(focus_run.run, precision="fp32")
    video = write_crossing(focus_run.root / "new.mp4", 66, 7)
    prediction, last_step = model.predict(video), list(model.watch(video, window=60))[-1]
    assert prediction.label == "bottom"
    np.testing.assert_allclose(
        get_score_matrix([last_step.prediction]), get_score_matrix([prediction]), rtol=0.01
    )


def test_report_shows_the_box_in_a_few_clips(focus_run):
    page = write_report_with_thumbnails(focus_run.run)[0].read_text(encoding="utf-8")
    section = page.partition('id="focus"')[2].partition("</section>")[0]
    images = re.findall(r"base64,([^\"]+)", section)
    assert len(images) == 18
    pixels = np.array(Image.open(io.BytesIO(base64.b64decode(images[0]))), int)
    assert (pixels[..., 0] - pixels[..., 2]).max() > 100  # only the outline is so yellow


def test_focus_adds_channels_and_is_remembered(focus_run):
    cache = vidrift.extract(focus_run.root / "videos", focus_run.root / "features")
    assert (cache.path, cache.extraction.extracted) == (focus_run.cache.path, 0)
    assert cache.step_shape == (GEOMETRY_CHANNEL_COUNT + 512,)


@pytest.mark.parametrize("preset", ["balanced", "accurate"])
def test_presets_have_a_focus_that_is_part_of_the_stored_recipe(preset):
    focused, unfocused = make_recipe(preset=preset), make_recipe(preset=preset, focus="none")
    assert focused.focus == "motion"
    assert make_recipe().focus == make_recipe(preset="fast").focus == "none"
    assert Recipe.from_json(focused.to_json()) == focused
    assert focused.digest != unfocused.digest
    assert "focus" not in unfocused.to_json()


def test_unknown_focus_is_rejected():
    with pytest.raises(VidriftError, match=r"`focus`.*motion"):
        make_recipe(focus="person")
