import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import additive_chi2_kernel
from sklearn.svm import SVC

from vidrift.cache import as_sequences
from vidrift.errors import VidriftError
from vidrift.heads import Head, make_head, pot
from vidrift.model_selection.targets import encode_targets
from vidrift.nn.pot import pool_series

RNG = np.random.default_rng(0)
LABELS = np.arange(45) % 3
CLIPS = [RNG.random((1 + i % 11, 14)) + 0.5 * (np.arange(14) == y) for i, y in enumerate(LABELS)]
TRAIN, TEST = np.arange(36), np.arange(36, 45)


def test_logits_equal_sklearn_svm_margins_on_its_chi_square_kernel():
    normalized = [torch.tensor(clip / clip.sum(1, keepdims=True)).T[None] for clip in CLIPS]
    pooled, exponent = torch.cat([pool_series(clip, None) for clip in normalized]), 0
    for pooling in ([0], [1], [2, 3], [4, 5]):
        distances = -additive_chi2_kernel(pooled[:, pooling].flatten(1).numpy())[:, TRAIN] / 2
        exponent += distances / distances[np.triu_indices(36, 1)].mean()
    kernel = np.exp(-0.1 * exponent)
    svms = [
        SVC(C=100, kernel="precomputed").fit(kernel[TRAIN], LABELS[TRAIN] == y) for y in range(3)
    ]
    margins = np.stack([svm.decision_function(kernel[TEST]) for svm in svms], 1)
    head = make_head("pot").fit(CLIPS[:36], LABELS[TRAIN])
    assert_allclose(head.compute_logits(CLIPS[36:]) / pot.LOGITS_PER_MARGIN, margins, atol=0.01)
    assert_allclose(
        head.module()(torch.tensor(CLIPS[40])[None]),
        head.compute_logits(CLIPS[40:41]),
        atol=1e-3,
    )


def test_cross_validate_equals_a_separate_fit_per_split():
    head, targets = make_head("pot"), encode_targets(LABELS, None, 45)[1]
    arguments = (as_sequences(CLIPS), targets, [(TRAIN, TEST), (TRAIN + 9, TEST - 36)])
    for actual, expected in zip(
        head.cross_validate(*arguments), Head.cross_validate(head, *arguments), strict=True
    ):
        assert_allclose(actual.logits, expected.logits, atol=0.01)


def test_constant_labels_are_predicted_as_constant():
    matrix = np.stack([np.ones(45), np.zeros(45), LABELS == 0], 1)
    assert (make_head("pot").fit(CLIPS, matrix).predict(CLIPS) == matrix).all()


def test_clip_count_above_the_limit_is_rejected():
    with pytest.raises(VidriftError, match="at most 10,000 of this size, not 10,002"):
        make_head("pot").fit([np.ones((1, 2))] * 10_002, [0, 1] * 5001)
