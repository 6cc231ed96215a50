import csv
import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from typer.testing import CliRunner

import vidrift
from tests.recordings import (
    CLASSES,
    RATE,
    make_features,
    make_labels,
    make_recordings,
    write_recordings,
)
from tests.synthetic import write_labelled_cache
from vidrift import VidriftError
from vidrift.cli import app
from vidrift.datasets import Clip
from vidrift.training import cross_validate


def train(cache, out, **options):
    return vidrift.train(cache, task="segmentation", folds=2, out=out, **options)


def run_command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def replace_clips(cache, change):
    clips = [change(index, clip) for index, clip in enumerate(cache.manifest.clips)]
    return cache.with_manifest(replace(cache.manifest, clips=clips))


def get_split(index):
    return "test" if index == 3 else "train"


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    recordings = make_recordings(event_steps=26)
    return write_recordings(tmp_path_factory.mktemp("cache"), *recordings, split=get_split)


@pytest.fixture(scope="module")
def run(cache, tmp_path_factory):
    return train(cache, tmp_path_factory.mktemp("runs") / "first")


def test_totals_equal_the_labels_and_the_saved_timeline(cache, run):
    assert run.evaluation.best.extra["F1@50"] > 0.9
    assert run.evaluation.best.is_above_chance
    timelines = vidrift.load_model(run.path).timeline(cache)
    assert [timeline.trained_on for timeline in timelines] == [True, True, True, False]
    totals = (
        json.loads(run_command("info", run.path, "--json"))["test_recordings"],
        timelines[3].totals,
    )
    assert totals[0] == ["day3.mp4"]
    for row in csv.DictReader((run.path / "totals.csv").read_text("utf-8-sig").splitlines()):
        predicted = (int(row["predicted_count"]), float(row["predicted_seconds"]))
        assert predicted == totals[1][row["label"]]
        clips = [c for c in cache.manifest.clips if (c.split, *c.labels) == ("test", row["label"])]
        if row["label"] != "background":
            assert int(row["true_count"]) == len(clips) == 4
            assert float(row["true_seconds"]) == pytest.approx(sum(c.end - c.start for c in clips))


def test_commands_accept_the_run(cache, run, tmp_path):
    assert "predicted bouts" in run_command("info", run.path)
    replayed = json.loads(run_command("replay", run.path, "--out", tmp_path / "second", "--json"))
    assert replayed["results"] == run.results
    assert json.loads(run_command("compare", run.path, tmp_path / "second", "--json"))["comparable"]
    run_command("report", run.path)
    assert "day3.mp4" in (run.path / "report.html").read_text()
    evaluated = json.loads(run_command("evaluate", run.path, cache.path, "--json"))
    assert (evaluated["left_out"], evaluated["totals"]) == (3, replayed["totals"])
    assert evaluated["results"][0]["extra"] == pytest.approx(run.results[0]["extra"])


def test_predict_writes_combined_tables(cache, run, tmp_path, monkeypatch):
    monkeypatch.setattr("vidrift.report.timeline_files.save_figure", lambda *_: None)
    (tmp_path / "events.csv").write_text("labels")
    run_command("predict", run.path, cache.path, "--out", tmp_path)
    assert (tmp_path / "events.csv").read_text() == "labels"
    for name in ("events-2.csv", "totals-2.csv"):
        rows = csv.DictReader((tmp_path / name).read_text("utf-8-sig").splitlines())
        marks = {row["video"][-8:]: row["trained_on"] for row in rows}
        assert marks == {"day0.mp4": "1", "day1.mp4": "1", "day2.mp4": "1", "day3.mp4": "0"}


def test_test_labels_and_features_do_not_change_the_saved_model(run, tmp_path):
    features, labels = make_recordings(event_steps=26)
    features[3], labels[3] = -features[3][:150], make_labels(np.random.default_rng(9))[:150]
    other = train(write_recordings(tmp_path, features, labels, split=get_split), tmp_path / "run")
    assert other.get_saved_model().file.read_bytes() == run.get_saved_model().file.read_bytes()
    assert not other.evaluation.best.is_above_chance


def test_copies_are_neither_split_nor_evaluated(tmp_path):
    _, labels = make_recordings(3, event_steps=30, idle_steps=30)
    rng = np.random.default_rng(1)
    features = [rng.standard_normal((len(values), 64)).cumsum(0) for values in labels]
    copies = [steps + 0.01 * rng.standard_normal(steps.shape) for steps in features]
    run = train(write_recordings(tmp_path, features + copies, labels * 2), tmp_path / "run")
    assert not run.evaluation.best.is_above_chance
    with pytest.raises(VidriftError, match="near duplicates"):
        vidrift.load_model(run).evaluate(write_recordings(tmp_path / "b", copies, labels, "copy"))


def test_one_partly_labelled_recording_is_split_by_time(tmp_path):
    (features,), (labels,) = make_recordings(1, event_count=60)
    unwatched = Clip("day0.mp4@20-40", "/v/day0.mp4", ("unwatched",), 20.0, 40.0)
    labels[20 * RATE : 40 * RATE], labels[800:] = 0, 0
    cache = write_recordings(tmp_path, [features], [labels], rows=[unwatched])
    evaluation = cross_validate(
        cache, task="segmentation", folds=2, unmarked_ends="unwatched"
    ).evaluation
    assert "blocks of time" in evaluation.description
    first_start = np.flatnonzero(labels)[0] / RATE
    last_end = (np.flatnonzero(labels)[-1] + 1) / RATE
    assert evaluation.timelines.scored[:, 1:3].tolist() == [[first_start, 20], [40, last_end]]
    assert evaluation.best.extra["F1@50"] > 0.85


