"""The metrics of predicted classes, label sets and numbers."""

import math
from functools import cached_property

import numpy as np

from vidrift.model_selection.metrics import (
    MAX_BUCKETS_OF_MEAN,
    Metrics,
    average_defined,
    estimate_error,
)

MAE, RANK_CORRELATION, KAPPA, COVERAGE = "mae", "rank correlation", "weighted kappa", "coverage"


def compute_macro_f1(y_true: np.ndarray, predicted: np.ndarray) -> float:
    """Return the mean F1 over the classes that occur in either (clips, classes) mask."""
    totals = y_true.sum(0, dtype=float) + predicted.sum(0)
    return average_defined(2 * (y_true * predicted).sum(0) / np.where(totals > 0, totals, np.nan))


class ClipMetrics(Metrics):
    """`y_true` and the heads' `scores` are (predictions, classes). `predicted` are decisions."""

    def __init__(
        self, y_true: np.ndarray, scores: np.ndarray, predicted: np.ndarray, groups: np.ndarray
    ) -> None:
        super().__init__(groups)
        self.y_true = y_true
        self.scores = scores
        self.predicted = predicted

    def _count_positives(self, mask: np.ndarray) -> np.ndarray:
        """Return each class's number of positives, or NaN if it has none."""
        counts = (mask @ self.y_true).astype(float)
        return np.where(counts > 0, counts, np.nan)


class ClassMetrics(ClipMetrics):
    """Accuracy, and each class's recall."""

    name = "accuracy"
    main_bucket_count = MAX_BUCKETS_OF_MEAN

    @cached_property
    def is_correct(self) -> np.ndarray:
        return self.y_true[np.arange(len(self.y_true)), self.predicted.argmax(1)] > 0

    def _compute_score(self, title: str, mask: np.ndarray) -> float:
        if title == "F1":
            return compute_macro_f1(self.y_true[mask], self.predicted[mask])
        is_balanced = title == "balanced accuracy"
        return average_defined(self.score_per_class(mask) if is_balanced else self.is_correct[mask])

    def score_per_class(self, mask: np.ndarray | None = None) -> np.ndarray:
        mask = self._resolve_mask(mask)
        return (mask & self.is_correct) @ self.y_true / self._count_positives(mask)

    @property
    def balanced_accuracy(self) -> float:
        return self.score(title="balanced accuracy")

    @property
    def chance(self) -> float:
        return float(self.y_true.mean(0, dtype=float).max())

    def is_above_chance(self) -> bool:
        def compute_margin(mask: np.ndarray) -> float:
            recalls = self.score_per_class(mask)
            return average_defined(recalls) - 1 / max(int(np.isfinite(recalls).sum()), 1)

        return self._is_positive(compute_margin)


class LabelSetMetrics(ClipMetrics):
    """Mean average precision, and each class's average precision."""

    name = "mAP"

    @cached_property
    def _ranking(self) -> np.ndarray:
        """(classes, predictions) indices by descending score."""
        # Ties are broken at random, because files are often sorted by class.
        shuffled = np.random.default_rng(0).permutation(len(self.scores))
        return shuffled[np.argsort(-self.scores[shuffled].T, axis=1, kind="stable")]

    def _compute_score(self, title: str, mask: np.ndarray) -> float:
        if title == "F1":
            return compute_macro_f1(self.y_true[mask], self.predicted[mask])
        return average_defined(self.score_per_class(mask))

    def score_per_class(self, mask: np.ndarray | None = None) -> np.ndarray:
        mask = self._resolve_mask(mask)
        # The jackknife reuses one ranking, where scikit-learn would sort for each bucket.
        is_included = mask[self._ranking]
        is_positive = np.take_along_axis(self.y_true.T > 0, self._ranking, 1) & is_included
        ranks = np.maximum(is_included.cumsum(1, np.float32), 1)
        precisions = is_positive.cumsum(1, np.float32) / ranks
        return (precisions * is_positive).sum(1, float) / self._count_positives(mask)

    @property
    def observation_count(self) -> int:
        return self.y_true.size

    @property
    def chance(self) -> float:
        return average_defined(self._count_positives(self._resolve_mask(None))) / len(self.y_true)

    def is_above_chance(self) -> bool:
        def compute_margin(mask: np.ndarray) -> float:
            priors = mask @ self.y_true / max(mask.sum(), 1)
            return average_defined(self.score_per_class(mask) - priors)

        return self._is_positive(compute_margin)


class NumberMetrics(ClipMetrics):
    """The mean absolute error. `predicted` has the bounds of each prediction's interval.

    The rank correlation is Spearman's. The kappa is Cohen's with quadratic weights, for predictions
    that are rounded and limited to the scores' range. It is undefined unless all are integers.
    """

    name = MAE
    extra_titles = (RANK_CORRELATION, KAPPA, COVERAGE)
    main_bucket_count = MAX_BUCKETS_OF_MEAN

    def _compute_score(self, title: str, mask: np.ndarray) -> float:
        true, predicted = self.y_true[mask, 0].astype(float), self.scores[mask, 0].astype(float)
        if not len(true):
            return math.nan
        if title == RANK_CORRELATION:
            return _compute_rank_correlation(true, predicted)
        if title == KAPPA:
            rounded = predicted.round().clip(self.y_true.min(), self.y_true.max())
            return math.nan if (self.y_true % 1).any() else _compute_weighted_kappa(true, rounded)
        if title == COVERAGE:
            low, high = self.predicted[mask].T
            return float(np.mean((low <= true) & (true <= high)))
        return float(np.abs(predicted - true).mean())

    def score_per_class(self, mask: np.ndarray | None = None) -> np.ndarray:
        return np.array([self.score(mask)])

    @cached_property
    def _constant_errors(self) -> np.ndarray:
        return np.abs(self.y_true[:, 0] - np.median(self.y_true), dtype=float)

    @property
    def chance(self) -> float:
        return float(self._constant_errors.mean())

    def is_above_chance(self) -> bool:
        return self._is_positive(
            lambda m: average_defined(self._constant_errors[m]) - self.score(m)
        )

    def compute_interval(self, title: str | None = None) -> tuple[float, float]:
        """Return Student's interval from the jackknife's error, within the score's range."""
        if title == COVERAGE:
            return super().compute_interval(title)
        score = self.score(title=title)
        error, quantile = estimate_error(self.get_replicates(title))
        largest_error = float(np.abs(self.scores - self.y_true).max())
        low, high = (-1.0, 1.0) if title in self.extra_titles else (0.0, largest_error)
        return max(score - quantile * error, low), min(score + quantile * error, high)


def _compute_rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    from scipy.stats import spearmanr  # slow to import, and only regression needs it

    is_defined = np.ptp(first) > 0 and np.ptp(second) > 0
    return float(spearmanr(first, second).statistic) if is_defined else math.nan


def _compute_weighted_kappa(first: np.ndarray, second: np.ndarray) -> float:
    """Return 1 minus the mean squared difference, over its value for independent ratings."""
    expected = first.var() + second.var() + (first.mean() - second.mean()) ** 2
    return float(1 - np.square(first - second).mean() / expected) if expected else math.nan
