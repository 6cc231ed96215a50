"""Probabilities and decision thresholds, fitted on held-out logits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import expit, log_expit, log_softmax, softmax

MAX_FIT_VALUES = 2**20  # above this many logits, a random sample of the clips is fitted
OFFSET_PRECISION = 25.0  # of the Gaussian prior on each class's offset
SLOPE_BOUNDS = (0.01, 100.0)  # for scores of unit variance


def _minimize(
    compute_loss: Callable[[np.ndarray], Any], initial: np.ndarray, **options: Any
) -> Any:
    from scipy.optimize import minimize  # prediction does not need it

    return minimize(compute_loss, initial, jac=True, method="L-BFGS-B", **options)


def to_probabilities(logits: np.ndarray, multi_label: bool) -> np.ndarray:
    logits = logits.astype(np.float64)
    return expit(logits) if multi_label else softmax(logits, axis=1)


@dataclass(frozen=True)
class Calibration:
    """Probabilities are the softmax, or with `thresholds` the sigmoid, of logits·slope + offset."""

    slope: list[float]  # one value, or one for each class
    offset: list[float]
    thresholds: list[float] | None = None  # multi-label: each class's threshold that maximises F1
    # Runs on windows: for each class, the ratio of true to predicted durations of events.
    duration_scales: list[float] | None = None

    @classmethod
    def make_identity(cls, multi_label: bool) -> Self:
        return cls([1.0], [0.0], [0.5] if multi_label else None)

    @classmethod
    def fit(cls, logits: np.ndarray, y_true: np.ndarray, multi_label: bool) -> Self:
        """Fit to held-out (clips, classes) `logits` and their 0/1 labels `y_true`."""
        if not len(logits):
            return cls.make_identity(multi_label)
        max_rows = max(MAX_FIT_VALUES // logits.shape[1], 5000)
        rows = np.sort(np.random.default_rng(0).permutation(len(logits))[:max_rows])
        logits, y_true = logits[rows], y_true[rows]
        if not multi_label:
            factor, offset = _fit_softmax(logits, y_true)
            return cls([factor], offset.tolist())
        # A class without positives or without negatives keeps uncalibrated probabilities.
        is_tested = y_true.any(0) & ~y_true.all(0)
        slope, offset = fit_platt_scaling(logits, y_true)
        slope, offset = np.where(is_tested, slope, 1), np.where(is_tested, offset, 0)
        thresholds = _find_f1_thresholds(to_probabilities(logits * slope + offset, True), y_true)
        return cls(slope.tolist(), offset.tolist(), np.where(is_tested, thresholds, 0.5).tolist())

    def predict_proba(self, logits: np.ndarray) -> np.ndarray:
        return to_probabilities(logits * self.slope + self.offset, self.thresholds is not None)

    def select_labels(self, probabilities: np.ndarray) -> np.ndarray:
        """Return a (clips, classes) mask of each clip's label or labels."""
        if self.thresholds is not None:
            return probabilities >= self.thresholds
        return np.arange(probabilities.shape[1]) == probabilities.argmax(1)[:, None]


def _fit_softmax(logits: np.ndarray, y_true: np.ndarray) -> tuple[float, np.ndarray]:
    """Minimise the log loss of softmax(a·logits + b·log(class frequency) + c), with c penalised.

    Heads weight the classes equally by default, and b restores their real frequencies.
    """
    clip_count, class_count = y_true.shape
    scores = logits - logits.mean(1, keepdims=True, dtype=float)
    std = max(float(scores.std()), 1e-12)
    scores /= std
    log_prior = np.log(y_true.sum(0, dtype=float) + 1)
    log_prior -= log_prior.mean()
    smoothing = 1 / (clip_count + 2)  # keeps the slope finite when every clip is correct
    targets = (1 - smoothing) * y_true + smoothing / class_count

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        slope, prior_weight, offset = parameters[0], parameters[1], parameters[2:]
        log_probabilities = log_softmax(slope * scores + prior_weight * log_prior + offset, axis=1)
        errors = np.exp(log_probabilities) - targets
        totals = errors.sum(0)
        loss = OFFSET_PRECISION * offset @ offset / 2 - (targets * log_probabilities).sum()
        gradient = [(errors * scores).sum(), totals @ log_prior, totals + OFFSET_PRECISION * offset]
        return loss / clip_count, np.hstack(gradient) / clip_count

    bounds = [SLOPE_BOUNDS, (0, 3), *[(None, None)] * class_count]
    initial = np.concatenate([[1.5, 1], np.zeros(class_count)])
    solution = _minimize(compute_loss, initial, bounds=bounds, tol=1e-7).x
    return float(solution[0] / std), solution[1] * log_prior + solution[2:]


def fit_platt_scaling(scores: np.ndarray, y_true: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each class's a > 0 and b that minimise the log loss of sigmoid(a·score + b)."""
    positives = y_true.sum(0, dtype=float)
    negatives = len(y_true) - positives
    targets = np.where(y_true > 0, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    mean, std = scores.mean(0, dtype=float), np.maximum(scores.std(0, dtype=float), 1e-6)
    standardized = (scores - mean) / std
    # All classes are solved at once, so each loss is scaled to a curvature near 1.
    weights = 1 / (positives + 1) + 1 / (negatives + 1)

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        slope, offset = parameters.reshape(2, -1)
        logits = slope * standardized + offset
        errors = expit(logits) - targets
        loss = ((1 - targets) * logits - log_expit(logits)).sum(0) @ weights
        return loss, (np.stack([(errors * standardized).sum(0), errors.sum(0)]) * weights).ravel()

    initial = np.concatenate([np.ones(len(std)), np.log((positives + 1) / (negatives + 1))])
    bounds = [SLOPE_BOUNDS] * len(std) + [(None, None)] * len(std)
    slope, offset = _minimize(compute_loss, initial, bounds=bounds, tol=1e-6).x.reshape(2, -1)
    return slope / std, offset - slope * mean / std


def _find_f1_thresholds(probabilities: np.ndarray, y_true: np.ndarray) -> np.ndarray:
    order = np.argsort(-probabilities, axis=0)
    ranked = np.vstack([np.take_along_axis(probabilities, order, 0), np.zeros(y_true.shape[1])])
    true_positives = np.take_along_axis(y_true, order, 0).cumsum(0)
    half_f1 = true_positives / (np.arange(1, len(y_true) + 1)[:, None] + y_true.sum(0))
    best_ranks, columns = half_f1.argmax(0), np.arange(y_true.shape[1])
    return (ranked[best_ranks, columns] + ranked[best_ranks + 1, columns]) / 2
