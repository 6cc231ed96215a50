"""Agreement between two ethograms of the same recordings, on the time that both scored."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vidrift.analysis.recording import Ethogram, Recording
from vidrift.segmentation.metrics import IOU_PERCENTAGES, count_true_positives
from vidrift.segmentation.spans import Spans, intersect_spans, merge_spans, sum_seconds

EVENT_IOU_PERCENTAGE = 50

type EthogramPair = tuple[Ethogram, Ethogram]


class ClassAgreement(NamedTuple):
    """The agreement on one class, pooled over recordings. An undefined score is None."""

    label: str
    frame_f1: float | None
    kappa: float | None
    event_f1: float | None
    icc: float | None
    first_seconds: float
    second_seconds: float


def align_pair(first: Recording, second: Recording) -> EthogramPair:
    """Bound both by the earliest known end or, if neither is known, by the later last event."""
    known_ends = [recording.end for recording in (first, second) if recording.has_known_end]
    time = merge_spans([(0, min(known_ends, default=max(first.end, second.end)))])
    return _get_independent_labels(first, time), _get_independent_labels(second, time)


def _get_independent_labels(recording: Recording, time: Spans) -> Ethogram:
    """Return the labels in `time`. Predictions that a rater accepted are not that rater's."""
    labels = recording.labels.restrict_to(time)
    return labels.restrict_to(recording.human) if len(recording.human) else labels


def restrict_to_common_time(pairs: Sequence[EthogramPair]) -> list[EthogramPair]:
    """Return the pairs that have time in common, without their other time."""
    return [
        (first.restrict_to(common), second.restrict_to(common))
        for first, second in pairs
        if len(common := intersect_spans(first.scored, second.scored))
    ]


def compute_totals(pairs: Sequence[EthogramPair], label: str) -> np.ndarray:
    """Return the (recordings, 2) seconds of a class."""
    return np.array([[sum_seconds(item.get_bouts(label)) for item in pair] for pair in pairs])


def _compute_ratio(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator > 1e-12 else None


def compute_icc(ratings: np.ndarray) -> float | None:
    """Return ICC(2,1) of Shrout and Fleiss (1979), for (targets, raters) `ratings`."""
    target_count, rater_count = ratings.shape
    if target_count < 2:
        return None
    target_square = rater_count * ratings.mean(1).var(ddof=1)
    rater_square = target_count * ratings.mean(0).var(ddof=1)
    residuals = ratings - ratings.mean(1, keepdims=True) - ratings.mean(0) + ratings.mean()
    error_square = (residuals**2).sum() / ((target_count - 1) * (rater_count - 1))
    rater_term = rater_count * (rater_square - error_square) / target_count
    denominator = target_square + (rater_count - 1) * error_square + rater_term
    return _compute_ratio(target_square - error_square, denominator)


def _count_matches(first: Spans, second: Spans) -> int:
    """Match bouts as the training report does, with microseconds as the steps."""
    events = [
        np.pad((spans * 1e6).round().astype(int), [(0, 0), (0, 1)]) for spans in (first, second)
    ]
    return int(count_true_positives(*events)[IOU_PERCENTAGES.index(EVENT_IOU_PERCENTAGE)])


def score_class(pairs: Sequence[EthogramPair], label: str) -> ClassAgreement:
    """Score the result of `restrict_to_common_time`. Frames are weighted by their duration."""
    bouts = [(first.get_bouts(label), second.get_bouts(label)) for first, second in pairs]
    totals = compute_totals(pairs, label)
    first_seconds, second_seconds = totals.sum(0).tolist()
    marked_seconds = first_seconds + second_seconds
    shared_seconds = sum(sum_seconds(intersect_spans(*spans)) for spans in bouts)
    scored_seconds = sum(sum_seconds(first.scored) for first, _ in pairs)
    chance_seconds = first_seconds * second_seconds / scored_seconds
    match_count = sum(_count_matches(*spans) for spans in bouts)
    return ClassAgreement(
        label=label,
        frame_f1=_compute_ratio(2 * shared_seconds, marked_seconds),
        kappa=_compute_ratio(
            2 * (shared_seconds - chance_seconds), marked_seconds - 2 * chance_seconds
        ),
        event_f1=_compute_ratio(
            2 * match_count, sum(len(first) + len(second) for first, second in bouts)
        ),
        icc=compute_icc(totals),
        first_seconds=round(first_seconds, 3),
        second_seconds=round(second_seconds, 3),
    )


def score_classes(pairs: Sequence[EthogramPair]) -> list[ClassAgreement]:
    labels = {label for pair in pairs for ethogram in pair for label in ethogram.bouts}
    return [score_class(pairs, label) for label in sorted(labels)]
