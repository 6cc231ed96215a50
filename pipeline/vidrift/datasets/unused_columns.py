"""Detection of unused columns that could supply a role that a table lacks.

Ignoring such a column would silently label whole videos or leak groups, so it is an error.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection
from difflib import get_close_matches
from itertools import islice
from operator import attrgetter

from vidrift.datasets.columns import ColumnMapping
from vidrift.datasets.headings import (
    FRAME_ROLES,
    INDIVIDUALS,
    ROLE_ALIASES,
    TIME_ROLES,
    parse_heading,
    split_words,
)
from vidrift.datasets.label_file import Record
from vidrift.datasets.overlaps import find_overlap
from vidrift.datasets.overrides import format_override
from vidrift.datasets.rows import LabelRow, ReadContext
from vidrift.datasets.scan import is_video, strip_video_extension
from vidrift.datasets.values import (
    LABEL_SOURCES,
    NULLS,
    is_crop,
    is_number,
    normalize_heading,
    parse_split,
    quote_text,
)
from vidrift.errors import VidriftError

SAMPLE_SIZE = 200  # distinct values per column
MAX_IDENTIFIER_WORDS = 3

# A heading with one of these words describes a clip, unless it also has a word of a role.
_METADATA_WORDS = re.compile(
    r"(note|comment|remark|description|desc|caption|title|text|narration|transcript|summary|memo"
    r"|annotator|annotated|annotation|labell?er|labell?ed|rater|coder|observer|scorer|reviewer"
    r"|reviewed|author|verified|checked|status|flag|quality|difficulty|confidence|conf|score"
    r"|probability|prob|rating|weight|age|sex|gender|date|day|month|year|created|updated|modified"
    r"|lead|fps|rate|framerate|width|height|resolution|size|byte|codec|format|bitrate|length|count"
    r"|total|num|camera|cam|view|angle|weather|lighting|light|temperature|licen[cs]e|cc|url|link"
    r"|hash|md|checksum|uuid|version|unnamed|row|extra|misc|info|color|colour|language|location"
    r"|scene|setting|environment|condition|treatment|specie|strain|genotype|device|recorded)s?"
)
_REMARK_WORDS = re.compile(r"(note|comment|remark|date|url|link|hash|checksum|source)s?")
_METADATA_NAMES = ("source", "duration", "offset", "frames", "nframes", "seconds", "index", "idx")
_LABEL_WORDS = {"label", "class", "category", "verb", "noun", *ROLE_ALIASES["label"].split()}
_START_WORDS = {"start", "begin", "onset", "first", "from", "in"}
_END_WORDS = {"end", "stop", "finish", "last", "to", "until", "out"}
_TIME_WORDS = {"time", "timestamp", "timecode", "t", "frame", "sec", "second", "ms", "offset"}
_SPLIT_WORDS = {"split", "fold", "train", "training", "test", "val", "validation", "holdout"}
_GROUP_WORDS = re.compile(rf"(?:{INDIVIDUALS}|group|session|cohort|litter|cage|site)s?")
_NUMBER = r"\d[\d:;.,]*(?:e[-+]?\d+)? ?(?:m?s|secs?)?"
_TIME_VALUE = re.compile(_NUMBER)
_RANGE = re.compile(rf"[(\[]*{_NUMBER}(?: ?[-–] ?| to |, ){_NUMBER}[)\]]*|\[[\d.]+,[\d.]+\]")
_MEASUREMENT = re.compile(r"-?\d*[.,]\d*[1-9]\d*|yes|no|true|false", re.IGNORECASE)
_IDENTIFIER = re.compile(r"[^\W\d_]+[ _-]?\d+\w*")  # P03, mouse_2


class UnusedColumn:
    """The heading and the values of one column."""

    def __init__(self, name: str, cells: list[str]) -> None:
        self.name, self.cells, self.words = name, cells, set(split_words(name))
        self.values = list(islice((v for v in dict.fromkeys(cells) if v not in NULLS), SAMPLE_SIZE))
        self.role = heading.role if (heading := parse_heading(name)) else None
        self.names_group = any(map(_GROUP_WORDS.fullmatch, self.words))
        has_role_word = self.words & {"start", "begin", "onset", "end", "stop", "split", "fold"}
        self.is_metadata = not has_role_word and (
            any(map(_METADATA_WORDS.fullmatch, self.words))
            or "".join(split_words(name)) in _METADATA_NAMES
            or self.role in ("duration", "duration_frames")
        )
        self.is_row_index = name.startswith("#") and cells[:2] in (["0", "1"], ["1", "2"], ["0"])

    def has_mostly(self, predicate: Callable[[str], object]) -> bool:
        """Whether most distinct values match, so that one invalid cell does not hide the type."""
        return 2 * len(list(filter(predicate, self.values))) > len(self.values)


def is_remark(heading: str) -> bool:
    return any(map(_REMARK_WORDS.fullmatch, split_words(heading)))


def check_unused_columns(
    columns: ColumnMapping, records: list[Record], context: ReadContext, roles: Collection[str]
) -> None:
    """Raise an error that names each unused column that could have one of the missing `roles`."""
    if context.overrides.ignores_all_others:
        return
    unused = [
        UnusedColumn(columns.get_name(index), [cells[index] for _, cells in records])
        for index in columns.unused_indices
        if index not in columns.explicit
    ]
    missing = {role for role in roles if role not in columns.indices}
    if context.group_by is not None or "individual" in columns.indices:
        missing -= {"group"}
    missing -= set(TIME_ROLES) if columns.has_frames else set()
    path_index = columns.indices.get("path")
    paths = ["" if path_index is None else cells[path_index] for _, cells in records]
    filled = [column for column in unused if column.values and not column.is_row_index]
    candidates = _find_interval_columns(filled, columns) if "start" in roles else {}
    is_label_uncertain = columns.has_score_heading and columns.explicit.isdisjoint(
        columns.label_indices
    )
    for column in (column for column in filled if column.name not in candidates):
        is_text = not (column.is_metadata or column.has_mostly(is_number))
        column_roles = missing | {"label"} if is_label_uncertain and is_text else missing
        if role := _find_missing_role(column, column_roles, paths):
            candidates[column.name] = role
    if candidates:
        context.overrides.check_spelling(columns.header.cells, context.source)
        raise VidriftError(_format_candidates(columns, candidates))


def check_overlapping_events(
    columns: ColumnMapping, records: list[Record], rows: list[LabelRow], context: ReadContext
) -> None:
    """Raise an error if an unused column, with recurring values, separates overlapping events."""
    indices = [
        index
        for index in columns.unused_indices
        if index not in columns.explicit and not is_remark(columns.header.cells[index])
    ]
    if not indices or context.overrides.ignores_all_others:
        return
    pair = find_overlap(rows, attrgetter("location"), include_equal=False)
    if pair is None:
        return
    cells_by_location = dict(records)
    for index in indices:
        named = [row._replace(rater=cells_by_location[row.location][index]) for row in rows]
        values = {row.rater for row in named}
        is_recurring = "" not in values and len(values) <= max(2, len(rows) // 2)
        if is_recurring and not find_overlap(named, attrgetter("location"), include_equal=False):
            name = columns.get_name(index)
            raise VidriftError(
                f"{pair[1].location}: this event overlaps one of its class in row "
                f"{pair[0].location.row}, and column {quote_text(name)} distinguishes them. Pass "
                f"{format_override('individual', name)}, {format_override('rater', name)} or, to "
                f"merge such events, {format_override('ignore', name)}."
            )


def _find_interval_columns(unused: list[UnusedColumn], columns: ColumnMapping) -> dict[str, str]:
    """Return the probable role of each column that could bound an interval, by its name."""
    present = [role for role in (*TIME_ROLES, *FRAME_ROLES) if role in columns.indices]
    if len(present) > 1:
        return {}
    unknown = [c for c in unused if not c.is_metadata and c.role not in ("path", "label")]
    if ranges := [column for column in unknown if column.has_mostly(_RANGE.fullmatch)]:
        return {ranges[0].name: "interval"}
    numeric = [
        column
        for column in unknown
        if column.has_mostly(_TIME_VALUE.fullmatch)
        and not (column.names_group or column.words & {"id", *_LABEL_WORDS, *_SPLIT_WORDS})
    ]
    starts, ends = ([c for c in unknown if c.words & words] for words in (_START_WORDS, _END_WORDS))
    timed = [
        column
        for column in unknown
        if column.has_mostly(_TIME_VALUE.fullmatch)
        and (column in starts + ends or column.words & _TIME_WORDS or ":" in column.values[0])
    ]
    durations = [c for c in unused if c.role == "duration" or c.words == {"offset"}]
    if starts and ends:
        return {starts[0].name: "start", ends[0].name: "end"}
    if present:
        role = "end" if present[0].startswith("start") else "start"
        return {column.name: role for column in (timed or numeric)[:1]}
    if timed or len(numeric) + min(len(durations), 1) > 1:
        selected = timed if len(timed) > 1 else list(dict.fromkeys([*timed, *numeric]))
        return {
            column.name: "end" if column in ends or (index and column not in starts) else "start"
            for index, column in enumerate(selected[:2])
        }
    return {}


def _find_missing_role(column: UnusedColumn, missing: set[str], paths: list[str]) -> str | None:
    if column.has_mostly(is_video) and not any(map(is_video, paths[:SAMPLE_SIZE])):
        is_secondary = "path" not in missing and (column.role == "path" or column.is_metadata)
        return None if is_secondary else "path"
    if "split" in missing and column.has_mostly(parse_split):
        return "split"
    if "crop" in missing and column.has_mostly(is_crop):
        return "crop"
    sources = {value.lower() for value in column.values}
    is_source = sources <= set(LABEL_SOURCES) and sources != {"manual"}
    if "source" in missing and is_source and not column.is_metadata:
        return "source"
    names = missing & ROLE_ALIASES.keys() - {"source", "duration", "rater"}
    if similar := get_close_matches(normalize_heading(column.name), names, n=1, cutoff=0.8):
        return similar[0]
    is_label_like = (
        "annotation" in column.words
        or column.role == "label"
        or not (column.has_mostly(_TIME_VALUE.fullmatch) or is_remark(column.name))
    )
    if "label" in missing and column.is_metadata and is_label_like:
        return "label"
    if column.is_metadata and not (column.names_group and column.words & {"id", "num"}):
        return None
    if "path" in missing and not column.names_group and column.role is None:
        return "path"
    if "split" in missing and column.words & _SPLIT_WORDS:
        return "split"
    if "label" in missing and column.role != "path" and not column.names_group:
        return "label"
    return "group" if "group" in missing and _is_possible_group(column, paths) else None


def _is_possible_group(column: UnusedColumn, paths: list[str]) -> bool:
    """Whether the values identify individuals, or connect several videos."""
    if column.words & _LABEL_WORDS or column.has_mostly(_MEASUREMENT.fullmatch):
        return False
    pairs = [pair for pair in zip(column.cells, paths, strict=True) if pair[0] not in NULLS]
    is_text = column.has_mostly(lambda value: len(value.split()) > MAX_IDENTIFIER_WORDS)
    if is_text or (2 * len(pairs) <= len(paths) and not column.names_group):
        return False
    if all(_get_stem(value) == _get_stem(path) for value, path in pairs):
        return False
    if column.names_group or (column.role != "path" and column.has_mostly(_IDENTIFIER.fullmatch)):
        return True
    videos = defaultdict(set)
    for value, path in pairs:
        videos[value].add(path)
    return len(videos) > 1 and any(len(items) > 1 for items in videos.values())


def _get_stem(path: str) -> str:
    return strip_video_extension(path.replace("\\", "/").rpartition("/")[2])


def _format_candidates(columns: ColumnMapping, candidates: dict[str, str]) -> str:
    lines = []
    for name, role in islice(candidates.items(), 8):
        if role == "interval":
            remedy = 'It seems to contain intervals: divide it into "start" and "end" columns'
        else:
            remedy = f'Did you mean "{role}"? Pass {format_override(role, name)}'
        ignore = format_override("ignore", name)
        lines.append(f"unknown column {quote_text(name)}. {remedy}, or pass {ignore}.")
    if len(candidates) > 1:
        ignore = format_override("ignore", "*")
        lines.insert(
            0, f"{len(candidates):,} columns could change the result ({ignore} skips all)."
        )
    return f"{columns.header.location}: " + "\n  ".join(lines)
