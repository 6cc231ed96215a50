"""Tables of a segmentation run: true and predicted durations and bout counts."""

from typing import Any

import numpy as np

from vidrift.model_selection.results import Evaluation, HeldOutTimelines, Result
from vidrift.report.table import format_percent
from vidrift.segmentation.timeline import TIME_DIGITS

TOTAL_KEYS = ("true_seconds", "predicted_seconds", "true_count", "predicted_count")


def list_totals(
    evaluation: Evaluation, timelines: HeldOutTimelines, head: str
) -> list[dict[str, Any]]:
    """Return a record for each test recording and class."""
    totals = timelines.compute_totals(head, len(evaluation.classes)).round(TIME_DIGITS).tolist()
    return [
        {"video": video, "label": label}
        | dict(zip(TOTAL_KEYS, (*values[:2], *map(int, values[2:])), strict=True))
        for video, by_class in zip(timelines.videos, totals, strict=True)
        for label, values in zip(evaluation.classes, by_class, strict=True)
    ]


def make_class_table(
    evaluation: Evaluation, timelines: HeldOutTimelines, result: Result
) -> list[list[str]]:
    """Return each class's totals over the test recordings.

    The last column sums each recording's absolute error, so that errors do not cancel.
    """
    totals = timelines.compute_totals(result.head, len(evaluation.classes))
    true_seconds, predicted_seconds, *_ = np.moveaxis(totals, 2, 0)
    errors = np.abs(predicted_seconds - true_seconds).sum(0)
    rows = [[
        "class", "AP", "true bouts", "predicted bouts", "true s", "predicted s", "total error %",
        "per-recording error %",
    ]]  # fmt: skip
    for name, precision, sums, error in zip(
        evaluation.classes, result.per_class, totals.sum(0), errors, strict=True
    ):
        true, predicted, *counts = sums
        fractions = ((predicted - true) / true, error / true) if true else (None, None)
        cells = [*(f"{count:,.0f}" for count in counts), f"{true:,.1f}", f"{predicted:,.1f}"]
        rows.append([name, format_percent(precision), *cells, *map(format_percent, fractions)])
    return rows


def make_timeline_tables(
    evaluation: Evaluation, timelines: HeldOutTimelines
) -> dict[str, list[Any]]:
    """Return the tables of a run's directory, by file name."""
    classes, results = evaluation.classes, evaluation.results
    totals = [
        [head, *record.values()]
        for head in timelines.predicted
        for record in list_totals(evaluation, timelines, head)
    ]
    intervals = [
        [head, timelines.videos[int(video)], start, end, classes[int(column)]]
        for head, rows in timelines.predicted.items()
        for video, start, end, column in sorted(rows.round(TIME_DIGITS).tolist())
    ]
    precisions = zip(classes, *(result.per_class for result in results), strict=True)
    return {
        "classes.csv": [["class", *(result.head for result in results)], *precisions],
        "totals.csv": [["head", "video", "label", *TOTAL_KEYS], *totals],
        "predictions.csv": [["head", "video", "start", "end", "label"], *intervals],
    }
