"""The columns of the two layouts of ELAN's tab-delimited export.

The layout with one column per tier has a localized header. The other has none. Its rows contain
the tier and the participant, both optional, then the times, then the value. In both, the times are
any of begin, end and duration, in this order, and each is written in every selected format.
"""

import math
import re
from itertools import zip_longest
from typing import NamedTuple

from vidrift.datasets.label_file import LabelFile, TableHeader
from vidrift.datasets.rows import ReadContext
from vidrift.datasets.scan import is_video
from vidrift.datasets.values import MAX_SECONDS, normalize_heading, parse_time, quote_text
from vidrift.errors import VidriftError

SAMPLE_ROW_COUNT = 1000
MIN_LONGEST_SECONDS = 0.1  # of the annotations of an export in milliseconds
# In ELAN's column order. A timecode (PAL or NTSC) is rounded to frames, and so is never read.
TIME_FORMATS = {
    "clock": re.compile(r"(\d+:)?\d+:\d\d([.,]\d+)?"),
    "seconds": re.compile(r"\d+[.,]\d+([eE][-+]?\d+)?"),
    "milliseconds": re.compile(r"\d+"),
    "timecode": re.compile(r"\d+:\d\d:\d\d[:;]\d\d"),
}
_FORMAT_HEADING = re.compile(r"(.+?)(hhmmssms|ssmsec|msec|pal|pal50fps|ntsc|ntscdropframe)")
_LOCALIZED_HEADING = re.compile(r"(.+?) - (.+)")
_MILLISECONDS = re.compile(r"ms\w*|mill\w+|ミリ秒|毫秒|밀리초|мс\w*")
_END = re.compile(r"end|eind|fin|fim|slut|終了|结束|종료|кон|окон")
_DURATION = re.compile(r"dur|dauer|duur|varakt|längd|間隔|长度|时长|持续|기간|длит|продолж")
_DESCRIPTION = re.compile(
    r"(cv)?(descri\w+|beschreibung|[bo]\w*schrijving|beskrivning|説明|描述|설명|описание)"
)

Table = list[list[str]]


class ExportLayout(NamedTuple):
    """The indices of the columns to read."""

    time_format: str
    time_indices: dict[str, int]  # two of "begin", "end" and "duration"
    value_indices: dict[int, str | None]  # the tier's name, or None if the first cell contains it
    participant_index: int | None = None

    def parse_interval(self, cells: list[str]) -> tuple[float, float]:
        times = {k: parse_seconds(cells[i], self.time_format) for k, i in self.time_indices.items()}
        begin = times["begin"] if "begin" in times else times["end"] - times["duration"]
        end = times["end"] if "end" in times else begin + times["duration"]
        if begin < 0:
            raise VidriftError("the duration exceeds the end time. Pass the .eaf file instead.")
        return round(begin, 6), round(end, 6)


def is_document(cell: str) -> bool:
    return cell[-4:].lower() == ".eaf"


def detect_cell_format(cell: str) -> str | None:
    return next((name for name, pattern in TIME_FORMATS.items() if pattern.fullmatch(cell)), None)


def parse_seconds(cell: str, time_format: str) -> float:
    scale = 1000 if time_format == "milliseconds" else 1
    return round(parse_time(cell, limit=MAX_SECONDS * scale) / scale, 6)


def split_time_heading(heading: str) -> tuple[str, str] | None:
    """Return the quantity and the format in a heading such as "Begin Time - ss.msec"."""
    if match := _LOCALIZED_HEADING.fullmatch(heading):
        return normalize_heading(match[1]), match[2].lower()
    match = _FORMAT_HEADING.fullmatch(normalize_heading(heading))
    # Without ELAN's " - ", a heading such as "start_msec" is an ordinary table's.
    is_elan_quantity = match and match[1] in ("begintime", "endtime", "duration")
    return (match[1], match[2]) if match and is_elan_quantity else None


def make_layout_error(file: LabelFile) -> VidriftError:
    return VidriftError(
        f"{file.path} resembles an ELAN export, but its begin and end columns are ambiguous. Pass "
        "the .eaf file instead, or export both times as ss.msec. If it is another table, add a "
        'header: "path,start,end,label".'
    )


def _detect_column_formats(rows: Table) -> list[str | None]:
    """If most cells are times, a column has the first format of any. Spreadsheets drop ".0"."""
    formats = []
    for column in zip_longest(*rows[:SAMPLE_ROW_COUNT], fillvalue=""):
        names = list(map(detect_cell_format, column))
        is_time = 2 * names.count(None) <= len(names)
        formats.append(next(name for name in TIME_FORMATS if name in names) if is_time else None)
    return formats


def _select_time_columns(file: LabelFile, formats: list[str | None]) -> tuple[str, list[int]]:
    """Return the first time format that at least two columns have, and those columns' indices."""
    for name in TIME_FORMATS:
        if formats.count(name) > 1 and name != "timecode":
            return name, [index for index, other in enumerate(formats) if other == name]
    raise make_layout_error(file)


