"""The `columns` argument: the user's assignment of columns, tiers or fields to roles."""

import math
import re
from collections.abc import Mapping, Sequence

from vidrift.datasets.values import normalize_heading, quote_text
from vidrift.errors import VidriftError, check_choice, format_list, format_suggestion

Columns = Mapping[str, str | float | Sequence[str]] | Sequence[str]
Assignments = tuple[tuple[str, str], ...]  # (key, value)

ROLES = (
    "path", "label", "start", "end", "duration", "start_frame", "end_frame", "last_frame", "group",
    "split", "crop", "source", "individual", "rater", "time", "frame", "ignore",
)  # fmt: skip
# These keys take a value that the file does not record, instead of a heading.
SETTINGS = ("video", "fps", "time_offset", "sheet")
REPEATABLE_KEYS = ("label", "ignore", "sheet", "rater")
KEY_ALIASES = {"annotator": "rater"}
ALL_OTHERS = ("ignore", "*")
ALL_SHEETS = ("sheet", "*")


def parse_columns(columns: Columns | None) -> Assignments:
    """Validate a mapping, or strings of the form "KEY=VALUE", and return its pairs."""
    if isinstance(columns, Mapping):
        pairs = [
            (str(key), str(value))
            for key, values in columns.items()
            for value in (values if isinstance(values, list | tuple) else [values])
        ]
    else:
        items = [columns] if isinstance(columns, str) else columns or ()
        pairs = [str(item).partition("=")[::2] for item in items]
    pairs = [(key.strip().lower(), value.strip()) for key, value in pairs]
    assignments = tuple(dict.fromkeys((KEY_ALIASES.get(key, key), value) for key, value in pairs))
    for key, value in assignments:
        if not value:
            example = format_override("start", "segment_start")
            raise VidriftError(f"`columns` has no heading for {quote_text(key)}. Use {example}.")
        check_choice("`columns` key", key, (*ROLES, *SETTINGS))
        if key not in REPEATABLE_KEYS and sum(other == key for other, _ in assignments) > 1:
            raise VidriftError(f"`columns` sets {key} more than once. Keep one value.")
    return assignments


def format_assignments(assignments: Assignments) -> list[str]:
    return [f"{key}={value}" for key, value in assignments]


def merge_assignments(previous: Assignments, given: Assignments) -> Assignments:
    """Return `given`, and those `previous` pairs whose key and heading it does not reassign."""
    keys, values = {key for key, _ in given} - {"ignore"}, {value for _, value in given}
    kept = [pair for pair in previous if pair[0] not in keys and pair[1] not in values]
    return (*kept, *given)


def format_override(key: str, value: object) -> str:
    """Return the argument as messages name it."""
    return f"`columns={ {key: value}!r}`"


class ColumnOverrides:
    """Looks up assignments, and records which of them applied to at least one file."""

    def __init__(self, columns: Columns | None = None, remembered: Assignments = ()) -> None:
        given = parse_columns(columns)
        remembered = parse_columns(format_assignments(remembered))
        self._assignments = merge_assignments(remembered, given)
        self._applied = {ALL_OTHERS, *remembered} - (set(given) - {ALL_OTHERS})
        self._headings: dict[str, None] = {}

    @property
    def ignores_all_others(self) -> bool:
        return ALL_OTHERS in self._assignments

    def has_key(self, key: str) -> bool:
        return any(key == other for other, _ in self._assignments)

    def list_values(self, key: str) -> list[str]:
        return [value for other, value in self._assignments if other == key]

    def is_applied(self, key: str, value: str) -> bool:
        return (key, value) in self._applied

    def mark_applied(self, key: str, value: str) -> None:
        self._applied.add((key, value))

    def find_indices(self, key: str, headings: Sequence[str], *, record: bool = True) -> list[int]:
        """Return the indices of the `headings` that are assigned to `key`. "#3" is the third."""
        indices = []
        for pair in (pair for pair in self._assignments if pair[0] == key and pair != ALL_OTHERS):
            value, name = pair[1], normalize_heading(pair[1])
            matches = [i for i, heading in enumerate(headings) if heading == value]
            if pair == ALL_SHEETS:
                matches = list(range(len(headings)))
            elif not matches and re.fullmatch(r"#\d{1,5}", value):
                matches = [i for i in range(len(headings)) if i + 1 == int(name)]
            elif not matches and name and "*" not in value:
                matches = [i for i, text in enumerate(headings) if normalize_heading(text) == name]
            if matches and record:
                self._applied.add(pair)
            indices += matches
        if record and self._assignments:
            self._headings.update(dict.fromkeys(filter(None, headings)))
        return indices

    def select_names(self, names: Sequence[str]) -> list[str]:
        """Return the tiers or fields that "label" selects, by default all, except for "ignore"."""
        selected, ignored = (set(self.find_indices(key, names)) for key in ("label", "ignore"))
        indices = (selected if self.has_key("label") else set(range(len(names)))) - ignored
        return [names[index] for index in sorted(indices)]

    def get_setting(self, key: str) -> str | None:
        pairs = [pair for pair in self._assignments if pair[0] == key]
        self._applied.update(pairs)
        return pairs[0][1] if pairs else None

    def get_number(self, key: str, low: float = -math.inf) -> float | None:
        """Return a setting that must be a finite number above `low`."""
        if (text := self.get_setting(key)) is None:
            return None
        if not re.fullmatch(r"[-+]?\d{1,12}(\.\d*)?", text) or float(text) <= low:
            bound = f" above {low:g}" if math.isfinite(low) else ""
            raise VidriftError(f"{format_override(key, text)} must be a number{bound}.")
        return float(text)

    def check_spelling(self, headings: Sequence[str], source: str) -> None:
        """Raise an error for an assignment that only resembles one of `headings`."""
        for key, value in (pair for pair in self._assignments if pair not in self._applied):
            if (
                key in ROLES
                and key != "rater"
                and (suggestion := format_suggestion(value, headings))
            ):
                message = f"{format_override(key, value)} does not apply to {source}."
                raise VidriftError(message + suggestion)

    def check_applied(self, source: str) -> None:
        """Raise an error for an assignment that applied to no file."""
        for key, value in (pair for pair in self._assignments if pair not in self._applied):
            message = f"{format_override(key, value)} does not apply to {source}."
            if (
                (key in SETTINGS and key != "sheet")
                or not self._headings
                or value in self._headings
            ):
                raise VidriftError(f"{message} Omit it.")
            raise VidriftError(
                f"{message}{format_suggestion(value, self._headings)} "
                f"It has: {format_list(list(map(quote_text, self._headings)), 20)}."
            )
