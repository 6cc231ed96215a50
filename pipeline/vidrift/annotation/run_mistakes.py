"""The held-out mistakes of a saved run, as suggestions to review."""

from collections.abc import Iterator, Sequence

import numpy as np

from vidrift.annotation.candidates import ItemSpan
from vidrift.annotation.items import Item
from vidrift.annotation.predictor import PredictedSpan
from vidrift.annotation.queues import Suggestion
from vidrift.datasets import BACKGROUND, Clip, make_clip_id
from vidrift.datasets.matching import get_relative_path
from vidrift.errors import VidriftError
from vidrift.model_selection.results import Evaluation, HeldOutTimelines
from vidrift.model_selection.target_types import SEGMENTATION
from vidrift.runs import Run


def find_run_mistakes(run: Run, items: Sequence[Item], task: str) -> list[Suggestion]:
    """Return the mistakes on `items`: the longest intervals or the most confident clips first."""
    evaluation = run.evaluation
    if evaluation.timelines and task != SEGMENTATION:
        raise VidriftError(f"{run.path} is a segmentation run. Pass `task='segmentation'`.")

    def get_location(clip: Clip) -> tuple:
        return clip.path, clip.crop, None if task == SEGMENTATION else clip.interval

    indices = {get_location(item.clip): index for index, item in enumerate(items)}
    item_indices = [indices.get(get_location(clip)) for clip in evaluation.clips]
    if all(index is None for index in item_indices):
        raise VidriftError(f"{run.path} was trained on none of these videos. Pass another `run`.")
    if evaluation.timelines:
        mistakes = _iter_timeline_mistakes(evaluation, evaluation.timelines, item_indices)
        return sorted(mistakes, key=lambda mistake: mistake.span.start - mistake.span.end)
    by_span = dict(_iter_clip_mistakes(evaluation, items, item_indices))  # a clip may be retested
    ranked = sorted(by_span, key=lambda span: -(by_span[span][0].confidence or 0))
    return [Suggestion(span, by_span[span]) for span in ranked]


def _iter_clip_mistakes(
    evaluation: Evaluation, items: Sequence[Item], item_indices: list[int | None]
) -> Iterator[tuple[ItemSpan, list[PredictedSpan]]]:
    result = evaluation.best
    for row, clip_index in enumerate(evaluation.tested.tolist()):
        if (index := item_indices[clip_index]) is None:
            continue
        clip, probabilities = evaluation.clips[clip_index], result.probabilities[row].tolist()
        start, end = clip.start or 0.0, min(clip.end or np.inf, items[index].end)
        held_out = [
            PredictedSpan(start, end, evaluation.classes[column], probabilities[column])
            for column in np.flatnonzero(result.predicted[row])
        ] or [PredictedSpan(start, end, BACKGROUND, 1 - max(probabilities))]
        if {span.label for span in held_out} != set(clip.labels or [BACKGROUND]):
            yield ItemSpan(index, start, end), held_out


def _iter_timeline_mistakes(
    evaluation: Evaluation, timelines: HeldOutTimelines, item_indices: list[int | None]
) -> Iterator[Suggestion]:
    """Yield each maximal span with constant true and predicted labels that differ."""
    indices_by_name = {}
    for clip, index in zip(evaluation.clips, item_indices, strict=True):
        for crop in (None, clip.crop):
            indices_by_name[make_clip_id(get_relative_path(clip), crop=crop)] = index
    tables = timelines.true, timelines.predicted[evaluation.best_head]
    for video, name in enumerate(timelines.videos):
        if (index := indices_by_name.get(name)) is None:
            continue
        true, predicted = (table[table[:, 0] == video, 1:] for table in tables)
        edges = np.union1d(true[:, :2], predicted[:, :2])
        masks = np.zeros((2, len(edges), len(evaluation.classes)), bool)
        for mask, intervals in zip(masks, (true, predicted), strict=True):
            for start, end, column in intervals:
                mask[edges.searchsorted(start) : edges.searchsorted(end), int(column)] = True
        for row in np.flatnonzero((masks[0] != masks[1]).any(1)):
            start, end = edges[row : row + 2].tolist()
            names = [evaluation.classes[c] for c in np.flatnonzero(masks[1, row])] or [BACKGROUND]
            held_out = [PredictedSpan(start, end, label, None) for label in names]
            yield Suggestion(ItemSpan(index, start, end), held_out)
