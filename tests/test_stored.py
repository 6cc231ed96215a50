"""Caches and runs written by each released format must remain readable. Never modify them.

Each directory in tests/stored was generated from the demo's clips. Its expected.json contains the
values that the release which wrote it read back.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import vidrift
from tests.synthetic import make_format_1_recipe
from vidrift.extraction import make_recipe

FORMAT_DIRECTORIES = sorted((Path(__file__).parent / "stored").glob("format-*"))


@pytest.fixture(params=FORMAT_DIRECTORIES, ids=lambda path: path.name)
def stored_data(request, tmp_path):
    directory = shutil.copytree(request.param, tmp_path / "stored")
    return directory, json.loads((directory / "expected.json").read_text())


def read_cache_format(directory):
    return json.loads(next(directory.glob("features/*/cache.json")).read_text())["format"]


def test_stored_cache_loads_all_clips_and_supports_training(stored_data):
    directory, expected = stored_data
    cache = vidrift.open_cache(directory / "features")
    assert list(cache) == list(expected["sums"])
    for clip_id, sums in expected["sums"].items():
        np.testing.assert_allclose(cache[clip_id].sum(1), sums, rtol=1e-5)
        np.testing.assert_allclose(cache.times(clip_id), expected["times"])
    assert vidrift.train(cache, "mean", out=directory / "new").classes == expected["classes"]


def test_recipe_digest_matches_the_stored_cache_name(stored_data):
    directory, expected = stored_data
    make = make_format_1_recipe if read_cache_format(directory) == 1 else make_recipe
    recipe = make(**expected["options"])
    assert vidrift.open_cache(directory / "features").path.name.endswith(recipe.digest)


def test_stored_heads_reproduce_their_recorded_scores(stored_data):
    directory, expected = stored_data
    run = vidrift.open_run(directory / "run")
    assert [result.head for result in run.evaluation.results] == list(expected["scores"])
    for head, scores in expected["scores"].items():
        predictions = vidrift.load_model(run, head).predict(directory / "features")
        assert predictions[0].scores == pytest.approx(scores, abs=1e-3), head


def test_stored_segmentation_heads_reproduce_their_recorded_totals(tmp_path):
    directory = shutil.copytree(Path(__file__).parent / "stored/format-2", tmp_path / "stored")
    for head, expected in json.loads((directory / "expected.json").read_text())["totals"].items():
        model = vidrift.load_model(directory / "segmentation/run", head)
        totals = model.timeline(directory / "segmentation/features")[0].totals
        for name, (_, seconds) in expected.items():
            assert totals[name][1] == pytest.approx(seconds, abs=0.5), (head, name)


def test_stored_runs_of_format_3_reproduce_their_recorded_predictions(tmp_path):
    """They were trained on the caches of format-2."""
    stored = shutil.copytree(Path(__file__).parent / "stored", tmp_path / "stored")
    runs, features = stored / "run-3", stored / "format-2/features"
    expected = json.loads((runs / "expected.json").read_text())
    for head, scores in expected["scores"].items():
        prediction = vidrift.load_model(runs / "clips", head).predict(features)[0]
        assert prediction.scores == pytest.approx(scores, abs=1e-3), head
    prediction = vidrift.load_model(runs / "regression").predict(features)[0]
    values = [prediction.value, prediction.low, prediction.high]
    assert values == pytest.approx(expected["regression"], abs=1e-3)
    model = vidrift.load_model(runs / "windows")
    timeline = model.timeline(stored / "format-2/segmentation/features")[0]
    np.testing.assert_allclose(timeline.probabilities[::15], expected["windows"], atol=1e-3)
