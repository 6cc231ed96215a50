"""Selection of one rater per recording, so that independent labels are not combined."""

import logging
from collections import defaultdict
from fnmatch import fnmatchcase

from vidrift.datasets.class_names import fold_name
from vidrift.datasets.overrides import format_override
from vidrift.datasets.rows import LabelRow, ReadContext
from vidrift.datasets.values import UNWATCHED, quote_text
from vidrift.errors import VidriftError, format_list, format_suggestion

logger = logging.getLogger(__name__)

ERROR_KIND = "several raters"


def select_raters(rows: list[LabelRow], context: ReadContext) -> list[LabelRow]:
    """Keep each recording's only rater or, with "rater" values in `columns`, the first match.

    The raters that one value with a `*` matches are combined. A row without a rater belongs to its
    recording's only rater.
    """
    recordings: defaultdict[tuple, dict[str, LabelRow]] = defaultdict(dict)
    for row in rows:
        if row.rater:
            recordings[row.video, row.crop].setdefault(row.rater, row)
    names = list(dict.fromkeys(name for raters in recordings.values() for name in raters))
    matches = _match_names(names, context)
    selected: dict[tuple, set[str]] = {}
    for key, raters in recordings.items():
        candidates = (match & raters.keys() for match in matches or [set(raters)])
        selected[key] = next(filter(None, candidates), set())
        if len(raters) > 1 and not matches:
            location = list(raters.values())[-1].location
            context.errors.add(location, _format_conflict(key[0], list(raters)), ERROR_KIND)
    if skipped := [video for (video, _), raters in selected.items() if not raters]:
        logger.warning(
            f"{context.source}: skipped {len(skipped):,} video(s) that only other raters labelled: "
            f"{format_list(skipped)}. To read them, select several raters, in order of priority."
        )
    used = set().union(*selected.values())
    context.summary.add_used("raters", *(quote_text(name) for name in names if name in used))
    context.summary.add_ignored("raters", *(quote_text(name) for name in names if name not in used))
    kept = []
    for row in rows:
        key = row.video, row.crop
        if key not in recordings:
            kept.append(row)
        elif row.rater in selected[key]:
            kept.append(row if len(selected[key]) == 1 else row._replace(rater=None))
        elif row.rater is None and selected[key]:
            if len(selected[key]) < len(recordings[key]) and row.labels != (UNWATCHED,):
                message = f"{quote_text(row.video)} has several raters. Enter this row's rater."
                context.errors.add(row.location, message, ERROR_KIND)
            kept.append(row)
    return kept


def _match_names(names: list[str], context: ReadContext) -> list[set[str]]:
    """Return the `names` that each "rater" value in `columns` matches. A heading matches none."""
    matches = []
    for value in context.overrides.list_values("rater"):
        pattern = fold_name(value).replace("[", "[[]")
        if matched := {name for name in names if fnmatchcase(fold_name(name), pattern)}:
            matches.append(matched)
        if matched or value == "*":
            context.overrides.mark_applied("rater", value)
        elif names and not context.overrides.is_applied("rater", value):
            raise VidriftError(
                f"{format_override('rater', value)} is not a rater in {context.source}."
                f"{format_suggestion(value, names)} It has {_format_names(names)}."
            )
    return matches


def _format_names(names: list[str]) -> str:
    return format_list(list(map(quote_text, names)), 10)


def _format_conflict(video: str, names: list[str]) -> str:
    return (
        f"{quote_text(video)} has {len(names)} raters: {_format_names(names)}. Select one, as in "
        f"{format_override('rater', names[0])}. If they labelled different times, classes or "
        f"individuals, combine them with {format_override('rater', '*')}."
    )
