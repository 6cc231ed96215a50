"""Assignment of a table's columns to roles, from their headings and the `columns` argument."""

import re
from collections import defaultdict
from collections.abc import Collection

from vidrift.datasets.headings import (
    FRAME_ROLES,
    PATTERN_RANK,
    SCORE_RANK,
    TIME_ROLES,
    is_individual_heading,
    parse_heading,
    split_words,
)
from vidrift.datasets.label_file import Record, TableHeader
from vidrift.datasets.overrides import ROLES, ColumnOverrides, format_override
from vidrift.datasets.rows import ReadContext
from vidrift.datasets.values import LABEL_SOURCES, NULLS, parse_split, quote_text
from vidrift.errors import VidriftError

INTERVAL_ROLES = (TIME_ROLES, FRAME_ROLES)
FRAME_ROLE_BY_TIME_ROLE = {
    "start": "start_frame",
    "end": "end_frame",
    "duration": "duration_frames",
}


class ColumnMapping:
    """The columns of one header, by role.

    Attributes:
        indices: The column index of each role that the header has.
        label_indices: The indices of all label columns, as in `label1, label2`.
        explicit: The indices of the columns that the `columns` argument assigns or ignores.
    """

    def __init__(self, header: TableHeader, overrides: ColumnOverrides) -> None:
        self.header, self.overrides = header, overrides
        assigned = {
            role: overrides.find_indices(role, header.cells, record=False) for role in ROLES
        }
        self.explicit = {index for indices in assigned.values() for index in indices}
        candidates = defaultdict(list)
        for index, cell in enumerate(header.cells):
            if index not in self.explicit and (heading := parse_heading(cell)):
                candidates[heading.role].append((heading.rank, index))
        # Of several headings that only match a pattern, none has priority.
        self.indices = {
            role: min(items)[1]
            for role, items in candidates.items()
            if (rank := min(items)[0]) < PATTERN_RANK or [r for r, _ in items].count(rank) == 1
        }
        for role, indices in assigned.items():
            if indices and role != "ignore":
                is_frames = {"frame", "frames"} & set(split_words(header.cells[indices[0]]))
                key = FRAME_ROLE_BY_TIME_ROLE.get(role, role) if is_frames else role
                self.indices[key] = indices[0]
        self._select_individual_column()
        self._select_interval_columns()
        numbered = [
            index
            for index, name in enumerate(header.names)
            if re.fullmatch(r"label\d*", name) and index not in self.explicit
        ]
        named = [self.indices["label"]] if "label" in self.indices else []
        self.label_indices = assigned["label"] or numbered or named
        if self.label_indices:
            self.indices["label"] = self.label_indices[0]

    def _select_individual_column(self) -> None:
        """A column such as `subject` names the individual, even if it is also the group."""
        for index, cell in enumerate(self.header.cells):
            is_available = index not in self.explicit or index == self.indices.get("group")
            if is_individual_heading(cell) and is_available:
                self.indices.setdefault("individual", index)

    def _select_interval_columns(self) -> None:
        """Keep one consistent set of columns for the interval: seconds, or else frame numbers."""
        indices = self.indices
        for roles in INTERVAL_ROLES:
            start, *ends = roles
            end = min(
                (role for role in ends if role in indices),
                key=lambda role: indices[role] not in self.explicit,
                default=None,
            )
            self.remove_roles([role for role in ends if role != end])
            if start in indices and end:
                continue
            # Alone, a duration or an offset describes the video, and a pattern is too uncertain.
            for role in (r for r in roles if r in indices and indices[r] not in self.explicit):
                is_length = role == "duration" or "offset" in self.header.names[indices[role]]
                if is_length or self._is_inferred(role):
                    del indices[role]
        times, frames = ([indices[r] for r in roles if r in indices] for roles in INTERVAL_ROLES)
        prefers_frames = self.explicit.isdisjoint(times) and (
            len(frames) > len(times) or not self.explicit.isdisjoint(frames)
        )
        self.remove_roles(TIME_ROLES if prefers_frames else FRAME_ROLES)

    def _is_inferred(self, role: str) -> bool:
        heading = parse_heading(self.header.cells[index := self.indices[role]])
        return index not in self.explicit and heading is not None and heading.rank == PATTERN_RANK

    @property
    def is_plural(self) -> bool:
        """Whether a label column's heading is a plural, as in `labels`."""
        return any(
            self.header.names[i] in ("labels", "tags", "classes") for i in self.label_indices
        )

    @property
    def has_score_heading(self) -> bool:
        """Whether the label column has a heading such as `score`."""
        headings = (parse_heading(self.header.cells[index]) for index in self.label_indices)
        return any(heading and heading.rank == SCORE_RANK for heading in headings)

    @property
    def has_frames(self) -> bool:
        return any(role in self.indices for role in FRAME_ROLES)

    @property
    def unused_indices(self) -> list[int]:
        used = {*self.indices.values(), *self.label_indices}
        return [index for index in range(len(self.header.cells)) if index not in used]

    def remove_roles(self, roles: Collection[str]) -> None:
        for role in roles:
            self.indices.pop(role, None)
        if "label" in roles:
            self.label_indices = []

    def get_name(self, index: int) -> str:
        """Return the name by which the `columns` argument refers to a column."""
        return self.header.cells[index] or f"#{index + 1}"

    def validate(self, records: list[Record], roles: Collection[str]) -> None:
        """Keep only `roles`, release columns whose values do not fit, and reject duplicates."""
        indices, header = self.indices, self.header
        for role in (*roles, "ignore"):
            self.overrides.find_indices(role, header.cells)
        self.remove_roles([role for role in indices if role not in roles])
        if "split" in indices:
            values = {cells[indices["split"]] for _, cells in records} - {""}
            if not values or (self._is_inferred("split") and not any(map(parse_split, values))):
                del indices["split"]
        if "source" in indices:
            values = {cells[indices["source"]] for _, cells in records} - NULLS
            unknown = sorted(value for value in values if value.lower() not in LABEL_SOURCES)
            # Ignoring a column with these values would let accepted predictions be tested on.
            has_marks = any(value.lower() in ("accepted", "audit") for value in values)
            if unknown and (indices.pop("source") in self.explicit or has_marks):
                raise VidriftError(
                    f"{header.location}: the source {quote_text(unknown[0])} is not one of "
                    f"{', '.join(LABEL_SOURCES)}. Correct it, or ignore the column in `columns`."
                )
        for role, index in indices.items():
            name = header.names[index]
            others = [i for i in self.unused_indices if name and header.names[i] == name]
            if set(others) - self.explicit and index not in self.explicit:
                raise VidriftError(
                    f"{header.location}: duplicate {role} column {quote_text(header.cells[index])}."
                    f" Remove one, or select one with {format_override(role, f'#{index + 1}')}."
                )

    def report(self, records: list[Record], context: ReadContext) -> None:
        """Add the used and the ignored columns to the summary."""
        pairs = [(role, index) for role, index in self.indices.items() if role != "label"]
        pairs += [("label", index) for index in self.label_indices]
        for role, index in sorted(pairs, key=lambda pair: pair[1]):
            is_literal = self.header.cells[index] == role
            name = role if is_literal else f"{quote_text(self.get_name(index))} as {role}"
            context.summary.add_used("columns", name)
        for index in self.unused_indices:
            if self.header.cells[index] or any(cells[index] for _, cells in records):
                context.summary.add_ignored("columns", quote_text(self.get_name(index)))
