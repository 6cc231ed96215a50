"""Error analysis of held-out predictions: confusions, class scores and confident errors."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from vidrift.datasets import Clip
from vidrift.model_selection.results import Evaluation, Result

MAX_ERRORS = 12


class ConfusionEntry(NamedTuple):
    label: int
    predicted: int
    prediction_count: int
    fraction: float  # of the label's test predictions


class ClassSummary(NamedTuple):
    name: str
    test_clip_count: int
    score: float | None
    top_confusion: ConfusionEntry | None


class Misclassification(NamedTuple):
    clip: Clip
    class_name: str  # of the false positive or the false negative
    probability: float
    is_false_negative: bool
    error_count: int
    test_count: int


def compute_confusions(evaluation: Evaluation, result: Result) -> list[ConfusionEntry]:
    """Return the nonzero entries of the confusion matrix, by descending fraction."""
    if not evaluation.target_type.is_exclusive:
        return []
    columns = {name: index for index, name in enumerate(evaluation.classes)}
    labels = [columns[evaluation.clips[row].labels[0]] for row in evaluation.tested]
    totals = Counter(labels)
    pairs = Counter(zip(labels, result.predicted.argmax(1).tolist(), strict=True))
    entries = [ConfusionEntry(*pair, n, n / totals[pair[0]]) for pair, n in pairs.items()]
    return sorted(entries, key=lambda entry: (-entry.fraction, entry))


def summarize_classes(
    evaluation: Evaluation, result: Result, confusions: list[ConfusionEntry]
) -> list[ClassSummary]:
    """Return the classes by ascending score, with the untested ones last."""
    tested = (evaluation.clips[row] for row in np.unique(evaluation.tested))
    counts = Counter(label for clip in tested for label in clip.labels)
    top = {entry.label: entry for entry in reversed(confusions) if entry.label != entry.predicted}
    summaries = [
        ClassSummary(name, counts[name], result.per_class[index], top.get(index))
        for index, name in enumerate(evaluation.classes)
    ]
    return sorted(summaries, key=lambda summary: (summary.score is None, summary.score))


def find_misclassifications(evaluation: Evaluation, result: Result) -> list[Misclassification]:
    """Return the most confident errors, one per clip. If multi-label, half are false negatives."""
    positives = _rank_by_confidence(evaluation, result, False)
    negatives = (
        [] if evaluation.target_type.is_exclusive else _rank_by_confidence(evaluation, result, True)
    )
    selected = positives[: MAX_ERRORS - min(len(negatives), MAX_ERRORS // 2)]
    ids = {error.clip.id for error in selected}
    return [*selected, *(e for e in negatives if e.clip.id not in ids)][:MAX_ERRORS]


def _rank_by_confidence(
    evaluation: Evaluation, result: Result, is_false_negative: bool
) -> list[Misclassification]:
    """Rank clips by their mean over all their tests, so that one outlying split counts little."""
    tested, predicted, probabilities = evaluation.tested, result.predicted, result.probabilities
    y_true = (evaluation.target_type.encode_clips(evaluation.clips, evaluation.classes) > 0)[tested]
    is_error = y_true & ~predicted if is_false_negative else predicted & ~y_true
    errors: np.ndarray = (1 - probabilities if is_false_negative else probabilities) * is_error
    confidences, columns, test_counts = errors.max(1), errors.argmax(1), np.bincount(tested)
    means = np.bincount(tested, confidences) / np.maximum(test_counts, 1)
    ranked, count = [], min(MAX_ERRORS, np.count_nonzero(means))
    for row in np.argsort(-means, kind="stable")[:count].tolist():
        indices = np.flatnonzero((tested == row) & (confidences > 0))
        column = int(np.bincount(columns[indices]).argmax())
        probability = float(probabilities[indices[columns[indices] == column], column].mean())
        clip, name = evaluation.clips[row], evaluation.classes[column]
        counts = len(indices), int(test_counts[row])
        ranked.append(Misclassification(clip, name, probability, is_false_negative, *counts))
    return ranked
