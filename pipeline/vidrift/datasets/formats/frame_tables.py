"""Tables with a row per frame or time step, as DeepEthogram and BORIS write them.

The labels are in one 0/1 column per class, or in one label column. Each run becomes an interval.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby, pairwise
from operator import attrgetter
from statistics import median

from vidrift.datasets.class_names import split_cells
from vidrift.datasets.columns import ColumnMapping
from vidrift.datasets.empty_cells import check_filled_names
from vidrift.datasets.formats.tables import (
    CLIP_ROLES,
    check_label_cell,
    get_default_video,
    parse_clip_fields,
)
from vidrift.datasets.headings import FRAME_ROLES, TIME_ROLES, get_seconds_per_unit
from vidrift.datasets.label_file import LabelFile, Record
from vidrift.datasets.overrides import ColumnOverrides, format_override
from vidrift.datasets.rows import LabelRow, ReadContext, TimeUnit
from vidrift.datasets.unused_columns import check_unused_columns, is_remark
from vidrift.datasets.values import (
    BACKGROUND,
    MISSING_VALUES,
    UNWATCHED,
    TimeColumnParser,
    normalize_text,
    parse_frame_number,
    parse_time,
    quote_text,
)
from vidrift.errors import VidriftError

MAX_HEADER_ROW = 10
MIN_ROW_COUNT = 3
MIN_ROW_COUNT_WITH_PATHS = 10  # fewer rows of a video, with a label each, are more probably events
ROW_INDEX_NAMES = ("", "unnamed0", "index")
MIN_REGULAR_FRACTION, STEP_TOLERANCE = 0.8, 0.4  # times may be rounded to 0.01 s
MAX_GAP_STEPS = 2.5  # a longer distance between two rows is unwatched
# DeepEthogram marks frames that were not labelled with -1.
BINARY_VALUES: dict[str, bool | None] = {
    **dict.fromkeys(("1", "1.0", "1,0", "1.00", f"{1:.18e}", "true", "True", "TRUE"), True),
    **dict.fromkeys(("-1", "-1.0", "-1,0", *MISSING_VALUES), None),
    **dict.fromkeys(("", "0", "0.0", "0,0", "0.00", f"{0:.18e}", "false", "False", "FALSE"), False),
}
_FILE_SUFFIX = re.compile(r"_(?:labels|predictions|No focal subject)$")


def find_columns(file: LabelFile, overrides: ColumnOverrides) -> ColumnMapping | None:
    """Map the header of a per-frame table. The "time" or "frame" role is the rows' position."""
    for header in file.header_candidates:
        if header.location.row > MAX_HEADER_ROW or len(header.cells) < 2:
            continue
        if not any(c not in BINARY_VALUES and re.search(r"[^\W\d]", c) for c in header.cells):
            continue
        columns = ColumnMapping(header, overrides)
        indices, sample = columns.indices, header.get_sample()
        if any(role in indices for role in (*TIME_ROLES, *FRAME_ROLES)):
            continue
        if not indices.keys() & {"frame", "path"} and header.names[0] in ROW_INDEX_NAMES:
            indices["frame"] = 0
        if "time" in indices and indices.get("frame") not in columns.explicit:
            indices.pop("frame", None)
        else:
            indices.pop("time", None)
        if len(sample) >= MIN_ROW_COUNT and _has_row_per_step(columns, sample):
            return columns
    return None


