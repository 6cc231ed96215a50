"""Random draws that are labelled while no prediction leaves the server."""

from collections import defaultdict
from collections.abc import Iterator

from vidrift.annotation.candidates import Candidates, ItemSpan
from vidrift.annotation.intervals import AUDIT, Interval, clip_intervals, find_uncovered_spans
from vidrift.annotation.store import LabelStore
from vidrift.cache.track import merge_spans
from vidrift.datasets import UNWATCHED
from vidrift.errors import VidriftError

# `analyze` counts a stretch of manual labels of this length exactly, and samples the rest.
MIN_STRETCH_SECONDS = 60.0


class BlindCheck:
    """Offers the spans of `Candidates.audit_order`, each in one check only.

    A draw that is open when its check ends, or when the server stops, can then be seen with its
    prediction. It is therefore recorded as exposed when it is drawn. So is a clip whose prediction
    is displayed. A recording's timeline shows predictions everywhere, so its spans are drawn
    whatever labels they have, which keeps the sample random.

    Attributes:
        pending: The draw to label now, or None.
        version: Increases whenever an attribute changes.
    """

    def __init__(self, store: LabelStore, candidates: Candidates) -> None:
        self._store = store
        self._candidates = candidates
        self.is_active = False
        self.hides_names = False
        self.pending: ItemSpan | None = None
        self.version = 0
        self.skipped_count = len(store.database.read_marks("skipped"))
        self._exposed = defaultdict(list)
        for key, start, end in store.database.read_marks("exposed"):
            self._exposed[key].append((start, end))
        self._draws: list[ItemSpan] = []  # of this check, except those that were skipped
        self._order: Iterator[ItemSpan] = iter(())
        self._first_revision = 0

    def start(self, *, hides_names: bool = False) -> None:
        if not self.is_active:
            self.is_active = True
            self.hides_names = hides_names
            self._order = map(self._candidates.get_span, self._candidates.audit_order)
            self._first_revision = self._store.version + 1
            self.version += 1
            self.update_draw()

    def stop(self) -> None:
        self.is_active = self.hides_names = False
        self.pending = None
        self._draws = []
        self.version += 1

    def skip(self, span: ItemSpan) -> None:
        self.require_pending(span)
        self._store.database.add_mark("skipped", (self._get_key(span), span.start, span.end))
        self.skipped_count += 1
        self._draws.remove(span)
        self.update_draw()

    def update_draw(self) -> None:
        """Set `pending` to the first unanswered draw, which after an undo is an earlier one."""
        if not self.is_active:
            return
        pending = next((span for span in self._draws if not self._has_audit(span)), None)
        if pending is None:
            pending = next(filter(self._is_eligible, self._order), None)
            if pending is not None:
                self.mark_exposed(pending)
                self._draws.append(pending)
        if pending != self.pending:
            self.pending = pending
            self.version += 1

    def mark_exposed(self, span: ItemSpan) -> None:
        key = self._get_key(span)
        if span[1:] not in self._exposed[key]:
            self._store.database.add_mark("exposed", (key, span.start, span.end))
            self._exposed[key].append(span[1:])

    def has_manual_labels(self, span: ItemSpan) -> bool:
        return any(row.is_manual for row in self._get_rows(span))

    def require_inactive(self) -> None:
        if self.is_active:
            raise VidriftError("This is not possible during a blind check. End it with Esc first.")

    def require_pending(self, span: ItemSpan) -> None:
        if span != self.pending:
            raise VidriftError("This draw is no longer open, so it was not saved.")

    def require_own_edit(self, *, redo: bool) -> None:
        """During a check, undo and redo apply only to its own edits."""
        stack = self._store.redo_stack if redo else self._store.undo_stack
        if stack and stack[-1].id < self._first_revision:
            self.require_inactive()

    def _get_key(self, span: ItemSpan) -> str:
        return self._candidates.items[span.item_index].key

    def _get_rows(self, span: ItemSpan) -> list[Interval]:
        return clip_intervals(self._store.labels[self._get_key(span)], [span[1:]])

    def _has_audit(self, span: ItemSpan) -> bool:
        return any(row.source == AUDIT for row in self._get_rows(span))

    def _is_eligible(self, span: ItemSpan) -> bool:
        item = self._candidates.items[span.item_index]
        is_exposed = find_uncovered_spans(span[1:], self._exposed[item.key]) != [span[1:]]
        if is_exposed or self._has_audit(span):
            return False
        rows = self._store.labels[item.key]
        if not self._store.table.is_segmentation:
            return all(row.label == UNWATCHED for row in rows)
        min_seconds = min(MIN_STRETCH_SECONDS, item.end - item.start)
        stretches = merge_spans(row.span for row in rows if row.is_manual)
        known = [(start, end) for start, end in stretches if end - start >= min_seconds]
        return bool(find_uncovered_spans(span[1:], known))
