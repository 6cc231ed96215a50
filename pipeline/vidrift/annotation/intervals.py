"""Labelled intervals of one item, and the edits on them. A clip's label spans its duration."""

from collections.abc import Iterable
from typing import NamedTuple

from vidrift.cache.track import merge_spans
from vidrift.datasets import BACKGROUND, UNWATCHED
from vidrift.recipe import Span

TIME_DECIMALS = 6
Cells = tuple[tuple[str, str], ...]


class Interval(NamedTuple):
    """One label on [start, end) of an item. The label `UNWATCHED` marks unreviewed time."""

    item: str  # `Item.key`
    start: float
    end: float
    label: str
    source: str = ""
    cells: Cells = ()  # the row's other non-empty cells by heading, such as its group or a comment


def find_uncovered_spans(span: Span, others: Iterable[Span]) -> list[Span]:
    """Return the parts of `span` that none of `others` covers."""
    (start, end), parts = span, []
    for other_start, other_end in merge_spans(s for s in others if s[0] < end and s[1] > span[0]):
        if other_start > start:
            parts.append((start, other_start))
        start = other_end
    return [*parts, (start, end)] if start < end else parts


def find_unreviewed_spans(intervals: Iterable[Interval], span: Span) -> list[Span]:
    return find_uncovered_spans(span, ((i.start, i.end) for i in intervals if i.label != UNWATCHED))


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
            parts = find_uncovered_spans((interval.start, interval.end), [span])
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
    """Sort the intervals, and fill the gaps within the span of `unwatched` with parts of it.

    Intervals that differ only in their times are merged if they overlap. Adjacent ones are merged
    only for background, because two adjacent bouts of a behaviour may be counted separately.
    """
    merged: list[Interval] = []
    reviewed = (interval for interval in intervals if interval.label != UNWATCHED)
    for interval in sorted(reviewed, key=lambda interval: (interval[3:], interval.start)):
        last = merged[-1] if merged and merged[-1][3:] == interval[3:] else None
        if last and (
            interval.start < last.end or (interval.start == last.end and last.label == BACKGROUND)
        ):
            merged[-1] = last._replace(end=max(last.end, interval.end))
        else:
            merged.append(interval)
    gaps = find_unreviewed_spans(merged, (unwatched.start, unwatched.end))
    return sorted([*merged, *(unwatched._replace(start=start, end=end) for start, end in gaps)])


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


def replay_edits(
    base: list[Interval], edited: list[Interval], target: list[Interval], allows_overlap: bool
) -> list[Interval]:
    """Apply the net difference between `base` and `edited` to `target`: a three-way merge."""
    for old in _find_missing_intervals(base, edited):
        target = remove_span(target, (old.start, old.end), old.label)
    for new in _find_missing_intervals(edited, base):
        target = insert_interval(target, new, allows_overlap)
    return target


def _find_missing_intervals(intervals: list[Interval], others: list[Interval]) -> list[Interval]:
    """Return the reviewed parts of `intervals` that `others` lacks with equal label and source."""
    return [
        interval._replace(start=start, end=end)
        for interval in sorted(set(intervals).difference(others))
        if interval.label != UNWATCHED
        for start, end in find_uncovered_spans(
            (interval.start, interval.end),
            ((other.start, other.end) for other in others if other[3:5] == interval[3:5]),
        )
    ]
