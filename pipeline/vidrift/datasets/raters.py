"""Selection of one rater per video, so that independent labels are never combined."""

from collections import defaultdict

from vidrift.datasets.class_names import fold_name
from vidrift.datasets.overrides import format_override
from vidrift.datasets.rows import LabelRow, ReadContext
from vidrift.datasets.values import quote_text
from vidrift.errors import VidriftError, format_list, format_suggestion


def select_raters(rows: list[LabelRow], context: ReadContext) -> list[LabelRow]:
    """Keep each video's only rater or else the first of its raters that `columns` names.

    A row without a rater belongs to its video's only rater, and is an error among several.
    """
    raters_by_video: defaultdict[str, dict[str, LabelRow]] = defaultdict(dict)
    for row in rows:
        if row.rater:
            raters_by_video[row.video].setdefault(row.rater, row)
    names = list(dict.fromkeys(name for raters in raters_by_video.values() for name in raters))
    requested = _resolve_names(names, context)
    selected: dict[str, str | None] = {}
    for video, raters in raters_by_video.items():
        if len(raters) > 1:
            selected[video] = next((name for name in requested if name in raters), None)
            if selected[video] is None:
                last_row = list(raters.values())[-1]
                context.errors.add(last_row.location, _format_conflict(video, raters), "raters")
    kept = []
    for row in rows:
        if row.video not in selected or (row.rater and row.rater == selected[row.video]):
            kept.append(row)
        elif row.rater:
            context.summary.add_ignored("raters", quote_text(row.rater))
        else:
            message = f"{quote_text(row.video)} has several raters, but this row has none. Add one."
            context.errors.add(row.location, message, "raters")
    context.summary.add_used("raters", *map(quote_text, {r.rater: 0 for r in kept if r.rater}))
    return kept


def _resolve_names(names: list[str], context: ReadContext) -> list[str]:
    """Return the `names` that the "rater" key selects, in the order of the `columns` argument."""
    names_by_key = {fold_name(name): name for name in names}
    resolved = []
    for value in context.overrides.list_values("rater"):
        if name := names_by_key.get(fold_name(value)):
            context.overrides.mark_applied("rater", value)
            resolved.append(name)
        elif names and not context.overrides.is_applied("rater", value):
            raise VidriftError(
                f"{format_override('rater', value)} is not a rater in {context.source}."
                f"{format_suggestion(value, names)} It has {_format_names(names)}."
            )
    return resolved


def _format_names(names: list[str]) -> str:
    return format_list(list(map(quote_text, names)), 10)


def _format_conflict(video: str, raters: dict[str, LabelRow]) -> str:
    names = list(raters)
    return (
        f"{quote_text(video)} has {len(names)} raters: {_format_names(names)}. Select one, as in "
        f"{format_override('rater', names[0])}. If each labelled another part of the video, give "
        "them one name."
    )
