"""Fits that map held-out scores to probabilities, decision thresholds and prediction intervals."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy  # its subpackages load on first use

OFFSET_PRECISION = 25.0  # of the Gaussian prior on each class's offset
SLOPE_BOUNDS = (0.01, 100.0)  # for scores of unit variance


def _minimize(
    compute_loss: Callable[[np.ndarray], Any], initial: np.ndarray, **options: Any
) -> Any:
    from scipy.optimize import minimize  # prediction does not need it

    return minimize(compute_loss, initial, jac=True, method="L-BFGS-B", **options)


def fit_temperature(
    scores: np.ndarray, y_true: np.ndarray, weights: np.ndarray, *, has_offsets: bool
) -> tuple[float, np.ndarray]:
    """Return a and the offsets that minimise the weighted log loss of softmax(a·scores + offsets).

    The offsets are b·log(class frequency) + c, with c penalised: heads weight the classes equally
    by default, and b restores their real frequencies. Without `has_offsets` they are zero.
    """
    clip_count, class_count = y_true.shape
    scores = scores - scores.mean(1, keepdims=True, dtype=float)
    std = max(float(scores.std()), 1e-12)
    scores /= std
    log_prior = np.log(y_true.sum(0, dtype=float) + 1)
    log_prior -= log_prior.mean()
    smoothing = 1 / (clip_count + 2)  # keeps the slope finite when every clip is correct
    targets = weights[:, None] * ((1 - smoothing) * y_true + smoothing / class_count)

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        slope, prior_weight, offset = parameters[0], parameters[1], parameters[2:]
        log_probabilities = scipy.special.log_softmax(
            slope * scores + prior_weight * log_prior + offset, axis=1
        )
        errors = weights[:, None] * np.exp(log_probabilities) - targets
        totals = errors.sum(0) * has_offsets
        loss = OFFSET_PRECISION * offset @ offset / 2 - (targets * log_probabilities).sum()
        gradient = [(errors * scores).sum(), totals @ log_prior, totals + OFFSET_PRECISION * offset]
        return loss / clip_count, np.hstack(gradient) / clip_count

    bounds = [SLOPE_BOUNDS, (0, 3), *[(None, None)] * class_count]
    initial = np.concatenate([[1.5, has_offsets], np.zeros(class_count)])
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
        errors = scipy.special.expit(logits) - targets
        loss = ((1 - targets) * logits - scipy.special.log_expit(logits)).sum(0) @ weights
        return loss, (np.stack([(errors * standardized).sum(0), errors.sum(0)]) * weights).ravel()

    initial = np.concatenate([np.ones(len(std)), np.log((positives + 1) / (negatives + 1))])
    bounds = [SLOPE_BOUNDS] * len(std) + [(None, None)] * len(std)
    slope, offset = _minimize(compute_loss, initial, bounds=bounds, tol=1e-6).x.reshape(2, -1)
    return slope / std, offset - slope * mean / std


def find_f1_thresholds(probabilities: np.ndarray, y_true: np.ndarray) -> np.ndarray:
    order = np.argsort(-probabilities, axis=0)
    ranked = np.vstack([np.take_along_axis(probabilities, order, 0), np.zeros(y_true.shape[1])])
    true_positives = np.take_along_axis(y_true, order, 0).cumsum(0)
    half_f1 = true_positives / (np.arange(1, len(y_true) + 1)[:, None] + y_true.sum(0))
    best_ranks, columns = half_f1.argmax(0), np.arange(y_true.shape[1])
    return (ranked[best_ranks, columns] + ranked[best_ranks + 1, columns]) / 2


def find_conformal_radius(residuals: np.ndarray, coverage: float) -> float:
    """Return the split-conformal bound on a new clip's absolute error, at most the largest one."""
    rank = min(math.ceil(coverage * (len(residuals) + 1)), len(residuals))
    return float(np.sort(np.abs(residuals))[rank - 1])
