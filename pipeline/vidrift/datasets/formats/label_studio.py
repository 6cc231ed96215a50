"""Label Studio's exports: JSON, JSON-MIN, and csv with JSON in its cells."""

import json
import logging
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

from vidrift.datasets.columns import ColumnMapping
from vidrift.datasets.formats.tables import CLIP_ROLES, parse_clip_fields
from vidrift.datasets.label_file import LabelFile, TableHeader
from vidrift.datasets.overrides import format_override
from vidrift.datasets.rows import LabelRow, ReadContext, SourceLocation, TimeUnit
from vidrift.datasets.scan import is_video
from vidrift.datasets.unused_columns import check_unused_columns
from vidrift.datasets.values import BACKGROUND, MAX_SECONDS, normalize_text, quote_text
from vidrift.errors import VidriftError, check_number, format_list
from vidrift.schema import check_list, check_type, get_field

logger = logging.getLogger(__name__)

DEFAULT_FRAME_RATE = 24
LABEL_KEYS = ("timelinelabels", "labels", "choices")
EXPORT_FIELDS = ("id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time")
SERVER_PATHS = ("/data/upload/", "/data/local-files/")
_RESULT_CELL = re.compile(r'\[?\{.*"(?:timelinelabels|labels|choices)":', re.DOTALL)
_JSON_KEY = re.compile(r'"(?:annotations|completions|annotation_id|timelinelabels)"\s*:')
_UPLOAD_PATH = re.compile(r".*/upload/(?:\d+/)?([0-9a-f]{8}-)?([^/]+)")

Results = dict[str, list[dict[str, Any]]]  # the values of the regions, by control name


class Annotation(NamedTuple):
    """One annotator's results for one task."""

    location: SourceLocation
    data: dict[str, str]
    annotator: str
    results: Results | None  # None if the task is not annotated


def is_export(file: LabelFile) -> bool:
    if file.is_document:
        return file.text.lstrip()[0] == "[" and bool(_JSON_KEY.search(file.text))
    return _find_header(file) is not None


def _find_header(file: LabelFile) -> TableHeader | None:
    """Return the header of a csv export. Without JSON or server URLs, it is an ordinary table."""
    if '""timelinelabels""' not in file.text and "annotation_id" not in file.text[:10_000]:
        return None
    for header in file.header_candidates:
        if {"annotationid", "video"} & set(header.names):
            cells = (cell for row in header.get_sample() for cell in row)
            if any(_RESULT_CELL.match(cell) or cell.startswith(SERVER_PATHS) for cell in cells):
                return header
    return None


def read_rows(files: list[LabelFile], context: ReadContext) -> Iterator[LabelRow]:
    for file in files:
        rows = list(_read_file(file, context))
        has_frames = any(row.unit is TimeUnit.FRAMES for row in rows)
        if has_frames and not context.overrides.has_key("fps"):
            logger.warning(
                f"{file.path} does not record its frame rate, so the video's is assumed. That is "
                "right only if the project's frameRate was set to it. If it was not set, Label "
                f"Studio counted {DEFAULT_FRAME_RATE} frames per second: pass "
                f"{format_override('fps', DEFAULT_FRAME_RATE)}."
            )
        yield from rows


def _read_file(file: LabelFile, context: ReadContext) -> Iterator[LabelRow]:
    annotations = _select_annotated(list(_read_annotations(file, context)), context)
    controls = _select_controls(file, annotations, context)
    fields = _parse_data_fields(file, annotations, context)
    has_intervals = any(
        value.keys() & {"ranges", "start", "sequence"}
        for annotation in annotations
        for name in controls
        for value in (annotation.results or {}).get(name, ())
    )
    for annotation, row in _remove_duplicates(annotations, fields, context):
        values = [v for name in controls for v in (annotation.results or {}).get(name, ())]
        with context.errors.catch(annotation.location):
            fps = _find_frame_rate(annotation, context)
            rows = [
                item
                for number, value in enumerate(values, 1)
                for item in _parse_value(value, row._replace(track=_get_track(value, number)), fps)
            ]
            yield from rows or [row._replace(labels=(BACKGROUND,)) if has_intervals else row]


def _get_track(value: dict[str, Any], number: int) -> str | None:
    return str(value.get("id") or number) if "sequence" in value else None


def _read_annotations(file: LabelFile, context: ReadContext) -> Iterator[Annotation]:
    if header := None if file.is_document else _find_header(file):
        for location, cells in header.read_records():
            fields: dict[str, Any] = dict(zip(header.cells, cells, strict=False))
            with context.errors.catch(location):
                try:
                    fields |= {k: json.loads(v) for k, v in fields.items() if _RESULT_CELL.match(v)}
                except (ValueError, RecursionError) as error:
                    raise VidriftError(f"invalid JSON: {error}. Export it again.") from error
                yield _parse_flat_task(location, fields)
        return
    for number, task in enumerate(file.json, 1):
        location = SourceLocation(str(file.path), 0, f"task {number}")
        with context.errors.catch(location):
            if "data" in check_type("A task", task, dict):
                yield from _parse_task(location, task)
            else:
                yield _parse_flat_task(location, task)


