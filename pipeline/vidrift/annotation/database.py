"""The SQLite file with every revision of a session's labels. Nothing is ever deleted from it."""

import json
import sqlite3
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from vidrift.annotation.classes import LabelClass
from vidrift.annotation.intervals import Interval
from vidrift.errors import VidriftError, WriteError

DATABASE_FORMAT = 2  # format 1 is the journal that `journal.py` reads
DATABASE_NAME = "labels.sqlite"
# An interval is part of the revisions from `added_in` up to, and excluding, `removed_in`.
SCHEMA = f"""
BEGIN;
CREATE TABLE revisions (id INTEGER PRIMARY KEY, summary TEXT NOT NULL, settings TEXT NOT NULL);
CREATE TABLE intervals (fields TEXT NOT NULL, added_in INTEGER NOT NULL, removed_in INTEGER);
CREATE INDEX intervals_by_fields ON intervals (fields);
CREATE INDEX intervals_by_addition ON intervals (added_in);
CREATE INDEX intervals_by_removal ON intervals (removed_in);
CREATE TABLE properties (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE marks (kind TEXT NOT NULL, fields TEXT NOT NULL, PRIMARY KEY (kind, fields));
PRAGMA user_version = {DATABASE_FORMAT};
COMMIT;
"""


class Settings(NamedTuple):
    classes: Sequence[LabelClass] = ()
    allows_overlap: bool = False
    headings: Sequence[str] = ()  # of the label file's extra columns, in their order


class RevisionKind(StrEnum):
    EDIT = "edit"
    UNDO = "undo"
    REDO = "redo"
    BASE = "base"  # an import when the session opens, at which undo stops


class Revision(NamedTuple):
    """What a revision changed, and where: `item` is an item's key, and `time` is in seconds."""

    kind: RevisionKind
    description: str
    item: str | None = None
    time: float = 0.0
    created: str = ""
    id: int = 0


class Change(NamedTuple):
    removed: Collection[Interval]
    added: Collection[Interval]


def get_state_directory(label_path: Path) -> Path:
    return label_path.with_name(f".{label_path.name}.annotate")


class LabelDatabase:
    """Any thread may call it. Each write is durable when its outermost transaction ends."""

    def __init__(self, directory: Path) -> None:
        self.path = directory / DATABASE_NAME
        self._lock = threading.RLock()
        try:
            self._connection = sqlite3.connect(self.path, check_same_thread=False, autocommit=True)
            [(version,)] = self._query("PRAGMA user_version")
            if version == 0:
                self._connection.executescript(SCHEMA)
        except sqlite3.Error as error:
            raise VidriftError(
                f"Cannot open {self.path}: {error}. Restore it from a copy, or move {directory} "
                "elsewhere to import the csv file without its history."
            ) from error
        if version > DATABASE_FORMAT:
            self.close()
            raise VidriftError(
                f"{self.path} has format {version}; this vidrift reads up to {DATABASE_FORMAT}. "
                "Upgrade vidrift."
            )

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    @contextmanager
    def open_transaction(self) -> Iterator[None]:
        with self._lock:
            if self._connection.in_transaction:
                yield
                return
            try:
                self._connection.execute("BEGIN IMMEDIATE")
                yield
                self._connection.execute("COMMIT")
            except sqlite3.Error as error:
                raise WriteError(
                    f"Cannot write {self.path}: {error}. The change was not saved, and earlier "
                    "labels are intact. Free disk space, then repeat it."
                ) from error
            finally:
                if self._connection.in_transaction:
                    self._connection.execute("ROLLBACK")

    def add_revision(self, revision: Revision, change: Change, settings: Settings) -> Revision:
        """Return `revision` with its id and its time of creation."""
        created = datetime.now().isoformat(" ", "seconds")
        summary = [revision.kind, revision.description, revision.item, revision.time, created]
        stored = [settings.classes, settings.allows_overlap, settings.headings]
        with self.open_transaction():
            [(revision_id,)] = self._query(
                "INSERT INTO revisions (summary, settings) VALUES (?, ?) RETURNING id",
                json.dumps(summary),
                json.dumps(stored),
            )
            self._connection.executemany(
                "UPDATE intervals INDEXED BY intervals_by_fields SET removed_in = ? "
                "WHERE fields = ? AND removed_in IS NULL",
                [(revision_id, _serialize_interval(row)) for row in change.removed],
            )
            self._connection.executemany(
                "INSERT INTO intervals (added_in, fields) VALUES (?, ?)",
                [(revision_id, _serialize_interval(row)) for row in change.added],
            )
        return revision._replace(created=created, id=revision_id)

    def read_revisions(self) -> list[Revision]:
        revisions = []
        for revision_id, summary in self._query("SELECT id, summary FROM revisions ORDER BY id"):
            kind, description, item, time, created = json.loads(summary)
            revision = Revision(RevisionKind(kind), description, item, time, created, revision_id)
            revisions.append(revision)
        return revisions

    def read_settings(self, revision_id: int) -> Settings:
        """Return the settings after a revision. Revision 0 is the empty state."""
        for (text,) in self._query("SELECT settings FROM revisions WHERE id = ?", revision_id):
            classes, allows_overlap, headings = json.loads(text)
            classes = tuple(LabelClass(*fields) for fields in classes)
            return Settings(classes, allows_overlap, tuple(headings))
        return Settings()

    def read_intervals(self, revision_id: int) -> set[Interval]:
        condition = "added_in <= ?1 AND (removed_in IS NULL OR removed_in > ?1)"
        return self._select_intervals(condition, revision_id)

    def read_change(self, revision_id: int) -> Change:
        removed = self._select_intervals("removed_in = ?", revision_id)
        return Change(removed, self._select_intervals("added_in = ?", revision_id))

    def read_property(self, name: str) -> str | None:
        rows = self._query("SELECT value FROM properties WHERE name = ?", ascii(name))
        return rows[0][0] if rows else None

    def write_property(self, name: str, value: str) -> None:
        with self.open_transaction():
            self._query("REPLACE INTO properties VALUES (?, ?)", ascii(name), value)

    def read_marks(self, kind: str) -> list[tuple]:
        rows = self._query("SELECT fields FROM marks WHERE kind = ?", kind)
        return [tuple(json.loads(text)) for (text,) in rows]

    def add_mark(self, kind: str, fields: tuple) -> None:
        """Record a fact about the review that is no label, and that undo does not revert."""
        with self.open_transaction():
            self._query("INSERT OR IGNORE INTO marks VALUES (?, ?)", kind, json.dumps(fields))

    def _select_intervals(self, condition: str, revision_id: int) -> set[Interval]:
        rows = self._query(f"SELECT fields FROM intervals WHERE {condition}", revision_id)
        return {parse_interval(json.loads(text)) for (text,) in rows}

    def _query(self, statement: str, *parameters: object) -> list[Any]:
        with self._lock:
            return self._connection.execute(statement, parameters).fetchall()


def _serialize_interval(row: Interval) -> str:
    fields = [row.item, float(row.start), float(row.end), row.label, row.source, row.cells]
    return json.dumps(fields)


def parse_interval(fields: Sequence[Any]) -> Interval:
    item, start, end, label, source, cells = fields
    pairs = sorted({str(heading): str(text) for heading, text in cells}.items())
    return Interval(str(item), float(start), float(end), str(label), str(source), tuple(pairs))
