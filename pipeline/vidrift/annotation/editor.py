"""The edits that the page offers. Each is one revision, which names what it replaces."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from vidrift.annotation.classes import add_classes, assign_key, validate_class_name
from vidrift.annotation.intervals import (
    ACCEPTED,
    AUDIT,
    MANUAL,
    TIME_DECIMALS,
    Interval,
    find_lost_intervals,
    find_uncovered_spans,
    find_unreviewed_spans,
    has_overlap,
    insert_interval,
    remove_span,
    snap_span,
)
from vidrift.annotation.store import LabelStore, Transaction
from vidrift.datasets import BACKGROUND, UNWATCHED
from vidrift.datasets.values import quote_text
from vidrift.errors import VidriftError, check_number, format_list
from vidrift.recipe import Span

LabelledSpan = tuple[float, float, str]


class LabelEditor:
    """Items are addressed by key. For classification, every span is the full clip.

    Args:
        store: Receives the edits.
        tolerance: A time that is less than this many seconds from an existing label's edge moves
            to that edge. With a frame's duration, no interval shorter than a frame remains.
    """

    def __init__(self, store: LabelStore, tolerance: float = 0.0) -> None:
        self._store = store
        self._tolerance = tolerance
        self._is_segmentation = store.table.is_segmentation

    def set_label(self, key: str, span: Span | None, label: str) -> None:
        """Label `span`, replacing its labels unless classes can overlap."""
        with self._open_edit(f"Labelled {label}", key, span) as (transaction, span):
            same = (r.span for r in transaction.labels[key] if r.label == label and r.is_manual)
            if find_uncovered_spans(span, same):
                self._insert_label(transaction, key, span, label, MANUAL)

    def fill_label(self, key: str, span: Span | None, label: str) -> None:
        """Label the parts of `span` in which that replaces no manual label."""
        with self._open_edit(f"Labelled {label}", key, span) as (transaction, span):
            can_overlap = transaction.settings.allows_overlap and label != BACKGROUND
            protected = (
                row.span
                for row in transaction.labels[key]
                if row.is_manual and (not can_overlap or row.label in (label, BACKGROUND))
            )
            for gap in find_uncovered_spans(span, protected):
                self._insert_label(transaction, key, gap, label, MANUAL)

    def accept_prediction(self, key: str, predicted: Sequence[LabelledSpan]) -> None:
        """Store `predicted` in unreviewed time, marked as accepted."""
        if not predicted:
            return
        names = format_list(list(dict.fromkeys(label for *_, label in predicted)))
        extent = min(span[0] for span in predicted), max(span[1] for span in predicted)
        with self._open_edit(f"Accepted {names}", key, extent) as (transaction, _):
            for start, end, label in predicted:
                span = self._resolve_span(key, (start, end))
                for gap in find_unreviewed_spans(transaction.labels[key], span):
                    self._insert_label(transaction, key, gap, label, ACCEPTED)

    def mark_reviewed(self, key: str, span: Span) -> None:
        """Label the unreviewed time within `span` as background."""
        with self._open_edit("Made the gaps background in", key, span) as (transaction, span):
            for gap in find_unreviewed_spans(transaction.labels[key], span):
                self._insert_label(transaction, key, gap, BACKGROUND, MANUAL)

    def save_audit(self, key: str, span: Span, answers: Sequence[LabelledSpan]) -> None:
        """Replace the labels in `span` by `answers`, in order. The rest of it is background."""
        if not answers and not self._is_segmentation:
            self._check_label(self._store.settings.allows_overlap, BACKGROUND)
        names = format_list(list(dict.fromkeys(label for *_, label in answers)) or [BACKGROUND])
        with self._open_edit(f"Blind check: {names}", key, span, is_exact=True) as (
            transaction,
            span,
        ):
            template = self._store.table.make_interval(key, transaction.labels[key], span)
            inside = [template._replace(label=BACKGROUND, source=AUDIT)]
            for start, end, label in answers:
                _check_class(transaction, label)
                self._check_label(transaction.settings.allows_overlap, label)
                start, end = snap_span((start, end), inside, self._tolerance)
                start = max(round(start, TIME_DECIMALS), span[0])
                end = min(round(end, TIME_DECIMALS), span[1])
                if not self._is_segmentation:
                    start, end = span
                if start < end:
                    new = template._replace(start=start, end=end, label=label, source=AUDIT)
                    inside = insert_interval(inside, new, transaction.settings.allows_overlap)
            transaction.changes[key] = remove_span(transaction.labels[key], span) + inside

    def delete_label(self, key: str, span: Span | None, label: str | None = None) -> None:
        """Return `span` to unreviewed, or remove only `label` from it."""
        with self._open_edit("Cleared", key, span, "removing") as (transaction, span):
            unwatched = self._store.table.make_interval(key, transaction.labels[key], span)
            remaining = remove_span(transaction.labels[key], span, label)
            transaction.changes[key] = [*remaining, unwatched]

    def relabel_span(self, key: str, old: LabelledSpan, label: str) -> None:
        """Give another class to the time in which the class of `old` is present within its span."""
        with self._open_edit(f"Labelled {label}", key, old[:2]) as (transaction, span):
            others = remove_span(transaction.labels[key], span, old[2])
            for row in transaction.labels[key]:
                part = max(row.start, span[0]), min(row.end, span[1])
                if row.label == old[2] and part[0] < part[1]:
                    transaction.changes.setdefault(key, others)
                    self._insert_label(transaction, key, part, label, MANUAL, row)

    def update_interval(self, key: str, old: LabelledSpan, span: Span) -> None:
        """Move or resize an interval. Time that a manual label vacates becomes background."""
        with self._open_edit(f"Moved {old[2]} to", key, span) as (transaction, span):
            interval = _find_interval(transaction, key, old)
            transaction.changes[key] = [row for row in transaction.labels[key] if row != interval]
            self._insert_label(transaction, key, span, interval.label, MANUAL, interval)
            if interval.is_manual:
                for gap in find_unreviewed_spans(transaction.changes[key], interval.span):
                    self._insert_label(transaction, key, gap, BACKGROUND, MANUAL)

    def split_interval(self, key: str, old: LabelledSpan, seconds: float) -> None:
        with self._open_edit(f"Split {old[2]}", key, old[:2]) as (transaction, _):
            interval = _find_interval(transaction, key, old)
            seconds = round(seconds, TIME_DECIMALS)
            if not interval.start + self._tolerance < seconds < interval.end - self._tolerance:
                raise VidriftError("Move the playhead into the label, to where it is to be split.")
            others = [row for row in transaction.labels[key] if row != interval]
            parts = interval._replace(end=seconds), interval._replace(start=seconds)
            transaction.changes[key] = [*others, *parts]

    def create_class(self, name: str) -> None:
        with self._store.open_transaction(f"Added the class {name}") as transaction:
            classes = transaction.settings.classes
            name = validate_class_name(name, (item.name for item in classes))
            classes = add_classes(classes, [name])
            transaction.settings = transaction.settings._replace(classes=tuple(classes))

    def update_class(self, name: str, new_name: str, key: str) -> None:
        description = f"Renamed {name} to {new_name}" if new_name != name else f"Edited {name}"
        with self._store.open_transaction(description) as transaction:
            _check_editable_class(transaction, name)
            classes = assign_key(transaction.settings.classes, name, key)
            if new_name != name:
                others = (item.name for item in classes if item.name != name)
                new_name = validate_class_name(new_name, others)
            classes = [c._replace(name=new_name) if c.name == name else c for c in classes]
            transaction.settings = transaction.settings._replace(classes=tuple(classes))
            _replace_label(transaction, name, new_name)

    def delete_class(self, name: str, replacement: str | None = None) -> None:
        """Merge the class into `replacement`, or else return its intervals to unreviewed."""
        description = f"Merged {name} into {replacement}"
        if replacement is None:
            description = f"Deleted the class {name} and its labels"
        with self._store.open_transaction(description) as transaction:
            _check_editable_class(transaction, name)
            classes = tuple(item for item in transaction.settings.classes if item.name != name)
            transaction.settings = transaction.settings._replace(classes=classes)
            if replacement is not None:
                _check_class(transaction, replacement)
                self._check_label(transaction.settings.allows_overlap, replacement)
            _replace_label(transaction, name, replacement)

    def set_overlap(self, allows_overlap: bool) -> None:
        description = f"Classes {'can' if allows_overlap else 'cannot'} overlap"
        with self._store.open_transaction(description) as transaction:
            by_item = (transaction.labels[key] for key in self._store.table.items)
            if not allows_overlap and any(map(has_overlap, by_item)):
                raise VidriftError("Some labels overlap. Resize or delete them first.")
            transaction.settings = transaction.settings._replace(allows_overlap=allows_overlap)

    @contextmanager
    def _open_edit(
        self,
        action: str,
        key: str,
        span: Span | None,
        verb: str = "replacing",
        *,
        is_exact: bool = False,
    ) -> Iterator[tuple[Transaction, Span]]:
        """Yield a transaction on one item, and the resolved `span`."""
        with self._store.open_transaction(action) as transaction:
            span = span if span and is_exact else self._resolve_span(key, span)
            if span[1] <= span[0]:
                raise VidriftError("This interval is shorter than a frame, so it was not saved.")
            yield transaction, span
            lost = find_lost_intervals(transaction.labels[key], transaction.get_intervals(key))
            description = self._describe_span(action, span)
            if lost:
                names = [self._describe_span(row.label, row.span) for row in lost]
                description += f", {verb} {format_list(names, 3)}"
                if len(lost) > 3:
                    description += f" of {format_list(sorted({row.label for row in lost}), 20)}"
            transaction.revision = transaction.revision._replace(
                description=description, item=key, time=span[0]
            )

    def _describe_span(self, text: str, span: Span) -> str:
        return f"{text} {'–'.join(map(_format_time, span))}" if self._is_segmentation else text

    def _resolve_span(self, key: str, span: Span | None) -> Span:
        item = self._store.table.items[key]
        if span is None or not self._is_segmentation:
            return item.start, item.end
        for seconds in span:
            check_number("A time", seconds, 0)
        start, end = (round(float(min(seconds, item.end)), TIME_DECIMALS) for seconds in span)
        return snap_span((start, end), self._store.labels[key], self._tolerance)

    def _check_label(self, allows_overlap: bool, label: str) -> None:
        if label == BACKGROUND and not (self._is_segmentation or allows_overlap):
            raise VidriftError("A clip needs one of the classes. Add a class for clips with none.")

    def _insert_label(
        self,
        transaction: Transaction,
        key: str,
        span: Span,
        label: str,
        source: str,
        template: Interval | None = None,
    ) -> None:
        allows_overlap = transaction.settings.allows_overlap
        _check_class(transaction, label)
        self._check_label(allows_overlap, label)
        template = template or self._store.table.make_interval(key, transaction.labels[key], span)
        new = template._replace(start=span[0], end=span[1], label=label, source=source)
        transaction.update(key, partial(insert_interval, new=new, allows_overlap=allows_overlap))


def _format_time(seconds: float) -> str:
    """Return m:ss.ss or h:mm:ss.ss, as the page does."""
    minutes, centiseconds = divmod(round(seconds * 100), 6000)
    prefix = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else minutes
    return f"{prefix}:{centiseconds / 100:05.2f}"


def _check_class(transaction: Transaction, name: str) -> None:
    if name != BACKGROUND:
        _check_editable_class(transaction, name)


def _check_editable_class(transaction: Transaction, name: str) -> None:
    if not any(item.name == name for item in transaction.settings.classes):
        raise VidriftError(f"There is no class {quote_text(name)}. It may have been renamed.")


def _find_interval(transaction: Transaction, key: str, span: LabelledSpan) -> Interval:
    for row in transaction.labels[key]:
        if (row.start, row.end, row.label) == span:
            return row
    raise VidriftError("This label has been changed in the meantime. Select it again.")


def _replace_label(transaction: Transaction, name: str, replacement: str | None) -> None:
    for key, intervals in transaction.labels.items():
        if any(row.label == name for row in intervals):
            transaction.changes[key] = [
                row._replace(
                    label=replacement or UNWATCHED, source=row.source if replacement else ""
                )
                if row.label == name
                else row
                for row in intervals
            ]