def test_overlapping_rows_give_a_multi_label_run(tmp_path):
    rng = np.random.default_rng(0)
    labels = [np.column_stack([make_labels(rng, 20)[:300] > 0 for _ in range(3)]) for _ in range(3)]
    cache = write_recordings(tmp_path, [make_features(rng, y) for y in labels], labels)
    run = train(cache, tmp_path / "run")
    assert (vidrift.load_model(run).multi_label, run.classes) == (True, CLASSES[1:])
    assert run.evaluation.best.extra["F1@50"] > 0.9
    seconds = vidrift.load_model(run).timeline(cache)[0].totals["dig"][1]
    assert seconds == pytest.approx(labels[0][:, 0].sum() / RATE, rel=0.1)


def test_unfamiliar_time_is_listed_separately(run, tmp_path):
    (features,), (labels,) = make_recordings(1, seed=5, event_steps=26)
    features[100:300] = np.random.default_rng(0).normal(0, 0.2, (200, 12)) + np.eye(12)[3] * 4
    (timeline,) = vidrift.load_model(run).timeline(
        write_recordings(tmp_path, [features], [labels], "new")
    )
    assert timeline.totals["unfamiliar"] == (1, 200 / RATE)


def test_causal_form_labels_a_stream(run):
    (features,), (labels,) = make_recordings(1, seed=5, event_steps=26, event_count=6)
    classify_step = vidrift.load_model(run).head.open_stream()
    predicted = [run.classes[classify_step(step).argmax()] for step in features]
    assert np.mean(np.array(CLASSES)[labels] == predicted) > 0.85


def test_onnx_equals_the_head_on_a_padded_batch(cache, tmp_path):
    model = vidrift.load_model(train(cache, tmp_path / "run", center=True, position=True))
    assert model.export_onnx(tmp_path / "a.onnx")["outputs"]["probabilities"] == [
        "batch",
        "steps",
        4,
    ]
    features = np.stack([x[:601] for x in make_recordings(2, event_count=60)[0]])
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    (actual,) = session.run(None, {"features": features, "length": np.array([601, 77])})
    for row, length in enumerate((601, 77)):
        expected = model.head.predict(features[row, :length]).probabilities
        np.testing.assert_allclose(actual[row, :length], expected, atol=5e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"head": "mean"}, "labels whole clips"),
        ({"window": 2, "head": "reservoir"}, "Omit `window`"),
        ({"protocol": "random"}, "does not apply"),
        ({"metric": "f1@75"}, "f1@50"),
        ({"task": "segment"}, 'Did you mean "segmentation"'),
        ({"task": "classification", "head": "ms-tcn"}, "labels every step"),
    ],
)
def test_invalid_options_are_rejected(cache, options, message):
    with pytest.raises(VidriftError, match=message):
        cross_validate(cache, **{"task": "segmentation", **options})


@pytest.mark.parametrize("options", [{"task": "segmentation"}, {"head": "mean", "window": 2}])
def test_accepted_spans_are_never_tested(cache, options):
    view = replace_clips(cache, lambda i, c: c._replace(source="manual" if i % 3 else "accepted"))
    evaluation = cross_validate(view, **options).evaluation
    for row in (clip for clip in view.manifest.clips if clip.source == "accepted"):
        tested = (evaluation.clips[index] for index in evaluation.tested)
        assert not any(
            c.path == row.path and c.start < row.end and row.start < c.end for c in tested
        )
    assert any("never tested" in note for note in evaluation.notes)


def test_only_a_sufficient_audit_is_tested(tmp_path):
    cache = write_labelled_cache(tmp_path, 60, group=lambda index: str(index // 4))

    def get_tested(audit_count):
        sources = ["audit"] * audit_count + ["accepted"] * 10 + ["manual"] * 50
        view = replace_clips(cache, lambda index, clip: clip._replace(source=sources[index]))
        return sorted(cross_validate(view, "mean").evaluation.tested)

    assert get_tested(22) == list(range(22))
    assert get_tested(5) == [*range(5), *range(15, 60)]


def test_evaluate_excludes_accepted_spans(cache, run):
    view = replace_clips(
        cache, lambda _, c: c._replace(source="accepted" if "dig" in c.labels else None)
    )
    evaluation = vidrift.load_model(run).evaluate(view).evaluation
    assert {run.classes[int(index)] for index in evaluation.timelines.true[:, 3]} == {*CLASSES} - {
        "dig"
    }


def test_predict_reads_paths_from_standard_input(cache, run):
    lines = f"missing.mp4\r\n\n{cache.path}\n"
    result = CliRunner().invoke(app, ["predict", str(run.path), "-", "--json"], input=lines)
    failure, *timelines = map(json.loads, result.stdout.splitlines())
    assert (result.exit_code, failure["video"], "error" in failure) == (1, "missing.mp4", True)
    assert timelines == json.loads(run_command("predict", run.path, cache.path, "--json"))


@pytest.mark.parametrize(("seed", "recording_count"), [(0, 1), (1, 2)])
def test_drifting_features_without_signal_score_at_chance(seed, recording_count, tmp_path):
    _, labels = make_recordings(recording_count, seed, event_count=30, event_steps=20)
    rng = np.random.default_rng(seed)
    features = [rng.standard_normal((len(values), 32)).cumsum(0) for values in labels]
    cache = write_recordings(tmp_path, features, labels)
    assert not cross_validate(cache, task="segmentation", folds=2).evaluation.best.is_above_chance
