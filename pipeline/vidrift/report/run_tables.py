"""The csv files of a run: its scores and its held-out predictions."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from vidrift.model_selection.results import Evaluation, Result
from vidrift.model_selection.target_types import NUMBERS
from vidrift.report.segment_tables import make_timeline_tables
from vidrift.report.table import make_score_table

MAX_PROBABILITY_CELLS = 10**7  # more are only stored as arrays

Table = Iterable[Sequence[object]]


def make_run_tables(evaluation: Evaluation) -> dict[str, Table]:
    """Return the tables of a run's directory, by file name."""
    results = evaluation.results
    tables: dict[str, Table] = {"results.csv": make_score_table(results)}
    if evaluation.timelines:
        return tables | make_timeline_tables(evaluation, evaluation.timelines)
    if evaluation.target_type == NUMBERS:
        return tables | {"predictions.csv": _iter_value_rows(evaluation)}
    counts = Counter(label for clip in evaluation.clips for label in clip.labels)
    tables["classes.csv"] = [
        ["class", "clips", *(result.head for result in results)],
        *(
            [name, counts[name], *(result.per_class[column] for result in results)]
            for column, name in enumerate(evaluation.classes)
        ),
    ]
    return tables | {"predictions.csv": _iter_label_rows(evaluation)}


def _iter_predictions(
    evaluation: Evaluation, result: Result
) -> Iterator[tuple[list[object], str, int]]:
    """Yield each prediction's first four cells, its clip's group, and its index."""
    for index, row in enumerate(evaluation.tested.tolist()):
        clip = evaluation.clips[row]
        cells = [result.head, evaluation.split_numbers[index], clip.id, ";".join(clip.labels)]
        yield cells, clip.group or "", index


def _iter_label_rows(evaluation: Evaluation) -> Iterator[Sequence[object]]:
    classes = np.array(evaluation.classes, object)
    cell_count = sum(result.probabilities.size for result in evaluation.results)
    column_count = len(classes) if cell_count <= MAX_PROBABILITY_CELLS else 0
    titles = (f"p({name})" for name in classes[:column_count])
    yield ["head", "split", "clip", "label", "predicted", "probability", "group", *titles]
    for result in evaluation.results:
        rounded = result.probabilities.astype(float).round(4)
        for cells, group, index in _iter_predictions(evaluation, result):
            mask, probabilities = result.predicted[index], rounded[index]
            selected = (";".join(classes[mask]), ";".join(map(str, probabilities[mask])))
            yield [*cells, *selected, group, *probabilities[:column_count].tolist()]


def _iter_value_rows(evaluation: Evaluation) -> Iterator[Sequence[object]]:
    yield ["head", "split", "clip", "label", "value", "low", "high", "group"]
    y_true = evaluation.target_type.encode_clips(evaluation.clips, evaluation.classes)
    for result in evaluation.results:
        numbers = np.hstack([y_true[evaluation.tested], result.probabilities, result.predicted])
        for cells, group, index in _iter_predictions(evaluation, result):
            yield [*cells[:3], *(float(f"{value:.7g}") for value in numbers[index]), group]