def parse_header(header: TableHeader, rows: Table, context: ReadContext) -> ExportLayout:
    """Assign the columns of the layout with one column per tier."""
    formats = _detect_column_formats(rows)
    headings = list(map(split_time_heading, header.cells))
    formats = [name if parts else None for name, parts in zip(formats, headings, strict=False)]
    for index, parts in enumerate(headings):
        if parts and formats[index] in ("seconds", "milliseconds"):
            is_milliseconds = _MILLISECONDS.fullmatch(parts[1].strip("() "))
            is_seconds = "." in parts[1] or "," in parts[1] or parts[1] == "ssmsec"
            if not (is_milliseconds or is_seconds or formats[index] == "seconds"):
                raise make_layout_error(header.file)
            formats[index] = "milliseconds" if is_milliseconds else "seconds"
    time_format, indices = _select_time_columns(header.file, formats)
    time_indices: dict[str, int] = {}
    for position, index in enumerate(indices[:3]):
        quantity = (headings[index] or [""])[0]
        name = "end" if _END.search(quantity) else ("begin", "end", "duration")[position]
        name = "duration" if _DURATION.match(quantity) else name
        time_indices["begin" if quantity.startswith("beg") else name] = index
    if len(time_indices) < min(len(indices), 3):
        raise make_layout_error(header.file)
    if len(time_indices) == 3:
        del time_indices["duration"]
    others = [index for index, name in enumerate(formats) if not name and header.cells[index]]
    tiers = _find_tier_columns(header, others, indices[0], rows, context)
    return ExportLayout(time_format, time_indices, {index: header.cells[index] for index in tiers})


def _find_tier_columns(
    header: TableHeader, indices: list[int], first_time: int, rows: Table, context: ReadContext
) -> list[int]:
    """Exclude file names, and metadata: columns that never have a value without a tier's."""
    files = [i for i in indices if all(is_document(r[i]) or is_video(r[i]) for r in rows)]
    # ELAN writes the documents' names last, so later columns were added in a spreadsheet.
    last = min((i for i in files if i > first_time and is_document(rows[0][i])), default=math.inf)
    added = [index for index in indices if index > last and index not in files]
    context.summary.add_ignored("columns", *(quote_text(header.cells[index]) for index in added))
    indices = [index for index in indices if index not in (*files, *added)]
    selected, tiers = context.overrides.find_indices("label", header.cells, record=False), []
    for index in indices:
        name = header.names[index]
        is_description = index == indices[-1] and _DESCRIPTION.fullmatch(name)
        is_metadata = is_description or name in ("tier", "participant", "file", "filepath")
        others = [other for other in indices if other != index]
        is_alone = any(cells[index] and not any(cells[i] for i in others) for cells in rows)
        is_tier = index > first_time and is_alone and name != "tier"
        if index in selected or not is_metadata or is_tier:
            tiers.append(index)
        else:
            context.summary.add_ignored("columns", quote_text(header.cells[index]))
    return tiers


def infer_layout(file: LabelFile, rows: Table, context: ReadContext) -> ExportLayout:
    """Infer the columns of an export without a header from its cells."""
    formats = _detect_column_formats(rows)
    # A leading integer is a tier's name, unless the durations show that it is a time.
    if formats[0] == "milliseconds" and not _has_durations(rows, [0, 1, 2], "milliseconds"):
        formats[0] = None
    time_format, (begin, end, *others) = _select_time_columns(file, formats)
    stride = end - begin
    has_duration = end + stride in others and _has_durations(
        rows, [begin, end, end + stride], time_format
    )
    # A third integer column may be a participant or a class, unless it is the duration.
    if time_format == "milliseconds" and others and not has_duration:
        raise make_layout_error(file)
    value_index = end + stride * (2 if has_duration else 1)
    layout = ExportLayout(
        time_format,
        {"begin": begin, "end": end},
        {value_index: None if begin else ""},
        1 if begin > 1 else None,
    )
    if not has_duration and _has_reversed_intervals(rows, layout):
        raise make_layout_error(file)  # the second column is the duration
    if time_format == "milliseconds" and _has_only_short_intervals(rows, layout):
        raise make_layout_error(file)  # the integers are seconds
    width = max(map(len, rows[:SAMPLE_ROW_COUNT]))
    for index in range(value_index + 1, width):
        cells = [row[index] for row in rows[:SAMPLE_ROW_COUNT] if len(row) > index]
        if any(cell and not is_document(cell) for cell in cells):
            context.summary.add_ignored("columns", f"#{index + 1}")
    return layout


def _has_durations(rows: Table, indices: list[int], time_format: str) -> bool:
    for cells in rows[:10]:
        try:
            begin, end, duration = (parse_seconds(cells[i], time_format) for i in indices)
        except (VidriftError, IndexError):
            continue
        if abs(begin + duration - end) < 0.0015:
            return True
    return False


def _has_only_short_intervals(rows: Table, layout: ExportLayout) -> bool:
    try:
        intervals = map(layout.parse_interval, rows)
        return all(end - begin < MIN_LONGEST_SECONDS for begin, end in intervals)
    except (VidriftError, IndexError):  # the row is reported when it is read
        return False


def _has_reversed_intervals(rows: Table, layout: ExportLayout) -> bool:
    try:
        return any(begin > end for begin, end in map(layout.parse_interval, rows))
    except (VidriftError, IndexError):  # the row is reported when it is read
        return False
