"""The labels of a session, with undo and restoration. Every change is a new revision."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain

from vidrift.annotation.classes import add_classes
from vidrift.annotation.database import Change, LabelDatabase, Revision, RevisionKind, Settings
from vidrift.annotation.intervals import Interval, Labels, has_overlap, normalize_intervals
from vidrift.annotation.label_table import LabelTable
from vidrift.errors import check_number


@dataclass
class Transaction:
    """An edit in progress. Assign the new intervals of each changed item to `changes`."""

    labels: Labels
    settings: Settings
    revision: Revision
    changes: dict[str, list[Interval]] = field(default_factory=dict)

    def get_intervals(self, key: str) -> list[Interval]:
        return self.changes.get(key, self.labels[key])

    def update(self, key: str, edit: Callable[[list[Interval]], list[Interval]]) -> None:
        self.changes[key] = edit(self.get_intervals(key))


class LabelStore:
    """The latest revision of `database`. Memory changes only after the database has.

    Attributes:
        labels: The intervals of every item, and of videos outside the session that a label file
            listed. Each change of an interval replaces the mapping.
        revisions: The whole history, oldest first.
        lock: Held during each change. Hold it to read several attributes consistently.
    """

    def __init__(self, database: LabelDatabase, table: LabelTable) -> None:
        self.database = database
        self.table = table
        self.lock = threading.RLock()
        self.revisions: list[Revision] = []
        self.undo_stack: list[Revision] = []
        self.redo_stack: list[Revision] = []
        for revision in database.read_revisions():
            self._append_revision(revision)
        self._stored: defaultdict[str, set[Interval]] = defaultdict(set)
        rows = database.read_intervals(self.version)
        for row in rows:
            self._stored[row.item].add(row)
        self.labels = self.group_intervals(rows)
        self.settings = self._complete_settings(database.read_settings(self.version), self.labels)

    @property
    def version(self) -> int:
        """The id of the latest revision, or 0."""
        return self.revisions[-1].id if self.revisions else 0

    def list_stored_keys(self) -> set[str]:
        """Return the keys of the videos for which the database has rows."""
        return {key for key, rows in self._stored.items() if rows}

    def group_intervals(self, rows: Iterable[Interval]) -> dict[str, list[Interval]]:
        """Return `rows` in the form of `labels`."""
        by_item: dict[str, list[Interval]] = {key: [] for key in self.table.items}
        for row in sorted(rows):
            by_item.setdefault(row.item, []).append(row)
        return {key: self._normalize(key, rows, rows) for key, rows in by_item.items()}

    @contextmanager
    def open_transaction(
        self, description: str, kind: RevisionKind = RevisionKind.EDIT
    ) -> Iterator[Transaction]:
        """Save the block's changes as one revision, or nothing if it raises or changes nothing."""
        with self.lock:
            transaction = Transaction(self.labels, self.settings, Revision(kind, description))
            yield transaction
            changes = {
                key: self._normalize(key, rows, self.labels.get(key, []))
                for key, rows in transaction.changes.items()
            }
            changes = {
                key: rows for key, rows in changes.items() if rows != self.labels.get(key, [])
            }
            if changes or transaction.settings != self.settings:
                self._commit(transaction.revision, changes, transaction.settings)

    def replace_labels(
        self, labels: Labels, settings: Settings, description: str, kind: RevisionKind
    ) -> None:
        with self.open_transaction(description, kind) as transaction:
            transaction.changes = {key: [] for key in self.labels} | dict(labels)
            transaction.settings = self._complete_settings(settings, labels)

    def undo(self, *, redo: bool = False) -> None:
        """Revert the last edit, or with `redo` repeat the last one that was reverted, if any."""
        with self.lock:
            stack = self.redo_stack if redo else self.undo_stack
            if not stack:
                return
            edit = stack[-1]
            removed, added = self.database.read_change(edit.id)
            if not redo:
                removed, added = added, removed
            changes = {row.item: set(self._stored[row.item]) for row in chain(removed, added)}
            for row in removed:
                changes[row.item].discard(row)
            for row in added:
                changes[row.item].add(row)
            kind = RevisionKind.REDO if redo else RevisionKind.UNDO
            description = f"{'Redone' if redo else 'Undone'}: {edit.description}"
            self._commit(
                edit._replace(kind=kind, description=description),
                {key: sorted(rows) for key, rows in changes.items()},
                self.database.read_settings(edit.id if redo else edit.id - 1),
            )

    def restore(self, revision_id: int) -> None:
        """Return to the labels and classes after a revision, as an edit that can be undone."""
        with self.lock:
            check_number("The revision", revision_id, 0, self.version, integer=True)
            labels = self.group_intervals(self.database.read_intervals(revision_id))
            settings = self.database.read_settings(revision_id)
            description = f"Restored version {revision_id}"
            self.replace_labels(labels, settings, description, RevisionKind.EDIT)

    def _commit(self, revision: Revision, changes: Labels, settings: Settings) -> None:
        old = set(chain.from_iterable(self._stored[key] for key in changes))
        new = set(chain.from_iterable(changes.values()))
        labels = {key: self._normalize(key, rows, rows) for key, rows in changes.items()}
        settings = self._complete_settings(settings, labels)
        revision = self.database.add_revision(revision, Change(old - new, new - old), settings)
        self._stored.update({key: set(rows) for key, rows in changes.items()})
        if changes:
            self.labels = {key: rows for key, rows in (self.labels | labels).items() if rows}
        self.settings = settings
        self._append_revision(revision)

    def _append_revision(self, revision: Revision) -> None:
        match revision.kind:
            case RevisionKind.EDIT:
                self.undo_stack.append(revision)
                self.redo_stack.clear()
            case RevisionKind.UNDO:
                self.redo_stack.append(self.undo_stack.pop())
            case RevisionKind.REDO:
                self.undo_stack.append(self.redo_stack.pop())
            case RevisionKind.BASE:
                self.undo_stack.clear()
                self.redo_stack.clear()
        self.revisions.append(revision)

    def _complete_settings(self, settings: Settings, labels: Labels) -> Settings:
        """Add the classes that `labels` use, and allow overlaps if they have any."""
        by_item = [rows for key, rows in labels.items() if key in self.table.items]
        classes = add_classes(settings.classes, (row.label for rows in by_item for row in rows))
        allows_overlap = settings.allows_overlap or any(map(has_overlap, by_item))
        return Settings(tuple(classes), allows_overlap, tuple(settings.headings))

    def _normalize(
        self, key: str, intervals: list[Interval], previous: list[Interval]
    ) -> list[Interval]:
        if key not in self.table.items:
            return sorted(set(intervals))
        return normalize_intervals(intervals, self.table.make_interval(key, intervals or previous))
