"""Reads the design table: which file shows which individual, in which condition."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from vidrift.analysis.keys import RecordingKey
from vidrift.datasets.class_names import find_canonical_names
from vidrift.datasets.headings import get_seconds_per_unit, is_individual_heading, parse_heading
from vidrift.datasets.label_file import LabelFile, TableHeader
from vidrift.datasets.rows import ErrorCollector, SourceLocation
from vidrift.datasets.values import (
    MISSING_VALUES,
    NULLS,
    TimeColumnParser,
    normalize_heading,
    normalize_text,
    parse_clip_id,
    parse_crop,
    quote_text,
)
from vidrift.datasets.workbook import WORKBOOK_EXTENSIONS, read_sheets
from vidrift.errors import VidriftError
from vidrift.files import PathLike

ROLES = ("path", "individual", "crop", "start", "condition")


class DesignRow(NamedTuple):
    location: SourceLocation
    key: RecordingKey
    condition: str = ""
    start: float | None = None  # of the file, on the recording's clock
    is_wall_clock: bool = False  # whether `start` is a time of day or a date
    extras: tuple[tuple[str, str], ...] = ()  # the heading and value of each other column


def read_design(path: PathLike) -> list[DesignRow]:
    """Read a csv file or a workbook. One error lists the problems of all rows."""
    header = _find_header(Path(path).expanduser())
    indices, records = _map_columns(header), header.read_records()
    if not records:
        raise VidriftError(f"{path} has no rows. Add a row for each file.")
    columns = {
        role: [normalize_text(cells[i]) for _, cells in records] for role, i in indices.items()
    }
    for role in columns.keys() & {"individual", "condition"}:
        spellings = find_canonical_names(str(path), f"{role}s", columns[role])
        columns[role] = [spellings.get(value, value) for value in columns[role]]
    times = TimeColumnParser(columns.get("start", ()), header.delimiter)
    unit = (
        get_seconds_per_unit(header.cells[indices["start"]], "start") if "start" in indices else 1
    )
    extra_indices = [i for i, cell in enumerate(header.cells) if cell and i not in indices.values()]
    required = [role for role in ("individual", "condition") if any(columns.get(role, ()))]
    errors, rows = ErrorCollector(), []
    for number, (location, cells) in enumerate(records):
        with errors.catch(location):
            values = dict.fromkeys(ROLES, "") | {role: columns[role][number] for role in columns}
            _check_cells(cells, header, values, ["path", *required])
            name, _, _, crop, individual = parse_clip_id(cells[indices["path"]])
            crop = crop if values["crop"] in NULLS else parse_crop(values["crop"])
            rows.append(
                DesignRow(
                    location,
                    RecordingKey(name, crop, values["individual"] or individual),
                    values["condition"],
                    _parse_start(values["start"], times, unit),
                    is_wall_clock=":" in values["start"],
                    extras=tuple((header.cells[i], cells[i]) for i in extra_indices),
                )
            )
    errors.raise_if_any()
    return rows


def _find_header(path: Path) -> TableHeader:
    files = read_sheets(path) if path.suffix.lower() in WORKBOOK_EXTENSIONS else [LabelFile(path)]
    rows = [row for file in files if not file.is_hidden for row in file.header_candidates]
    if not (headers := [row for row in rows if "path" in _map_columns(row)]):
        raise VidriftError(
            f'{path} has no "path" column. A design table starts with a row of headings, such as '
            "path,individual,condition."
        )
    header = max(headers, key=lambda row: (len(_map_columns(row)), len(row.cells)))
    for name in filter(None, header.names):
        if header.names.count(name) > 1:
            heading = quote_text(header.cells[header.names.index(name)])
            raise VidriftError(f"{header.location}: duplicate column {heading}. Rename one.")
    return header


def _map_columns(header: TableHeader) -> dict[str, int]:
    """Return the index of each role's column. Headings have the aliases of label tables."""
    candidates = []
    for index, cell in enumerate(header.cells):
        heading = parse_heading(cell)
        if normalize_heading(cell) in ("condition", "conditions"):
            candidates.append((0, index, "condition"))
        elif heading and is_individual_heading(cell):
            candidates.append((heading.rank + len(ROLES), index, "individual"))
        elif heading and heading.role in ROLES:
            candidates.append((heading.rank, index, heading.role))
    return {role: index for _, index, role in sorted(candidates, reverse=True)}


def _check_cells(
    cells: Sequence[str], header: TableHeader, values: dict[str, str], required: Sequence[str]
) -> None:
    if any(cells[len(header.cells) :]):
        raise VidriftError(
            f"more cells than the {len(header.cells)} columns. Quote each cell that contains "
            f'{quote_text(header.delimiter)}, such as the crop box "0,0,320,240".'
        )
    for role in required:
        if values[role] in MISSING_VALUES:
            raise VidriftError(f"the {role} is missing. Enter it in every row, or delete the row.")


def _parse_start(text: str, times: TimeColumnParser, seconds_per_unit: float) -> float | None:
    if text in NULLS:
        return None
    if ":" in text:
        with suppress(ValueError):
            moment = datetime.fromisoformat(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    try:
        seconds = times.parse(text.removeprefix("-"), seconds_per_unit)
    except VidriftError as error:
        raise VidriftError(f"{error} Write a date as 2026-03-01 14:30:00.") from error
    return -seconds if text.startswith("-") else seconds
