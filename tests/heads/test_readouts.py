import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifierCV
from sklearn.metrics import recall_score
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from tests.synthetic import make_labelled_sequences
from vidrift import VidriftError, make_head
from vidrift.heads import Head, ridge
from vidrift.heads.solvers.ridge import fit_kernel_ridge
from vidrift.model_selection.calibration import fit_platt_scaling
from vidrift.model_selection.target_types import CLASSES
from vidrift.model_selection.targets import encode_targets

X, Y = make_labelled_sequences(50, signal=0.1)
MEANS = np.array([clip.mean(0) for clip in X], float)


@pytest.mark.parametrize("channels", [16, 80])
@pytest.mark.parametrize("max_selection_clips", [1000, 20])
def test_ridge_equals_sklearn_ridge(monkeypatch, channels, max_selection_clips):
    monkeypatch.setattr(ridge, "MAX_SELECTION_CLIPS", max_selection_clips)
    clips, _ = make_labelled_sequences(50, shape=(channels,))
    means, labels = np.array([clip.mean(0) for clip in clips], float), np.arange(50) % 5 % 3
    weights = 50 / 3 / np.bincount(labels)[labels]
    means /= np.sqrt(np.cov(means.T, aweights=weights, ddof=0).trace())
    expected = Ridge(alpha=0.7).fit(means, np.eye(3)[labels], weights).predict(means)
    logits = make_head("mean", alpha=0.7).fit(clips, labels).compute_logits(clips)
    # Logits are the regression's outputs times one factor, and those outputs sum to 1.
    np.testing.assert_allclose(logits / logits.sum(1, keepdims=True), expected, atol=1e-4)


def test_penalty_without_groups_equals_sklearn_selection():
    head = make_head("mean", scale=False, class_weight=None).fit(X, Y)
    reference = RidgeClassifierCV(alphas=ridge.PENALTIES * MEANS.var(0).sum()).fit(MEANS, Y)
    assert head.alpha_ == pytest.approx(reference.alpha_, rel=1e-4)
    np.testing.assert_array_equal(head.predict(X), reference.predict(MEANS))


@pytest.mark.parametrize("channels", [5, 40])  # with few, the null space is omitted
@pytest.mark.parametrize("group_count", [3, 20, 10**6])
def test_held_out_scores_equal_leave_one_group_out_refits(channels, group_count):
    rng = np.random.default_rng(0)
    groups, weights = rng.integers(0, group_count, 50), rng.uniform(0.5, 1.5, 50)
    means = rng.random((50, channels))
    _, targets = encode_targets(Y, groups, 50)
    fit = fit_kernel_ridge(means @ means.T, targets, weights, np.array([0.3]))
    expected = cross_val_predict(
        Ridge(0.3),
        means,
        targets.matrix,
        groups=groups,
        cv=LeaveOneGroupOut(),
        params={"sample_weight": weights},
    )
    np.testing.assert_allclose(fit.held_out_scores, expected, atol=1e-5)


def test_softmax_readout_equals_a_plain_adam_loop():
    head = make_head("cdn", units=20, epochs=60).fit(X, Y)
    summaries, layer = torch.tensor(head.compute_summaries(X)), torch.nn.Linear(36, 3)
    optimizer = torch.optim.Adam([torch.nn.init.zeros_(p) for p in layer.parameters()], lr=1e-3)
    for _ in range(60):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(layer(summaries), torch.tensor(Y)).backward()
        optimizer.step()
    np.testing.assert_allclose(head.compute_logits(X), layer(summaries).detach(), atol=1e-3)


def test_cdn_pads_or_truncates_only_if_length_is_set():
    fixed, variable = (make_head("cdn", units=20, epochs=1, length=n).fit(X, Y) for n in (8, None))
    resized = [np.pad(clip, ((0, 8), (0, 0)))[:8] for clip in X]
    np.testing.assert_allclose(
        fixed.compute_summaries(X), variable.compute_summaries(resized), atol=1e-6
    )
    np.testing.assert_allclose(variable.compute_summaries(X)[:, :16], MEANS, atol=1e-6)


def test_reservoir_overflow_error_names_spectral_radius():
    with pytest.raises(VidriftError, match="spectral_radius"):
        make_head("esn-ridge", activation="relu", spectral_radius=90.0, units=50).fit(X, Y)


@pytest.mark.parametrize("name", ["esn-ridge", "esn-softmax"])
def test_balanced_weights_preserve_minority_class_recall(name):
    clips, labels = make_labelled_sequences(800, classes=2, signal=0.08)
    rows = [row for row in range(600) if labels[row] == 0 or row < 30]
    head = make_head(name, units=20).fit([clips[row] for row in rows], labels[rows])
    assert recall_score(labels[600:], head.predict(clips[600:])) > 0.6


def test_calibration_recovers_true_temperature_and_logistic_coefficients():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(5000, 3))
    matrix = np.eye(3)[(2.5 * scores + rng.gumbel(size=scores.shape)).argmax(1)]
    assert CLASSES.fit_logit_scale(scores, matrix, np.ones(5000))[0][0] == pytest.approx(
        2.5, rel=0.05
    )
    slope, offset = fit_platt_scaling(scores, matrix)
    reference = LogisticRegression(alpha=1e-6).fit(scores[:, :1], matrix[:, 0])
    np.testing.assert_allclose(
        [slope[0], offset[0]], [*reference.coef_[0], *reference.intercept_], rtol=0.02
    )


@pytest.mark.parametrize("name", ["esn-ridge", "esn-softmax"])
def test_stream_equals_batch_prediction_on_each_prefix(name):
    head = make_head(name, units=20, washout=2, leak=0.6).fit(X, Y)
    stream = head.stream()
    streamed = [stream.step(step) for step in X[0]]
    prefixes = [X[0][: n + 1] for n in range(len(X[0]))]
    np.testing.assert_allclose(streamed, head.predict_proba(prefixes), atol=1e-4)


def test_partial_fit_with_new_classes_equals_one_fit(tmp_path):
    order = np.argsort(-Y, kind="stable")
    clips, labels = [X[row] for row in order], np.array(["a", "bb", "ccc"])[Y[order]]
    head = make_head("esn-ridge", units=20)
    for batch in (slice(0, 1), slice(1, 20), slice(20, 50)):
        head.partial_fit(clips[batch], list(labels[batch])).save(tmp_path / "head")
        head = Head.load(tmp_path / "head")
    reference = make_head("esn-ridge", units=20).fit(clips, labels)
    np.testing.assert_array_equal(head.classes_, reference.classes_)
    np.testing.assert_allclose(head.predict_proba(X), reference.predict_proba(X), atol=1e-4)
