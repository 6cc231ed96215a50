"""Threaded folds, chunks and reduced inputs give the results of the plain paths."""

import numpy as np
import pytest
import torch

import vidrift
from tests.synthetic import make_labelled_sequences
from vidrift.cache import as_sequences
from vidrift.heads import Head, auto, motion, ridge, summary
from vidrift.heads.reduction import ReducedEmbedding
from vidrift.model_selection.targets import encode_targets
from vidrift.nn.classifier import Embedding


@pytest.mark.parametrize(
    ("name", "settings"), [("pic", {"epochs": 3}), ("pic", {"epochs": 3, "width": 8}), ("auto", {})]
)
def test_folds_in_threads_equal_separate_fits(name, settings):
    arrays, labels = make_labelled_sequences(signal=0.1)
    clips, targets = as_sequences(arrays), encode_targets(labels, None, len(labels))[1]
    splits, head = targets.make_folds(3, 0), vidrift.make_head(name, device="cpu", **settings)
    torch.set_num_threads(3)
    try:
        folds = list(head.cross_validate(clips, targets, splits))
    finally:
        torch.set_num_threads(1)
    for (train, test), fold in zip(splits, folds, strict=True):
        expected = head.fit_targets(clips[train], targets.take(train)).compute_logits(clips[test])
        np.testing.assert_allclose(fold.logits, expected, atol=1e-3)


@pytest.mark.parametrize("name", ["mean", "motion", "auto"])
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_sampled_and_chunked_folds_equal_separate_fits_in_one_pass(monkeypatch, name, task):
    arrays, labels = make_labelled_sequences(signal=0.2)
    y = np.unique(labels, return_inverse=True)[1]
    clips = as_sequences(arrays)
    targets = encode_targets(y, None, len(y), task)[1]
    splits = targets.make_folds(2, 0)
    head = vidrift.make_head(name, task=task)
    monkeypatch.setattr(ridge, "MAX_SELECTION_CLIPS", 20)
    expected = [
        head.fit_targets(clips[train], targets.take(train)).compute_logits(clips[test])
        for train, test in splits
    ]
    monkeypatch.setattr(summary, "CHUNK_CLIPS", 7)
    monkeypatch.setattr(motion, "MAX_STORED_VALUES", 0)
    for fold, logits in zip(head.cross_validate(clips, targets, splits), expected, strict=True):
        np.testing.assert_allclose(fold.logits, logits, atol=5e-3)


def test_auto_bounds_the_pairs_of_clips_and_landmarks(monkeypatch):
    clips, labels = make_labelled_sequences(signal=0.5)
    monkeypatch.setattr(auto, "MAX_KERNEL_PAIRS", 7 * len(clips))
    assert vidrift.make_head("auto", budget=4).fit(clips, labels).heads_[0].landmarks == 7


def test_auto_omits_the_motion_kernel_on_large_sets_and_reloads(monkeypatch, tmp_path):
    clips, labels = make_labelled_sequences(signal=0.5)
    monkeypatch.setattr(auto, "MAX_KERNEL_CLIPS", len(clips) - 1)
    head = vidrift.make_head("auto", budget=4).fit(clips, labels)
    assert head.heads_[0].landmarks == 0
    head.save(tmp_path / "head")
    np.testing.assert_array_equal(
        Head.load(tmp_path / "head").compute_logits(clips), head.compute_logits(clips)
    )


@pytest.mark.parametrize("grid", [(), (2, 3)])
def test_reduced_embedding_equals_the_full_embedding_with_its_weights(grid):
    torch.manual_seed(0)
    descriptors = 5 + 3 * torch.randn(200, 40)
    embedding = Embedding(40, 8)
    embedding.fit_standardization(descriptors)
    reduced = ReducedEmbedding(embedding, descriptors, torch.randn(3, 40), 0.7, seed=0).eval()
    reduced.copy_weights_to(embedding)
    steps = 5 + 3 * torch.randn(1, 7, 40, *grid)
    inputs = reduced.reduce_clips(as_sequences(steps.numpy()), embedding, torch.device("cpu"))
    assert inputs.step_shape == (11, *grid)
    torch.testing.assert_close(reduced(torch.tensor(inputs[0])[None]), embedding(steps))


def test_reduced_embedding_noise_has_the_variance_of_channel_dropout():
    torch.manual_seed(0)
    embedding = Embedding(40, 8)
    reduced = ReducedEmbedding(embedding, torch.randn(200, 40), torch.randn(3, 40), 0.7, seed=0)
    reduced.copy_weights_to(embedding)
    with torch.no_grad():
        expected = embedding(torch.nn.functional.dropout(torch.ones(5000, 1, 40), 0.7)).std(0)
        torch.testing.assert_close(
            reduced(torch.zeros(5000, 1, 11)).std(0), expected, rtol=0.06, atol=0
        )
