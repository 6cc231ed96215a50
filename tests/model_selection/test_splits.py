from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

from vidrift import VidriftError, make_head
from vidrift.cache import as_sequences
from vidrift.cache.provenance import Provenance, TrainingRecord
from vidrift.datasets import Clip
from vidrift.model_selection import near_duplicates
from vidrift.model_selection.dataset import Dataset
from vidrift.model_selection.scoring import Scorer
from vidrift.model_selection.splits import CrossValidationConfig, make_plan
from vidrift.model_selection.target_types import CLASSES, get_target_type
from vidrift.model_selection.targets import Targets


def make_dataset(features, labels, videos=None, **columns):
    videos = [str(v) for v in (range(len(labels)) if videos is None else videos)]
    multi_label = np.ndim(labels) == 2
    names = [np.flatnonzero(row) if multi_label else [row] for row in labels]
    clips = [
        Clip(
            str(n),
            videos[n],
            tuple(map(str, row)),
            **{key: column[n] for key, column in columns.items()},
        )
        for n, row in enumerate(names)
    ]
    sequences = as_sequences(np.asarray(features, "f")[:, None])
    return Dataset(clips, videos, get_target_type(multi_label), sequences)


def evaluate_mean_head(data, protocol="auto"):
    plan = make_plan(data, CrossValidationConfig(protocol))
    folds = list(make_head("mean").cross_validate(data.features, plan.targets, plan.splits))
    return Scorer(data, plan).score_heads({"mean": folds})[0]


def make_recordings(count, clips_each, signal, seed=0, scene=1.0):
    """Clips of one recording share a scene and a class. The classes are the same for every seed."""
    rng, class_means = np.random.default_rng(seed), np.random.default_rng(99).normal(size=(4, 64))
    recording = np.repeat(np.arange(count), clips_each)
    scenes = scene * rng.normal(size=(count, 64))[recording]
    return (
        signal * class_means[recording % 4] + scenes + rng.normal(0, 0.3, scenes.shape),
        recording % 4,
        recording,
    )


def score_on_new_data(features, labels, new_features, new_labels, groups=None):
    return (
        make_head("mean")
        .fit(features[:, None], labels, groups)
        .score(new_features[:, None], new_labels)
    )


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 15)), min_size=2), st.integers(2, 6))
def test_folds_test_every_clip_once_and_never_split_a_group(rows, folds):
    rows = [*rows, (rows[0][0], 16)]
    labels, groups = np.array(rows).T
    splits = Targets(np.eye(4, dtype="f")[labels], groups, CLASSES).make_folds(folds, seed=0)
    assert len(splits) == min(folds, len(set(groups)))
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(len(rows)))
    for train, test in splits:
        assert len(test) and len(train) + len(test) == len(rows)
        assert not set(groups[train]) & set(groups[test])


def test_folds_are_stratified():
    matrix = np.eye(3, dtype="f")[np.repeat([0, 1, 2], [50, 20, 5])]
    for _, test in Targets(matrix, np.arange(75), CLASSES).make_folds(5, seed=1):
        assert matrix[test].sum(0).tolist() == [10, 4, 1]


@pytest.mark.parametrize(
    ("count", "clips_each", "signal", "scene"),
    [(80, 5, 0.2, 1.0), (400, 1, 0.07, 0.0), (40, 1, 3.0, 0.0), (16, 8, 3.0, 1.0)],
    ids=["recordings", "one fixed camera", "distinct classes", "distinct and few recordings"],
)
def test_the_default_score_matches_the_score_on_new_recordings(count, clips_each, signal, scene):
    features, labels, groups = make_recordings(count, clips_each, signal, scene=scene)
    independent = score_on_new_data(
        features, labels, *make_recordings(2000, 1, signal, 1, scene)[:2], groups
    )
    evaluation = evaluate_mean_head(make_dataset(features, labels))
    assert len(set(evaluation.split_numbers)) == 5
    assert "near duplicates" in evaluation.description
    assert evaluation.best.mean == pytest.approx(independent, abs=0.1)


def test_random_folds_inflate_the_score_and_warn_of_leakage():
    data = make_dataset(*make_recordings(80, 5, 0.2)[:2])
    leaky = evaluate_mean_head(data, "random")
    assert leaky.best.mean > evaluate_mean_head(data).best.mean + 0.2
    assert any("near duplicate" in note for note in leaky.notes)


