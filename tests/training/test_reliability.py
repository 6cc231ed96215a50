"""Probabilities, totals and model selection, on unbalanced and on out-of-distribution data."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

import vidrift
from tests.synthetic import write_cache, write_labelled_cache
from vidrift import VidriftError
from vidrift.cli import app
from vidrift.datasets import Clip, make_clip_id

CHANNELS = 32
DIRECTION = np.random.default_rng(99).normal(size=CHANNELS) / np.sqrt(CHANNELS)


def make_clips(seed, count, rare_fraction, signal):
    rng = np.random.default_rng(seed)
    is_rare = rng.random(count) < rare_fraction
    noise = rng.normal(size=(count, 1, CHANNELS))
    return 3 + noise + signal * np.outer(is_rare, DIRECTION)[:, None], is_rare


def write_clips(directory, arrays, labels):
    clips = [Clip(str(n), str(n), (str(label),)) for n, label in enumerate(labels)]
    return write_cache(directory, {str(n): array for n, array in enumerate(arrays)}, clips)


def make_recordings(directory, seed, event_seconds, signal, labelled_seconds=600):
    """Four recordings of 600 s, with events in 5% of the time. Also return their total."""
    rng, arrays, clips, total = np.random.default_rng(seed), {}, [], 0
    for recording in range(4):
        path = f"{seed}-{recording}"
        arrays[path] = 3 + rng.normal(size=(3000, CHANNELS))
        period = 20 * event_seconds
        for start in np.arange(0, 600, period) + rng.integers(0, 4 * period, 600 // period) / 5:
            end, total = start + event_seconds, total + event_seconds
            arrays[path][round(5 * start) : round(5 * end)] += signal * DIRECTION
            if end < labelled_seconds:
                clips.append(Clip(make_clip_id(path, start, end), path, ("dig",), start, end))
    return write_cache(directory / str(seed), arrays, clips), total


def test_probabilities_are_calibrated_for_a_rare_class(tmp_path):
    cache = write_clips(tmp_path, *make_clips(0, 1000, 0.05, 2.0))
    model = vidrift.load_model(vidrift.train(cache, "mean", out=tmp_path / "run"))
    arrays, is_rare = make_clips(1, 10_000, 0.05, 2.0)
    probabilities = model.probabilities(arrays)[:, model.classes.index("True")]
    bins = (10 * probabilities).astype(int)
    assert abs(np.bincount(bins, probabilities - is_rare)).sum() / len(bins) < 0.02


@pytest.mark.parametrize(
    ("event_seconds", "signal", "labelled_seconds"),
    [(3, 2.0, 600), (1, 5.0, 600), (3, 2.0, 200)],
    ids=["noisy", "shorter than the window", "first part labelled"],
)
def test_timeline_totals_are_within_15_percent(tmp_path, event_seconds, signal, labelled_seconds):
    cache, _ = make_recordings(tmp_path, 0, event_seconds, signal, labelled_seconds)
    options = {"unmarked_ends": "unwatched"} if labelled_seconds < 600 else {}
    model = vidrift.load_model(
        vidrift.train(cache, "mean", window=2, out=tmp_path / "run", **options)
    )
    assert max(clip.end for clip in model.run.manifest.clips) <= labelled_seconds
    new_cache, expected = make_recordings(tmp_path, 1, event_seconds, signal)
    total = sum(timeline.totals["dig"][1] for timeline in model.predict_timelines(new_cache))
    assert total == pytest.approx(expected, rel=0.15)


def test_a_model_without_background_gives_the_commands_instead_of_a_timeline(tmp_path):
    cache, _ = make_recordings(tmp_path, 0, 3, 2.0)
    clips = cache.manifest.clips
    clips[::2] = [clip._replace(labels=("groom",)) for clip in clips[::2]]
    run = vidrift.train(cache.with_manifest(cache.manifest), "mean", out=tmp_path / "run")
    with pytest.raises(VidriftError, match=r"(?s)vidrift.extract.*whole.*vidrift.train"):
        vidrift.load_model(run).predict_timelines(cache)
    assert len(vidrift.load_model(run).predict_timelines(cache, closed_set=True)) == 4


@pytest.mark.parametrize(
    ("metric", "title"), [(None, "F1 per second"), ("F1-per-event", "F1 per event")]
)
def test_runs_on_windows_save_the_head_with_the_best_f1(tmp_path, metric, title):
    cache, _ = make_recordings(tmp_path, 0, 3, 1.0)
    run = vidrift.train(cache, ["max", "mean"], window=2, metric=metric, out=tmp_path / "run")
    assert run.evaluation.best.extra[title] == max(r["extra"][title] for r in run.results)
    output = CliRunner().invoke(app, ["info", str(run.path)]).stdout
    assert f"Saved: {run.evaluation.best_head}, with the best {title}" in output


@pytest.mark.parametrize("signal", [0, 4])
def test_a_model_at_chance_level_is_flagged_before_its_scores(tmp_path, signal):
    cache = write_clips(tmp_path, *make_clips(0, 300, 0.13, signal))
    arguments = ["train", "--cache", str(cache.path), "--head", "mean", "--out", f"{tmp_path}/run"]
    output = CliRunner().invoke(app, arguments).stdout
    page = (tmp_path / "run/report.html").read_text("utf-8")
    assert ("--preset accurate" in output) == ("--preset accurate" in page) == (signal == 0)
    assert output.startswith("No better than chance") == (signal == 0)
    assert (0 < page.find("No better than chance") < page.find('class="figures"')) == (signal == 0)


def test_unfamiliar_clips_are_marked_and_totalled_separately(tmp_path):
    cache = write_labelled_cache(tmp_path)
    model = vidrift.load_model(vidrift.train(cache, "mean", out=tmp_path / "run"))
    known = cache[next(iter(cache))]
    outlier = np.random.default_rng(0).random((50, 16)) * (np.arange(16) < 2)
    new = write_cache(tmp_path / "new", {"known": known, "strange": outlier})
    assert [prediction.to_json()["unfamiliar"] for prediction in model.predict(new)] == [
        False,
        True,
    ]
    totals = model.predict_timelines(new)[1].totals
    assert {name: seconds for name, (_, seconds) in totals.items() if seconds} == {"unfamiliar": 10}


@pytest.mark.parametrize("decimals", [0, 1])
def test_numeric_scores_are_rejected(tmp_path, decimals):
    arrays, _ = make_clips(0, 130, 0, 0)
    scores = np.random.default_rng(0).normal(50, 15, 130).round(decimals)
    with pytest.raises(VidriftError, match="numeric score"):
        vidrift.train(write_clips(tmp_path, arrays, scores), "mean", out=tmp_path / "run")
    with pytest.raises(VidriftError, match="numeric score"):
        vidrift.make_head("mean").fit(arrays, scores)
    assert len(vidrift.make_head("mean").fit(arrays, np.arange(130) % 65).classes_) == 65


def test_a_short_label_file_does_not_drop_the_other_clips(tmp_path):
    cache, path = write_labelled_cache(tmp_path), tmp_path / "fixes.csv"
    path.write_text("path,label\n" + "".join(f"{name},c0\n" for name in list(cache)[:6]))
    with pytest.raises(VidriftError, match="omits 39"):
        vidrift.train(cache, "mean", labels=path, out=tmp_path / "run")
    run = vidrift.train(cache, "mean", labels=path, merge_labels=True, out=tmp_path / "run")
    assert [clip.labels for clip in run.manifest.clips].count(("c0",)) == 15 + 4


def test_two_caches_with_one_directory_name_are_compared(tmp_path):
    caches = [write_labelled_cache(tmp_path / name) for name in "ab"]
    assert (
        len({r["head"] for r in vidrift.train(caches, "mean", out=tmp_path / "run").results}) == 2
    )


def iter_corruptions(document):
    """Yield copies of a JSON document in which one value, at any depth, has another type."""
    yield 7 if isinstance(document, str | list | dict) else [[]]
    if isinstance(document, dict):
        for key, value in document.items():
            yield {k: v for k, v in document.items() if k != key}
            yield from ({**document, key: other} for other in iter_corruptions(value))
    elif isinstance(document, list) and document:
        yield from ([other, *document[1:]] for other in iter_corruptions(document[0]))


@pytest.mark.parametrize("name", ["run.json", "clips.json"])
def test_json_of_an_invalid_type_in_a_run_raises_vidrift_error(tmp_path, name):
    cache = write_labelled_cache(tmp_path, count=15)
    path = vidrift.train(cache, "mean", out=tmp_path / "run").path / name
    error_count = 0
    for document in iter_corruptions(json.loads(path.read_text())):
        path.write_text(json.dumps(document))
        try:
            assert vidrift.open_run(path.parent).evaluation.best.mean > 0.5
            assert len(vidrift.load_model(path.parent).predict(cache)) == 15
        except VidriftError:
            error_count += 1
    assert error_count > 10