def _parse_task(location: SourceLocation, task: dict[str, Any]) -> Iterator[Annotation]:
    data = _format_scalars(get_field(task, "data", dict))
    items = check_list('"annotations"', task.get("annotations", task.get("completions", [])), dict)
    completed = [item for item in items if not item.get("was_cancelled")]
    if not completed:
        yield Annotation(location, data, "", None)
    for item in completed:
        results: Results = {}
        for result in check_list('"result"', item.get("result", []), dict):
            if isinstance(value := result.get("value"), dict):  # a relation has none
                name = str(result.get("from_name", result.get("type")))
                metadata = {key: result.get(key) for key in ("origin", "id")}
                results.setdefault(name, []).append(value | metadata)
        user = item.get("completed_by") or ""
        yield Annotation(
            location, data, str(user.get("id") if type(user) is dict else user), results
        )


def _parse_flat_task(location: SourceLocation, task: dict[str, Any]) -> Annotation:
    """Parse a task of JSON-MIN or csv, in which the data and the results are not distinguished."""
    results = {
        name: [item for item in (value if type(value) is list else [value]) if type(item) is dict]
        for name, value in task.items()
        if isinstance(value, list | dict)
    }
    data = _format_scalars({k: v for k, v in task.items() if k not in EXPORT_FIELDS})
    is_annotated = results or task.get("annotation_id")
    return Annotation(
        location, data, str(task.get("annotator") or ""), results if is_annotated else None
    )


def _format_scalars(fields: dict[str, Any]) -> dict[str, str]:
    return {k: str(v) for k, v in fields.items() if isinstance(v, str | int | float) and v != ""}


def _select_annotated(annotations: list[Annotation], context: ReadContext) -> list[Annotation]:
    for item in annotations:
        if item.results is None:
            name = next(filter(is_video, map(_parse_url, item.data.values())), str(item.location))
            context.summary.add_ignored("tasks without annotations", name.rpartition("/")[2])
    return [item for item in annotations if item.results is not None]


def _remove_duplicates(
    annotations: list[Annotation], rows: list[LabelRow], context: ReadContext
) -> Iterator[tuple[Annotation, LabelRow]]:
    """Yield one annotation per video, individual and annotator, with its annotator as the rater.

    Annotators whose results are all equal count as one, unless `columns` selects a rater.
    """
    tasks = defaultdict(list)
    for item, row in zip(annotations, rows, strict=True):
        row = row._replace(rater=row.rater or item.annotator or None)
        tasks[row.video, row.fallback_video, row.crop, row.individual].append((item, row))
    for pairs in tasks.values():
        contents = [(_list_values(item), row.labels) for item, row in pairs]
        if contents.count(contents[0]) == len(pairs) and not context.overrides.has_key("rater"):
            yield pairs[0]
            continue
        first_indices: dict[str | None, int] = {}
        for index, (item, row) in enumerate(pairs):
            first_index = first_indices.setdefault(row.rater, index)
            if first_index == index:
                yield item, row
            elif contents[first_index] != contents[index]:
                message = f"{quote_text(row.video)} has two annotations by one annotator."
                context.errors.add(item.location, f"{message} Delete one.", "duplicate annotations")


def _list_values(annotation: Annotation) -> list[dict[str, Any]]:
    """Return the values of all regions, without their random ids."""
    values = (value for items in (annotation.results or {}).values() for value in items)
    return [value | {"id": None} for value in values]


def _select_controls(
    file: LabelFile, annotations: list[Annotation], context: ReadContext
) -> list[str]:
    """Return the names of the controls that contain the labels."""
    values = [(n, v) for a in annotations for n, items in (a.results or {}).items() for v in items]
    names = list(dict.fromkeys(name for name, value in values if value.keys() & set(LABEL_KEYS)))
    controls = context.overrides.select_names(names)
    if len(controls) > 1 and not context.overrides.has_key("label"):
        raise VidriftError(
            f"{file.path} has several controls with labels: {format_list(controls)}. Select one "
            f"or more, as in {format_override('label', controls[0])}."
        )
    context.summary.add_used("controls", *map(quote_text, controls))
    context.summary.add_ignored(
        "controls", *(quote_text(n) for n, _ in values if n not in controls)
    )
    for _, data, _, results in annotations:
        # In a flat task, a single choice is a string, like the data.
        for name in data.keys() & set(controls):
            if results is not None:
                results.setdefault(name, [{"choices": [data[name]]}])
    return controls


