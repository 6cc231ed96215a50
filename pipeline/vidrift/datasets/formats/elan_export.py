"""ELAN's tab-delimited exports, of one document or of several."""

import csv
import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from itertools import dropwhile, islice
from typing import NamedTuple

from vidrift.datasets.formats import elan_columns
from vidrift.datasets.formats.elan_columns import (
    detect_cell_format,
    is_document,
    split_time_heading,
)
from vidrift.datasets.formats.elan_document import Annotation, parse_file_url
from vidrift.datasets.formats.tables import get_default_video
from vidrift.datasets.headings import parse_heading
from vidrift.datasets.label_file import DETECTION_ROW_COUNT, LabelFile, Record, TableHeader
from vidrift.datasets.rows import LabelRow, ReadContext, SourceLocation
from vidrift.datasets.scan import find_common_directory, is_video
from vidrift.errors import VidriftError

_ANNOTATION_ID = re.compile(r" *\[a\d+\]$")
_MEDIA_LINE = re.compile(r"#(file:.+?) -- offset: (-?\d+).*")


class Section(NamedTuple):
    """The document and the video that the comment lines above a row name."""

    document: str | None = None
    video: str | None = None


def is_export(file: LabelFile) -> bool:
    return not file.is_document and bool(find_header(file) or _find_delimiter(file))


def find_header(file: LabelFile) -> TableHeader | None:
    for row in file.header_candidates:
        indices = [i for i, cell in enumerate(row.cells) if split_time_heading(cell)]
        # ELAN writes the tiers after the times.
        leading = filter(None, map(parse_heading, row.cells[: min(indices, default=0)]))
        if (
            len(indices) > 1
            and all(heading.role != "label" for heading in leading)
            and any(
                sum(bool(detect_cell_format(cells[index])) for index in indices) > 1
                for cells in row.get_sample()
            )
        ):
            return row
    return None


def _find_delimiter(file: LabelFile) -> str | None:
    """The delimiter is a tab, except in ELAN's csv or if a spreadsheet saved the export again."""
    for delimiter in "\t;,":
        records = islice(_iter_records(file, delimiter), DETECTION_ROW_COUNT)
        rows = [cells for _, cells in records if not _is_comment(cells)]
        annotations = list(filter(is_annotation, rows))
        if 2 * len(annotations) <= len(rows):
            continue
        has_header = not is_annotation(
            next(c for c in rows if sum(map(bool, c)) > 2 or c in annotations)
        )
        has_marker = "#file:" in file.text or any(map(_has_elan_columns, annotations))
        has_decimals = any(detect_cell_format(c) in ("clock", "seconds") for c in annotations[0])
        if not has_header and (has_marker or (delimiter == "\t" and has_decimals)):
            return delimiter
    return None


def _has_elan_columns(cells: list[str]) -> bool:
    """Whether a row has a document, a third time, or a participant's column before its times."""
    formats = list(map(detect_cell_format, cells))
    has_participant = formats[:2] == [None, None] and all(formats[2:4])
    return has_participant or sum(map(bool, formats)) > 2 or any(map(is_document, cells))


def _iter_records(file: LabelFile, delimiter: str) -> Iterator[Record]:
    """Parse each line by itself: ELAN does not escape quotation marks in tab-delimited text."""
    for number, line in enumerate(file.text.split("\n"), 1):
        try:
            cells = next(
                csv.reader([line], delimiter=delimiter, strict=True, skipinitialspace=True)
            )
        except csv.Error:
            cells = line.split(delimiter)
        if line.strip('"').startswith("#file:"):  # it contains commas, and may be unquoted
            cells = [line.strip('"')]
        if any(cells := [cell.strip() for cell in cells]) and not cells[0].startswith("```"):
            yield file.location._replace(row=number), cells


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("#") and not any(cells[1:])


