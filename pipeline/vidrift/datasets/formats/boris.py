"""BORIS's projects and exports. Each state event becomes an interval of its media file."""

import logging
import math
from collections import Counter
from collections.abc import Iterator

from vidrift.datasets.formats import boris_export, boris_project
from vidrift.datasets.formats.boris_project import Event
from vidrift.datasets.headings import parse_heading
from vidrift.datasets.label_file import LabelFile
from vidrift.datasets.rows import LabelRow, ReadContext, SourceLocation, TimeUnit
from vidrift.datasets.values import (
    MAX_SECONDS,
    NULLS,
    UNWATCHED,
    normalize_heading,
    normalize_text,
    parse_split,
    quote_text,
)
from vidrift.errors import VidriftError, format_list

logger = logging.getLogger(__name__)

NO_SUBJECT = "No focal subject"


def is_boris_file(file: LabelFile) -> bool:
    return bool(boris_project.is_project(file) or boris_export.find_header(file))


def read_rows(files: list[LabelFile], context: ReadContext) -> Iterator[LabelRow]:
    events: list[Event] = []
    for file in files:
        if header := boris_export.find_header(file):
            events += boris_export.read_events(header, context)
        else:
            events += boris_project.read_events(file, context)
    headings = _assign_fields(events, context)
    point_counts = Counter[str]()
    for event in events:
        values = {
            role: [normalize_text(event.fields[name]) for name in names if name in event.fields]
            for role, names in headings.items()
        }
        if event.stop is None:
            point_counts.update(values["label"][:1])
            continue
        with context.errors.catch(event.location):
            yield from _convert_to_media_time(event, _make_row(event, values, context))
    if point_counts:
        logger.warning(
            f"Skipped {point_counts.total():,} point events ({format_list(sorted(point_counts))}), "
            "which have no duration. To train on such a behaviour, code it as a state event."
        )


def _assign_fields(events: list[Event], context: ReadContext) -> dict[str, list[str]]:
    """Return the headings for each role. The group and the split have no default."""
    names = list(dict.fromkeys(name for event in events for name in event.fields))
    headings = {
        role: [names[index] for index in context.overrides.find_indices(role, names)]
        for role in ("label", "group", "split", "individual", "rater", "ignore")
    }
    ignored = headings.pop("ignore")
    filled = {name for event in events for name, cell in event.fields.items() if cell not in NULLS}
    available = [name for name in names if name in filled and name not in ignored]
    defaults = {
        "label": [name for name in names if normalize_heading(name) == "behavior"],
        "individual": [name for name in available if normalize_heading(name) == "subject"],
        "rater": [
            n for n in available if (heading := parse_heading(n)) and heading.role == "rater"
        ],
    }
    headings |= {role: selected for role, selected in defaults.items() if not headings[role]}
    for role, selected in headings.items():
        context.summary.add_used("columns", *(f"{quote_text(n)} as {role}" for n in selected))
    used = {name for selected in headings.values() for name in selected}
    context.summary.add_ignored("columns", *(quote_text(n) for n in names if n in filled - used))
    return headings


def _make_row(event: Event, values: dict[str, list[str]], context: ReadContext) -> LabelRow:
    labels = (UNWATCHED,) if event.is_unwatched else tuple(filter(None, values["label"]))
    if not labels and not context.overrides.has_key("label"):
        raise VidriftError("the behaviour is empty. Enter it, or delete the row.")
    group, individual, rater = (
        next((name for name in values[role] if name not in (*NULLS, NO_SUBJECT)), None)
        for role in ("group", "individual", "rater")
    )
    split = parse_split(text := "".join(values["split"]))
    if split is None and context.overrides.has_key("split"):
        raise VidriftError(f"the split {quote_text(text)} is not train, val or test. Correct it.")
    observations = (v for k, v in event.fields.items() if normalize_heading(k) == "observationid")
    part = SourceLocation(event.location.file, 0, next(observations, event.location.section))
    return LabelRow(
        event.location,
        "",
        labels,
        group=group,
        split=split,
        individual=individual,
        rater=rater,
        part=part,
    )


def _convert_to_media_time(event: Event, row: LabelRow) -> Iterator[LabelRow]:
    """Yield one row for each media file that the event overlaps, in that file's time."""
    (videos, origins), start, stop = event.playlist, event.start, event.stop or 0
    if (lead := round(origins[0] - start, 6)) > 0:
        raise VidriftError(f"the event starts {lead:g} s before its video. Check the time offset.")
    if (start if event.is_unwatched else stop) - origins[-1] > MAX_SECONDS:
        raise VidriftError(
            f"the event ends over {MAX_SECONDS:,.0f} s into its video, so its time is probably a "
            f"date. {boris_export.PROJECT_REMEDY}, or correct the time offset."
        )
    start = max(start, origins[0])
    for video, low, high in zip(videos, origins, [*origins[1:], math.inf], strict=True):
        if low <= start < high or start < low < stop:
            begin, end = max(start, low) - low, min(stop, high) - low
            rounded_end = None if end == math.inf else round(end, 6)
            unit = TimeUnit.LIMIT_SECONDS if end == math.inf else TimeUnit.SECONDS
            yield row._replace(video=video, start=round(begin, 6), end=rounded_end, unit=unit)