def _parse_data_fields(
    file: LabelFile, annotations: list[Annotation], context: ReadContext
) -> list[LabelRow]:
    """Read the tasks' data as the columns of a table: the video, and any group or split."""
    has_results = any(annotation.results for annotation in annotations)
    controls = {name for annotation in annotations for name in annotation.results or ()}
    names = list(dict.fromkeys(n for a in annotations for n in a.data if n not in controls))
    records = [(a.location, [a.data.get(name, "") for name in names]) for a in annotations]
    columns = ColumnMapping(TableHeader(file, ",", file.location, names), context.overrides)
    # Without JSON results, the label is a field with a single choice.
    roles = CLIP_ROLES if has_results else (*CLIP_ROLES, "label")
    columns.validate(records, roles)
    videos = [i for i in range(len(names)) if all(is_video(_parse_url(c[i])) for _, c in records)]
    if len(videos) == 1 and not context.overrides.has_key("path"):
        columns.indices["path"] = videos[0]
    if records and "path" not in columns.indices:
        raise VidriftError(
            f"{file.path} has no single field with the video's path. Select one of "
            f"{format_list(names)}, as in {format_override('path', 'video')}."
        )
    check_unused_columns(columns, records, context, roles)
    columns.report(records, context)
    rows = []
    for location, cells in records:
        with context.errors.catch(location):
            row = parse_clip_fields((location, cells), columns, None)
            path = _parse_url(row.video)
            # Label Studio prefixes the name of an uploaded file with a random id.
            if upload := _UPLOAD_PATH.fullmatch(path):
                row = row._replace(video=upload[2], fallback_video=path.rpartition("/")[2])
            elif path != row.video:
                row = row._replace(video=path, fallback_video=path.rpartition("/")[2])
            labels = (normalize_text(cells[index]) for index in columns.label_indices)
            rows.append(row._replace(labels=tuple(filter(None, labels))))
    context.errors.raise_if_any()
    return rows


def _parse_url(url: str) -> str:
    """Return the path in a URL of local storage, cloud storage or a web server."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if local_paths := parse_qs(parts.query).get("d"):
            return local_paths[0]
        if parts.netloc:
            return unquote(parts.path)
    return unquote(url) if _UPLOAD_PATH.fullmatch(url) else url


def _find_frame_rate(annotation: Annotation, context: ReadContext) -> float | None:
    """Label Studio counts frames at the project's rate, which only some exports record."""
    if context.overrides.has_key("fps"):
        return None
    cells = (cell for key, cell in annotation.data.items() if key.lower() in ("fps", "framerate"))
    rates = [float(cell) for cell in cells if re.fullmatch(r"\d{1,4}(\.\d*)?", cell)]
    # Label Studio reads a rate below 1 as the duration of a frame.
    rates = [1 / rate if rate < 1 else rate for rate in rates if rate]
    for value in _list_values(annotation):
        keyframes = check_list('"sequence"', value.get("sequence", []), dict)
        ratios = [(value, "framesCount", "duration")] + [(k, "frame", "time") for k in keyframes]
        rates += [
            _get_number(item, frames) / _get_number(item, seconds)
            for item, frames, seconds in ratios
            if item.get(frames) and item.get(seconds)
        ]
    if rates:
        context.summary.add_used("frame numbers", "at the rate in the export")
    return rates[0] if rates else None


def _get_number(value: dict[str, Any], key: str) -> float:
    number = get_field(value, key, float)
    check_number(f'"{key}"', number, 0, 1000 * MAX_SECONDS)
    return number


def _parse_value(value: dict[str, Any], row: LabelRow, fps: float | None) -> Iterator[LabelRow]:
    if "timelinelabels" in value and "ranges" not in value:
        return  # a box that Label Studio repeats under the timeline's control
    key = next((key for key in LABEL_KEYS if key in value), "labels")
    labels = tuple(map(normalize_text, check_list(f'"{key}"', value.get(key, []), str)))
    source = "accepted" if value.get("origin") == "prediction" else row.source
    row = row._replace(labels=labels, source=source)
    if "ranges" not in value and "sequence" not in value:
        times = (round(_get_number(value, k), 6) if k in value else None for k in ("start", "end"))
        yield row._replace(start=next(times), end=next(times))
        return
    # Frames are counted from 1, and a range includes its last frame.
    for first, last in _iter_frame_ranges(value):
        start, end = max(first - 1, 0), None if last == math.inf else last
        if fps:
            yield row._replace(start=round(start / fps, 6), end=end and round(end / fps, 6))
        else:
            yield row._replace(start=start, end=end, unit=TimeUnit.FRAMES)


def _iter_frame_ranges(value: dict[str, Any]) -> Iterator[tuple[float, float]]:
    """A tracked box is visible from a keyframe through the next one that is not enabled."""
    for item in check_list('"ranges"', value.get("ranges", []), dict):
        yield _get_number(item, "start"), _get_number(item, "end")
    first = None
    for keyframe in check_list('"sequence"', value.get("sequence", []), dict):
        first = _get_number(keyframe, "frame") if first is None else first
        if not keyframe.get("enabled"):
            yield first, _get_number(keyframe, "frame")
            first = None
    if first is not None:
        yield first, math.inf
