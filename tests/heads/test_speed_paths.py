"""Threaded folds and sparse dropout give the results of the plain paths."""

import numpy as np
import pytest
import torch

import vidrift
from tests.synthetic import make_labelled_sequences
from vidrift.cache import as_sequences
from vidrift.heads import motion
from vidrift.model_selection.targets import encode_targets
from vidrift.nn.classifier import Embedding


@pytest.mark.parametrize(("name", "settings"), [("pic", {"epochs": 3}), ("auto", {})])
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


def test_motion_in_chunks_agrees_with_one_pass(monkeypatch):
    clips, labels = make_labelled_sequences(signal=0.2)
    expected = vidrift.make_head("motion").fit(clips, labels).predict_proba(clips)
    monkeypatch.setattr(motion, "CHUNK_CLIPS", 16)
    chunked = vidrift.make_head("motion").fit(clips, labels).predict_proba(clips)
    np.testing.assert_allclose(chunked, expected, atol=0.02)


def test_sparse_dropout_averages_to_the_full_projection():
    torch.manual_seed(0)
    embedding, steps = Embedding(1024, 8, dropout=0.7), torch.randn(3, 7, 1024).half()
    embedding.mean.normal_(), embedding.scale.uniform_(1, 2)
    with torch.no_grad():
        draws = torch.stack([embedding(steps) for _ in range(600)])
        expected = embedding.eval()(steps)
    assert ((draws.mean(0) - expected).abs() < 5 * draws.std(0) / 600**0.5).all()