def is_annotation(cells: list[str]) -> bool:
    formats = list(map(detect_cell_format, cells))
    if any(map(is_video, cells)):
        return False
    if formats[0] in ("clock", "seconds") and formats[1:2] != [None]:  # without tier names
        return len(cells) > 2
    return len(cells) > 3 and sum(map(bool, formats[1:])) > 1


def read_annotations(file: LabelFile, context: ReadContext) -> Iterator[Annotation]:
    header = find_header(file)
    delimiter = header.delimiter if header else _find_delimiter(file) or "\t"
    records = list(_assign_sections(_iter_records(file, delimiter)))
    if header:
        # A title may precede the header, which a concatenation of exports repeats.
        start = next((i for i, (_, _, c) in enumerate(records) if c[:2] == header.cells[:2]), -1)
        records = [item for item in records[start + 1 :] if item[2][:2] != header.cells[:2]]
        rows = [cells + [""] * (len(header.cells) - len(cells)) for _, _, cells in records]
        layout = elan_columns.parse_header(header, rows, context)
    else:
        records = list(dropwhile(lambda item: sum(map(bool, item[2])) < 3, records))
        rows = [cells for _, _, cells in records]
        layout = elan_columns.infer_layout(file, list(filter(is_annotation, rows)), context)
    width = max([*layout.value_indices, *layout.time_indices.values()]) + 1
    videos = _find_videos(file, [(section, cells) for section, _, cells in records], context)
    for (_, location, cells), video in zip(records, videos, strict=True):
        cells += [""] * (width - len(cells))
        with context.errors.catch(location):
            row = LabelRow(location, video, (), *layout.parse_interval(cells))
            participant = cells[layout.participant_index] if layout.participant_index else ""
            for index, tier in layout.value_indices.items():
                if cells[index] or not header:
                    value = _ANNOTATION_ID.sub("", cells[index])
                    yield Annotation(row, cells[0] if tier is None else tier, value, participant)


def _assign_sections(
    records: Iterator[Record],
) -> Iterator[tuple[Section, SourceLocation, list[str]]]:
    """Yield the rows that are not comments, each with the section that it belongs to."""
    section, is_new = Section(), True
    for location, cells in records:
        if not _is_comment(cells):
            is_new = True
            yield section, location, cells
        elif media := _MEDIA_LINE.fullmatch(cells[0]):
            section, is_new = Section() if is_new else section, False
            if section.video is None and int(media[2]):
                raise VidriftError(
                    f"{location}: the media has a time offset of {media[2]} ms, and an export does "
                    "not record whether its times include it. Pass the .eaf file instead."
                )
            if section.video is None and is_video(path := parse_file_url(media[1])):
                section = section._replace(video=path)
        elif is_document(cells[0]):
            section, is_new = Section(cells[0][1:]), False


def _find_videos(
    file: LabelFile, rows: list[tuple[Section, list[str]]], context: ReadContext
) -> list[str]:
    """Return each row's video: the linked one, or else the one named like its document."""
    documents = [
        (next(filter(is_document, reversed(cells)), section.document) or "").replace("\\", "/")
        for section, cells in rows
    ]
    names = _get_document_names({*documents} - {""})
    first_documents: dict[Section, str] = {}
    videos = []
    for (section, cells), document in zip(rows, documents, strict=True):
        # A document without linked media has no comment lines to end the previous section.
        is_linked = first_documents.setdefault(section, document) == document
        video = next(filter(is_video, cells), section.video if is_linked else None)
        videos.append(video or names.get(document) or get_default_video(file, context))
    return videos


def _get_document_names(paths: set[str]) -> dict[str, str]:
    """Return each document's stem, with the directories that distinguish equal stems."""
    stems = {path: parse_file_url(path)[:-4] for path in paths}
    counts = Counter(map(posixpath.basename, stems.values()))
    prefix = find_common_directory(stems.values())
    return {
        path: stem.removeprefix(prefix).lstrip("/") if counts[name] > 1 else name
        for path, stem in stems.items()
        for name in [posixpath.basename(stem)]
    }
