"""Applies a design to recordings: joins the files of one session on one clock."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vidrift.analysis.design import DesignRow
from vidrift.analysis.keys import RecordingKey, RecordingSet
from vidrift.analysis.recording import Recording, merge_recordings
from vidrift.datasets.rows import ErrorCollector
from vidrift.datasets.values import quote_text
from vidrift.errors import VidriftError, format_list

CUT_TOLERANCE_SECONDS = 1.0  # cameras record a file's start to the second


class Session(NamedTuple):
    """One continuous recording of an individual."""

    individual: str
    condition: str
    path: str  # of each file, separated by semicolons
    extras: dict[str, str]  # the design's other columns
    recording: Recording


class DesignFile(NamedTuple):
    row: DesignRow
    key: RecordingKey  # in the events


def match_design(rows: Sequence[DesignRow], recordings: RecordingSet) -> list[DesignFile]:
    """Return the recordings of each row. A row without an individual may have several."""
    errors, rows_by_key = ErrorCollector(), dict[RecordingKey, DesignRow]()
    for row in rows:
        with errors.catch(row.location):
            if not (keys := recordings.match_keys(row.key)):
                raise VidriftError(
                    f"{recordings.format_missing(row.key)} Correct or delete the row. If it was "
                    'scored and has no events, give it a "background" row there.'
                )
            if len(keys) > 1 and row.key.individual:
                raise VidriftError(
                    f"{quote_text(row.key.individual)} could be {format_list(keys)}. Give the "
                    'row a "crop".'
                )
            for key in keys:
                if (other := rows_by_key.setdefault(key, row)) is not row:
                    raise VidriftError(
                        f"row {other.location.row} also refers to {quote_text(str(key))}. Delete "
                        "one. For several arenas in one video, predict each with its crop box."
                    )
    errors.raise_if_any()
    return [DesignFile(row, key) for key, row in rows_by_key.items()]


def make_sessions(files: Sequence[DesignFile], recordings: RecordingSet) -> list[Session]:
    """Return the sessions, in the order of the design."""
    by_unit = defaultdict(list)
    for row, key in files:
        individual = row.key.individual or key.individual or str(key)
        by_unit[individual, row.condition].append(DesignFile(row, key))
    return [
        Session(
            individual,
            condition,
            "; ".join(str(file.key._replace(individual=None)) for file in parts),
            _merge_extras([file.row for file in parts]),
            _join_files(parts, recordings),
        )
        for (individual, condition), unit_files in by_unit.items()
        for parts in _iter_session_files(unit_files)
    ]


def _iter_session_files(files: list[DesignFile]) -> Iterator[list[DesignFile]]:
    """Files are one session if each has its own `start`, or if their other columns are equal."""
    if len({file.row.start for file in files} - {None}) == len(files):
        yield files
        return
    sessions = defaultdict(list)
    for file in files:
        sessions[file.row.extras if file.row.key.individual else file.key].append(file)
    yield from sessions.values()


def _merge_extras(rows: Sequence[DesignRow]) -> dict[str, str]:
    values = defaultdict(list)
    for heading, value in dict.fromkeys(pair for row in rows for pair in row.extras):
        values[heading].append(value)
    return {heading: "; ".join(filter(None, items)) for heading, items in values.items()}


def _join_files(files: Sequence[DesignFile], recordings: RecordingSet) -> Recording:
    """A file without a `start` follows the previous row's. Time before 0 is dropped."""
    starts: list[float] = []
    next_start = 0.0
    for row, key in files:
        starts.append(next_start if row.start is None else row.start)
        next_start = starts[-1] + recordings[key].end
    origin = min(starts) if any(file.row.is_wall_clock for file in files) else 0.0
    order = sorted(range(len(files)), key=starts.__getitem__)
    parts = []
    for index, following in zip(order, [*order[1:], None], strict=True):
        recording = recordings[files[index].key]
        recording = recording.clip(0, recording.end)
        gap = math.inf if following is None else starts[following] - starts[index] - recording.end
        if following is not None and gap <= -CUT_TOLERANCE_SECONDS:
            raise VidriftError(
                f"{files[following].row.location}: the file starts {-gap:,.1f} s before "
                f'{quote_text(str(files[index].key))} ends. Correct its "start". If it is another '
                'session, leave "start" empty and add a column that differs, such as "day".'
            )
        if abs(gap) < CUT_TOLERANCE_SECONDS:
            recording = recording.move_end(recording.end + gap)
        parts.append(recording.shift(starts[index] - origin))
    return merge_recordings(parts).clip(0, math.inf)


def join_sessions(sessions: Sequence[Session]) -> Recording:
    """Return the sessions one after another, with gaps that keep their bouts separate."""
    parts: list[Recording] = []
    for session in sessions:
        parts.append(session.recording.shift(parts[-1].end + 1e-3 if parts else 0))
    return merge_recordings(parts)
