"""The labels of a session. Each edit starts from the file's current content and is saved to it."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from vidrift.annotation.classes import LabelClass, add_classes
from vidrift.annotation.intervals import Interval, has_overlap, normalize_intervals, replay_edits
from vidrift.annotation.journal import Change, Journal
from vidrift.annotation.label_table import LabelTable
from vidrift.datasets import UNWATCHED, Manifest
from vidrift.errors import VidriftError
from vidrift.files import read_json, write_json

MAX_UNDO_STEPS = 1000
Labels = Mapping[str, list[Interval]]  # sorted intervals by item key; never modified in place


class Settings(NamedTuple):
    classes: list[LabelClass]
    allows_overlap: bool


@dataclass
class Transaction:
    """An edit in progress. Assign the new intervals of each changed item to `changes`."""

    labels: Labels
    classes: list[LabelClass]
    allows_overlap: bool
    changes: dict[str, list[Interval]] = field(default_factory=dict)

    def update(self, key: str, edit: Callable[[list[Interval]], list[Interval]]) -> None:
        self.changes[key] = edit(self.changes.get(key, self.labels[key]))


class UndoStep(NamedTuple):
    description: str
    labels: Labels  # of the changed items only
    settings: Settings


class LabelStore:
    """Owns a label file, and a hidden directory beside it for the classes and the journal.

    Args:
        table: The label file.
        initial: The labels to start with if the file does not exist.

    Attributes:
        labels: The intervals of every item. Each change replaces the mapping.
        version: Increases with every change.
        error: Why the file is currently unreadable, or None.
        notice: A description of the last merge with an external edit, or None.
    """

    def __init__(self, table: LabelTable, initial: Manifest) -> None:
        self.table, self.version, self._lock = table, 0, threading.RLock()
        self.error: str | None = None
        self.notice: str | None = None
        self.undo_steps: deque[UndoStep] = deque(maxlen=MAX_UNDO_STEPS)
        self.redo_steps: deque[UndoStep] = deque()
        self._file_status = self._get_file_status()
        rows = table.read() if self._file_status else table.convert_manifest(initial)
        if self._file_status and not rows:
            raise VidriftError(
                f"{table.path} lists none of these videos. Pass another file as `labels`."
            )
        self.directory = table.path.with_name(f".{table.path.name}.annotate")
        self.directory.mkdir(parents=True, exist_ok=True)
        try:
            self._file_lock = FileLock(self.directory / "lock", thread_local=False)
            self._file_lock.acquire(timeout=0)
        except Timeout:
            raise VidriftError(
                f"{table.path} is open in another `vidrift.annotate`. Use its page, or stop it."
            ) from None
        if not self._file_status:  # deleting the label file starts anew
            for name in ("journal.jsonl", "settings.json"):
                (self.directory / name).unlink(missing_ok=True)
        self._journal = Journal(self.directory / "journal.jsonl")
        self.settings = self._read_settings()
        self.labels: Labels = self._group_by_item(self._journal.head)
        self._merge_file_rows(rows)
        if self.notice is None:
            self.undo_steps.clear()

    def close(self) -> None:
        self._file_lock.release()

    def load_external_edits(self) -> None:
        """Merge external edits of the file. Sets `error` while the file is unreadable."""
        with self._lock:
            status = self._get_file_status()
            if status == self._file_status and not (status is None and self.error):
                return
            self._file_status, self.error = status, None
            try:
                if status is not None:
                    self._merge_file_rows(rows := self.table.read())
                    # `train` would take the gap that a deleted row leaves for background.
                    missing = set(chain.from_iterable(self.labels.values())).difference(rows)
                    if self._file_status == status and any(r.label == UNWATCHED for r in missing):
                        self._write({}, self.settings, force=True)
            except VidriftError as error:
                self.error = str(error)
            self.version += 1

    def save(self) -> None:
        """Write the file, with a row for all unreviewed time."""
        with self._lock:
            self._require_readable_file()
            self._write({}, self.settings, force=True)

    @contextmanager
    def open_transaction(self, description: str) -> Iterator[Transaction]:
        """Apply and save the block's changes as one undo step, or nothing if it raises."""
        with self._lock:
            self._require_readable_file()
            transaction = Transaction(self.labels, *self.settings)
            yield transaction
            changes = {key: self._normalize(key, rows) for key, rows in transaction.changes.items()}
            settings = Settings(transaction.classes, transaction.allows_overlap)
            self._apply_edit(description, changes, settings)

    def undo(self, *, redo: bool = False) -> str | None:
        """Revert the last edit, or with `redo` the last undo. Return its description, if any."""
        with self._lock:
            self._require_readable_file()
            source, target = (self.undo_steps, self.redo_steps)[:: -1 if redo else 1]
            if not source:
                return None
            step = source[-1]
            inverse = self._make_undo_step(step.description, step.labels)
            self._write(step.labels, step.settings)
            source.pop()
            target.append(inverse)
            return step.description

    def _require_readable_file(self) -> None:
        self.load_external_edits()
        if self.error:
            raise VidriftError(f"The change was not saved. {self.error}")

    def _make_undo_step(self, description: str, keys: Iterable[str]) -> UndoStep:
        return UndoStep(description, {key: self.labels[key] for key in keys}, self.settings)

    def _apply_edit(self, description: str, changes: Labels, settings: Settings) -> None:
        step = self._make_undo_step(description, changes)
        if step.labels != changes or settings != self.settings:
            self._write(changes, settings)
            self.undo_steps.append(step)
            self.redo_steps.clear()

    def _write(self, changes: Labels, settings: Settings, *, force: bool = False) -> None:
        """Memory changes only after the file has been replaced."""
        labels = {**self.labels, **changes}
        if force or not self._file_status or any(self.labels[k] != labels[k] for k in changes):
            self.table.write(chain.from_iterable(labels.values()))
            self._file_status = self._get_file_status()
            self._record_version(set(chain.from_iterable(labels.values())))
        self.labels, self.notice = labels if changes else self.labels, None
        self._set_settings(settings)
        self.version += 1

    def _record_version(self, rows: set[Interval]) -> None:
        head = self._journal.head
        self._journal.append(Change(frozenset(head - rows), frozenset(rows - head)))

    def _merge_file_rows(self, rows: list[Interval]) -> None:
        """Adopt `rows`, then restore the labels that were added after their base version."""
        row_set, previous = set(rows), self.labels
        base_rows = self._journal.find_base(row_set)
        is_outdated = base_rows != self._journal.head
        labels = self._group_by_item(rows)
        if changed_keys := [key for key in labels if labels[key] != previous[key]]:
            self.undo_steps.append(self._make_undo_step("the external edit", changed_keys))
            self.redo_steps.clear()
        self.labels = labels
        classes = add_classes(self.settings.classes, (row.label for row in rows))
        previous_classes = self.settings.classes
        overlap = self.settings.allows_overlap or has_overlap(rows)
        self._set_settings(Settings(classes, overlap))
        if is_outdated:
            base = self._group_by_item(base_rows)
            merged = {
                key: self._normalize(
                    key, replay_edits(base[key], previous[key], labels[key], overlap)
                )
                for key in labels
                if base[key] != previous[key]
            }
            restored_count = sum(
                row.label != UNWATCHED for key in merged for row in {*merged[key]} - {*labels[key]}
            )
            names = (row.label for key in labels for row in merged.get(key, labels[key]))
            self._record_version(row_set)
            self._apply_edit(
                "the merge", merged, Settings(add_classes(previous_classes, names), overlap)
            )
            self.notice = (
                f"{self.table.path.name} was saved from an outdated copy. Its edits were kept, and "
                f"{restored_count:,} newer label(s) were restored. Undo returns to that copy."
            )
        else:
            self._record_version(row_set)

    def _normalize(self, key: str, intervals: Iterable[Interval]) -> list[Interval]:
        intervals = list(intervals)
        unwatched = self.table.make_interval(key)
        # An unlabelled clip keeps its other cells.
        previous = (row for row in intervals if row[:4] == unwatched[:4])
        return normalize_intervals(intervals, next(previous, unwatched)._replace(source=""))

    def _group_by_item(self, rows: Iterable[Interval]) -> dict[str, list[Interval]]:
        by_item = defaultdict(list)
        for row in rows:
            by_item[row.item].append(row)
        return {key: self._normalize(key, by_item[key]) for key in self.table.items}

    def _get_file_status(self) -> tuple[int, ...] | None:
        try:
            status = self.table.path.stat()
        except FileNotFoundError:
            return None
        return status.st_mtime_ns, status.st_size, status.st_ino

    @property
    def _settings_path(self) -> Path:
        return self.directory / "settings.json"

    def _read_settings(self) -> Settings:
        with suppress(VidriftError, TypeError, KeyError, ValueError):  # the labels imply defaults
            stored = read_json(self._settings_path, "")
            classes = [LabelClass(str(n), str(key), int(i)) for n, key, i in stored["classes"]]
            return Settings(classes, bool(stored["allows_overlap"]))
        return Settings([], False)

    def _set_settings(self, settings: Settings) -> None:
        if settings != self.settings:
            self.settings = settings
            write_json(self._settings_path, settings._asdict())