def _has_row_per_step(columns: ColumnMapping, sample: list[list[str]]) -> bool:
    indices = columns.indices
    position = indices.get("time", indices.get("frame"))
    if "path" in indices:
        first_video = sample[0][indices["path"]]
        sample = [cells for cells in sample if cells[indices["path"]] == first_video]
    named = [index for index in columns.unused_indices if columns.header.cells[index]]
    counts = {i: sum(bool(c[i]) and c[i] in BINARY_VALUES for c in sample) for i in named}
    binary = [
        index
        for index, count in counts.items()
        if count > MIN_REGULAR_FRACTION * sum(bool(cells[index]) for cells in sample)
    ]
    if position is None:
        return "path" not in indices and len(binary) == len(named) > 1
    has_paths = "path" in indices and bool(columns.label_indices)
    min_count, times = MIN_ROW_COUNT_WITH_PATHS if has_paths else MIN_ROW_COUNT, []
    for cells in sample:
        with suppress(VidriftError):  # reported when the rows are read
            times.append(parse_time(cells[position]))
    if len(times) < max(min_count, len(sample) / 2) or not (binary or columns.label_indices):
        return False
    steps = [b - a for a, b in pairwise(times)]
    # Irregular times with a label each are point events or change points, and not steps.
    step = median(steps)
    regular_count = sum(abs(value - step) <= STEP_TOLERANCE * step for value in steps)
    is_regular = regular_count >= MIN_REGULAR_FRACTION * len(steps)
    return step > 0 and (is_regular or not columns.label_indices)


def read_rows(files: list[LabelFile], context: ReadContext) -> Iterator[LabelRow]:
    labelled = {file.path for file in files if file.path.stem.endswith("_labels")}
    for file in files:
        name, suffix, _ = file.path.stem.rpartition("_predictions")
        if suffix and file.path.with_stem(f"{name}_labels") in labelled:
            context.summary.add_ignored("predictions for labelled videos", file.path.name)
            continue
        columns = find_columns(file, context.overrides)
        assert columns is not None
        records = columns.header.read_records()
        columns.validate(records, (*CLIP_ROLES, "label", "time", "frame"))
        labels = _read_labels(columns, records, context)
        columns.report(records, context)
        stem = _FILE_SUFFIX.sub("", file.video_name)
        video = None if "path" in columns.indices else get_default_video(file, context, stem)
        source = "accepted" if file.path.stem.endswith("_predictions") else None
        positions = _read_positions(columns, records, context)
        context.errors.raise_if_any()
        rows_by_clip = defaultdict(list)
        for record, position, names in zip(records, positions, labels, strict=True):
            with context.errors.catch(record[0]):
                row = parse_clip_fields(record, columns, video)
                row = row._replace(
                    labels=names, start=position, source=row.source or source, part=file.location
                )
                rows_by_clip[row.video, row.crop, row.group, row.individual, row.rater].append(row)
        check_filled_names([r for rows in rows_by_clip.values() for r in rows], columns, context)
        for rows in rows_by_clip.values():
            yield from _merge_steps(rows, columns, context)


def _read_labels(
    columns: ColumnMapping, records: list[Record], context: ReadContext
) -> list[tuple[str, ...]]:
    """Return each record's labels."""
    header, indices = columns.header, columns.label_indices
    values = {index: {cells[index] for _, cells in records} for index in range(len(header.cells))}
    are_binary = [values[index] <= BINARY_VALUES.keys() for index in indices]
    is_selection = context.overrides.has_key("label") and all(
        value in BINARY_VALUES or (any(are_binary) and value.isdecimal())
        for index in indices
        for value in values[index]
    )
    others = [
        index
        for index in columns.unused_indices
        if header.cells[index] and index not in columns.explicit and header.names[index] != "frame"
    ]
    # A class may be named like a label column, as in "action".
    has_classes = all(are_binary) and any(values[i] <= BINARY_VALUES.keys() for i in others)
    if indices and not (is_selection or has_classes):
        check_unused_columns(columns, records, context, ("group", "split"))
        cells = set().union(*(values[index] for index in indices))
        for index in indices:
            for cell in values[index]:
                with context.errors.catch(header.location):
                    check_label_cell(cell, header, index)
        names = split_cells(header.location.file, sorted(cells), columns.is_plural)
        return [tuple(name for i in indices for name in names[cells[i]]) for _, cells in records]
    for index in [] if is_selection else others:
        if invalid := sorted(values[index] - BINARY_VALUES.keys()):
            name = header.cells[index]
            if context.overrides.ignores_all_others or is_remark(name):
                continue
            raise VidriftError(
                f"{header.location}: this table has a row per frame and a 0/1 column per class, "
                f"but column {quote_text(name)} contains {quote_text(invalid[0])}. Pass "
                f"{format_override('ignore', name)}, or select the classes as in "
                f"{format_override('label', 'groom')}."
            )
        indices.append(index)
    classes = {index: normalize_text(header.cells[index]) for index in indices}
    return [_select_classes(cells, classes) for _, cells in records]


