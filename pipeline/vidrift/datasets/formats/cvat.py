"""CVAT's XML, for video or for images. Each run of frames with a label becomes an interval."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple
from xml.etree.ElementTree import Element

from vidrift.datasets.formats.tables import get_default_video
from vidrift.datasets.label_file import LabelFile
from vidrift.datasets.rows import LabelRow, ReadContext, TimeUnit
from vidrift.datasets.values import (
    BACKGROUND,
    UNWATCHED,
    normalize_text,
    parse_frame_number,
    parse_split,
    quote_text,
)
from vidrift.errors import VidriftError

LABEL_FIELD = "label"
_FRAME_NAME = re.compile(r"frame_(\d+)(?:\.\w+)?")


class Shape(NamedTuple):
    """A shape or a tag during a range of frames."""

    fields: dict[str, str]  # the label and the attributes
    start: int
    end: int
    track: str | None = None


def is_export(file: LabelFile) -> bool:
    return file.is_document and bool(re.search(r"<annotations[\s>]", file.text[:2000]))


def read_rows(files: list[LabelFile], context: ReadContext) -> Iterator[LabelRow]:
    for file in files:
        with context.errors.catch(file.location):
            yield from _read_file(file, context)


def _read_file(file: LabelFile, context: ReadContext) -> Iterator[LabelRow]:
    tasks = file.xml.findall("meta//task") or file.xml.findall("meta/job") or [Element("task")]
    if len(tasks) > 1:
        raise VidriftError(
            f"this CVAT project has {len(tasks):,} tasks, whose frames are numbered across "
            "videos. Export each task, and pass those files together."
        )
    task = tasks[0]
    step = re.fullmatch(r"step=([1-9]\d{0,8})", task.findtext("frame_filter", "").strip())
    shapes = list(_iter_shapes(file.xml, int(step[1]) if step else 1))
    row = LabelRow(
        file.location,
        context.overrides.get_setting("video")
        or file.xml.findtext("meta//source", "").strip()
        or task.findtext("name", "").strip()
        or get_default_video(file, context),
        split=parse_split(task.findtext("subset", "")),
        unit=TimeUnit.FRAMES,
        part=file.location,
    )
    fields = list(dict.fromkeys([LABEL_FIELD, *(name for values, *_ in shapes for name in values)]))
    has_selection = context.overrides.has_key("label")
    selected = context.overrides.select_names(fields) if has_selection else [LABEL_FIELD]
    context.summary.add_used("fields", *map(quote_text, selected))
    context.summary.add_ignored("fields", *(quote_text(f) for f in fields if f not in selected))
    runs = _merge_shapes(shapes, selected)
    first = parse_frame_number(task.findtext("start_frame") or "0")
    last = parse_frame_number(text) if (text := task.findtext("stop_frame")) else None
    if first:
        yield row._replace(labels=(UNWATCHED,), start=0, end=first)
    if not runs:
        yield row._replace(labels=(BACKGROUND,), start=first, end=last and last + 1)
    for start, end, label, track in runs:
        yield row._replace(labels=(label,), start=start, end=end, track=track)
    if last:
        end = max([last + 1, *(end for _, end, *_ in runs)])
        yield row._replace(labels=(UNWATCHED,), start=end, unit=TimeUnit.TAIL_FRAMES)


def _iter_shapes(root: Element, step: int) -> Iterator[Shape]:
    for index, track in enumerate(root.iterfind("track")):
        track_id = track.get("id", str(index))
        shapes = sorted(
            ((parse_frame_number(s.get("frame", "")), s) for s in track if "frame" in s.attrib),
            key=lambda pair: pair[0],
        )
        next_frames = (frame for frame, _ in shapes[1:])
        for (frame, shape), next_frame in zip_longest(shapes, next_frames):
            if not _is_outside(shape):
                yield Shape(_get_fields(track, shape), frame, next_frame or frame + step, track_id)
    for image in root.iterfind("image"):
        if not (name := _FRAME_NAME.fullmatch(image.get("name", "").rpartition("/")[2])):
            raise VidriftError(
                f"{quote_text(image.get('name', ''))} is not a video frame. Export a CVAT task "
                "that was created from a video."
            )
        frame = parse_frame_number(name[1])
        yield from (
            Shape(_get_fields(s, s), frame, frame + step) for s in image if not _is_outside(s)
        )


def _is_outside(shape: Element) -> bool:
    """A skeleton is outside the frame if all its points are."""
    points = shape.findall("points")
    are_points_outside = bool(points) and all(point.get("outside") == "1" for point in points)
    return shape.get("outside") == "1" or are_points_outside


def _get_fields(labelled: Element, shape: Element) -> dict[str, str]:
    attributes = {item.get("name", ""): item.text or "" for item in shape.iterfind("attribute")}
    return attributes | {LABEL_FIELD: labelled.get("label", "")}


def _merge_shapes(shapes: list[Shape], fields: list[str]) -> list[tuple[int, int, str, str | None]]:
    """Return the maximal ranges of frames for each label and track. A checkbox is a label."""
    runs = defaultdict[tuple[str, str | None], list[tuple[int, int]]](list)
    for values, start, end, track in sorted(shapes, key=lambda shape: shape.start):
        for field in fields:
            value = normalize_text(values.get(field, ""))
            if label := {"true": field, "false": "", "__undefined__": ""}.get(value, value):
                if (items := runs[label, track]) and start <= items[-1][1]:
                    items[-1] = (items[-1][0], max(end, items[-1][1]))
                else:
                    items.append((start, end))
    ranges = [(start, end, *key) for key, items in runs.items() for start, end in items]
    return sorted(ranges, key=lambda item: item[:3])
