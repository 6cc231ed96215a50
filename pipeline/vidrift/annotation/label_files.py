"""Keeps the page's own csv file equal to the store, and notices outside changes of label files."""

import os
import stat
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import xxhash

from vidrift.annotation.database import (
    RevisionKind,
    get_state_directory,
)
from vidrift.annotation.differences import Difference, combine_labels, list_differences
from vidrift.annotation.intervals import Labels
from vidrift.annotation.label_import import ImportedLabels, ImportOptions, LabelImporter
from vidrift.annotation.store import LabelStore
from vidrift.datasets import Manifest
from vidrift.errors import VidriftError, check_choice
from vidrift.files import format_csv, write_atomically

RESOLUTIONS = ("combine", "file", "page")


@dataclass
class OutsideChange:
    """The content of a label file that another program changed, until the user decides on it."""

    path: Path
    content: bytes
    imported: ImportedLabels | None = None
    error: str | None = None  # why it is unreadable
    differences: list[Difference] = field(default_factory=list)
    version: int = -1  # of the store, which `differences` refer to

    @property
    def id(self) -> str:
        return f"{_compute_digest(self.content)}-{self.version}"


class LabelFiles:
    """The page's csv file, and the file that was imported, which is never written.

    Attributes:
        changes: The undecided outside changes by path. The csv is not written while it has one.
        write_error: Why the csv is behind the store, or None.
    """

    def __init__(
        self, store: LabelStore, imported_path: Path | None, options: ImportOptions
    ) -> None:
        self.store = store
        self.path = store.table.path
        self.imported_path = imported_path
        self.changes: dict[Path, OutsideChange] = {}
        self.write_error: str | None = None
        self._options = options
        self._importer = LabelImporter(store.table)
        self._statuses: dict[Path, tuple | None] = {}
        self._written_version = -1

    @property
    def is_current(self) -> bool:
        """Whether the csv exists and has all labels."""
        is_intact = self._statuses.get(self.path) is not None and self.path not in self.changes
        return is_intact and self._written_version == self.store.version

    def synchronize(self) -> None:
        """Look for outside changes, and write the csv if it is outdated and has none."""
        with self.store.lock:
            existed = self._statuses.get(self.path) is not None
            try:
                for path in filter(None, (self.path, self.imported_path)):
                    self._inspect_file(path)
                # A spreadsheet removes the file for a moment when it saves.
                is_vanishing = existed and self._statuses[self.path] is None
                is_required = self.store.version > 0 and self.path not in self.changes
                if is_required and not (self.is_current or is_vanishing):
                    self._write_csv()
                self.write_error = None
            except (OSError, VidriftError) as error:
                cause = error.__cause__ or error
                self.write_error = getattr(cause, "strerror", None) or str(cause)

    def resolve_change(self, change_id: str, resolution: str) -> None:
        """Take the labels of the "file", keep those of the "page", or "combine" them."""
        check_choice("resolution", resolution, RESOLUTIONS)
        with self.store.lock:
            self.synchronize()
            change = next((item for item in self.changes.values() if item.id == change_id), None)
            if change is None:
                raise VidriftError("The file or the labels have changed again. Check the new list.")
            if change.path == self.path:
                name = f"outside-{_compute_digest(change.content)}.csv"
                write_atomically(get_state_directory(self.path) / name, change.content)
            if resolution != "page":
                self._apply_change(change, is_combined=resolution == "combine")
            self._accept_content(change)
            if change.path == self.path:
                self._written_version = -1
            self.synchronize()

    def load_initial_labels(self, default: Manifest | None) -> None:
        """Import the label file or `default` into an empty store, and find moved videos."""
        store = self.store
        if store.version:
            self._relocate_items()
            self._check_videos(store.list_stored_keys(), self.path)
            source = self.path if self.path.exists() else self.imported_path
            if source and self._read_digest(source) is None:  # a converted journal
                self._inspect_file(source)
                self._apply_additions(source)
        elif source := self.path if self.path.exists() else self.imported_path:
            content = source.read_bytes()
            self._import_labels(self._importer.read_file(source, self._options), source)
            self._write_digest(source, content)
        elif default is not None and default.classes:
            self._import_labels(self._importer.convert_manifest(default), Path(default.name))
        if self.path.exists():
            store.database.write_property("is_created", "true")
            if self.imported_path and self._read_digest(self.imported_path) is None:
                self._write_digest(self.imported_path, self.imported_path.read_bytes())

    def _import_labels(self, imported: ImportedLabels, source: Path) -> None:
        store = self.store
        self._check_videos({row.item for row in imported.intervals}, source)
        settings = store.settings._replace(headings=imported.headings)
        labels = store.group_intervals(imported.intervals)
        store.replace_labels(labels, settings, f"Imported {source.name}", RevisionKind.BASE)

    def _check_videos(self, keys: set[str], source: Path) -> None:
        if keys and keys.isdisjoint(self.store.table.items):
            holder = source if source.exists() else get_state_directory(source)
            raise VidriftError(
                f"{holder} has labels for none of these videos. Pass another file as `labels`."
            )

    def _relocate_items(self) -> None:
        store = self.store
        stored_keys = store.list_stored_keys()
        moved = self._importer.find_moved_items(stored_keys - store.table.items.keys())
        with store.open_transaction("Found moved videos", RevisionKind.BASE) as transaction:
            for old_key, key in moved.items():
                if key not in stored_keys:
                    transaction.changes[old_key] = []
                    transaction.changes[key] = [
                        row._replace(item=key, cells=tuple(c for c in row.cells if c[0] != "path"))
                        for row in store.labels[old_key]
                    ]

    def _apply_additions(self, path: Path) -> None:
        """Apply a change without a question if it only adds rows, such as other videos' rows."""
        change = self.changes.get(path)
        if change and change.imported and all(d.kind == "added" for d in change.differences):
            self._apply_change(change, kind=RevisionKind.BASE)
            self._accept_content(change)

    def _inspect_file(self, path: Path) -> None:
        status = _get_file_status(path)
        # Before a write, the content is compared too: a status can miss a change.
        is_due = path == self.path and self._written_version != self.store.version
        if status is None:
            self.changes.pop(path, None)
        elif status != self._statuses.get(path) or (is_due and path not in self.changes):
            content = path.read_bytes()
            self.changes.pop(path, None)
            if _compute_digest(content) != self._read_digest(path):
                self.changes[path] = self._read_change(path, content)
        self._statuses[path] = status
        change = self.changes.get(path)
        if change and change.version != self.store.version:
            self._compare_change(change)

    def _read_change(self, path: Path, content: bytes) -> OutsideChange:
        try:
            return OutsideChange(path, content, self._importer.read_file(path, self._options))
        except VidriftError as error:
            return OutsideChange(path, content, error=str(error))

    def _compare_change(self, change: OutsideChange) -> None:
        store = self.store
        change.version = store.version
        if change.imported is None:
            return
        labels = store.group_intervals(change.imported.intervals)
        complete_cells = store.table.complete_cells
        change.differences = list_differences(complete_cells(store.labels), complete_cells(labels))
        if not change.differences:
            self._apply_change(change)
            self._accept_content(change)
            if change.path == self.path:
                self._written_version = store.version

    def _apply_change(
        self,
        change: OutsideChange,
        *,
        is_combined: bool = False,
        kind: RevisionKind = RevisionKind.EDIT,
    ) -> None:
        if change.imported is None:
            raise VidriftError(change.error)
        store = self.store
        labels: Labels = store.group_intervals(change.imported.intervals)
        counts = Counter(difference.kind for difference in change.differences)
        summary = "".join(f", {count:,} {name}" for name, count in sorted(counts.items()))
        description = f"Took the rows of {change.path.name}{summary}"
        if is_combined:
            labels = combine_labels(store.labels, labels)
            description = f"Combined the labels with {change.path.name}"
        headings = [h for h in change.imported.headings if h in store.settings.headings or counts]
        store.replace_labels(labels, store.settings._replace(headings=headings), description, kind)

    def _accept_content(self, change: OutsideChange) -> None:
        self._write_digest(change.path, change.content)
        del self.changes[change.path]

    def _write_csv(self) -> None:
        store = self.store
        rows = store.table.make_rows(store.labels, store.settings.headings)
        content = format_csv(rows).encode(errors="backslashreplace")
        exists = self._statuses[self.path] is not None
        if not exists or _compute_digest(content) != self._read_digest(self.path):
            if exists and not os.access(self.path, os.W_OK):
                raise VidriftError("it is read-only")
            if not exists:
                store.database.write_property("is_created", "true")
            mode = stat.S_IMODE(self.path.stat().st_mode) if exists else None
            if _get_file_status(self.path) != self._statuses[self.path]:
                return  # it was changed while the rows were formatted
            write_atomically(self.path, content)
            if mode is not None:
                self.path.chmod(mode)
            self._write_digest(self.path, content)
            self._statuses[self.path] = ()  # the next inspection compares the content
        self._written_version = store.version

    def _read_digest(self, path: Path) -> str | None:
        return self.store.database.read_property(f"digest of {path.name}")

    def _write_digest(self, path: Path, content: bytes) -> None:
        self.store.database.write_property(f"digest of {path.name}", _compute_digest(content))


def _compute_digest(content: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(content)


def _get_file_status(path: Path) -> tuple[int, ...] | None:
    with suppress(FileNotFoundError):
        status = path.stat()
        return status.st_mtime_ns, status.st_size, status.st_ino
    return None
