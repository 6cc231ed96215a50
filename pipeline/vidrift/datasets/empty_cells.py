"""Rejection of empty cells that have two readings with different results."""

from collections import defaultdict

from vidrift.datasets.columns import ColumnMapping
from vidrift.datasets.overlaps import get_span, is_event
from vidrift.datasets.overrides import format_override
from vidrift.datasets.rows import LabelRow, ReadContext
from vidrift.datasets.values import UNWATCHED, format_seconds, quote_text

# The annotation interface writes each row's own values, so an empty cell is never a repetition.
ANNOTATION_HEADER = ["path", "label", "start", "end", "group", "split", "source"]


def check_filled_names(rows: list[LabelRow], columns: ColumnMapping, context: ReadContext) -> None:
    """An empty group or individual among filled ones may mean none, or the one above."""
    if columns.header.names[: len(ANNOTATION_HEADER)] == ANNOTATION_HEADER and any(
        row.source for row in rows
    ):
        return
    has_labels = any(row.labels for row in rows)
    checked = [r for r in rows if r.labels != (UNWATCHED,) and (r.labels or not has_labels)]
    roles = ["group", "individual"] if context.group_by is None else ["individual"]
    for role in roles:
        empty = [row for row in checked if getattr(row, role) is None]
        if role == "individual":
            empty = list(filter(is_event, empty))
        if empty and any(getattr(row, role) for row in rows):
            name = columns.get_name(columns.indices[role])
            message = (
                f"the {role} in column {quote_text(name)} is empty, in {len(empty):,} of "
                f"{len(rows):,} rows. That could mean no {role}, or that of the row above. Enter "
                f"one in every row, or pass {format_override('ignore', name)}."
            )
            context.errors.add(empty[0].location, message, "partly filled columns")
            return


def check_open_intervals(rows: list[LabelRow], context: ReadContext) -> None:
    """An empty time is the video's start or end, unless the interval then covers other events."""
    open_rows = [row for row in rows if (row.start is None) != (row.end is None)]
    if not open_rows:
        return
    events = defaultdict(list)
    for row in rows:
        if row.labels and row.labels != (UNWATCHED,) and (row.start, row.end) != (None, None):
            events[row.video, row.crop, row.rater].append(row)
    last = {key: max(items, key=lambda row: get_span(row)[0]) for key, items in events.items()}
    first = {key: min(items, key=lambda row: get_span(row)[1]) for key, items in events.items()}
    for row in open_rows:
        key, (start, end) = (row.video, row.crop, row.rater), get_span(row)
        if key not in events:
            continue
        role, other = ("end", last[key]) if row.end is None else ("start", first[key])
        is_covered = start < get_span(other)[0] if role == "end" else get_span(other)[1] < end
        # Each table of a video that was labelled in parts marks the other parts as unwatched.
        is_other_part = row.labels == (UNWATCHED,) and other.location.file != row.location.file
        if is_covered and not is_other_part:
            message = (
                f"the {role} is empty, so the interval would extend to the {role} of the video and "
                f"cover the event at {format_seconds(other.start or 0)} s in "
                f"{other.location.format_relative(row.location)}. Enter the {role}, or delete the "
                "row."
            )
            context.errors.add(row.location, message, "empty times")
