"""Atomic file writes, and JSON and csv encoding."""

import csv
import io
import json
import os
import re
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from vidrift.errors import VidriftError, WriteError

TEMPORARY_SUFFIX = ".partial"
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_SIGNED_NUMBER = re.compile(r"[-+][0-9.,]*(?:(?<=[0-9])[eE][-+]?[0-9]+)?")

PathLike = str | os.PathLike[str]


def write_atomically(path: Path, data: bytes | memoryview) -> None:
    temporary = path.with_name(f".{uuid.uuid4().hex}{TEMPORARY_SUFFIX}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise WriteError(
            f"Cannot write {path}: {error.strerror}. Earlier output is intact. "
            "Free disk space or choose another directory, then retry."
        ) from error


def to_json_value(value: Any) -> Any:
    """Return `value` after a JSON round trip: arrays and tuples as lists, paths as strings."""
    return json.loads(
        json.dumps(value, default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v))
    )


def write_json(path: Path, document: object, indent: int | None = 1) -> None:
    write_atomically(path, json.dumps(document, indent=indent).encode())


def read_json(path: Path, remedy: str) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is corrupt"
        raise VidriftError(f"Cannot read {path}: {cause}. {remedy}") from error


def format_csv(rows: Iterable[Sequence[object]]) -> str:
    """Return csv text. A string that a spreadsheet would evaluate gets a leading apostrophe."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [f"'{cell}" if _is_formula(cell) else cell for cell in row] for row in rows
    )
    return text.getvalue()


def _is_formula(cell: object) -> bool:
    if not isinstance(cell, str):
        return False
    return cell.startswith(FORMULA_STARTS) and not _SIGNED_NUMBER.fullmatch(cell)


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    write_atomically(path, format_csv(rows).encode(errors="backslashreplace"))


def delete_oldest_files(paths: Iterable[Path], max_bytes: int) -> None:
    """Delete the least recently modified of `paths`, until the rest total at most `max_bytes`."""
    total_bytes = 0
    for path in sorted(paths, key=os.path.getmtime, reverse=True):
        total_bytes += path.stat().st_size
        if total_bytes > max_bytes:
            path.unlink()
