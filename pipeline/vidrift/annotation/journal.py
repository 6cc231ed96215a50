"""The history of a label file, from which the base of an outdated copy is identified.

A spreadsheet saves the rows that it loaded, without the labels that were added since. Comparing
its output with each earlier version separates the user's edits from those omissions.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from vidrift.annotation.intervals import Interval


class Change(NamedTuple):
    removed: frozenset[Interval]
    added: frozenset[Interval]


class Journal:
    """An append-only list of changes, one JSON line each. It is advisory: labels are in the csv."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.changes: list[Change] = []
        self.head: set[Interval] = set()
        valid_size = 0
        # Reading stops at an incomplete line, which a kill can leave.
        with suppress(OSError, ValueError, TypeError), path.open("rb") as file:
            for line in file:
                if line.endswith(b"\n"):
                    self._apply(Change(*map(_parse_intervals, json.loads(line))))
                    valid_size += len(line)
        with path.open("ab") as file:
            file.truncate(valid_size)

    def append(self, change: Change) -> None:
        if change.removed or change.added:
            self._apply(change)
            with suppress(OSError), self._path.open("a") as file:
                file.write(json.dumps([list(change.removed), list(change.added)]) + "\n")

    def _apply(self, change: Change) -> None:
        self.changes.append(change)
        self.head.difference_update(change.removed)
        self.head.update(change.added)

    def find_base(self, rows: set[Interval]) -> set[Interval]:
        """Return the version that `rows` was most probably edited from."""
        size = len(self.head)
        common_count = head_common_count = len(rows & self.head)
        min_distance, best_depth = size - 2 * common_count, 0  # omits the constant len(rows)
        for depth, change in enumerate(reversed(self.changes[1:]), 1):
            size += len(change.removed) - len(change.added)
            common_count += len(rows & change.removed) - len(rows & change.added)
            # An unrelated file is nearest to the smallest version, without being derived from it.
            is_related = common_count > head_common_count or (
                common_count == head_common_count and 2 * common_count >= size
            )
            if is_related and size - 2 * common_count < min_distance:
                min_distance, best_depth = size - 2 * common_count, depth
        base = set(self.head)
        for change in reversed(self.changes[len(self.changes) - best_depth :]):
            base.difference_update(change.added)
            base.update(change.removed)
        return base


def _parse_intervals(rows: list) -> frozenset[Interval]:
    return frozenset(
        Interval(str(item), float(start), float(end), label, source, tuple(map(tuple, cells)))
        for item, start, end, label, source, cells in rows
    )
