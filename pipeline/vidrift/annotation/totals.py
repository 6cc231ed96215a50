"""An item's timeline from its labels and, elsewhere, predictions; and the table of totals."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from vidrift.annotation.intervals import Interval, clip_intervals, find_unreviewed_spans
from vidrift.annotation.items import Item
from vidrift.annotation.predictor import PredictedSpan
from vidrift.cache.track import merge_spans
from vidrift.datasets import BACKGROUND, UNWATCHED
from vidrift.report.timeline_files import make_total_rows
from vidrift.segmentation import timeline
from vidrift.segmentation.timeline import TIME_DIGITS, UNFAMILIAR, Timeline

TOTALS_HEADER = (
    "video", "label", "count", "seconds", "reviewed_seconds", "predicted_seconds", "scored_seconds",
)  # fmt: skip
# Without this tolerance, a remainder of exactly one step could be rounded to less.
STEP_TOLERANCE = 1e-3


def make_item_totals(
    item: Item,
    intervals: Sequence[Interval],
    predicted: Sequence[PredictedSpan],
    classes: Sequence[str],
    step_seconds: float = 0.0,
) -> list[list[object]]:
    """Return the rows of `TOTALS_HEADER`: the library's totals, and how much is reviewed.

    Where labels cut a predicted event to less than `step_seconds`, the predictions' resolution,
    the remainder is background unless it continues a label. Time with neither a label nor a
    prediction is not scored, and gets a row with the label "unwatched".
    """
    reviewed = [row for row in intervals if row.label != UNWATCHED]
    gaps = find_unreviewed_spans(intervals, (item.start, item.end))
    unclipped = {Interval(item.key, span.start, span.end, span.label) for span in predicted}
    edges = {(row.label, edge) for row in reviewed for edge in row.span}
    inferred = []
    for row in clip_intervals(unclipped, gaps):
        is_short = row not in unclipped and row.end - row.start < step_seconds - STEP_TOLERANCE
        is_isolated = edges.isdisjoint((row.label, edge) for edge in row.span)
        inferred.append(row._replace(label=BACKGROUND) if is_short and is_isolated else row)
    known = [*reviewed, *inferred]
    unscored = find_unreviewed_spans(known, (item.start, item.end))
    known += [Interval(item.key, start, end, UNFAMILIAR) for start, end in unscored]
    combined = _make_timeline(item, known, classes)
    parts = [_make_timeline(item, rows, classes).totals for rows in (reviewed, inferred)]
    header, *rows = make_total_rows([combined])
    table: list[list[object]] = []
    for values in rows:
        cells = dict(zip(header, values, strict=True))
        label = str(cells["label"])
        for heading, totals in zip(("reviewed_seconds", "predicted_seconds"), parts, strict=True):
            seconds = totals.get(label, (0, 0.0))[1] or 0.0
            cells[heading] = "" if cells["seconds"] == "" else seconds
        if label == UNFAMILIAR and label not in classes:
            cells["label"] = UNWATCHED
        table.append([cells[heading] for heading in TOTALS_HEADER])
    return table


def make_predicted_timeline(item: Item, predicted: Iterable[PredictedSpan]) -> Timeline:
    intervals = [
        timeline.Interval(
            round(start, TIME_DIGITS), round(end, TIME_DIGITS), label, confidence or 0
        )
        for start, end, label, confidence in sorted(predicted)
    ]
    return Timeline(item.clip.id, [], intervals, clip=item.clip)


def _make_timeline(item: Item, rows: Iterable[Interval], classes: Sequence[str]) -> Timeline:
    """Adjacent and overlapping intervals of a class become one bout."""
    spans = defaultdict(list)
    for row in rows:
        spans[row.label].append(row.span)
    bouts = [
        timeline.Interval(start, end, label, 1.0)
        for label, values in spans.items()
        for start, end in merge_spans(values)
    ]
    return Timeline(item.clip.id, list(classes), sorted(bouts))
