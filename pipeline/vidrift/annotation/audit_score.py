"""The agreement of predictions with the labels of blind checks."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from vidrift.annotation.candidates import WINDOWS_PER_AUDIT, Candidates, ItemSpan
from vidrift.annotation.intervals import AUDIT, Interval, Labels
from vidrift.annotation.predictor import PredictedSpan
from vidrift.cache.track import merge_spans
from vidrift.model_selection.clip_metrics import ClassMetrics, compute_macro_f1

SAMPLES_PER_DRAW = 60


class AuditScore(NamedTuple):
    """Scores from 0 to 1. With overlapping classes, a moment is correct if all its classes are."""

    accuracy: float
    low: float  # of the 95% interval
    high: float
    chance: float  # the accuracy of always giving the most frequent answer
    f1: float
    span_count: int


def list_audits(candidates: Candidates, labels: Labels) -> list[ItemSpan]:
    """Return the audited draws. Adjacent ones are merged in the labels, and divided again here."""
    audits = []
    for index, item in enumerate(candidates.items):
        for start, end in merge_spans(row.span for row in labels[item.key] if row.source == AUDIT):
            rows = candidates.find_rows(index, start, end)
            count = math.ceil((rows.stop - rows.start) / WINDOWS_PER_AUDIT)
            edges = np.linspace(start, end, count + 1).tolist()
            audits += [ItemSpan(index, *edges[n : n + 2]) for n in range(count)]
    return audits


def compute_audit_score(
    candidates: Candidates, labels: Labels, get_predictions: Callable[[int], list[PredictedSpan]]
) -> AuditScore | None:
    """Return None without audits, or if one of their items has no predictions."""
    audits = list_audits(candidates, labels)
    predictions = {index: get_predictions(index) for index in {span.item_index for span in audits}}
    if not audits or not all(predictions.values()):
        return None
    true_sets, predicted_sets = [], []
    for span in audits:
        true_sets += _sample_labels(labels[candidates.items[span.item_index].key], span)
        predicted_sets += _sample_labels(predictions[span.item_index], span)
    answers = sorted({*true_sets, *predicted_sets})
    classes = sorted({name for answer in answers for name in answer})
    identity = np.eye(len(answers), dtype=np.float32)
    class_masks = np.array([[name in answer for name in classes] for answer in answers], np.float32)
    codes = {answer: code for code, answer in enumerate(answers)}
    y_true = [codes[answer] for answer in true_sets]
    y_pred = [codes[answer] for answer in predicted_sets]
    groups = np.arange(len(audits)).repeat(SAMPLES_PER_DRAW)
    metrics = ClassMetrics(identity[y_true], identity[y_pred], identity[y_pred], groups)
    low, high = map(float, metrics.compute_interval())
    f1 = compute_macro_f1(class_masks[y_true], class_masks[y_pred])
    return AuditScore(metrics.score(), low, high, metrics.chance, f1, len(audits))


def _sample_labels(
    intervals: Sequence[Interval] | Sequence[PredictedSpan], span: ItemSpan
) -> list[tuple[str, ...]]:
    """Return the sorted labels at evenly spaced times of `span`."""
    nearby = [row for row in intervals if row.start < span.end and row.end > span.start]
    times = np.linspace(span.start, span.end, 2 * SAMPLES_PER_DRAW + 1)[1::2].tolist()
    return [
        tuple(sorted({row.label for row in nearby if row.start <= time < row.end}))
        for time in times
    ]
