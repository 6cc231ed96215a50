"""Converts the intervals of a session to the rows of a label file."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain
from pathlib import Path

from vidrift.annotation.intervals import Cells, Interval, Labels, has_overlap
from vidrift.annotation.items import Item
from vidrift.datasets import BACKGROUND, LABEL_SOURCES, UNWATCHED, Clip, Manifest, make_clip_id
from vidrift.datasets.class_names import fold_name
from vidrift.datasets.headings import parse_heading
from vidrift.datasets.matching import get_relative_path
from vidrift.datasets.values import format_seconds, parse_clip_id
from vidrift.model_selection.target_types import SEGMENTATION

COLUMNS = ("path", "label", "start", "end", "group", "split", "source")
VIDEO_ROLES = ("path", "group", "split", "individual")  # new rows repeat the cells with these


class LabelTable:
    """The form of the csv file at `path`, which holds labels of `items`."""

    def __init__(self, path: Path, items: Sequence[Item], task: str) -> None:
        self.path = path
        self.items = {item.key: item for item in items}
        self.is_segmentation = task == SEGMENTATION

    def make_interval(
        self, key: str, intervals: Sequence[Interval], span: tuple[float, float] | None = None
    ) -> Interval:
        """Return an unreviewed interval, by default over the full item, with cells of `intervals`.

        A row with the same times gives all its cells, and another only those about the video.
        """
        item = self.items[key]
        start, end = span or (item.start, item.end)
        if span or not self.is_segmentation:
            for row in intervals:
                if row.span == (start, end):
                    return row._replace(label=UNWATCHED, source="")
        nearest = min(intervals, key=lambda row: not row.start <= start < row.end, default=None)
        cells = select_video_cells(nearest.cells) if nearest else get_clip_cells(item.clip)
        return Interval(key, start, end, UNWATCHED, "", cells)

    def complete_cells(self, labels: Labels) -> list[Interval]:
        """Return the intervals as they are written: readers reject a partly filled split column."""
        intervals = list(chain.from_iterable(labels.values()))
        if not any("split" in dict(row.cells) for row in intervals):
            return intervals
        return [
            row._replace(cells=make_cells([("split", "train"), *row.cells])) for row in intervals
        ]

    def make_rows(self, labels: Labels, extra_headings: Sequence[str]) -> list[list[str]]:
        """Return the header and the rows. Labels share a row only if all their cells are equal."""
        by_row = defaultdict(list)
        for interval in self.complete_cells(labels):
            # A reader accepts several rows for one clip only if many clips have them.
            cells = (interval.source, interval.cells) if self.is_segmentation else None
            by_row[interval.item, interval.span, cells].append(interval)
        implicit_label = None
        if not self.is_segmentation:  # an empty label means no class in a multi-label table
            implicit_label = BACKGROUND if any(map(has_overlap, labels.values())) else UNWATCHED
        rows = [self._make_row(group, implicit_label) for group in by_row.values()]
        headings = list(dict.fromkeys(chain(COLUMNS, extra_headings, *rows)))
        return [headings, *([row.get(heading, "") for heading in headings] for row in rows)]

    def make_manifest(self, labels: Labels) -> Manifest:
        """Return the clips that `read_manifest` reads from the items' rows."""
        by_span = defaultdict(list)
        for key in self.items:
            for row in labels[key]:
                by_span[key, row.span].append(row)
        clips = []
        for (key, (start, end)), rows in by_span.items():
            clip = self.items[key].clip
            if self.is_segmentation:
                clip_id = make_clip_id(get_relative_path(clip), start, end, clip.crop)
                clip = clip._replace(id=clip_id, start=start, end=end)
            names = tuple(sorted({row.label for row in rows}))
            group = fold_name(dict(rows[0].cells).get("group", "")) or None
            source = _select_source(rows) or None
            clips.append(clip._replace(labels=names, group=group, split=None, source=source))
        return Manifest(self.path.stem, clips, any(len(clip.labels) > 1 for clip in clips))

    def _make_row(self, intervals: list[Interval], implicit_label: str | None) -> dict[str, str]:
        first = intervals[0]
        path, start, end, crop, _ = parse_clip_id(first.item)
        names = sorted({row.label for row in intervals} - {implicit_label})
        row = {"path": path, "label": ";".join(names), "source": _select_source(intervals)}
        texts = defaultdict[str, dict[str, None]](dict)
        for heading, text in chain.from_iterable(interval.cells for interval in intervals):
            texts[heading][text] = None
        row |= {heading: "; ".join(values) for heading, values in texts.items()}
        times = first.span if self.is_segmentation else (start, end)
        for heading, seconds in zip(("start", "end"), times, strict=True):
            if seconds is not None and math.isfinite(seconds):
                row[heading] = format_seconds(seconds)
        if crop:
            row["crop"] = ",".join(map(str, crop))
        return row


def make_cells(pairs: Iterable[tuple[str, str | None]]) -> Cells:
    return tuple(sorted({heading: text for heading, text in pairs if text}.items()))


def get_clip_cells(clip: Clip) -> Cells:
    roles = {"group": clip.group, "split": clip.split, "individual": clip.individual}
    return make_cells(roles.items())


def select_video_cells(cells: Cells) -> Cells:
    return tuple(cell for cell in cells if _is_video_heading(cell[0]))


@cache
def _is_video_heading(text: str) -> bool:
    heading = parse_heading(text)
    return heading is not None and heading.role in VIDEO_ROLES


def _select_source(intervals: Iterable[Interval]) -> str:
    sources = {row.source for row in intervals}
    return next((name for name in LABEL_SOURCES if name in sources), "")