def _select_classes(cells: list[str], classes: dict[int, str]) -> tuple[str, ...]:
    states = [(name, BINARY_VALUES.get(cells[index], True)) for index, name in classes.items()]
    states = [(name, state) for name, state in states if name.lower() != BACKGROUND]
    if any(state is None for _, state in states):
        return (UNWATCHED,)
    return tuple(name for name, state in states if state)


def _read_positions(
    columns: ColumnMapping, records: list[Record], context: ReadContext
) -> list[float]:
    index = columns.indices.get("time", columns.indices.get("frame"))
    if index is None:
        return list(map(float, range(len(records))))
    times = TimeColumnParser((cells[index] for _, cells in records), columns.header.delimiter)
    scale, is_time = (
        get_seconds_per_unit(columns.header.cells[index], "time"),
        "time" in columns.indices,
    )
    positions = []
    for location, cells in records:
        with context.errors.catch(location):
            cell = cells[index]
            positions.append(times.parse(cell, scale) if is_time else parse_frame_number(cell))
    return positions


def _merge_steps(
    rows: list[LabelRow], columns: ColumnMapping, context: ReadContext
) -> Iterator[LabelRow]:
    """Yield the runs of one video's `rows`, each of which lasts until the next row."""
    is_time, starts = "time" in columns.indices, [row.start or 0 for row in rows]
    if not is_time and starts[0] == 1:
        context.summary.add_used("frame numbers", "counted from 1")
        starts = [start - 1 for start in starts]
    distances = [b - a for a, b in pairwise(starts)]
    for row, distance in zip(rows[1:], distances, strict=True):
        if distance <= 0:
            message = "the frame or time does not increase. Sort the rows, with one per frame."
            context.errors.add(row.location, message)
            return
    step, unit = median(distances or [1]), TimeUnit.SECONDS if is_time else TimeUnit.FRAMES
    steps = [rows[0]._replace(labels=(UNWATCHED,), start=0, end=starts[0])] if starts[0] else []
    for row, start, distance in zip(rows, starts, [*distances, step], strict=True):
        end = start + (distance if distance <= MAX_GAP_STEPS * step else step)
        steps.append(row._replace(start=start, end=round(end, 6)))
        if end < start + distance:
            steps.append(row._replace(labels=(UNWATCHED,), start=end, end=start + distance))
    # Without a column of frame numbers or times, only the row count shows the frame rate.
    index = columns.indices.get("frame")
    tail_unit = TimeUnit.TAIL_SECONDS if is_time else TimeUnit.TAIL_FRAMES
    if not is_time and (index is None or columns.header.names[index] in ROW_INDEX_NAMES):
        tail_unit = TimeUnit.FRAME_COUNT
    yield from merge_runs([item._replace(unit=unit) for item in steps], tail_unit)


_get_provenance = attrgetter("split", "source")


def merge_runs(steps: list[LabelRow], tail_unit: TimeUnit) -> Iterator[LabelRow]:
    """Yield an interval for each run of a label in consecutive `steps`, and then the tail."""
    runs: list[LabelRow] = []
    open_runs: dict[str, int] = {}  # by label: the index in `runs`
    for (labels, _), group in groupby(steps, key=lambda row: (row.labels, _get_provenance(row))):
        first, *others = group
        end = (others or [first])[-1].end
        open_runs = {label: index for label, index in open_runs.items() if label in labels}
        for label in labels:
            index = open_runs.get(label)
            if index is not None and _get_provenance(runs[index]) == _get_provenance(first):
                runs[index] = runs[index]._replace(end=end)
            else:
                open_runs[label] = len(runs)
                runs.append(first._replace(labels=(label,), end=end))
    yield from runs or [steps[0]._replace(labels=(BACKGROUND,), end=steps[-1].end)]
    yield steps[-1]._replace(labels=(UNWATCHED,), start=steps[-1].end, end=None, unit=tail_unit)
