"""Parsers and formatters of single values: times, crop boxes, split names and clip ids."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from vidrift.errors import VidriftError
from vidrift.recipe import Box

BACKGROUND = "background"
UNWATCHED = "unwatched"  # the label of a span that was not annotated
LABEL_SOURCES = ("accepted", "manual", "audit")  # in order of independence from a model
MAX_SECONDS = 1e7
MAX_PIXELS = 100_000

# How R, pandas, databases and spreadsheets write a missing value.
MISSING_VALUES = frozenset(
    ("", "NA", "N/A", "n/a", "N/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NAN", "NULL", "null")
)
NULLS = MISSING_VALUES | {"-", "None"}  # these two are valid class names

SPLIT_ALIASES = {
    **dict.fromkeys(("train", "training", "trn", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "tst", "holdout"), "test"),
}

_NUMBER = re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?")
_SECONDS = re.compile(r"\+?((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?) ?(?:s|secs?|seconds?)?")
_TIMECODE = re.compile(r"(?:(\d{1,4}):(?=[0-5]?\d:))?(\d{1,6}):([0-5]?\d(?:\.\d*)?)")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?:([ ,.'’])\d{3})(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_AMBIGUOUS_NUMBER = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")  # 1,234 is either 1234 or 1.234
_FRAME_NUMBER = re.compile(r"(\d{1,10}|[1-9]\d{0,2}(?:[ ,'’]\d{3}){1,2})(?:\.0{1,2}|,00?|\.0{4,})?")
_SCIENTIFIC = re.compile(r"\d\.\d{1,20}[eE]\+?0?\d")
_DECIMALS = re.compile(r"([.,])\d+$")
_OVER_24_HOURS = re.compile(r"(?:2[4-9]|[3-9]\d|\d{3}):\d\d:00")
_CLIP_ID = re.compile(
    r"(.*?)(?:@([\d.]+)-([\d.]+|end))?(?:@individual=(.+?))?(?:#(\d+,\d+,\d+,\d+))?", re.DOTALL
)
_BOX = re.compile(r"[(\[]? ?" + r"(?: ?[,;] ?| )".join([r"(\d{1,9})(?:\.0*)?"] * 4) + r" ?[)\]]?")


def normalize_text(text: str) -> str:
    """Collapse and strip whitespace, remove zero-width characters, and normalize to NFC."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", re.sub("[\u200b\ufeff\u200e\u200f]", "", text))
    return " ".join(text.split())


def normalize_heading(text: str) -> str:
    """Return `text` in lower case, without spaces or punctuation: `Start (s)` is `starts`."""
    return re.sub(r"[\W_]", "", text.lower())


def quote_text(text: str, max_length: int = 160) -> str:
    """Quote user input for a message, on one line and truncated to `max_length`."""
    printable = "".join(c if c.isprintable() else " " for c in text[:max_length])
    return f'"{printable}{"..." if len(text) > max_length else ""}"'


def normalize_number(text: str) -> str:
    """Return `text` with an ASCII minus sign, a decimal point and no thousands separators."""
    text = text.replace("\u2212", "-")
    thousands = _THOUSANDS.fullmatch(text.removeprefix("-"))
    # A single point or comma is a decimal separator.
    if thousands and (thousands[1] not in ".," or sum(map(text.count, ".,")) > 1):
        text = text.replace(thousands[1], "")
    return text.replace(",", ".")


def parse_time(text: str, limit: float = MAX_SECONDS) -> float:
    """Parse `83.5`, `83,5`, `1:23.5` or `0:01:23.5` as seconds."""
    normalized = normalize_number(normalize_text(text[:60]).lower())
    if match := _SECONDS.fullmatch(normalized):
        seconds = float(match[1])
    elif match := _TIMECODE.fullmatch(normalized):
        seconds = int(match[1] or 0) * 3600 + int(match[2]) * 60 + float(match[3])
    else:
        raise VidriftError(
            f"{quote_text(text)} is not a time. Use seconds (83.5), mm:ss (1:23.5) or hh:mm:ss."
        )
    if seconds > limit:
        raise VidriftError(f"{quote_text(text)} exceeds the limit of {MAX_SECONDS:,.0f} seconds.")
    return round(seconds, 6)


def parse_frame_number(text: str) -> int:
    """Parse `1200`, `1200.0` or `1,200`."""
    if _SCIENTIFIC.fullmatch(text) and float(text).is_integer():  # as numpy.savetxt writes
        return int(float(text))
    if not (match := _FRAME_NUMBER.fullmatch(normalize_text(text))):
        raise VidriftError(f"{quote_text(text)} is not a frame number. Use an integer from 0.")
    return int(re.sub(r"\D", "", match[1]))


