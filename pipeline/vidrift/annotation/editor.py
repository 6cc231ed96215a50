"""The edits that the page offers, each validated and saved as one undo step."""

from collections.abc import Iterable, Sequence
from functools import partial

from vidrift.annotation.classes import add_classes, assign_key, validate_class_name
from vidrift.annotation.intervals import (
    TIME_DECIMALS,
    Interval,
    find_unreviewed_spans,
    has_overlap,
    insert_interval,
    remove_span,
)
from vidrift.annotation.store import LabelStore, Transaction
from vidrift.datasets import BACKGROUND
from vidrift.datasets.values import quote_text
from vidrift.errors import VidriftError, check_number
from vidrift.model_selection.splits import ACCEPTED, AUDIT
from vidrift.recipe import Span
from vidrift.runs.run import SEGMENTATION

MANUAL = "manual"
LabelledSpan = tuple[float, float, str]


class LabelEditor:
    """Items are addressed by key. For classification, every span is the full clip."""

    def __init__(self, store: LabelStore, task: str) -> None:
        self._store, self._is_segmentation = store, task == SEGMENTATION

    def set_label(self, key: str, span: Span | None, label: str) -> None:
        with self._store.open_transaction(f"labelling {label}") as transaction:
            self._insert_label(transaction, key, span, label, MANUAL)

    def accept_prediction(
        self, key: str, predicted: Sequence[LabelledSpan], *, replace: bool = False
    ) -> None:
        """Store `predicted`, marked as accepted: in unreviewed time only, unless `replace`."""
        with self._store.open_transaction("accepting a prediction") as transaction:
            for start, end, _ in predicted if replace else ():
                transaction.update(
                    key, partial(remove_span, span=self._resolve_span(key, (start, end)))
                )
            intervals = transaction.changes.get(key, transaction.labels[key])
            for start, end, label in predicted:
                span = self._resolve_span(key, (start, end))
                for gap in find_unreviewed_spans(intervals, span):
                    self._insert_label(transaction, key, gap, label, ACCEPTED)

    def mark_reviewed(self, key: str, spans: Iterable[Span]) -> None:
        """Label the unreviewed time within `spans` as background."""
        with self._store.open_transaction("marking time as reviewed") as transaction:
            for span in spans:
                for gap in find_unreviewed_spans(
                    transaction.labels[key], self._resolve_span(key, span)
                ):
                    self._insert_label(transaction, key, gap, BACKGROUND, MANUAL)

    def finish_audit(self, key: str, span: Span, label: str | None) -> None:
        """Make the labels in `span` test labels: `label`, or those already there and background."""
        with self._store.open_transaction("the blind check") as transaction:
            if label is not None:
                self._insert_label(transaction, key, span, label, MANUAL)
            intervals = transaction.changes.get(key, transaction.labels[key])
            start, end = self._resolve_span(key, span)
            background = self._store.table.make_interval(key, BACKGROUND, MANUAL)
            gaps = find_unreviewed_spans(intervals, (start, end))
            if gaps and not self._is_segmentation:
                raise VidriftError("This clip has no label yet. Press a class's key.")
            inside = [
                row._replace(start=max(row.start, start), end=min(row.end, end), source=AUDIT)
                for row in [*intervals, *(background._replace(start=a, end=b) for a, b in gaps)]
                if row.start < end and row.end > start and row.source in (MANUAL, AUDIT)
            ]
            if any(
                row.source == ACCEPTED and row.start < end and row.end > start for row in intervals
            ):
                raise VidriftError("This span contains an accepted prediction, so it is not blind.")
            transaction.changes[key] = remove_span(intervals, (start, end)) + inside

    def delete_label(self, key: str, span: Span | None, label: str | None) -> None:
        """Return `span` to unreviewed, or remove only `label` from it."""
        with self._store.open_transaction("deleting a label") as transaction:
            span = self._resolve_span(key, span)
            transaction.update(key, partial(remove_span, span=span, label=label))

    def update_interval(self, key: str, old: LabelledSpan, new: LabelledSpan) -> None:
        """Move, resize or relabel an interval. Time that it vacates becomes background."""
        with self._store.open_transaction(f"changing {old[2]}") as transaction:
            intervals = transaction.labels[key]
            interval = next((row for row in intervals if row[1:4] == old), None)
            if interval is None:
                raise VidriftError("This interval has been changed in another tab or program.")
            transaction.changes[key] = [row for row in intervals if row != interval]
            self._insert_label(transaction, key, new[:2], new[2], MANUAL, interval)
            if interval.label != BACKGROUND and interval.source != ACCEPTED:
                for gap in find_unreviewed_spans(transaction.changes[key], old[:2]):
                    self._insert_label(transaction, key, gap, BACKGROUND, MANUAL)

    def create_class(self, name: str) -> None:
        with self._store.open_transaction("adding a class") as transaction:
            name = validate_class_name(name, (item.name for item in transaction.classes))
            transaction.classes = add_classes(transaction.classes, [name])

    def update_class(self, name: str, new_name: str, key: str) -> None:
        with self._store.open_transaction(f"editing {name}") as transaction:
            _check_class(transaction, name)
            if new_name != name:
                others = (item.name for item in transaction.classes if item.name != name)
                new_name = validate_class_name(new_name, others)
            transaction.classes = [
                item._replace(name=new_name) if item.name == name else item
                for item in assign_key(transaction.classes, name, key)
            ]
            _replace_label(transaction, name, new_name)

    def delete_class(self, name: str, replacement: str | None = None) -> None:
        """Merge the class into `replacement`, or else return its intervals to unreviewed."""
        with self._store.open_transaction(
            f"{'merging' if replacement else 'deleting'} {name}"
        ) as transaction:
            _check_class(transaction, name)
            transaction.classes = [item for item in transaction.classes if item.name != name]
            if replacement not in (None, BACKGROUND):
                _check_class(transaction, replacement)
            _replace_label(transaction, name, replacement)

    def set_overlap(self, allows_overlap: bool) -> None:
        with self._store.open_transaction("the overlap setting") as transaction:
            if not allows_overlap and any(map(has_overlap, transaction.labels.values())):
                raise VidriftError("Some labels overlap. Resize or delete them first.")
            transaction.allows_overlap = allows_overlap

    def _resolve_span(self, key: str, span: Span | None) -> Span:
        item = self._store.table.items[key]
        if span is None or not self._is_segmentation:
            return item.start, item.end
        for seconds in span:
            check_number("A time", seconds, 0)
        start, end = (round(float(min(seconds, item.end)), TIME_DECIMALS) for seconds in span)
        if end <= start:
            raise VidriftError(f"The interval from {span[0]:g} s to {span[1]:g} s is empty.")
        return start, end

    def _insert_label(
        self,
        transaction: Transaction,
        key: str,
        span: Span | None,
        label: str,
        source: str,
        template: Interval | None = None,
    ) -> None:
        if label != BACKGROUND:
            _check_class(transaction, label)
        start, end = self._resolve_span(key, span)
        if template is None:  # a row with the same times keeps its other cells
            same_rows = (row for row in transaction.labels[key] if row[1:3] == (start, end))
            template = next(same_rows, self._store.table.make_interval(key))
        new = template._replace(start=start, end=end, label=label, source=source)
        edit = partial(insert_interval, new=new, allows_overlap=transaction.allows_overlap)
        transaction.update(key, edit)


def _check_class(transaction: Transaction, name: str | None) -> None:
    if not any(item.name == name for item in transaction.classes):
        raise VidriftError(f"There is no class {quote_text(str(name))}. It may have been renamed.")


def _replace_label(transaction: Transaction, name: str, replacement: str | None) -> None:
    for key, intervals in transaction.labels.items():
        if affected := [row for row in intervals if row.label == name]:
            others: Sequence[Interval] = [row for row in intervals if row.label != name]
            if replacement == BACKGROUND:  # only where no other class is present
                affected = [
                    row._replace(start=start, end=end)
                    for row in affected
                    for start, end in find_unreviewed_spans(others, (row.start, row.end))
                ]
            replaced = [row._replace(label=replacement) for row in affected] if replacement else []
            transaction.changes[key] = [*others, *replaced]
