"""How label rows become scored time: unmarked ends, individuals, audits and groups."""

import os
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import vidrift
from tests.recordings import RATE, make_recordings, make_rows, write_recordings
from tests.synthetic import make_labelled_sequences, write_cache
from vidrift import VidriftError
from vidrift.cli.runs import format_evaluation
from vidrift.datasets import Clip
from vidrift.training import cross_validate, validation

FAST = {"head": "mean", "window": 1, "folds": 2}


@pytest.mark.parametrize(
    "labelled_part", [slice(-140, None), slice(0, 45)], ids=["end", "short list"]
)
def test_a_long_unmarked_start_or_end_must_be_explained(tmp_path, labelled_part):
    features, labels = make_recordings(event_count=20)
    for values in labels[:2]:
        kept = values[labelled_part].copy()
        values[:], values[labelled_part] = 0, kept
    cache = write_recordings(tmp_path, features, labels)
    with pytest.raises(VidriftError, match=r"no row for day0.mp4 from .*unmarked_ends='unwatched'"):
        cross_validate(cache, **FAST)
    unwatched, idle = (
        cross_validate(cache, **FAST, unmarked_ends=value).evaluation
        for value in ("unwatched", "background")
    )
    assert unwatched.best.extra["F1@50"] > 0.9 > idle.best.extra["F1@50"]
    assert np.diff(idle.timelines.scored[:, 1:3]).sum() == pytest.approx(
        sum(map(len, labels)) / RATE
    )


def test_true_totals_count_each_individuals_exact_bouts(tmp_path):
    features, labels = make_recordings()
    rows = [
        row._replace(id=f"{row.id}{name}", start=row.start + shift, end=row.end + 2 * shift)
        for index, values in enumerate(labels)
        for name, shift in (("a", 0.01), ("b", 0.27))
        for row in make_rows(f"day{index}.mp4", values, individual=name)
    ]
    cache = write_cache(tmp_path, {f"/v/day{n}.mp4": x for n, x in enumerate(features)}, rows)
    evaluation = cross_validate(cache, **FAST).evaluation
    totals = evaluation.timelines.compute_totals("mean", 4).sum(0)[:3]
    assert totals[:, 2].sum() == len(rows)
    assert totals[:, 0].sum() == pytest.approx(sum(row.end - row.start for row in rows))
    assert any("several individuals" in note for note in evaluation.notes)


def test_a_clip_head_passes_its_settings_to_its_form_for_steps(tmp_path):
    cache = write_recordings(tmp_path, *make_recordings(2), split=["train", "test"].__getitem__)
    head = vidrift.make_head("pic", epochs=1, width=8, layers=1)
    settings = cross_validate(cache, head, task="segmentation").evaluation.best.settings
    assert (settings["epochs"], settings["width"], settings["window"]) == (1, 8, 5)
    with pytest.raises(VidriftError, match='no setting "keys"'):
        cross_validate(cache, head.set_params(keys=4), task="segmentation")


def write_clips(parent, seed, **columns):
    """Write 60 unrelated clips of three separable classes."""
    labels, rng = np.arange(60) % 3, np.random.default_rng(seed)
    arrays = rng.normal(size=(60, 1, 128)) + 6 * np.eye(3, 128)[labels, None]
    clips = [
        Clip(
            f"{seed}-{n}", f"/v/{seed}-{n}", (f"c{y}",), **{k: get(n) for k, get in columns.items()}
        )
        for n, y in enumerate(labels)
    ]
    return write_cache(parent, {c.path: a for c, a in zip(clips, arrays, strict=True)}, clips)


def test_evaluate_scores_only_a_sufficient_audit(tmp_path):
    model = vidrift.load_model(
        vidrift.train(write_clips(tmp_path, 0), "mean", out=tmp_path / "run")
    )
    new = write_clips(tmp_path / "new", 1, source=lambda n: "audit" if n < 30 else "manual")
    clips = [c._replace(labels=("c0",)) if n < 15 else c for n, c in enumerate(new.manifest.clips)]
    evaluation = model.evaluate(new.with_manifest(replace(new.manifest, clips=clips))).evaluation
    tested = [evaluation.clips[row] for row in evaluation.tested]
    assert {clip.source for clip in tested} == {"audit"}
    assert evaluation.best.mean == pytest.approx(20 / 30, abs=0.05)