@pytest.mark.parametrize("bucket_size", [2000, 100])
@pytest.mark.parametrize("multi_label", [False, True])
def test_recordings_are_found_with_or_without_all_pairs(monkeypatch, bucket_size, multi_label):
    monkeypatch.setattr(near_duplicates, "MAX_BUCKET_ROWS", bucket_size)
    features, labels, recording = make_recordings(200, 4, 0.2)
    matrix = (
        np.random.default_rng(0).random((200, 6))[recording] < 0.4
        if multi_label
        else np.eye(4)[labels]
    )
    result = make_dataset(features, matrix if multi_label else labels).near_duplicates
    assert adjusted_rand_score(recording, result.clusters) > 0.9


def test_a_given_split_is_kept_and_also_scored_without_near_duplicates():
    features, labels, recording = make_recordings(120, 4, 0.15)
    test = (recording >= 100) | ((recording < 40) & (np.arange(480) % 4 == 0))
    evaluation = evaluate_mean_head(
        make_dataset(features, labels, split=np.where(test, "test", "train"))
    )
    assert evaluation.tested.tolist() == np.flatnonzero(test).tolist()
    assert "40 of 120 test clips" in evaluation.notes[0]
    is_new = recording >= 100
    expected = score_on_new_data(features[~test], labels[~test], features[is_new], labels[is_new])
    assert evaluation.best.without_near_duplicates == pytest.approx(expected, abs=0.06)


def test_intervals_and_copies_of_a_recording_stay_together():
    features, labels, recording = make_recordings(20, 3, 1.0, scene=0)
    starts = np.arange(60.0)
    for columns in ({"start": starts, "end": starts + 1}, {"group": list(map(str, starts))}):
        for train, test in make_plan(
            make_dataset(features, labels, recording, **columns), CrossValidationConfig()
        ).splits:
            assert not set(recording[train]) & set(recording[test])


def make_long_recording(seed, count=600):
    """Two-second clips, in events of about six, with a scene that changes per event."""
    rng, class_means = np.random.default_rng(seed), np.random.default_rng(99).normal(size=(4, 64))
    event = np.cumsum(rng.random(count) < 1 / 6)
    labels, scenes = rng.integers(0, 4, count)[event], rng.normal(size=(count, 64))[event]
    return 0.25 * class_means[labels] + scenes + rng.normal(0, 0.3, (count, 64)), labels


def test_one_recording_is_split_into_blocks_with_a_gap():
    starts, independent, errors = 2.0 * np.arange(600), make_long_recording(100, 9000), []
    for features, labels in map(make_long_recording, range(16)):  # one alone has only 100 events
        data = make_dataset(features, labels, [0] * 600, start=starts, end=starts + 2)
        plan = make_plan(data, CrossValidationConfig())
        for train, test in plan.splits:
            assert len(train) > 360
            assert np.abs(train[:, None] - test).min() > 1
        errors.append(
            evaluate_mean_head(data).best.mean
            - score_on_new_data(features, labels, *independent, plan.units)
        )
    assert abs(np.mean(errors)) < 0.05


def test_the_cdn_protocol_makes_100_stratified_halves_and_tests_the_remainder():
    labels = np.repeat([0, 1], [7, 4])
    splits = make_plan(make_dataset(np.eye(11), labels), CrossValidationConfig("cdn")).splits
    assert len(splits) == 100 and len({tuple(train) for train, _ in splits}) > 50
    for train, test in splits:
        assert (np.bincount(labels[train]).tolist(), np.bincount(labels[test]).tolist()) == (
            [3, 2],
            [4, 2],
        )


@pytest.mark.parametrize("protocol", ["auto", "folds", "cdn"])
def test_fine_tuning_clips_are_never_tested(protocol):
    features, labels, recording = make_recordings(20, 2, 1.0)
    data = make_dataset(features, labels, group=[f"g{r}" for r in recording])
    record = TrainingRecord(frozenset({"0", "2"}), frozenset({"G2"}))
    plan = make_plan(
        replace(data, provenance=Provenance({}, record)), CrossValidationConfig(protocol)
    )
    assert np.concatenate([test for _, test in plan.splits]).min() == 6
    record = TrainingRecord(frozenset(data.fingerprints))
    with pytest.raises(VidriftError, match="fine-tuned"):
        make_plan(replace(data, provenance=Provenance({}, record)), CrossValidationConfig(protocol))


def test_classes_with_too_few_clips_are_reported():
    features, labels, _ = make_recordings(40, 1, 1.0)
    notes = evaluate_mean_head(make_dataset(features, [*map(str, labels[:-1]), "rare"])).notes
    assert sum("rare" in note for note in notes) == 2
    with pytest.raises(VidriftError, match="other recordings"):
        make_plan(
            make_dataset(features, labels, group=list(map(str, labels))), CrossValidationConfig()
        )