class DecimalFormat:
    """The decimal separators that a column's unambiguous cells use."""

    def __init__(self, cells: Iterable[str], delimiter: str) -> None:
        unambiguous = (cell for cell in cells if not _AMBIGUOUS_NUMBER.fullmatch(cell.lstrip("+-")))
        separators = {match[1] for match in map(_DECIMALS.search, unambiguous) if match}
        # Spreadsheets delimit cells with semicolons in locales that use a decimal comma.
        self._separators = separators or ({".", ","} if delimiter == ";" else {"."})

    def check_ambiguity(self, cell: str) -> None:
        """Raise an error if the cell's separator could be a thousands separator."""
        ambiguous = _AMBIGUOUS_NUMBER.fullmatch(cell)
        if ambiguous and ambiguous[1] not in self._separators:
            integer, fraction = cell.split(ambiguous[1])
            raise VidriftError(
                f"{quote_text(cell)} could be {integer}{fraction} or {integer}.{fraction}0. "
                "Replace it with one of these values."
            )


class TimeColumnParser:
    """Parses the time cells of one table, using all of them to disambiguate each."""

    def __init__(self, cells: Iterable[str], delimiter: str) -> None:
        distinct = set(cells)
        self._decimal_format = DecimalFormat(distinct, delimiter)
        self._has_mm_ss = any(cell.count(":") == 1 for cell in distinct)

    def parse(self, cell: str, seconds_per_unit: float = 1, limit: float = MAX_SECONDS) -> float:
        """Return seconds. `seconds_per_unit` does not apply to a timecode."""
        self._decimal_format.check_ambiguity(cell)
        if self._has_mm_ss and _OVER_24_HOURS.fullmatch(cell):
            raise VidriftError(
                f"{quote_text(cell)} may be {cell[:-3]} (mm:ss) that a spreadsheet converted to "
                "hours. Write all times as seconds, or all as hh:mm:ss."
            )
        scale = 1 if ":" in cell else seconds_per_unit
        return round(parse_time(cell, limit / scale) * scale, 6)


def is_number(text: str) -> bool:
    """Whether `text` is one number, with a decimal point or a decimal comma."""
    return bool(_NUMBER.fullmatch(normalize_number(text)))


def is_crop(text: str) -> bool:
    return bool(_BOX.fullmatch(normalize_text(text)))


def parse_crop(text: str) -> Box:
    """Parse a crop box.

    Args:
        text: `X,Y,W,H` in pixels, separated by commas, semicolons or spaces.

    Returns:
        (x, y, width, height).

    Raises:
        VidriftError: If `text` is not four integers in range, or the box is empty.

    Example:
        >>> parse_crop("40,0,320,240")
        (40, 0, 320, 240)
    """
    match = _BOX.fullmatch(normalize_text(text))
    x, y, width, height = map(int, match.groups()) if match else (0, 0, 0, 0)
    if not (width and height) or max(x, y, width, height) > MAX_PIXELS:
        raise VidriftError(
            f"{quote_text(text)} is not a crop box. Use X,Y,W,H in pixels, as integers up to "
            f"{MAX_PIXELS:,} with W and H above 0, such as 40,0,320,240."
        )
    return x, y, width, height


@lru_cache(maxsize=256)
def parse_split(text: str) -> str | None:
    """Return the split that an alias such as `Training set` or `dev` names, if any."""
    return SPLIT_ALIASES.get(re.sub(r"[\s_-]|(?:set|data)$", "", text.lower()))


def format_seconds(seconds: float) -> str:
    return f"{seconds:.6f}".rstrip("0").rstrip(".")


def make_clip_id(
    path: str,
    start: float | None = None,
    end: float | None = None,
    crop: Box | None = None,
    individual: str | None = None,
) -> str:
    """Build the id of a clip.

    Args:
        path: The video's path, relative to the source.
        start: The start of the interval in seconds.
        end: The end of the interval in seconds.
        crop: The crop box of the clip's row.
        individual: The individual, if the video has several.

    Returns:
        `path`, followed by the interval, the individual and the crop box if they are given.

    Example:
        >>> make_clip_id("a.mp4", 2, None), make_clip_id("a.mp4", 2, 4.5, (0, 0, 320, 240))
        ('a.mp4@2-end', 'a.mp4@2-4.5#0,0,320,240')
    """
    if start is not None or end is not None:
        path += f"@{format_seconds(start or 0)}-{'end' if end is None else format_seconds(end)}"
    if individual is not None:
        path += f"@individual={individual}"
    return path if crop is None else f"{path}#{','.join(map(str, crop))}"


def parse_clip_id(clip_id: str) -> tuple[str, float | None, float | None, Box | None, str | None]:
    """Return the arguments from which `make_clip_id` builds `clip_id`."""
    match = _CLIP_ID.fullmatch(clip_id)
    assert match is not None
    start, end = (None if text in (None, "end") else parse_time(text) for text in match.group(2, 3))
    return match[1], start, end, parse_crop(match[5]) if match[5] else None, match[4]