def test_evaluate_accepts_new_clips_of_the_only_subject(tmp_path):
    cache = write_clips(tmp_path, 0, group=lambda _: "rex")
    model = vidrift.load_model(vidrift.train(cache, "mean", out=tmp_path / "run"))
    result = model.evaluate(write_clips(tmp_path / "new", 1, group=lambda _: "Rex"))
    assert len(result.evaluation.tested) > 50
    with pytest.raises(VidriftError, match="fitted on"):
        model.evaluate(cache)


def test_groups_that_share_a_few_near_duplicates_are_not_merged(tmp_path):
    rng = np.random.default_rng(0)
    arrays = rng.normal(size=(80, 1, 64))
    arrays[[1, 3]] = arrays[[20, 40]] + rng.normal(0, 0.01, (2, 1, 64))  # three groups are linked
    clips = [Clip(str(n), f"/v/{n}", ("ab"[n % 2],), group=str(n // 20)) for n in range(80)]
    cache = write_cache(tmp_path, {c.path: a for c, a in zip(clips, arrays, strict=True)}, clips)
    splits = cross_validate(cache, "mean").plan.splits
    assert sorted(test.tolist() for _, test in splits) == np.arange(80).reshape(4, 20).tolist()
    for train, test in splits:
        assert len(train) >= 58
        for pair in ([1, 20], [3, 40]):
            assert not (np.isin(pair, train).any() and np.isin(pair, test).any())


def test_a_sweep_on_a_gpu_uses_one_process(monkeypatch):
    candidates = [validation.Candidate("", vidrift.make_head("mean"))] * 6
    monkeypatch.setattr(validation.joblib, "cpu_count", lambda: 16)
    for device_type, expected in (("cpu", 6), ("cuda", 1)):
        monkeypatch.setattr(
            validation, "select_device", lambda _, name=device_type: SimpleNamespace(type=name)
        )
        assert validation._count_sweep_processes(candidates) == expected


@pytest.mark.parametrize(
    ("evidence", "offset"), [("directory", 0.2), ("file time", 0.2), ("appearance", 0.4)]
)
def test_sessions_without_signal_score_at_chance(tmp_path, evidence, offset):
    rng, sessions = np.random.default_rng(0), np.arange(200) % 10
    arrays = rng.normal(size=(200, 1, 512)) + rng.normal(0, offset, (10, 1, 512))[sessions]
    clips = []
    for index, session in enumerate(sessions):
        path = tmp_path / (str(session) if evidence == "directory" else "videos") / f"{index}.mp4"
        if evidence == "file time":
            path.parent.mkdir(exist_ok=True)
            path.touch()
            os.utime(path, (0, 86_400 * session + index))
        clips.append(Clip(str(index), str(path), ("ab"[session % 2],)))
    cache = write_cache(tmp_path, {c.path: a for c, a in zip(clips, arrays, strict=True)}, clips)
    assert cross_validate(cache, "mean", protocol="random").evaluation.best.mean > 0.7
    run = vidrift.train(cache, "mean", out=tmp_path / "run")
    assert f"10 sessions found by {evidence}" in run.evaluation.description
    assert not run.evaluation.best.is_above_chance
    assert "may be optimistic" in format_evaluation(run.evaluation)[0]


@pytest.mark.parametrize("wrong_label_count", [10, 40])
def test_class_directories_with_wrong_labels_are_not_sessions(tmp_path, wrong_label_count):
    rng, classes = np.random.default_rng(0), np.arange(200) % 5
    arrays = rng.normal(size=(200, 1, 64)) + rng.normal(0, 0.6, (5, 1, 64))[classes]
    labels = classes.copy()
    labels[:wrong_label_count] += rng.integers(1, 5, wrong_label_count)
    clips = [Clip(str(n), f"/v/{classes[n]}/{n}.mp4", (str(labels[n] % 5),)) for n in range(200)]
    cache = write_cache(tmp_path, {c.path: a for c, a in zip(clips, arrays, strict=True)}, clips)
    evaluation = cross_validate(cache, "mean").evaluation
    assert "sessions" not in evaluation.description
    assert evaluation.best.mean > 0.9 - wrong_label_count / 200


def test_directories_without_an_offset_are_not_sessions(tmp_path):
    arrays, labels = make_labelled_sequences(90)
    clips = [Clip(str(n), f"/v/{n // 9}/{n}.mp4", (str(y),)) for n, y in enumerate(labels)]
    cache = write_cache(tmp_path, {c.path: a for c, a in zip(clips, arrays, strict=True)}, clips)
    assert "sessions" not in cross_validate(cache, "mean").evaluation.description
