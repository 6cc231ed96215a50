"""`task="regression"`, from a cache to predictions."""

import csv
import json

import numpy as np
import onnxruntime
import pytest
from sklearn.linear_model import Ridge

import vidrift
from tests.report.helpers import run_command
from tests.synthetic import write_cache
from vidrift import VidriftError
from vidrift.datasets import Clip
from vidrift.training import cross_validate

DIRECTION = np.random.default_rng(99).normal(size=64) / 2


def make_scored_clips(group_count, seed=0, clips_per_group=3):
    """Return clips, their scores from 0 to 3, and their groups, each of which has an offset."""
    rng = np.random.default_rng(seed)
    groups = np.arange(group_count).repeat(clips_per_group)
    scores = rng.integers(0, 4, len(groups))
    offsets = rng.normal(size=(group_count, 64))[groups]
    means = 0.6 * scores[:, None] * DIRECTION + offsets
    return [rng.normal(mean, 1.5, (4, 64)).astype("f") for mean in means], scores, groups


def write_scores(parent, group_count, seed=0, scale=1):
    arrays, scores, groups = make_scored_clips(group_count, seed)
    clips = [
        Clip(
            f"{seed}-{n}.mp4",
            f"/v/{seed}-{n}.mp4",
            (f"{scale * score:g}",),
            group=f"{seed}-{group}",
        )
        for n, (score, group) in enumerate(zip(scores, groups, strict=True))
    ]
    return write_cache(parent, {c.path: a for c, a in zip(clips, arrays, strict=True)}, clips)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("scores")
    return vidrift.train(
        write_scores(root, 40), ["mean", "max"], task="regression", out=root / "run"
    )


def test_ridge_agrees_with_scikit_learn():
    arrays, scores, _ = make_scored_clips(20)
    means = np.array([array.mean(0) for array in arrays])
    head = vidrift.make_head("mean", task="regression", alpha=3.0, scale=False)
    expected = Ridge(3.0).fit(means[:45], scores[:45]).predict(means[45:])
    np.testing.assert_allclose(
        head.fit(arrays[:45], scores[:45]).predict(arrays[45:]), expected, atol=1e-4
    )


def test_the_head_with_the_lowest_error_is_saved(run):
    best = run.evaluation.best
    assert (best.head, best.metric) == ("mean", "mae")
    assert best.mean == min(result["mean"] for result in run.results)
    assert best.low < best.mean < best.high < best.chance
    assert min(best.extra["rank correlation"], best.extra["weighted kappa"]) > 0.75


def test_intervals_cover_90_percent_of_unseen_groups(tmp_path):
    new, covered = write_scores(tmp_path / "new", 100, seed=50), []
    scores = [float(clip.labels[0]) for clip in new.manifest.clips]
    for seed in range(4):
        cache = write_scores(tmp_path / str(seed), 30, seed)
        run = vidrift.train(cache, "mean", task="regression", out=tmp_path / f"run{seed}")
        predictions = vidrift.load_model(run).predict(new)
        covered += [p.low <= score <= p.high for p, score in zip(predictions, scores, strict=True)]
    assert 0.85 < np.mean(covered) < 0.95


def test_commands_report_values(run, tmp_path):
    new = write_scores(tmp_path, 10, seed=7)
    predictions = json.loads(run_command("predict", run.path, new.path, "--json"))
    assert list(predictions[0]) == ["video", "value", "low", "high", "unfamiliar"]
    (row, *_) = csv.DictReader(run_command("predict", run.path, new.path, "--csv").splitlines())
    assert float(row["high"]) == pytest.approx(predictions[0]["high"])
    scores = np.array([float(clip.labels[0]) for clip in new.manifest.clips])
    error = np.abs(scores - [item["value"] for item in predictions]).mean()
    evaluated = json.loads(run_command("evaluate", run.path, new.path, "--json"))
    assert evaluated["results"][0]["mean"] == pytest.approx(error, abs=1e-5)
    assert "always predicting the median" in run_command("info", run.path)
    assert "Predicted against true values" in (run.path / "report.html").read_text()
    with pytest.raises(VidriftError, match="cannot predict numbers"):
        vidrift.load_model(run).timeline(new)


def test_held_out_predictions_have_groups_and_give_the_reported_error(run):
    table = csv.DictReader((run.path / "predictions.csv").read_text("utf-8-sig").splitlines())
    rows = [row for row in table if row["head"] == "mean"]
    errors = [abs(float(row["value"]) - float(row["label"])) for row in rows]
    assert np.mean(errors) == pytest.approx(run.evaluation.best.mean, abs=1e-5)
    assert len({(row["group"], row["split"]) for row in rows}) == 40


def test_the_exported_graph_gives_the_values(run, tmp_path):
    model, (arrays, _, _) = vidrift.load_model(run), make_scored_clips(2)
    model.export_onnx(tmp_path / "a.onnx")
    inputs = {"features": np.stack(arrays), "length": np.full(6, 4)}
    (values,) = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, inputs)
    np.testing.assert_allclose(values, model.probabilities(arrays), atol=1e-4)


def test_numeric_labels_without_a_task_get_an_offer(tmp_path):
    cache = write_scores(tmp_path, 12)
    assert "`task='regression'`" in cross_validate(cache, "mean").evaluation.notes[0]
    notes = cross_validate(cache, "mean", task="classification").evaluation.notes
    assert not any("regression" in note for note in notes)


@pytest.mark.parametrize(
    ("label", "head", "message"),
    [
        ("mild", "mean", '"0-0.mp4" has the label "mild"'),
        ("1", "pot", "pot cannot predict numbers"),
    ],
)
def test_invalid_regression_is_rejected(tmp_path, label, head, message):
    cache = write_scores(tmp_path, 6)
    cache.manifest.clips[0] = cache.manifest.clips[0]._replace(labels=(label,))
    with pytest.raises(VidriftError, match=message):
        cross_validate(cache.with_manifest(cache.manifest), head, task="regression")
