"""Reads a label file of any format as the intervals of a session's items."""

import logging
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from vidrift.annotation.intervals import (
    TIME_DECIMALS,
    Interval,
    clip_intervals,
    find_uncovered_spans,
)
from vidrift.annotation.items import Item, get_individual, get_recording, make_item_key
from vidrift.annotation.label_table import (
    COLUMNS,
    LabelTable,
    get_clip_cells,
    make_cells,
    select_video_cells,
)
from vidrift.datasets import BACKGROUND, UNWATCHED, Clip, Manifest, match_clips
from vidrift.datasets.class_names import fold_name
from vidrift.datasets.columns import ColumnMapping
from vidrift.datasets.discovery import open_label_files
from vidrift.datasets.formats import tables
from vidrift.datasets.matching import get_relative_path
from vidrift.datasets.overrides import ColumnOverrides, Columns
from vidrift.datasets.raters import select_raters
from vidrift.datasets.rows import LabelRow, ReadContext, SourceLocation
from vidrift.datasets.values import normalize_heading, parse_clip_id
from vidrift.errors import VidriftError, format_list
from vidrift.files import PathLike
from vidrift.labels import CacheContext, read_manifest
from vidrift.segmentation.recordings import collect_recordings, resolve_unmarked_ends

logger = logging.getLogger(__name__)


class ImportOptions(NamedTuple):
    """The arguments of `read_manifest`."""

    videos: PathLike | None = None
    columns: Columns | None = None
    cache_context: CacheContext = CacheContext()


class SourceRow(NamedTuple):
    """One of the rows that make up a clip, with the cells that are written back."""

    labels: tuple[str, ...]
    source: str
    cells: dict[str, str | None]


@dataclass
class ImportedLabels:
    intervals: list[Interval] = field(default_factory=list)
    headings: list[str] = field(default_factory=list)  # of the extra columns


class LabelImporter:
    def __init__(self, table: LabelTable) -> None:
        self._table = table
        self._items = {self._get_location(item.clip): item for item in table.items.values()}
        self._paths = {item.clip.path for item in table.items.values()}

    def read_file(self, path: Path, options: ImportOptions) -> ImportedLabels:
        """Read `path`, with its extra columns if it is a table."""
        is_output_file = path == self._table.path
        if is_output_file:
            options = ImportOptions(None, {"ignore": "*"}, options.cache_context)
        manifest = read_manifest(path, check_files=False, **options._asdict())
        if manifest.form != "table":
            return self.convert_manifest(manifest)
        headings, rows = _read_source_rows(path, options)
        if len(rows) != len(manifest.clips):
            raise VidriftError(
                f"{path} spells the path of one video in several ways. Use one in all its rows."
            )
        intervals = self._convert_clips(manifest, rows, is_output_file=is_output_file)
        return ImportedLabels(intervals, headings)

    def convert_manifest(self, manifest: Manifest) -> ImportedLabels:
        rows = []
        for clip in manifest.clips:
            cells = {**dict(get_clip_cells(clip)), "rater": clip.rater}
            rows.append([SourceRow(clip.labels, clip.source or "", cells)])
        return ImportedLabels(self._convert_clips(manifest, rows, is_output_file=False))

    def find_moved_items(self, keys: Iterable[str]) -> dict[str, str]:
        """Map each of `keys` that names a missing video to the item that has that video now."""
        clips = []
        for key in keys:
            name, start, end, crop, individual = parse_clip_id(key)
            path = os.path.normpath(self._table.path.parent / name)
            clips.append(Clip(key, path, start=start, end=end, crop=crop, individual=individual))
        paths = self._match_paths(Manifest(self._table.path.name, clips))
        items = {clip.id: self._find_item(clip._replace(path=paths[clip.path])) for clip in clips}
        return {key: item.key for key, item in items.items() if item}

    def _convert_clips(
        self, manifest: Manifest, source_rows: list[list[SourceRow]], *, is_output_file: bool
    ) -> list[Interval]:
        paths = self._match_paths(manifest)
        path_cells: dict[str, str | None] = {}
        intervals, late_clips = [], []
        for original, rows in zip(manifest.clips, source_rows, strict=True):
            clip = original._replace(path=paths[original.path])
            item = self._find_item(clip)
            interval = self._make_interval(clip, item)
            if item and interval.start >= item.end and UNWATCHED not in clip.labels:
                late_clips.append(clip.id)
            if clip.path not in path_cells:
                text = rows[0].cells.get("path")
                path_cells[clip.path] = self._select_path_cell(text, clip, interval.item)
            spellings = {fold_name(name): name for name in clip.labels}
            for typed_labels, source, cells in rows:
                labels = [spellings.get(fold_name(name), name) for name in typed_labels]
                cells = {**cells, "path": path_cells[clip.path]}
                if item and not (is_output_file or manifest.has_groups):
                    cells["group"] = item.clip.group
                row = interval._replace(source=source, cells=make_cells(cells.items()))
                default = BACKGROUND if manifest.multi_label else UNWATCHED
                intervals += [row._replace(label=label) for label in labels or [default]]
        if late_clips:
            logger.warning(
                f"{manifest.name}: these rows start after the end of their video, and are not "
                f"imported: {format_list(late_clips)}."
            )
        is_event_list = not any(c.source or BACKGROUND in c.labels for c in manifest.clips)
        if self._table.is_segmentation and is_event_list and not is_output_file:
            intervals += self._make_background(manifest, paths, intervals)
        return intervals

    def _make_interval(self, clip: Clip, item: Item | None) -> Interval:
        if not self._table.is_segmentation:
            if item:
                return Interval(item.key, item.start, item.end, UNWATCHED)
            return Interval(make_item_key(clip, self._table.path.parent), 0, math.inf, UNWATCHED)
        key = item.key if item else make_item_key(get_recording(clip), self._table.path.parent)
        start, end = clip.interval or (0.0, math.inf)
        return Interval(key, round(start, TIME_DECIMALS), round(end, TIME_DECIMALS), UNWATCHED)

    def _select_path_cell(self, text: str | None, clip: Clip, key: str) -> str | None:
        """Keep a path as it was written, unless it would not identify the video in the new file."""
        if text is None or text == parse_clip_id(key)[0]:
            return None
        resolved = os.path.normpath(self._table.path.parent / text.replace("\\", "/"))
        return text if PureWindowsPath(text).anchor or resolved == clip.path else None

    def _make_background(
        self, manifest: Manifest, paths: dict[str, str], intervals: list[Interval]
    ) -> list[Interval]:
        """Return background for the time that training takes as watched. Events have priority.

        Where training would ask about the time before the first event and after the last, that
        time stays unreviewed.
        """
        items, recordings = [], []
        for recording in collect_recordings(manifest):
            clip = recording.full_clip
            if item := self._find_item(clip._replace(path=paths[clip.path])):
                items.append(item)
                recordings.append(replace(recording, duration=item.end))
        try:
            recordings = resolve_unmarked_ends(recordings, manifest.form, None)
        except VidriftError:
            recordings = resolve_unmarked_ends(recordings, manifest.form, UNWATCHED)
        by_item = {row.item: select_video_cells(row.cells) for row in intervals}
        background = []
        for item, recording in zip(items, recordings, strict=True):
            row = Interval(item.key, item.start, item.end, BACKGROUND, "", by_item[item.key])
            background += clip_intervals([row], find_uncovered_spans(row.span, recording.unwatched))
        return background

    def _get_location(self, clip: Clip) -> tuple:
        if self._table.is_segmentation:
            return clip.path, clip.crop
        return clip.path, clip.crop, clip.interval, get_individual(clip)

    def _find_item(self, clip: Clip) -> Item | None:
        item = self._items.get(self._get_location(clip))
        if item is None and clip.crop is None:  # a row need not repeat the extraction's crop box
            crop = next(iter(self._items.values())).clip.crop
            item = self._items.get(self._get_location(clip._replace(crop=crop)))
        return item

    def _match_paths(self, manifest: Manifest) -> dict[str, str]:
        """Map each clip's path to an item's path, or to itself if it is not an item's."""
        known = {os.path.realpath(path): path for path in self._paths}
        clips = {clip.path: clip for clip in manifest.clips}
        paths = {path: known.get(os.path.realpath(path), path) for path in clips}
        missing = [
            clip
            for clip in clips.values()
            if paths[clip.path] not in self._paths and not Path(clip.path).exists()
        ]
        # One row for another video fails a match, so the second attempt omits unknown names.
        stems = {Path(path).stem for path in self._paths}
        named = [c for c in missing if PureWindowsPath(get_relative_path(c)).stem in stems]
        for candidates in (missing, named):
            with suppress(VidriftError):
                matched = match_clips(replace(manifest, clips=candidates), self._paths).clips
                pairs = zip(candidates, matched, strict=True)
                return paths | {old.path: new.path for old, new in pairs}
        return paths


