"""Accuracy of extraction and training on the shared data sets.

ResNet-50 takes 15 minutes on one core without bf16, so `benchmarks.accuracy` scores it.
"""

from dataclasses import replace

import numpy as np
import pytest

import vidrift


def train_and_score(cache, heads, tmp_path, clips=None):
    cache = cache.with_manifest(replace(cache.manifest, clips=clips or cache.manifest.clips))
    run = vidrift.train(cache, heads, out=tmp_path / "run")
    return {result["head"]: result["mean"] for result in run.results}


def test_heads_reach_minimum_accuracy_on_workouts_and_hockey(shared_data, tmp_path):
    """The checks share one test, so that each data set is extracted only once."""
    workouts = vidrift.extract(shared_data / "workouts.csv", tmp_path, preset="fast")
    minimums = {"mean": 0.55, "esn-ridge": 0.55, "esn-softmax": 0.55, "pic": 0.5, "auto": 0.74}
    scores = train_and_score(workouts, list(minimums), tmp_path)
    assert all(scores[head] >= minimum for head, minimum in minimums.items()), scores
    model = vidrift.load_model(tmp_path / "run")

    hockey = vidrift.extract(shared_data / "hockey", tmp_path, preset="fast")
    assert np.mean([prediction.unfamiliar for prediction in model.predict(hockey)]) > 0.75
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
