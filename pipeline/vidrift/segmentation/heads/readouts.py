"""Fits the two readouts of the default step head."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from vidrift.heads.solvers.ridge import solve_ridge
from vidrift.model_selection.target_types import TargetType

# Of the second stage's Gaussian priors, against a likelihood in which each event counts once.
MIXING_PRECISION = 0.15  # times the squared class count
PRIOR_SLOPE, SLOPE_PRECISION = 8.0, 0.01
MAX_ITERATIONS = 50


def fit_ridge_readouts(
    states: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    training_masks: Sequence[np.ndarray],
    penalty: float,
) -> np.ndarray:
    """Return (masks, state size, classes) ridge readouts, each fitted to the rows of one mask.

    The first column of `states` is the bias, which has no penalty. `states` is overwritten.
    """
    roots = np.sqrt(weights, dtype=np.float32)[:, None]
    states *= roots
    targets = roots * labels
    grams = np.zeros((len(training_masks), states.shape[1], states.shape[1]), np.float32)
    products = np.zeros((len(training_masks), states.shape[1], labels.shape[1]), np.float32)
    # Rows that belong to the same masks are multiplied once.
    patterns, codes = np.unique(training_masks, axis=1, return_inverse=True)
    for code, pattern in enumerate(patterns.T):
        rows = states[codes == code]
        gram = rows.T @ rows
        product = rows.T @ targets[codes == code]
        for index in np.flatnonzero(pattern):
            grams[index] += gram
            products[index] += product
    penalties = np.append(1e-6, np.full(states.shape[1] - 1, penalty))
    return np.stack([solve_ridge(*pair, penalties) for pair in zip(grams, products, strict=True)])


def fit_score_readout(
    scores: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    target_type: TargetType,
    event_count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (scales · classes, classes) weights and the biases of a logistic regression.

    `scores` is (rows, scales, classes). A class's logit has a slope for its own score at each
    scale, which all classes share, and penalized mixing weights for all scores.
    """
    row_count, scale_count, class_count = scores.shape
    means = scores.mean(0).ravel()
    inputs = scores.reshape(row_count, -1) - means
    std = max(float(inputs.std()), 1e-3)
    inputs /= std
    fractions = (weights / weights.sum()).astype(np.float32)[:, None]
    identity = np.eye(class_count)
    mixing_size = scale_count * class_count**2
    sections = [scale_count, scale_count + mixing_size]
    frequencies = (fractions * labels).sum(0) + 1 / row_count
    prior = np.concatenate(
        [np.full(scale_count, PRIOR_SLOPE * std / scale_count), np.zeros(mixing_size)]
    )
    precisions = np.repeat(
        [SLOPE_PRECISION / std**2, MIXING_PRECISION * class_count**2], [scale_count, mixing_size]
    )
    precisions /= event_count

    def combine_weights(parameters: np.ndarray) -> np.ndarray:
        slopes, mixing, _ = np.split(parameters, sections)
        return np.kron(slopes[:, None], identity) + mixing.reshape(-1, class_count)

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        biases, deviations = parameters[len(prior) :], parameters[: len(prior)] - prior
        logits = inputs @ combine_weights(parameters).astype(np.float32) + biases
        probabilities = target_type.apply_activation(logits)
        likelihoods = probabilities if target_type.is_exclusive else 1 - abs(labels - probabilities)
        counted = fractions * labels if target_type.is_exclusive else fractions
        loss = -(counted * np.log(likelihoods.clip(1e-12))).sum() + precisions @ deviations**2
        errors = (fractions * (probabilities - labels)).astype(np.float32)
        gradient = inputs.T @ errors
        slope_gradient = gradient.reshape(scale_count, class_count, -1).trace(0, 1, 2)
        weight_gradient = np.append(slope_gradient, gradient) + 2 * precisions * deviations
        return loss, np.append(weight_gradient, errors.sum(0))

    initial = np.append(prior, np.log(frequencies))
    options = {"maxiter": MAX_ITERATIONS}
    solution = minimize(compute_loss, initial, jac=True, method="L-BFGS-B", options=options).x
    matrix = combine_weights(solution) / std
    return matrix, solution[len(prior) :] - means @ matrix
