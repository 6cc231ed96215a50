"""Accuracy of extraction and training on the shared data sets.

Few frames and int8 keep these tests quick. `benchmarks.accuracy` scores the presets themselves.
"""

from dataclasses import replace

import numpy as np
import pytest

import vidrift
from tests.synthetic import SMALL_BACKBONE_OPTIONS
from vidrift.files import write_csv
from vidrift.hardware import has_onednn

FAST_OPTIONS = {"preset": "fast", "precision": "int8" if has_onednn() else "auto"}


def train_and_score(cache, heads, tmp_path, clips=None):
    cache = cache.with_manifest(replace(cache.manifest, clips=clips or cache.manifest.clips))
    run = vidrift.train(cache, heads, out=tmp_path / "run")
    return {result["head"]: result["mean"] for result in run.results}


def test_heads_reach_minimum_accuracy_on_workouts_and_hockey(shared_data, tmp_path):
    """The checks share one test, so that each data set is extracted only once."""
    workouts = vidrift.extract(shared_data / "workouts.csv", tmp_path, fps=1, **FAST_OPTIONS)
    minimums = {"mean": 0.55, "esn-ridge": 0.55, "esn-softmax": 0.55, "pic": 0.5, "auto": 0.74}
    scores = train_and_score(workouts, list(minimums), tmp_path)
    assert all(scores[head] >= minimum for head, minimum in minimums.items()), scores
    model = vidrift.load_model(tmp_path / "run")

    hockey = vidrift.extract(shared_data / "hockey", tmp_path, fps=1, **FAST_OPTIONS)
    assert np.mean([prediction.unfamiliar for prediction in model.predict(hockey)]) > 0.75
    hockey = vidrift.extract(shared_data / "hockey", tmp_path, fps=2, **FAST_OPTIONS)
    minimums = {"mean": 0.85, "esn-ridge": 0.85, "esn-softmax": 0.85, "pic": 0.85}
    scores = train_and_score(hockey, list(minimums), tmp_path)
    assert all(scores[head] >= minimum for head, minimum in minimums.items()), scores

    rng, classes = np.random.default_rng(0), workouts.manifest.classes
    for mislabelled_fraction in (0, 0.05, 0.1):
        clips = list(workouts.manifest.clips)
        for row in rng.permutation(len(clips))[: round(mislabelled_fraction * len(clips))]:
            other_classes = [name for name in classes if name not in clips[row].labels]
            clips[row] = clips[row]._replace(labels=(str(rng.choice(other_classes)),))
        expected = train_and_score(workouts, "mean", tmp_path, clips)
        ungrouped = [clip._replace(group=None) for clip in clips]
        assert train_and_score(workouts, "mean", tmp_path, ungrouped) == pytest.approx(
            expected, abs=0.05
        )


def test_regression_on_playback_speed_beats_a_constant(shared_data, tmp_path):
    """Each clip has 8 frames at a random stride of 1 to 6, so its length reveals nothing."""
    manifest = vidrift.read_manifest(shared_data / "workouts.csv")
    clips, rows = manifest.clips[::2], [["path", "score", "group"]]
    speeds = np.random.default_rng(0).integers(1, 7, len(clips))
    (tmp_path / "arrays").mkdir()
    for speed in range(1, 7):
        selected = [
            clips[index]._replace(start=0.0, end=8 * speed / 25)
            for index in np.flatnonzero(speeds == speed)
        ]
        cache = vidrift.extract(
            replace(manifest, clips=selected), tmp_path, every=speed, **SMALL_BACKBONE_OPTIONS
        )
        for clip_id, steps in cache.items():
            if len(steps) >= 8:
                np.save(tmp_path / f"arrays/{len(rows)}.npy", steps[:8])
                rows.append([f"{len(rows)}.npy", speed, cache.clips[clip_id].group])
    write_csv(tmp_path / "speeds.csv", rows)
    cache = vidrift.import_features(
        tmp_path / "arrays", tmp_path, labels=tmp_path / "speeds.csv", fps=1
    )
    best = vidrift.train(cache, "auto", task="regression", out=tmp_path / "run").evaluation.best
    assert best.is_above_chance, best
    assert 0.85 <= best.extra["coverage"] <= 0.95
