"""Converts a state directory of format 1, a journal of changes and a file of settings."""

import json
from contextlib import suppress
from pathlib import Path

from vidrift.annotation.classes import LabelClass
from vidrift.annotation.database import (
    Change,
    LabelDatabase,
    Revision,
    RevisionKind,
    Settings,
    parse_interval,
)
from vidrift.errors import VidriftError
from vidrift.files import read_json

JOURNAL_NAME = "journal.jsonl"


def import_journal(directory: Path, database: LabelDatabase) -> None:
    """Add a revision for each complete line of the journal in `directory`, which is not changed."""
    settings = _read_settings(directory / "settings.json")
    with database.open_transaction():
        for number, change in enumerate(_read_changes(directory / JOURNAL_NAME), 1):
            revision = Revision(RevisionKind.BASE, f"Version {number} of the label file")
            database.add_revision(revision, change, settings)


def _read_changes(path: Path) -> list[Change]:
    changes = []
    # Reading stops at an incomplete line, which a kill can leave.
    with suppress(OSError, ValueError, TypeError), path.open("rb") as file:
        for line in file:
            removed, added = json.loads(line)
            changes.append(Change({*map(parse_interval, removed)}, {*map(parse_interval, added)}))
    return changes


def _read_settings(path: Path) -> Settings:
    with suppress(VidriftError, TypeError, KeyError, ValueError):  # the labels imply defaults
        stored = read_json(path, "")
        classes = [
            LabelClass(str(name), str(key), int(color_index))
            for name, key, color_index in stored["classes"]
        ]
        return Settings(tuple(classes), bool(stored["allows_overlap"]))
    return Settings()
