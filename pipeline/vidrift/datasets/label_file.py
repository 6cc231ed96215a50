"""Access to a label file as text, lines, a delimited table, JSON or XML."""

import csv
import gzip
import io
import json
import logging
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from charset_normalizer import from_bytes

from vidrift.datasets.rows import SourceLocation
from vidrift.datasets.values import normalize_heading, quote_text
from vidrift.errors import VidriftError
from vidrift.files import FORMULA_STARTS

logger = logging.getLogger(__name__)

MAX_BYTES = 256 * 2**20
MAX_ROWS = 1_000_000
MAX_LINE_LENGTH = 100_000
MAX_CELLS = 50_000_000
DETECTION_ROW_COUNT = 60  # the format and the header are detected from this many rows
DELIMITERS = (",", ";", "\t", "|")
ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp1252"]
_DOCUMENT_START = re.compile(r"""\s*(?:<[?!]|<\w+[\s>]|(?:\[\s*)?\{\s*["}]|\[\s*\]\s*$)""")
_ESCAPED_FORMULAS = tuple(f"'{start}" for start in FORMULA_STARTS)

Record = tuple[SourceLocation, list[str]]


@dataclass(frozen=True)
class TableHeader:
    """A row of a file, split at one delimiter and interpreted as the header of the rows below."""

    file: "LabelFile"
    delimiter: str
    location: SourceLocation
    cells: list[str]

    @cached_property
    def names(self) -> list[str]:
        """The cells in lower case, without spaces or punctuation: `Start (s)` is `starts`."""
        return list(map(normalize_heading, self.cells))

    def read_records(self) -> list[Record]:
        """Return the rows below, padded to the header's width. Repeated headers are skipped."""
        self.file.check_limit(len(self.cells) * self.file.text.count("\n"), MAX_CELLS, "cells")
        return [
            (location, cells + [""] * (len(self.cells) - len(cells)))
            for location, cells in self.file.iter_records(self.delimiter)
            if location.row > self.location.row and cells != self.cells
        ]

    def get_sample(self) -> list[list[str]]:
        """Return the first rows below, padded like those of `read_records`."""
        return [
            row.cells + [""] * (len(self.cells) - len(row.cells))
            for row in self.file.header_candidates
            if row.delimiter == self.delimiter and row.location.row > self.location.row
        ]

    def iter_dicts(self) -> Iterator[tuple[SourceLocation, dict[str, str]]]:
        """Yield the rows below as dicts, keyed by `names`."""
        for location, cells in self.read_records():
            yield location, dict(zip(self.names, cells, strict=False))


class LabelFile:
    """A text file that is read and decoded once, on first use, or one sheet of a workbook."""

    def __init__(self, path: Path, sheet: str = "", is_hidden: bool = False) -> None:
        self.path, self.sheet, self.is_hidden = path, sheet, is_hidden
        self.location = SourceLocation(str(path), 0, sheet and f"sheet {quote_text(sheet)}")
        self.is_compressed = path.suffix.lower() == ".gz"
        # The video of rows that name none, and another name to try.
        self.video_name = Path(path.stem).stem if self.is_compressed else path.stem
        self.fallback_video_name = sheet or None

    @cached_property
    def text(self) -> str:
        try:
            with (gzip.open if self.is_compressed else open)(self.path, "rb") as file:
                data = file.read(MAX_BYTES + 1)  # a pipe has no size to check first
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise VidriftError(f"{self.path} is corrupt gzip: {error}. Save it again.") from error
        except OSError as error:
            raise VidriftError(f"Cannot read {self.path}: {error.strerror}.") from error
        self.check_limit(len(data), MAX_BYTES, "bytes")
        # The detector's language scoring misreads UTF-8 lists of names. With a minimal sample,
        # it selects the first encoding that decodes every byte.
        decoded = from_bytes(
            data, steps=1, chunk_size=4, threshold=9, cp_isolation=ENCODINGS
        ).best()
        if decoded is None or "\0" in str(decoded):
            raise VidriftError(
                f"{self.path} is neither a video nor text in a supported encoding. "
                "If it is a spreadsheet, save it as csv or xlsx. If it is an archive, unpack it."
            )
        if decoded.encoding == "cp1252":
            logger.warning(
                f'{self.path} is decoded as Windows-1252. If names are wrong, save as "CSV UTF-8".'
            )
        text = str(decoded).replace("\r\n", "\n").replace("\r", "\n").strip("\ufeff\x1a")
        if not _DOCUMENT_START.match(text):
            self.check_limit(text.count("\n"), MAX_ROWS, "rows")
            self.check_limit(max(map(len, text.split("\n"))), MAX_LINE_LENGTH, "characters per row")
        return text

    @property
    def is_document(self) -> bool:
        """Whether the file is JSON or XML, which have no rows."""
        return bool(_DOCUMENT_START.match(self.text))

    @cached_property
    def json(self) -> Any:
        try:
            return json.loads(self.text)
        except (ValueError, RecursionError) as error:
            raise VidriftError(f"{self.path} is corrupt JSON: {error}. Save it again.") from error

    @cached_property
    def xml(self) -> ElementTree.Element:
        try:
            return ElementTree.fromstring(self.text.lstrip())
        except ElementTree.ParseError as error:
            raise VidriftError(f"{self.path} is corrupt XML: {error}. Save it again.") from error

    def check_limit(self, count: int, limit: int, unit: str) -> None:
        if count > limit:
            raise VidriftError(
                f"{self.path} exceeds the limit of {limit:,} {unit} for a label file. "
                "Pass a smaller table, with one clip per row."
            )

    def iter_lines(self) -> Iterator[tuple[SourceLocation, str]]:
        """Yield each line, stripped, except blank lines and comments."""
        name, _, section = self.location
        for number, line in enumerate(io.StringIO(self.text), 1):
            if (line := line.strip()) and not line.startswith(("# ", "```", "#bundle")):
                yield SourceLocation(name, number, section), line

    @cached_property
    def first_lines(self) -> list[str]:
        lines = () if self.is_document else islice(self.iter_lines(), DETECTION_ROW_COUNT)
        return [line for _, line in lines]

    def iter_records(self, delimiter: str) -> Iterator[Record]:
        """Yield each non-blank row as stripped cells."""
        (name, _, section), number = self.location, 0
        reader = csv.reader(io.StringIO(self.text), delimiter=delimiter, skipinitialspace=True)
        try:
            for number, raw in enumerate(reader, 1):
                cells = [c[1:] if c.startswith(_ESCAPED_FORMULAS) else c.strip() for c in raw]
                if any(cells) and not cells[0].startswith("```"):
                    yield SourceLocation(name, number, section), cells
        except csv.Error as error:
            raise VidriftError(
                f"{SourceLocation(name, number + 1, section)}: a cell exceeds "
                f"{csv.field_size_limit():,} characters. Check for an unclosed quotation mark."
            ) from error

    @cached_property
    def header_candidates(self) -> list[TableHeader]:
        """The first rows, split at each delimiter in turn."""
        rows = []
        if self.is_document:
            return []
        for delimiter in [","] if self.sheet else DELIMITERS:
            with suppress(VidriftError):  # an unclosed quotation mark is valid in some formats
                for record in islice(self.iter_records(delimiter), DETECTION_ROW_COUNT):
                    rows.append(TableHeader(self, delimiter, *record))
        return rows

    def find_header(self, *names: str) -> TableHeader | None:
        """Return the first header candidate that has all these column `names`."""
        return next((row for row in self.header_candidates if set(names) <= set(row.names)), None)
