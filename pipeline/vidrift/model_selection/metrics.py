"""Classification metrics, with confidence intervals that treat a group as one observation."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import stdtrit

CONFIDENCE = 0.95
MAX_CHANCE_QUANTILE = 3.0
# For the jackknife, groups are pooled at random into at most this many buckets.
MAX_BUCKETS = {"accuracy": 500, "mAP": 20}


def compute_macro_f1(y_true: np.ndarray, predicted: np.ndarray) -> float:
    """Return the mean F1 over the classes that occur in either (clips, classes) mask."""
    totals = y_true.sum(0, dtype=float) + predicted.sum(0)
    return average_defined(2 * (y_true * predicted).sum(0) / np.where(totals > 0, totals, np.nan))


@dataclass
class Metrics:
    """Metrics of one set of predictions: accuracy for single-label data, and otherwise mAP."""

    y_true: np.ndarray  # (predictions, classes) of 0 and 1
    y_score: np.ndarray  # of the same shape; only the ranking matters
    groups: np.ndarray
    multi_label: bool

    @property
    def name(self) -> str:
        return "mAP" if self.multi_label else "accuracy"

    @cached_property
    def is_correct(self) -> np.ndarray:
        return self.y_true[np.arange(len(self.y_true)), self.y_score.argmax(1)] > 0

    @cached_property
    def _ranking(self) -> np.ndarray:
        """(classes, predictions) indices by descending score."""
        # Ties are broken at random, because files are often sorted by class.
        shuffled = np.random.default_rng(0).permutation(len(self.y_score))
        return shuffled[np.argsort(-self.y_score[shuffled].T, axis=1, kind="stable")]

    def score_per_class(self, mask: np.ndarray | None = None) -> np.ndarray:
        """Return recall or average precision within `mask`. NaN for a class without positives."""
        mask = np.ones(len(self.y_true), bool) if mask is None else mask
        support = (mask @ self.y_true).astype(float)
        support[support == 0] = np.nan
        if not self.multi_label:
            return (mask & self.is_correct) @ self.y_true / support
        # The jackknife reuses one ranking, where scikit-learn would sort for each bucket.
        is_included = mask[self._ranking]
        is_positive = np.take_along_axis(self.y_true.T > 0, self._ranking, 1) & is_included
        ranks = np.maximum(is_included.cumsum(1, np.float32), 1)
        return (is_positive.cumsum(1, np.float32) / ranks * is_positive).sum(1, float) / support

    def score(self, mask: np.ndarray | None = None) -> float:
        """Return the metric over the predictions in `mask`, or NaN if it is undefined."""
        if self.multi_label:
            return average_defined(self.score_per_class(mask))
        return average_defined(self.is_correct if mask is None else self.is_correct[mask])

    @property
    def balanced_accuracy(self) -> float | None:
        return None if self.multi_label else average_defined(self.score_per_class())

    @property
    def chance(self) -> float:
        """The accuracy of predicting the majority class, or the mAP of a random ranking."""
        priors = self.y_true.mean(0, dtype=float)
        return average_defined(priors[priors > 0]) if self.multi_label else float(priors.max())

    def _run_jackknife(self, statistic: Callable[[np.ndarray], float], limit: int) -> np.ndarray:
        """Return `statistic` of the mask without each of at most `limit` buckets of groups."""
        groups = np.unique(self.groups, return_inverse=True)[1]
        count = min(int(groups.max()) + 1, limit)
        buckets = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % count
        return np.array([statistic(buckets != bucket) for bucket in range(count)])

    @cached_property
    def _replicates(self) -> np.ndarray:
        return self._run_jackknife(self.score, MAX_BUCKETS[self.name])

    def is_above_chance(self) -> bool:
        """Test whether the mean score over classes exceeds that of a model without input."""

        def compute_margin(mask: np.ndarray) -> float:
            counts = mask @ self.y_true
            priors, uniform = counts / max(mask.sum(), 1), 1 / max(1, (counts > 0).sum())
            return average_defined(
                self.score_per_class(mask) - (priors if self.multi_label else uniform)
            )

        error, quantile = _estimate_error(self._run_jackknife(compute_margin, MAX_BUCKETS["mAP"]))
        # With two or three groups, Student's quantile would reject nearly perfect models.
        threshold = min(quantile, MAX_CHANCE_QUANTILE) * error if np.isfinite(error) else 0.0
        return bool(compute_margin(np.ones(len(self.y_true), bool)) > threshold + 1e-9)

    def compute_interval(self) -> tuple[float, float]:
        """Return the Wilson interval, with the effective sample size from the jackknife."""
        group_count = len(np.unique(self.groups))
        return compute_wilson_interval(
            self.score(),
            self._replicates,
            group_count,
            self.y_true.size if self.multi_label else len(self.y_true),
        )

    def is_different_from(self, other: "Metrics") -> bool:
        """Run a paired test against other predictions for the same clips."""
        differences = self._replicates - other._replicates
        return is_difference_significant(self.score() - other.score(), differences)


def compute_wilson_interval(
    score: float, replicates: np.ndarray, group_count: int, max_size: int
) -> tuple[float, float]:
    """Return the interval of a score from 0 to 1, given its jackknife `replicates`.

    The effective sample size is at most `max_size`, the number of observations, because a few
    groups can have nearly equal scores by chance.
    """
    error, quantile = _estimate_error(replicates)
    if not np.isfinite(error):
        return 0.0, 1.0
    size = score * (1 - score) / error**2 if error > 1e-9 else group_count
    ratio = quantile**2 / max(min(size, max_size), 1e-9)
    center, radius = score + ratio / 2, math.sqrt(ratio * score * (1 - score) + ratio**2 / 4)
    return max((center - radius) / (1 + ratio), 0), min((center + radius) / (1 + ratio), 1)


def is_difference_significant(difference: float, replicates: np.ndarray) -> bool:
    """Test a difference between paired scores, given its jackknife `replicates`."""
    error, quantile = _estimate_error(replicates)
    return bool(abs(difference) > quantile * error + 1e-12)


def average_defined(values: np.ndarray) -> float:
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else math.nan


def _estimate_error(replicates: np.ndarray) -> tuple[float, float]:
    """Return the jackknife standard error, and Student's quantile for CONFIDENCE."""
    defined = replicates[~np.isnan(replicates)]
    if (dof := len(defined) - 1) < 1:
        return math.inf, 1.0
    return math.sqrt(dof * defined.var()), float(stdtrit(dof, (1 + CONFIDENCE) / 2))
