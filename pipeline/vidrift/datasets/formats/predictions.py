"""The tables that `predict` writes: timelines, and class probabilities per clip."""

import os
from collections.abc import Iterator
from pathlib import Path

from vidrift.datasets.columns import ColumnMapping
from vidrift.datasets.formats.tables import read_table
from vidrift.datasets.label_file import LabelFile, TableHeader
from vidrift.datasets.rows import LabelRow, ReadContext
from vidrift.datasets.values import UNWATCHED, parse_clip_id

UNFAMILIAR = "unfamiliar"
TIMELINE_COLUMNS = ("video", "start", "end", "seconds", "label", "probability")
PROBABILITY_COLUMNS = ("video", "label", "error", UNFAMILIAR)


def find_header(file: LabelFile) -> TableHeader | None:
    return file.find_header(*TIMELINE_COLUMNS) or file.find_header(*PROBABILITY_COLUMNS)


def read_rows(files: list[LabelFile], context: ReadContext) -> Iterator[LabelRow]:
    for header in filter(None, map(find_header, files)):
        columns, records = ColumnMapping(header, context.overrides), header.read_records()
        classes = {
            index: cell[2:-1]
            for index, cell in enumerate(header.cells)
            if cell.startswith("p(") and cell.endswith(")")
        }
        flags = [i for i, name in enumerate(header.names) if name in ("error", UNFAMILIAR)]
        columns.explicit.update(classes, flags)
        cells_by_location = dict(records)
        for row in read_table(columns, records, context):
            cells = cells_by_location[row.location]
            is_flagged = any(cells[i].lower() not in ("", "0", "false", "na") for i in flags)
            is_corrected = _is_corrected(row.labels, {classes[i]: cells[i] for i in classes})
            if row.labels == (UNFAMILIAR,) or (is_flagged and not is_corrected):
                row = row._replace(labels=(UNWATCHED,))
            with context.errors.catch(row.location):
                source = row.source or ("manual" if is_corrected else "accepted")
                yield _split_clip_id(row._replace(source=source))


def _is_corrected(labels: tuple[str, ...], probabilities: dict[str, str]) -> bool:
    """Whether a row has labels, but not its most probable class."""
    if not (labels and probabilities):
        return False
    try:
        values = {name: float(cell.replace(",", ".")) for name, cell in probabilities.items()}
    except ValueError:  # the clip failed, so its labels were entered later
        return True
    return all(values.get(label, -1) < max(values.values()) for label in labels)


def _split_clip_id(row: LabelRow) -> LabelRow:
    """The video column contains clip ids, which are relative to the directory `predict` ran in."""
    video, start, end, crop, individual = parse_clip_id(row.video)
    if row.start is not None or row.end is not None:
        start, end = row.start, row.end
    fallback = str(Path.cwd() / video) if os.path.exists(video) else None  # noqa: PTH110
    return row._replace(
        video=video,
        start=start,
        end=end,
        crop=row.crop or crop,
        fallback_video=fallback,
        individual=row.individual or individual,
    )
