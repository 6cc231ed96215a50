"""Converts between a label file and the intervals of a session's items."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from vidrift.annotation.intervals import TIME_DECIMALS, Cells, Interval, find_unreviewed_spans
from vidrift.annotation.items import Item
from vidrift.datasets import BACKGROUND, LABEL_SOURCES, UNWATCHED, Clip, Manifest, match_clips
from vidrift.datasets.columns import ColumnMapping
from vidrift.datasets.label_file import LabelFile, TableHeader
from vidrift.datasets.matching import get_relative_path
from vidrift.datasets.overrides import ColumnOverrides
from vidrift.datasets.values import format_seconds, parse_time
from vidrift.errors import VidriftError
from vidrift.files import write_csv
from vidrift.labels import read_manifest
from vidrift.runs.run import SEGMENTATION

COLUMNS = ("path", "label", "start", "end", "group", "split", "source")
RowKey = tuple[str, float | None, float | None]


def find_native_header(path: Path) -> TableHeader | None:
    """Return the header if rewriting `path` with `COLUMNS` would keep its format and content."""
    with suppress(VidriftError):
        header = (
            LabelFile(path).find_header("path", "label") if path.suffix.lower() == ".csv" else None
        )
        if header is None or header.location.row != 1:
            return None
        columns = ColumnMapping(header, ColumnOverrides(None))
        is_native = len(columns.label_indices) == 1 and all(
            header.names[index] == role in (*COLUMNS, "crop")
            for role, index in columns.indices.items()
        )
        sources = {row.get("source", "").lower() for _, row in header.iter_dicts()}
        has_unnamed_cells = any(
            cell and not heading
            for _, cells in header.read_records()
            for heading, cell in zip(header.cells, cells, strict=False)
        )
        if is_native and sources <= {"", *LABEL_SOURCES} and not has_unnamed_cells:
            return header
    return None


class LabelTable:
    """A csv file. Writing keeps its extra columns, its paths and its rows for other videos."""

    def __init__(self, path: Path, items: Sequence[Item], task: str) -> None:
        self.path, self.items = path, {item.key: item for item in items}
        self._is_segmentation = task == SEGMENTATION
        self._items_by_location = {self._get_location(item.clip): item for item in items}
        self._path_cells = {
            item.clip.path: Path(os.path.relpath(item.clip.path, path.parent)).as_posix()
            for item in items
        }
        self._default_cells = {item.key: _get_cells(item.clip) for item in items}
        self._other_rows: list[dict[str, str]] = []
        self._extra_headings: list[str] = []

    def make_interval(self, key: str, label: str = UNWATCHED, source: str = "") -> Interval:
        """Return an interval over the full item, with the item's group and split."""
        item = self.items[key]
        return Interval(key, item.start, item.end, label, source, self._default_cells[key])

    def read(self) -> list[Interval]:
        manifest = read_manifest(self.path, check_files=False)
        if (header := find_native_header(self.path)) is None:
            raise VidriftError(
                f"{self.path} has been changed to a form that cannot be updated. Restore the "
                f"header {','.join(COLUMNS)} as the first row, give other columns a heading, and "
                "use only "
                f"{', '.join(LABEL_SOURCES)} as a source."
            )
        extra_indices = [
            index for index, name in enumerate(header.names) if name not in (*COLUMNS, "crop")
        ]
        self._extra_headings = [header.cells[i] for i in extra_indices if header.cells[i]]
        extra_cells = {}
        for _, cells in header.read_records():
            if extras := tuple((header.cells[i], cells[i]) for i in extra_indices if cells[i]):
                extra_cells[_parse_row_key(dict(zip(header.names, cells, strict=False)))] = extras
        return self.convert_manifest(manifest, extra_cells)

    def convert_manifest(
        self, manifest: Manifest, extra_cells: Mapping[RowKey, Cells] | None = None
    ) -> list[Interval]:
        """Return the intervals of `manifest`. `extra_cells` is given only for this table's file."""
        intervals, other_rows, default_cells = [], [], dict[str, Cells]()
        for clip, matched_path in zip(manifest.clips, self._match_paths(manifest), strict=True):
            name = get_relative_path(clip)
            extras = (extra_cells or {}).get((os.path.normpath(name), clip.start, clip.end), ())
            cells = _get_cells(clip) + extras
            item = self._find_item(clip._replace(path=matched_path))
            if item is None:
                if extra_cells is not None:
                    other_rows.append(_make_row(name, clip, clip.labels, clip.source or "", cells))
                continue
            if extra_cells is not None:
                self._path_cells[item.clip.path] = name
            if not manifest.has_groups and item.clip.group:
                cells = (("group", item.clip.group), *cells)
            default_cells.setdefault(item.key, cells[: len(cells) - len(extras)])
            start, end = (clip.interval if self._is_segmentation else None) or (
                item.start,
                math.inf,
            )
            start, end = (
                round(t, TIME_DECIMALS) for t in (start, item.end if end == math.inf else end)
            )
            for label in clip.labels or [BACKGROUND if manifest.multi_label else UNWATCHED]:
                intervals.append(Interval(item.key, start, end, label, clip.source or "", cells))
        self._other_rows = other_rows
        self._default_cells |= default_cells
        if not any(clip.source or BACKGROUND in clip.labels for clip in manifest.clips):
            intervals += self._fill_background(intervals)
        return intervals

    def write(self, intervals: Iterable[Interval]) -> None:
        by_span: dict[tuple[str, float, float], list[Interval]] = defaultdict(list)
        for interval in intervals:
            by_span[interval[:3]].append(interval)
        # In a multi-label table of clips, an empty label means that no class is present.
        multi_label = any(len(group) > 1 for group in by_span.values())
        implicit_label = None if self._is_segmentation else BACKGROUND if multi_label else UNWATCHED
        rows = []
        for (key, start, end), group in by_span.items():
            clip = self.items[key].clip
            if self._is_segmentation:
                clip = clip._replace(start=start, end=end)
            labels = sorted({interval.label for interval in group} - {implicit_label})
            sources = {interval.source for interval in group}
            source = next((name for name in LABEL_SOURCES if name in sources), "")
            cells = tuple(cell for interval in group for cell in interval.cells)
            rows.append(_make_row(self._path_cells[clip.path], clip, labels, source, cells))
        rows += self._other_rows
        if any(row.get("split") for row in rows):  # a split column must be complete
            rows = [{"split": "train", **row} for row in rows]
        used_headings = (heading for row in rows for heading in row)
        headings = list(dict.fromkeys([*COLUMNS, *self._extra_headings, *used_headings]))
        write_csv(self.path, [headings, *([row.get(h, "") for h in headings] for row in rows)])

    def _get_location(self, clip: Clip) -> tuple:
        return clip.path, clip.crop, None if self._is_segmentation else clip.interval

    def _find_item(self, clip: Clip) -> Item | None:
        item = self._items_by_location.get(self._get_location(clip))
        if item is None and clip.crop is None:  # a row need not repeat the extraction's crop box
            crop = next(iter(self.items.values())).clip.crop
            item = self._items_by_location.get(self._get_location(clip._replace(crop=crop)))
        return item

    def _match_paths(self, manifest: Manifest) -> list[str]:
        """Return each clip's path as the items spell it, or unchanged if it is not an item's."""
        with suppress(VidriftError):
            return [clip.path for clip in match_clips(manifest, self._path_cells).clips]
        known = {os.path.realpath(path): path for path in self._path_cells}
        paths = {
            path: known.get(os.path.realpath(path)) for path in {c.path for c in manifest.clips}
        }
        names = {Path(path).name for path in self._path_cells}
        candidates = [
            clip
            for clip in manifest.clips
            if not paths[clip.path]
            and Path(clip.path).name in names
            and not Path(clip.path).exists()
        ]
        with suppress(VidriftError):
            matched = match_clips(replace(manifest, clips=candidates), self._path_cells).clips
            paths |= {old.path: new.path for old, new in zip(candidates, matched, strict=True)}
        return [paths[clip.path] or clip.path for clip in manifest.clips]

    def _fill_background(self, intervals: list[Interval]) -> Iterator[Interval]:
        """In a list of events, the time between a recording's events is background."""
        by_item = defaultdict(list)
        for interval in intervals:
            by_item[interval.item].append(interval._replace(label=BACKGROUND))
        for key, covered in by_item.items():
            background = self.make_interval(key, BACKGROUND)
            for start, end in find_unreviewed_spans(covered, (background.start, background.end)):
                yield background._replace(start=start, end=end)


def _get_cells(clip: Clip) -> Cells:
    return tuple((h, value) for h, value in (("group", clip.group), ("split", clip.split)) if value)


def _parse_row_key(row: Mapping[str, str]) -> RowKey:
    def parse_cell(heading: str) -> float | None:
        with suppress(VidriftError):
            return parse_time(row.get(heading, ""))
        return None

    return os.path.normpath(row["path"]), parse_cell("start"), parse_cell("end")


def _make_row(
    path: str, clip: Clip, labels: Sequence[str], source: str, cells: Cells
) -> dict[str, str]:
    row = {"path": path, "label": ";".join(labels), "source": source, **dict(cells)}
    for heading, seconds in (("start", clip.start), ("end", clip.end)):
        if seconds is not None:
            row[heading] = format_seconds(seconds)
    return row | ({"crop": ",".join(map(str, clip.crop))} if clip.crop else {})
