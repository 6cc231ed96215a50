"""BORIS's exports of aggregated events and of tabular events."""

import math
import re
from collections import defaultdict
from contextlib import suppress
from itertools import accumulate
from statistics import median

from vidrift.datasets.formats import boris_project
from vidrift.datasets.formats.boris_project import UNPAIRED_REMEDY, Event, Playlist
from vidrift.datasets.label_file import LabelFile, TableHeader
from vidrift.datasets.overrides import format_override
from vidrift.datasets.rows import ReadContext, SourceLocation
from vidrift.datasets.values import (
    NULLS,
    TimeColumnParser,
    normalize_text,
    parse_frame_number,
    parse_time,
    quote_text,
)
from vidrift.errors import VidriftError

# Version 8 and later; version 7's tabular events; version 7's aggregated events.
MEDIA_COLUMNS = ("mediafilename", "mediafilepath", "mediafile")
TIME_COLUMNS = ("time", "starts", "stops")
# The columns that determine an event's video and interval.
STRUCTURAL_COLUMNS = (
    *MEDIA_COLUMNS, *TIME_COLUMNS, "behaviortype", "status", "source", "timeoffsets",
    "mediadurations",
)  # fmt: skip
MAX_OBSERVATION_SECONDS = 2**31  # a time offset may be a date
FRAME_INDEX_TOLERANCE_SECONDS = 0.25
PROJECT_REMEDY = "Pass the .boris project file instead"

Fields = dict[str, str]  # the cells of one row, by normalized column name
Records = list[tuple[SourceLocation, Fields]]


def find_header(file: LabelFile) -> TableHeader | None:
    return (
        file.find_header("behavior", "behaviortype", "starts", "stops")
        or file.find_header("behavior", "behaviortype", "time")
        or file.find_header("behavior", "status", "time", "mediafilepath")
    )


def read_events(header: TableHeader, context: ReadContext) -> list[Event]:
    """Return the STATE and POINT rows, and the START rows paired with their STOP rows."""
    records = list(header.iter_dicts())
    time_cells = (row[name] for _, row in records for name in TIME_COLUMNS if name in row)
    times = TimeColumnParser(time_cells, header.delimiter)
    offsets = _find_time_offsets(header, records, context)
    _check_playlists(header, records)
    modifiers = [name for name in header.names if "modifier" in name]
    key_columns = ["observationid", "subject", "behavior", *modifiers]
    headings = dict(zip(header.names, header.cells, strict=True))
    context.summary.add_used(
        "columns", *(quote_text(headings[name]) for name in headings if name in STRUCTURAL_COLUMNS)
    )
    events, started = [], defaultdict[tuple[str, ...], list[Event]](list)
    for location, row in records:
        event_type = row.get("behaviortype", row.get("status", "")).upper()
        key = tuple(normalize_text(row.get(name, "")).lower() for name in key_columns)
        fields = {headings[n]: cell for n, cell in row.items() if n not in STRUCTURAL_COLUMNS}
        if row.get("observationtype", "").startswith(("Live", "From directories")):
            context.summary.add_ignored("observations without video", quote_text(key[0]))
            continue
        with context.errors.catch(location):
            if event_type == "POINT":
                events.append(Event(location, fields, Playlist([], []), 0, None))
                continue
            names = TIME_COLUMNS[1:] if event_type == "STATE" else TIME_COLUMNS[:1]
            if event_type not in ("STATE", "START", "STOP") or names[0] not in row:
                raise VidriftError(f"{quote_text(event_type)} is not STATE, POINT, START or STOP.")
            start, *stop = (_parse_signed_time(row[name], times) for name in names)
            if event_type != "STOP":
                offset = row.get("timeoffsets") or offsets[row.get("observationid", "")]
                playlist = _parse_playlist(row, _parse_signed_time(offset))
                event = Event(location, fields, playlist, start, stop[0] if stop else None)
                (events if stop else started[key]).append(event)
            elif started[key]:
                events.append(started[key].pop()._replace(stop=start))
            else:
                raise VidriftError(f"{quote_text(row['behavior'])} has no START. {UNPAIRED_REMEDY}")
    for event in (event for unpaired in started.values() for event in unpaired):
        behavior = quote_text(event.fields[headings["behavior"]])
        context.errors.add(event.location, f"{behavior} has no STOP. {UNPAIRED_REMEDY}")
    return sorted(events, key=lambda event: event.location)


def _parse_signed_time(text: str, times: TimeColumnParser | None = None) -> float:
    parse = times.parse if times else parse_time
    seconds = parse(text.removeprefix("-"), limit=MAX_OBSERVATION_SECONDS)
    return -seconds if text.startswith("-") else seconds


