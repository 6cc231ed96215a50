"""Detection of events that overlap although they come from different files, tiers or tracks."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

from vidrift.datasets.rows import LabelRow
from vidrift.datasets.values import BACKGROUND, UNWATCHED
from vidrift.recipe import Span


def get_span(row: LabelRow) -> Span:
    return row.start or 0.0, math.inf if row.end is None else row.end


def is_event(row: LabelRow) -> bool:
    return any(label.lower() not in (BACKGROUND, UNWATCHED) for label in row.labels)


def find_overlap(
    rows: Iterable[LabelRow], get_key: Callable[[LabelRow], Hashable], *, include_equal: bool
) -> tuple[LabelRow, LabelRow] | None:
    """Return two events with different keys that would be merged into one bout, if any.

    With `include_equal=False`, events with equal intervals are duplicates and not returned.
    """
    latest: dict[Hashable, LabelRow] = {}  # the event that ends last, of those visited
    for row in sorted(filter(is_event, rows), key=get_span):
        start, end = get_span(row)
        for label in row.labels:
            key = row.video, row.crop, row.individual, row.rater, label
            other = latest.setdefault(key, row)
            is_overlap = get_key(other) != get_key(row) and start < get_span(other)[1]
            if is_overlap and (include_equal or get_span(other) != (start, end)):
                return other, row
            if end > get_span(other)[1]:
                latest[key] = row
    return None


def infer_individuals(rows: list[LabelRow]) -> list[LabelRow]:
    """In a video where two tracks or groups have one label at once, each is an individual."""
    for get_name in (lambda row: row.track and f"track {row.track}", lambda row: row.group):
        named = defaultdict(list)
        for row in rows:
            if not row.individual and get_name(row):
                named[row.video, row.part].append(row)
        videos = {
            video
            for (video, _), items in named.items()
            if len(set(map(get_name, items))) > 1
            if find_overlap(items, get_name, include_equal=items[0].track is not None)
        }
        rows = [
            row._replace(individual=row.individual or get_name(row)) if row.video in videos else row
            for row in rows
        ]
    return rows
