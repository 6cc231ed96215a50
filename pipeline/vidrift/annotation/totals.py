"""The count and duration of each class per item, from labels and, elsewhere, predictions."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from vidrift.annotation.intervals import Interval, find_unreviewed_spans
from vidrift.annotation.items import Item
from vidrift.annotation.predictor import PredictedSpan
from vidrift.cache.track import merge_spans
from vidrift.datasets import BACKGROUND, UNWATCHED
from vidrift.recipe import Span

TOTALS_HEADER = ("video", "label", "count", "seconds", "reviewed_seconds", "predicted_seconds")
SECONDS_DECIMALS = 3


def iter_total_rows(
    item: Item,
    intervals: Sequence[Interval],
    predicted: Iterable[PredictedSpan],
    classes: Sequence[str],
    step_seconds: float = 0.0,
) -> Iterator[tuple[str, str, int, float, float, float]]:
    """Yield a row for each of `classes`. Adjacent intervals of a class count as one bout.

    Clipping a prediction to unreviewed time can leave a remainder shorter than `step_seconds`, the
    predictions' resolution. It adds to the seconds, but is not counted as a separate bout.

    Time with neither a label nor a prediction gets a row with the label "unwatched".
    """
    reviewed: dict[str, list[Span]] = defaultdict(list)
    inferred: dict[str, list[Span]] = defaultdict(list)
    for interval in intervals:
        reviewed[interval.label].append((interval.start, interval.end))
    min_bout_seconds = round(step_seconds, SECONDS_DECIMALS)
    remainders: set[tuple[str, Span]] = set()
    gaps = find_unreviewed_spans(intervals, (item.start, item.end))
    gap_ends = [end for _, end in gaps]
    for start, end, label, _ in predicted:
        index = bisect_right(gap_ends, start)
        while index < len(gaps) and gaps[index][0] < end:
            span = max(start, gaps[index][0]), min(end, gaps[index][1])
            inferred[label].append(span)
            if span != (start, end) and _compute_seconds([span]) < min_bout_seconds:
                remainders.add((label, span))
            index += 1
    for name in [*classes, BACKGROUND]:
        bouts = merge_spans([*reviewed[name], *inferred[name]])
        if name != BACKGROUND or bouts:
            parts = _compute_seconds(merge_spans(reviewed[name])), _compute_seconds(inferred[name])
            bout_count = sum((name, bout) not in remainders for bout in bouts)
            yield item.clip.id, name, bout_count, _compute_seconds(bouts), *parts
    if gaps and not any(inferred.values()):
        yield item.clip.id, UNWATCHED, len(gaps), _compute_seconds(gaps), 0.0, 0.0


def _compute_seconds(spans: Iterable[Span]) -> float:
    return round(sum((end - start for start, end in spans), 0.0), SECONDS_DECIMALS)
