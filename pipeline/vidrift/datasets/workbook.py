"""Conversion of the sheets of an .xlsx workbook to csv text, for the table readers."""

import csv
import datetime
import io
import warnings
import zipfile
from pathlib import Path
from typing import Any

from vidrift.datasets import label_file
from vidrift.datasets.label_file import LabelFile
from vidrift.errors import VidriftError

WORKBOOK_EXTENSIONS = (".xlsx", ".xlsm")


def read_sheets(path: Path) -> list[LabelFile]:
    """Return each sheet that has any value."""
    workbook = _load_workbook(path, has_cached_values=False)
    values = None  # the results of formulas require a second parse
    sheets = []
    for sheet in workbook.worksheets:
        file = LabelFile(path, sheet.title, is_hidden=sheet.sheet_state != "visible")
        file.check_limit(sheet.max_row * sheet.max_column, label_file.MAX_CELLS, "cells")
        rows = [list(row) for row in sheet.iter_rows()]
        for row in rows:
            for index, cell in enumerate(row):
                if cell.data_type == "f":
                    values = values or _load_workbook(path, has_cached_values=True)
                    row[index] = result = values[sheet.title][cell.coordinate]
                    if result.value is None and result.data_type == "n":
                        result.value = "#UNCALCULATED!"
        table = [list(map(_format_cell, row)) for row in rows]
        for merged in sheet.merged_cells.ranges:  # a merged cell applies to each of its rows
            for cells in table[merged.min_row : merged.max_row]:
                cells[merged.min_col - 1] = table[merged.min_row - 1][merged.min_col - 1]
        if any(map(any, table)):
            csv.writer(text := io.StringIO(), lineterminator="\n").writerows(table)
            file.text = text.getvalue()
            sheets.append(file)
    return sheets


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
