"""Kinetics' tables. The videos must already be trimmed to their ten-second intervals."""

import re
from collections.abc import Iterator

from vidrift.datasets.columns import ColumnMapping
from vidrift.datasets.formats.list_files import infer_split
from vidrift.datasets.formats.tables import parse_clip_fields
from vidrift.datasets.label_file import LabelFile, TableHeader
from vidrift.datasets.rows import LabelRow, ReadContext
from vidrift.datasets.unused_columns import check_unused_columns
from vidrift.datasets.values import MISSING_VALUES, normalize_text, parse_time

KEY_COLUMNS = ("youtubeid", "timestart", "timeend")


def find_header(file: LabelFile) -> TableHeader | None:
    return file.find_header(*KEY_COLUMNS)


def read_rows(files: list[LabelFile], context: ReadContext) -> Iterator[LabelRow]:
    for header in filter(None, map(find_header, files)):
        columns, records = ColumnMapping(header, context.overrides), header.read_records()
        columns.validate(records, ("label", "split"))
        key_indices = list(map(header.names.index, KEY_COLUMNS))
        columns.indices.update(zip(("path", "start", "end"), key_indices, strict=True))
        check_unused_columns(columns, records, context, ("label", "split"))
        columns.report(records, context)
        default_split = infer_split(header.file)
        for location, cells in records:
            with context.errors.catch(location):
                if default_split and "split" in columns.indices:
                    cells[columns.indices["split"]] = (
                        cells[columns.indices["split"]] or default_split
                    )
                row = parse_clip_fields((location, cells), columns, None)
                start, end = (_parse_integer_seconds(cells[index]) for index in key_indices[1:])
                names = (normalize_text(cells[index]) for index in columns.label_indices)
                yield row._replace(
                    video=f"{row.video}_{start:06d}_{end:06d}.mp4",
                    labels=tuple(name for name in names if name not in MISSING_VALUES),
                    group=row.video,
                    split=row.split or default_split,
                )


def _parse_integer_seconds(cell: str) -> int:
    """Kinetics has no fractions, so `1,007` and `1.007` contain thousands separators."""
    return int(parse_time(re.sub(r"(?<=\d)[.,](?=\d{3}$)(?!000)|,(?=000$)", "", cell)))


def list_aliases(video: str) -> list[str]:
    """Some copies name a clip by its YouTube id only."""
    return [re.sub(r"_\d{6}_\d{6}(?=\.mp4$)", "", video)]
