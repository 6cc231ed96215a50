"""Labelled intervals of one item, and the edits on them. A clip's label spans its duration."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from vidrift.cache.track import FULL_SPAN, merge_spans
from vidrift.datasets import BACKGROUND, UNWATCHED
from vidrift.recipe import Span

TIME_DECIMALS = 6
ACCEPTED, MANUAL, AUDIT = "accepted", "manual", "audit"  # values of `Interval.source`
Cells = tuple[tuple[str, str], ...]


class Interval(NamedTuple):
    """One label on [start, end) of an item. The label `UNWATCHED` marks unreviewed time."""

    item: str  # `Item.key`
    start: float
    end: float
    label: str
    source: str = ""
    cells: Cells = ()  # the row's other non-empty cells, such as its group, sorted by heading

    @property
    def span(self) -> Span:
        return self.start, self.end

    @property
    def is_manual(self) -> bool:
        """Whether a person made this label: on the page, in a blind check or in another program."""
        return self.label != UNWATCHED and self.source != ACCEPTED


Labels = Mapping[str, list[Interval]]  # sorted intervals by item key; never modified in place


def find_uncovered_spans(span: Span, others: Iterable[Span]) -> list[Span]:
    """Return the parts of `span` that none of `others` covers."""
    (start, end), parts = span, []
    for other_start, other_end in merge_spans(s for s in others if s[0] < end and s[1] > span[0]):
        if other_start > start:
            parts.append((start, other_start))
        start = other_end
    return [*parts, (start, end)] if start < end else parts


def find_unreviewed_spans(intervals: Iterable[Interval], span: Span) -> list[Span]:
    return find_uncovered_spans(span, (row.span for row in intervals if row.label != UNWATCHED))


def remove_span(
    intervals: Iterable[Interval], span: Span, label: str | None = None
) -> list[Interval]:
    """Remove `span` from all intervals, or only from those with `label`."""
    result = []
    for interval in intervals:
        if (
            interval.end <= span[0]
            or interval.start >= span[1]
            or label not in (None, interval.label)
        ):
            result.append(interval)
        else:
            parts = find_uncovered_spans(interval.span, [span])
            result.extend(interval._replace(start=start, end=end) for start, end in parts)
    return result


def insert_interval(
    intervals: Iterable[Interval], new: Interval, allows_overlap: bool
) -> list[Interval]:
    """Add `new`, replacing the labels in its span. With `allows_overlap`, other classes remain."""
    span = (new.start, new.end)
    if allows_overlap and new.label != BACKGROUND:
        for label in (new.label, BACKGROUND, UNWATCHED):
            intervals = remove_span(intervals, span, label)
        return [*intervals, new]
    return [*remove_span(intervals, span), new]


def normalize_intervals(intervals: Iterable[Interval], unwatched: Interval) -> list[Interval]:
    """Return sorted intervals that tile the span of `unwatched`, which also fills the gaps.

    An event has priority over background, and both over unreviewed time. Intervals that differ
    only in their times are merged if they overlap. Adjacent events stay separate.
    """
    clipped = clip_intervals(intervals, [unwatched.span])
    result = [row for row in clipped if row.label not in (BACKGROUND, UNWATCHED)]
    background = [row for row in clipped if row.label == BACKGROUND]
    unreviewed = [row for row in clipped if row.label == UNWATCHED]
    for layer in (background, unreviewed, [unwatched]):
        gaps = find_uncovered_spans(unwatched.span, (row.span for row in result))
        result += clip_intervals(layer, gaps)
    merged: list[Interval] = []
    for row in sorted(result, key=lambda row: (row[3:], row.start)):
        last = merged[-1] if merged and merged[-1][3:] == row[3:] else None
        is_event = row.label not in (BACKGROUND, UNWATCHED)
        if last and (row.start < last.end or (row.start == last.end and not is_event)):
            merged[-1] = last._replace(end=max(last.end, row.end))
        else:
            merged.append(row)
    return sorted(merged)


def clip_intervals(intervals: Iterable[Interval], spans: Sequence[Span]) -> list[Interval]:
    """Return the parts of `intervals` within `spans`, which must be sorted and disjoint."""
    ends = [end for _, end in spans]
    parts = []
    for row in intervals:
        index = bisect_right(ends, row.start)
        while index < len(spans) and spans[index][0] < row.end:
            start, end = spans[index]
            parts.append(row._replace(start=max(row.start, start), end=min(row.end, end)))
            index += 1
    return parts


def find_lost_intervals(before: Iterable[Interval], after: Sequence[Interval]) -> list[Interval]:
    """Return the parts of the manual labels in `before` whose class `after` does not keep."""
    removed = [row for row in set(before).difference(after) if row.is_manual]
    lost = []
    for label in {row.label for row in removed}:
        kept = (row.span for row in after if row.label == label)
        gaps = find_uncovered_spans(FULL_SPAN, kept)
        lost += clip_intervals((row for row in removed if row.label == label), gaps)
    return sorted(lost)


def snap_span(span: Span, intervals: Iterable[Interval], tolerance: float) -> Span:
    """Move each end to the nearest edge of `intervals` that is less than `tolerance` away."""
    edges = {edge for row in intervals for edge in row.span}

    def snap_time(seconds: float) -> float:
        nearest = min(edges, key=lambda edge: abs(edge - seconds))
        return nearest if abs(nearest - seconds) < tolerance else seconds

    return snap_time(span[0]), snap_time(span[1])


def has_overlap(intervals: Iterable[Interval]) -> bool:
    """Whether two classes overlap in one item."""
    events = sorted(i for i in intervals if i.label not in (BACKGROUND, UNWATCHED))
    latest = None
    for interval in events:
        if latest and latest.item == interval.item:
            if interval.start < latest.end and interval.label != latest.label:
                return True
            if interval.end <= latest.end:
                continue
        latest = interval
    return False