def _read_source_rows(
    path: Path, options: ImportOptions
) -> tuple[list[str], list[list[SourceRow]]]:
    """Return a table's extra headings, and the rows of each clip in the manifest's order."""
    overrides = ColumnOverrides(options.columns, options.cache_context.columns)
    context = ReadContext(str(path), overrides=overrides)
    files = open_label_files([path], context)["table"]
    headings: dict[str, None] = {}
    extra_cells: dict[SourceLocation, dict[str, str]] = {}
    for file in files:
        columns = tables.find_columns(file, overrides)
        assert columns is not None
        records = columns.header.read_records()
        columns.validate(records, tables.TABLE_ROLES)
        names = _name_extra_columns(columns, [cells for _, cells in records])
        headings |= dict.fromkeys(names.values())
        for location, cells in records:
            extra_cells[location] = {name: cells[index] for index, name in names.items()}
    by_clip = defaultdict(list)
    for row in select_raters(list(tables.read_rows(files, context)), context):
        roles = {"path": row.video, "group": row.group, "split": row.split}
        source_row = SourceRow(row.labels, row.source or "", roles | extra_cells[row.location])
        by_clip[_get_clip_identity(row)].append(source_row)
    return list(headings), list(by_clip.values())


def _get_clip_identity(row: LabelRow) -> tuple:
    video = os.path.normpath(row.video.replace("\\", "/"))
    return video, row.start, row.end, row.crop, row.individual


def _name_extra_columns(columns: ColumnMapping, records: Sequence[list[str]]) -> dict[int, str]:
    """Return a distinct heading for each column that the page does not write itself."""
    header = columns.header
    roles = {index: role for role, index in columns.indices.items()}
    used_names = {*COLUMNS, "crop"}
    names = {}
    for index, heading in enumerate(header.cells):
        role = "label" if index in columns.label_indices else roles.get(index)
        if role in ("individual", "rater") and index != columns.indices.get("group"):
            heading = role if index in columns.explicit else heading
        elif role and (header.names[index] == "group" or index != columns.indices.get("group")):
            continue
        is_empty = not any(cells[index] for cells in records)
        if is_empty and (not heading or header.names[index] in used_names):
            continue
        if not heading or normalize_heading(heading) in used_names:
            heading = f"{heading} (column {index + 1})".strip()
        used_names.add(normalize_heading(heading) or heading)
        names[index] = heading
    return names
