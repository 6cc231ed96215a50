"""Tables of `path,label[,start,end,group,split,crop,source]`, as spreadsheets save them."""

import logging
import re
from dataclasses import replace

from vidrift.datasets.class_names import split_cells
from vidrift.datasets.columns import ColumnMapping
from vidrift.datasets.empty_cells import check_filled_names, check_open_intervals
from vidrift.datasets.formats.list_files import infer_split, parse_split_name
from vidrift.datasets.headings import FRAME_ROLES, TIME_ROLES, get_seconds_per_unit
from vidrift.datasets.label_file import LabelFile, Record, TableHeader
from vidrift.datasets.overrides import ColumnOverrides, format_override
from vidrift.datasets.rows import LabelRow, ReadContext, TimeUnit
from vidrift.datasets.scan import is_video
from vidrift.datasets.scores import parse_scores
from vidrift.datasets.unused_columns import check_overlapping_events, check_unused_columns
from vidrift.datasets.values import (
    NULLS,
    TimeColumnParser,
    normalize_text,
    parse_crop,
    parse_frame_number,
    parse_split,
    quote_text,
)
from vidrift.errors import VidriftError

logger = logging.getLogger(__name__)

CLIP_ROLES = ("path", "group", "split", "crop", "source", "individual", "rater")
TABLE_ROLES = (*CLIP_ROLES, "label", *TIME_ROLES, *FRAME_ROLES)
_SPREADSHEET_ERROR = re.compile(r"#(?:[A-Z/0]+!|NAME\?|###+)")
_JSON_OBJECT = re.compile(r"""\[?\s*\{\s*["']""")


def find_columns(file: LabelFile, overrides: ColumnOverrides) -> ColumnMapping | None:
    """Map the header candidate that has a path column and the most other known columns.

    A table of only a video and a label per row needs no header, and a table of one video's
    intervals needs no path column.
    """
    rows = file.header_candidates
    # A row such as "Video file,day1.mp4" is metadata or a record.
    mappings = [ColumnMapping(row, overrides) for row in rows if not any(map(is_video, row.cells))]
    for columns in mappings:
        columns.remove_roles(("time", "frame"))
    if usable := [m for m in mappings if "path" in m.indices or _is_event_header(m)]:
        return max(
            usable, key=lambda m: (len(m.indices), len(m.header.cells), -m.header.location.row)
        )
    for row in rows:
        videos = [is_video(cell) for cell in row.cells[:2]]
        if row.location == rows[0].location and sum(map(bool, row.cells)) == 2 and sum(videos) == 1:
            names = ["path", "label"] if videos[0] else ["label", "path"]
            header = replace(row, location=row.location._replace(row=0), cells=names)
            return ColumnMapping(header, overrides)
    return None


def _is_event_header(columns: ColumnMapping) -> bool:
    """Without a label column, lines above the header could name the class of the intervals."""
    is_first = columns.header.location.row == columns.header.file.header_candidates[0].location.row
    has_other_columns = bool(columns.label_indices) or len(columns.header.cells) > 3
    return has_interval_columns(columns) and (is_first or has_other_columns)


def has_interval_columns(columns: ColumnMapping) -> bool:
    return sum(role in columns.indices for role in (*TIME_ROLES, *FRAME_ROLES)) == 2


def read_rows(files: list[LabelFile], context: ReadContext) -> list[LabelRow]:
    """Among several tables without a split column, names such as train.csv give the splits."""
    splits = [parse_split_name(file.sheet) or infer_split(file) for file in files]
    all_rows = []
    for file, split in zip(files, splits, strict=True):
        columns = find_columns(file, context.overrides)
        assert columns is not None
        rows = read_table(columns, columns.header.read_records(), context)
        if "split" not in columns.indices and split and len(set(splits)) > 1:
            context.summary.add_used("splits", "from the file or sheet names")
            rows = [row._replace(split=split) for row in rows]
        all_rows += rows
    check_open_intervals(all_rows, context)
    return all_rows


def read_table(
    columns: ColumnMapping, records: list[Record], context: ReadContext
) -> list[LabelRow]:
    """Validate the header, and return one row for each valid record."""
    header, indices = columns.header, columns.indices
    columns.validate(records, TABLE_ROLES)
    check_unused_columns(columns, records, context, TABLE_ROLES)
    columns.report(records, context)
    video = None if "path" in indices else get_default_video(header.file, context)
    _check_total_row(records, context)
    label_cells = (cells[index] for _, cells in records for index in columns.label_indices)
    labels_by_cell = parse_scores(columns, records, context.errors) or split_cells(
        header.location.file, label_cells, columns.is_plural
    )
    parser = IntervalParser(columns, records)
    rows = []
    for location, cells in records:
        with context.errors.catch(location):
            _check_cells(cells, columns)
            labels = tuple(name for i in columns.label_indices for name in labels_by_cell[cells[i]])
            row = parse_clip_fields((location, cells), columns, video)
            start, end = parser.parse_interval(cells)
            if video is None or labels or (start, end) != (None, None):  # not only a note
                rows.append(row._replace(labels=labels, start=start, end=end, unit=parser.unit))
    check_filled_names(rows, columns, context)
    check_overlapping_events(columns, records, rows, context)
    open_ended = [row.location for row in rows if (row.start is None) != (row.end is None)]
    if open_ended:
        logger.warning(
            f"{open_ended[0]}: a missing time is read as the start or end of the video. "
            f"Affected rows: {len(open_ended):,}."
        )
    return rows


