import numpy as np
import pytest
from scipy.stats import binomtest, ttest_1samp
from sklearn import metrics

from vidrift.datasets import Clip
from vidrift.model_selection.clip_metrics import ClassMetrics, LabelSetMetrics, NumberMetrics
from vidrift.model_selection.dataset import Dataset
from vidrift.model_selection.target_types import LABEL_SETS


def make_metrics(correct, groups=None):
    y_true = np.eye(2)[np.arange(len(correct)) % 2]
    y_pred = np.where(np.array(correct, bool)[:, None], y_true, 1 - y_true)
    return ClassMetrics(
        y_true, y_pred, y_pred, np.arange(len(correct)) if groups is None else groups
    )


def test_scores_equal_scikit_learns():
    rng = np.random.default_rng(0)
    logits, labels = (
        rng.normal(size=(200, 5)),
        rng.choice(5, 200, p=[0.5, 0.2, 0.1, 0.1, 0.1]),
    )
    single = ClassMetrics(np.eye(5)[labels], logits, logits, np.arange(200))
    assert single.score() == metrics.accuracy_score(labels, logits.argmax(1))
    assert single.balanced_accuracy == pytest.approx(
        metrics.balanced_accuracy_score(labels, logits.argmax(1))
    )
    assert single.chance == pytest.approx(np.mean(labels == 0))
    y_true = (rng.random((200, 5)) < 0.2).astype(float)
    expected = metrics.average_precision_score(y_true, logits, average=None)
    np.testing.assert_allclose(
        LabelSetMetrics(y_true, logits, logits > 0, np.arange(200)).score_per_class(),
        expected,
        rtol=1e-6,
    )


@pytest.mark.parametrize(("label_format", "expected"), [("table", 0.5), ("charades", 0.8333)])
def test_charades_excludes_unlabelled_videos(label_format, expected):
    clips = [Clip("", "", labels) for labels in [(), ("a",), ("b",), ("a",)]]
    data = Dataset(clips, [], LABEL_SETS, None, label_format=label_format)
    scores = np.array([[0.9, 0.8, 0.7, 0.6]] * 2).T[data.is_scored]
    groups = np.arange(len(scores))
    first = LabelSetMetrics(data.matrix[data.is_scored], scores, scores, groups).score_per_class()[
        0
    ]
    assert first == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("correct", [70, 100])
def test_the_interval_is_wilsons_and_copies_do_not_narrow_it(correct):
    outcomes, wilson = (
        np.arange(100) < correct,
        binomtest(correct, 100).proportion_ci(method="wilson"),
    )
    np.testing.assert_allclose(make_metrics(outcomes).compute_interval(), wilson, atol=0.003)
    copies = make_metrics(outcomes.repeat(6), np.arange(100).repeat(6))
    np.testing.assert_allclose(copies.compute_interval(), wilson, atol=0.003)


def test_groups_with_similar_scores_do_not_narrow_the_interval_below_the_binomial_one():
    groups = np.arange(3).repeat([40, 40, 41])
    outcomes = np.concatenate([np.arange(count) < 28 for count in np.bincount(groups)])
    low, high = make_metrics(outcomes, groups).compute_interval()
    binomial = binomtest(outcomes.sum(), len(outcomes)).proportion_ci(method="wilson")
    assert low < binomial.low < binomial.high < high


def test_the_paired_test_detects_only_significant_differences():
    clips = np.arange(200)
    assert make_metrics(clips < 150).is_different_from(make_metrics(clips < 135))
    assert not make_metrics(clips < 150).is_different_from(make_metrics(clips >= 55))
    assert not make_metrics(clips < 150).is_different_from(make_metrics(clips < 150))


def test_number_metrics_equal_scikit_learns():
    rng = np.random.default_rng(0)
    true = rng.integers(0, 4, 300).astype(float)
    predicted = 0.7 * true + rng.normal(0.3, 0.6, 300)
    bounds = predicted[:, None] + [-1, 1]
    result = NumberMetrics(true[:, None], predicted[:, None], bounds, np.arange(300) // 3)
    kappa = metrics.cohen_kappa_score(true, predicted.round().clip(0, 3), weights="quadratic")
    assert result.score() == pytest.approx(metrics.mean_absolute_error(true, predicted))
    assert result.score(title="weighted kappa") == pytest.approx(kappa)
    assert result.score(title="coverage") == np.mean(abs(predicted - true) <= 1)
    assert result.chance == pytest.approx(min(abs(true - value).mean() for value in range(4)))
    errors = abs(predicted - true).reshape(-1, 3).mean(1)
    assert result.compute_interval() == pytest.approx(ttest_1samp(errors, 0).confidence_interval())
