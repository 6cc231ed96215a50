"""Conversion of the sheets of an .xlsx workbook to csv text, for the table readers."""

import csv
import datetime
import io
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from vidrift.datasets import label_file
from vidrift.datasets.label_file import LabelFile
from vidrift.errors import VidriftError

WORKBOOK_EXTENSIONS = (".xlsx", ".xlsm")

Rows = dict[int, dict[int, str]]  # the non-empty cells, by row and column number


def read_sheets(path: Path) -> list[LabelFile]:
    """Return each sheet that has any value."""
    workbook = _load_workbook(path, has_cached_values=False)
    load_results = cache(partial(_load_workbook, path, has_cached_values=True))  # a second parse
    sheets = []
    for sheet in workbook.worksheets:
        file = LabelFile(path, sheet.title, is_hidden=sheet.sheet_state != "visible")
        if rows := _read_cells(sheet, load_results):
            file.text = _format_csv(rows, file)
            sheets.append(file)
    return sheets


def _read_cells(sheet: Any, load_results: Callable[[], Any]) -> Rows:
    rows: Rows = defaultdict(dict)
    # The public iterators create every cell up to the last formatted one.
    for (row, column), cell in sheet._cells.items():
        if cell.data_type == "f":
            cell = load_results()[sheet.title].cell(row, column)
            if cell.value is None and cell.data_type == "n":
                cell.value = "#UNCALCULATED!"
        if (text := _format_cell(cell)).strip():
            rows[row][column] = text
    for merged in sheet.merged_cells.ranges:  # a merged cell applies to each of its rows
        if text := rows.get(merged.min_row, {}).get(merged.min_col, ""):
            for row in range(merged.min_row + 1, merged.max_row + 1):
                rows[row][merged.min_col] = text
    return rows


def _format_csv(rows: Rows, file: LabelFile) -> str:
    """Empty rows are kept as empty lines, so that messages have the sheet's row numbers."""
    width = max(map(max, rows.values()))
    file.check_limit(len(rows) * width, label_file.MAX_CELLS, "cells")
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for previous, row in pairwise([0, *sorted(rows)]):
        text.write("\n" * (row - previous - 1))
        writer.writerow(rows[row].get(column, "") for column in range(1, width + 1))
    return text.getvalue()


def _load_workbook(path: Path, has_cached_values: bool) -> Any:
    import openpyxl  # slow to import

    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        LabelFile(path).check_limit(size, label_file.MAX_BYTES, "uncompressed bytes")
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions
            return openpyxl.load_workbook(path, data_only=has_cached_values, keep_links=False)
    except VidriftError:
        raise
    except Exception as error:  # openpyxl has no exception type for corrupt content
        raise VidriftError(
            f"Cannot read the workbook {path}: {error}. Save it again without a password, or "
            "save it as csv."
        ) from error


def _format_cell(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(value.total_seconds(), 3), 60)
        text = f"{minutes // 60:.0f}:{minutes % 60:02.0f}"
        # Excel stores a typed 1:23 as hours and minutes. As in a csv file, it is read as displayed.
        is_displayed_as_typed = not seconds and "s" not in cell.number_format.lower()
        return text if is_displayed_as_typed else f"{text}:{'0' * (seconds < 10)}{seconds:g}"
    if isinstance(value, float):
        return f"{value:.15g}"  # the precision that Excel displays
    return "" if value is None else str(value)
