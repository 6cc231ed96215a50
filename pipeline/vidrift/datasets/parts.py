"""Videos with labels from several files or observations, which are either parts or raters."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import combinations, groupby
from operator import itemgetter
from pathlib import Path

from vidrift.datasets.overlaps import find_overlap, get_span, is_event
from vidrift.datasets.rows import LabelRow, SourceLocation
from vidrift.datasets.values import UNWATCHED, quote_text
from vidrift.errors import format_list
from vidrift.recipe import Span

logger = logging.getLogger(__name__)

PART_OVERLAP_SECONDS = 0.5  # consecutive CVAT jobs share 5 frames by default

Parts = dict[SourceLocation, list[LabelRow]]  # by file and observation


def _iter_divided_recordings(rows: list[LabelRow]) -> Iterator[Parts]:
    """Yield the rows of each recording that occurs in several files or observations."""
    recordings: defaultdict[tuple, Parts] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        recordings[row.video, row.crop][_get_part_key(row)].append(row)
    return (parts for parts in recordings.values() if len(parts) > 1)


def _get_part_key(row: LabelRow) -> SourceLocation:
    return row.part or SourceLocation(row.location.file)


def _list_rows(parts: Parts) -> list[LabelRow]:
    return [row for rows in parts.values() for row in rows]


def infer_raters(rows: list[LabelRow]) -> list[LabelRow]:
    """Where files or observations label the same time of a video, each is a rater."""
    raters: dict[tuple[object, ...], str] = {}
    for parts in _iter_divided_recordings(rows):
        items = _list_rows(parts)
        if len({row.rater for row in items} - {None}) > 1:
            continue
        names = _get_part_names(list(parts))
        if _has_repeated_time(parts):
            raters |= {(items[0].video, items[0].crop, key): name for key, name in names.items()}
        elif all(row.part and row.labels != (UNWATCHED,) for row in items) and any(
            _have_common_individuals(*pair) for pair in combinations(parts.values(), 2)
        ):
            logger.warning(
                f"{quote_text(items[0].video)}: {format_list([*map(quote_text, names.values())])} "
                "label different times, and are combined. If they are raters, ignore all but one."
            )
    if not raters:
        return rows
    return [
        row._replace(rater=raters.get((row.video, row.crop, _get_part_key(row)), row.rater))
        for row in rows
    ]


def _has_repeated_time(parts: Parts) -> bool:
    """An observation has all events of its time. Other files may each have some of the classes."""
    is_one_rater = all(row.rater for row in _list_rows(parts))
    observations = [rows for rows in parts.values() if rows[0].part and not is_one_rater]
    for first, second in combinations(observations, 2):
        starts, ends = zip(_get_extent(first), _get_extent(second), strict=True)
        if min(ends) - max(starts) > PART_OVERLAP_SECONDS and _have_common_individuals(
            first, second
        ):
            return True
    if len(observations) == len(parts):
        return False
    anonymous = [row._replace(rater=None) for row in _list_rows(parts)]
    overlap = find_overlap(anonymous, _get_part_key, include_equal=False)
    return overlap is not None and overlap[0].split == overlap[1].split


def _get_extent(rows: list[LabelRow]) -> Span:
    """Return the start of the first event and the end of the last."""
    spans = [get_span(row) for row in rows if is_event(row)] or [(0.0, 0.0)]
    return min(start for start, _ in spans), max(end for _, end in spans)


def _have_common_individuals(first: list[LabelRow], second: list[LabelRow]) -> bool:
    """Events without any individual may describe every one."""
    names = [{row.individual for row in rows if row.individual} for rows in (first, second)]
    return not all(names) or not names[0].isdisjoint(names[1])


def _get_part_names(keys: list[SourceLocation]) -> dict[SourceLocation, str]:
    """Return the shortest kind of name that distinguishes the parts."""
    paths = [Path(key.file).absolute() for key in keys]
    candidates = [
        [path.stem for path in paths],
        [key.section for key in keys],
        [path.parent.name for path in paths],
    ]
    unique = (names for names in candidates if all(names) and len(set(names)) == len(keys))
    return dict(zip(keys, next(unique, map(str, keys)), strict=True))


def combine_unwatched_time(rows: list[LabelRow]) -> list[LabelRow]:
    """If a video was labelled in parts, only the time that no part covers is unwatched."""
    replaced: set[int] = set()
    combined = []
    for parts in _iter_divided_recordings(rows):
        unwatched = {
            key: [row for row in items if row.labels == (UNWATCHED,)]
            for key, items in parts.items()
        }
        keys = [key for key, items in parts.items() if items[0].part]
        keys = keys if len(keys) > 1 else _find_complementary_tables(parts, unwatched)
        if items := [row for key in keys for row in unwatched[key]]:
            replaced.update(map(id, items))
            combined += [
                items[0]._replace(start=start, end=None if end == math.inf else end)
                for start, end in _intersect_spans([map(get_span, unwatched[key]) for key in keys])
            ]
    return [row for row in rows if id(row) not in replaced] + combined


def _find_complementary_tables(parts: Parts, unwatched: Parts) -> list[SourceLocation]:
    """Return the files with unwatched rows, if each has events in the others' unwatched time."""
    keys = [key for key in parts if unwatched[key]]
    for key in keys:
        start, end = _get_extent(parts[key])
        others = (get_span(row) for other in keys if other != key for row in unwatched[other])
        if start == end or not any(low < (start + end) / 2 < high for low, high in others):
            return []
    return keys


def _intersect_spans(span_lists: list[Iterable[Span]]) -> Iterator[Span]:
    """Yield the time that a span of every list contains."""
    edges = sorted(
        (time, index, change)
        for index, spans in enumerate(span_lists)
        for span in spans
        for time, change in zip(span, (1, -1), strict=True)
    )
    depths, start = Counter[int](), None
    for time, changes in groupby(edges, key=itemgetter(0)):
        for _, index, change in changes:
            depths[index] += change
        is_inside = len(+depths) == len(span_lists)
        if is_inside and start is None:
            start = time
        elif not is_inside and start is not None:
            yield start, time
            start = None
