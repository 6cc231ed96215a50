"""The choices that a per-step head makes on held-out parts of its training recordings."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vidrift.model_selection.target_types import Calibration, TargetType
from vidrift.segmentation.decoding import SemiMarkovDecoder
from vidrift.segmentation.heads.training_set import TrainingSet
from vidrift.segmentation.metrics import count_true_positives, find_events
from vidrift.segmentation.timeline import find_runs

MAX_VALIDATION_VALUES = 2**19  # steps times classes
MAX_CALIBRATION_VALUES = 2**17
# The number of independent observations that the median event counts as. The first is the default.
EVIDENCE_PER_EVENT = (16, 3, 7, 50)
FALLBACK_EVIDENCE = 3  # on footage where the head is much less certain than in validation
MIN_STANDARD_ERRORS = 2.0
MAX_EVENT_BIAS, BIAS_ITERATIONS, TOTAL_TOLERANCE = 4.0, 4, 0.08
COMPARISON_BLOCKS = 20


class HeldOutLogits(NamedTuple):
    """(steps, classes) logits and label masks, for each run of consecutive validation steps."""

    logits: list[np.ndarray]
    labels: list[np.ndarray]
    causal: "HeldOutLogits | None" = None  # from a readout of earlier steps only


def collect_held_out(
    data: TrainingSet, splits: Sequence[np.ndarray], compute_logits: Callable[[int], np.ndarray]
) -> HeldOutLogits:
    """Gather validation steps from a random sample of the chunks.

    `splits` has each fold's mask of validation rows. `compute_logits` maps a chunk's index to
    (folds, steps, classes) logits.
    """
    held_out, value_count = HeldOutLogits([], []), 0
    for index in np.random.default_rng(0).permutation(len(data.chunks)).tolist():
        rows = data.rows[index]
        runs = [(fold, *run) for fold, mask in enumerate(splits) for run in find_runs(mask[rows])]
        if runs and value_count < MAX_VALIDATION_VALUES:
            logits = compute_logits(index)
            for fold, start, stop in runs:
                held_out.logits.append(logits[fold, start:stop].copy())
                held_out.labels.append(data.labels[rows][start:stop])
                value_count += held_out.logits[-1].size
    return held_out


def select_option(scores: np.ndarray, min_gain: float = 0) -> int:
    """Return the best row of (options, blocks) additive scores, if it is reliably above row 0."""
    gains = scores - scores[0]
    errors = gains.std(1) * scores.shape[1] / np.sqrt(max(scores.shape[1] - 1, 1))
    is_reliable = gains.sum(1) > np.maximum(MIN_STANDARD_ERRORS * errors, min_gain)
    return int(np.where(is_reliable, gains.sum(1), 0).argmax())


def fit_step_calibration(held_out: HeldOutLogits, target_type: TargetType) -> Calibration:
    logits, labels = np.concatenate(held_out.logits), np.concatenate(held_out.labels)
    rows = np.random.default_rng(0).permutation(len(logits))[
        : MAX_CALIBRATION_VALUES // labels.shape[1]
    ]
    return target_type.calibrate(logits[rows], labels[rows].astype(np.float32))


def select_decoder_weights(
    decoder: SemiMarkovDecoder,
    held_out: HeldOutLogits,
    calibration: Calibration,
    is_event: np.ndarray,
    median_steps: float,
) -> SemiMarkovDecoder:
    """Return `decoder` with the weight that gives the fewest missed and false events."""
    weights = [evidence / median_steps for evidence in EVIDENCE_PER_EVENT]
    probabilities = [calibration.compute_outputs(x).astype(np.float32) for x in held_out.logits]
    decoded = decoder.decode(
        probabilities * len(weights), [w for w in weights for _ in probabilities]
    )
    y_true = np.concatenate(held_out.labels)[:, is_event]
    predicted = np.concatenate(decoded)[:, is_event].reshape(len(weights), *y_true.shape)
    scores = np.zeros((len(weights), COMPARISON_BLOCKS))
    for block, rows in enumerate(np.array_split(np.arange(len(y_true)), COMPARISON_BLOCKS)):
        true_events = find_events(y_true[rows])
        for option, events in enumerate(map(find_events, predicted[:, rows])):
            scores[option, block] = 2 * count_true_positives(true_events, events).mean() - len(
                events
            )
    weight = weights[select_option(scores)]
    decoder = replace(
        decoder,
        weight=weight,
        min_weight=min(FALLBACK_EVIDENCE / median_steps, weight),
        uncertainties=decoder.measure_uncertainties(np.concatenate(probabilities)),
    )
    labels = np.concatenate(held_out.labels)
    return _match_total_durations(decoder, probabilities, labels, is_event)


def _match_total_durations(
    decoder: SemiMarkovDecoder,
    probabilities: list[np.ndarray],
    labels: np.ndarray,
    is_event: np.ndarray,
) -> SemiMarkovDecoder:
    """Raise the evidence for events until their decoded time is as long as their true time.

    The most probable path omits uncertain events and edges, most of all in idle recordings.
    """
    is_multi_label = len(is_event) == len(decoder.offsets)
    states = np.array([False, True]) if is_multi_label else is_event
    # (classes, chains): sums the classes' step counts to each chain's event time.
    weights = np.diag(is_event) if is_multi_label else is_event[:, None]
    true_totals = labels.sum(0) @ weights

    def apply_biases(biases: np.ndarray) -> SemiMarkovDecoder:
        return replace(
            decoder, offsets=(decoder.offsets + np.outer(biases, states)).astype(np.float32)
        )

    def compute_ratios(biases: np.ndarray) -> np.ndarray:
        totals = np.concatenate(apply_biases(biases).decode(probabilities)).sum(0) @ weights
        return (totals + 1) / (true_totals + 1)

    low = np.zeros(len(true_totals))
    high = MAX_EVENT_BIAS * (compute_ratios(low) < 1 - TOTAL_TOLERANCE)
    for _ in range(BIAS_ITERATIONS if high.any() else 0):  # bisection
        middle = (low + high) / 2
        is_short = compute_ratios(middle) < 1
        low, high = np.where(is_short, middle, low), np.where(is_short, high, middle)
    return apply_biases(low)