def _get_preamble(header: TableHeader) -> list[TableHeader]:
    """Version 7 writes the observation's metadata above the header of tabular events."""
    candidates = (row for row in header.file.header_candidates if row.delimiter == header.delimiter)
    return [row for row in candidates if row.location < header.location and len(row.cells) > 1]


def _find_time_offsets(
    header: TableHeader, records: Records, context: ReadContext
) -> dict[str, str]:
    """Return the time offset by observation id, for rows without one of their own."""
    observations = defaultdict(list)
    for _, row in records:
        observations[row.get("observationid", "")].append(row)
    metadata = {row.names[0]: row.cells[1] for row in _get_preamble(header)}
    if "timeoffsets" in (*header.names, *metadata):
        return dict.fromkeys(observations, metadata.get("timeoffsets") or "0")
    if (setting := context.overrides.get_number("time_offset")) is not None:
        return dict.fromkeys(observations, f"{setting:f}")
    directory = header.file.path.parent
    paths = sorted([*directory.glob("*.boris"), *directory.glob("*.boris.gz")])
    projects = list(map(LabelFile, paths))
    offsets = {}
    for name, rows in observations.items():
        offset = _find_project_offset(projects, name, context)
        if offset is None and _is_consistent_with_frame_indices(rows):
            offset = 0
        if offset is None and any(map(_get_videos, rows)):
            _report_unrecorded_offset(header, context)
        offsets[name] = f"{offset or 0:f}"
    return offsets


def _find_project_offset(
    projects: list[LabelFile], name: str, context: ReadContext
) -> float | None:
    offsets = {}
    for project in projects:
        with suppress(VidriftError):
            if (offset := boris_project.find_time_offset(project, name)) is not None:
                offsets[offset] = project.path.name
    if len(offsets) != 1:
        return None
    context.summary.add_used("time offsets", *offsets.values())
    return next(iter(offsets))


def _is_consistent_with_frame_indices(rows: list[Fields]) -> bool:
    """Whether the times equal those of the frame indices, which never include the offset."""
    differences = []
    for row in rows:
        with suppress(VidriftError, ZeroDivisionError):
            frame = parse_frame_number(row.get("imageindex", row.get("imageindexstart", "")))
            fps = parse_time(re.split("[;|]", row.get("fps", row.get("fpsframes", "")))[0])
            time = parse_time(row.get("time", row.get("starts", "")))
            differences.append(abs(time - frame / fps))
    return median(differences or [math.inf]) <= FRAME_INDEX_TOLERANCE_SECONDS


def _report_unrecorded_offset(header: TableHeader, context: ReadContext) -> None:
    cause = "this BORIS export does not record the time offset that its times may include"
    if "mediadurations" in header.names:
        raise VidriftError(
            f"{header.location}: {cause}. {PROJECT_REMEDY} or, if no observation has an offset, "
            f"pass {format_override('time_offset', 0)}."
        )
    # Exports before these columns were added have no other layout that records it.
    context.summary.add_used("time offset", f"0, assumed: {cause}, unlike the .boris project file")


def _check_playlists(header: TableHeader, records: Records) -> None:
    """Times continue across the files of a playlist, whose durations older versions omit."""
    has_playlist = sum(row.names[0] == "player1" for row in _get_preamble(header)) > 1
    first_videos: dict[str, str] = {}  # by observation
    for location, row in [] if "mediadurations" in header.names else records:
        if videos := _get_videos(row):
            first_video = first_videos.setdefault(row.get("observationid", ""), videos[0])
            if has_playlist or videos != [first_video]:
                raise VidriftError(
                    f"{location}: this observation plays several media files in sequence, and "
                    f"the export lacks their durations. {PROJECT_REMEDY}."
                )


def _get_videos(row: Fields) -> list[str]:
    """Return the first player's files. The media column is unreliable if there is an offset."""
    player = re.split(r"\||player #(?!1:)", row.get("source", ""))[0]
    names = (name.strip() for name in re.sub(r"^player #1:", "", player).split(";"))
    videos = [name for name in names if name not in NULLS]
    media = next((row[name] for name in MEDIA_COLUMNS if name in row), "")
    is_playlist = len(videos) > 1 and media != player.partition(":")[2].strip()
    return videos if is_playlist or normalize_text(media) in (*NULLS, "Not found") else [media]


def _parse_playlist(row: Fields, offset: float) -> Playlist:
    if not (videos := _get_videos(row)):
        raise VidriftError("the event has no media file. Export media observations only.")
    durations = row.get("mediadurations", "").split("|")[0].split(";")
    if len(durations) != len(videos):
        raise VidriftError(
            f'"Source" and "Media duration (s)" list different numbers of files. {PROJECT_REMEDY}.'
        )
    return Playlist(videos, list(accumulate(map(parse_time, durations[:-1]), initial=offset)))