def _check_total_row(records: list[Record], context: ReadContext) -> None:
    """A spreadsheet's last row may sum the times, and would be read as an event."""
    names = [next(filter(None, cells)).lower().rstrip(":") for _, cells in records]
    if len(names) > 1 and names[-1] in ("total", "totals", "sum") and names.count(names[-1]) == 1:
        context.errors.add(records[-1][0], "this row seems to sum the rows above. Delete it.")


def get_default_video(file: LabelFile, context: ReadContext, stem: str | None = None) -> str:
    """Return the video of a file that names none: the "video" setting, or the file's own name."""
    if video := context.overrides.get_setting("video"):
        return video
    context.summary.add_used("video names", "from the label file names")
    return stem or file.video_name


def _check_cells(cells: list[str], columns: ColumnMapping) -> None:
    header = columns.header
    if any(cells[len(header.cells) :]):
        raise VidriftError(
            f"more cells than the {len(header.cells)} columns. Quote each cell that contains "
            f"{quote_text(header.delimiter)}, or add the missing headings."
        )
    if "\n" in "".join(cells):
        continuation = "\n".join(cell.partition("\n")[2] for cell in cells)
        if any(map(is_video, re.split(f"[\n{header.delimiter}]", continuation))):
            raise VidriftError("an unclosed quotation mark includes the next rows. Close it.")
    for index in columns.label_indices:
        check_label_cell(cells[index], header, index)


def check_label_cell(cell: str, header: TableHeader, index: int) -> None:
    if cell.startswith(("#", "[", "{")):
        name = f"{quote_text(cell, 40)} in column {quote_text(header.cells[index])}"
        if _JSON_OBJECT.match(cell):
            raise VidriftError(f'{name} is JSON. Use a row with "start" and "end" per interval.')
        if _SPREADSHEET_ERROR.fullmatch(cell):
            raise VidriftError(f"{name} is a spreadsheet error. Correct or calculate its formula.")


def parse_clip_fields(record: Record, columns: ColumnMapping, video: str | None) -> LabelRow:
    """Return a row with the record's `CLIP_ROLES`. `video` applies if there is no path column."""
    (location, cells), indices = record, columns.indices
    values = {role: cells[index] for role, index in indices.items() if cells[index] not in NULLS}
    if not (video := values.get("path", video)):
        raise VidriftError("the path is empty. Enter the video's path, or delete the row.")
    split = parse_split(values["split"]) if "split" in values else None
    if split is None and (index := indices.get("split")) is not None:
        name = columns.get_name(index)
        raise VidriftError(
            f"{quote_text(cells[index])} in column {quote_text(name)} is not train, val or test. "
            f"Use one of those or, if it is not the split, pass {format_override('ignore', name)}."
        )
    crop = parse_crop(values["crop"]) if "crop" in values else None
    names = {}
    for role in values.keys() & {"group", "individual", "rater"}:
        check_label_cell(values[role], columns.header, indices[role])
        names[role] = normalize_text(values[role]) or None
    file = columns.header.file
    fallback = (
        file.fallback_video_name if "path" not in values and video == file.video_name else None
    )
    source = values["source"].lower() if "source" in values else None
    return LabelRow(
        location,
        video,
        crop=crop,
        group=names.get("group"),
        split=split,
        source=source,
        fallback_video=fallback,
        individual=names.get("individual"),
        rater=names.get("rater"),
    )


class IntervalParser:
    """Parses the interval columns of one table, which are in seconds or in frame numbers."""

    def __init__(self, columns: ColumnMapping, records: list[Record]) -> None:
        self.unit = TimeUnit.FRAMES if columns.has_frames else TimeUnit.SECONDS
        roles = [role for role in (*TIME_ROLES, *FRAME_ROLES) if role in columns.indices]
        self._fields = [
            (role, index := columns.indices[role], columns.get_name(index)) for role in roles
        ]
        self._scales = {role: get_seconds_per_unit(name, role) for role, _, name in self._fields}
        cells = (cells[index] for _, cells in records for _, index, _ in self._fields)
        self._times = TimeColumnParser(cells, columns.header.delimiter)

    def parse_interval(self, cells: list[str]) -> tuple[float | None, float | None]:
        start = end = None
        # If the row has a valid time, "n/a" means an unknown time and is rejected.
        if all(cells[index] in NULLS for _, index, _ in self._fields):
            return None, None
        for role, index, name in (field for field in self._fields if cells[field[1]]):
            try:
                value = (
                    parse_frame_number(cells[index])
                    if self.unit is TimeUnit.FRAMES
                    else self._times.parse(cells[index], self._scales[role])
                )
            except VidriftError as error:
                raise VidriftError(f"{error} (Column {quote_text(name)}.)") from error
            if role.startswith("start"):
                start = value
            elif role.startswith("duration"):
                end = round((start or 0) + value, 6)
            else:
                end = value + (role == "last_frame")
        if self.unit is TimeUnit.FRAMES and start == end:
            name = self._fields[-1][2]
            raise VidriftError(
                f"the interval has no frames, since {quote_text(name)} is exclusive. If it is "
                f"the last frame of the interval, pass {format_override('last_frame', name)}."
            )
        return start, end
