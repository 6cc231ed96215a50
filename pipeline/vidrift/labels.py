"""`read_manifest`: detects the type of a source and dispatches to its reader."""

import os
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from vidrift.datasets.assembly import assemble_manifest, check_file_consistency
from vidrift.datasets.discovery import find_label_files, list_label_files, open_label_files
from vidrift.datasets.formats import FORMATS, breakfast, directories, get_format
from vidrift.datasets.frame_numbers import convert_to_seconds
from vidrift.datasets.manifest import Manifest, Origin
from vidrift.datasets.overrides import Assignments, ColumnOverrides, Columns
from vidrift.datasets.path_resolver import VideoPathResolver
from vidrift.datasets.rows import LabelRow, ReadContext, SourceLocation, TimeUnit
from vidrift.datasets.scan import DirectoryScan, is_video, scan_directory
from vidrift.datasets.values import parse_crop, quote_text
from vidrift.errors import VidriftError, format_suggestion
from vidrift.files import PathLike
from vidrift.recipe import Box, ReadOptions

LabelSource = PathLike | Sequence[PathLike]


class CacheContext(NamedTuple):
    """What a cache, or an extraction into one, contributes to the reading of its labels.

    Attributes:
        paths: The absolute paths that names may refer to, if the videos need not exist.
        reading: The options that determine the frames' times.
        columns: Remembered assignments. Unlike given ones, they need not apply.
        read_step_times: For imported features, which have no frames: returns the start of each
            step of one of `paths`, and then its end.
        steps_are_frames: Whether those steps are a video's frames, as in a pose track.

    Example:
        >>> context = CacheContext(cache.fingerprints, cache.recipe.reading)
        >>> manifest = read_manifest("labels.csv", check_files=False, cache_context=context)
    """

    paths: Collection[str] = ()
    reading: ReadOptions = ReadOptions()
    columns: Assignments = ()
    read_step_times: Callable[[str], Sequence[float]] | None = None
    steps_are_frames: bool = False

    def read_times(self, path: str) -> Sequence[float]:
        if self.read_step_times:
            return self.read_step_times(path)
        from vidrift.video import read_frame_times  # only frame numbers require the video library

        frame_rate, image_pattern = self.reading.frame_rate, self.reading.image_pattern
        return read_frame_times(path, frame_rate=frame_rate, image_pattern=image_pattern).tolist()


def read_manifest(
    source: LabelSource,
    *,
    videos: PathLike | None = None,
    group_by: str | None = None,
    crop: Box | str | None = None,
    split: str | int | None = None,
    columns: Columns | None = None,
    check_files: bool = True,
    cache_context: CacheContext | None = None,
) -> Manifest:
    """Read the clips and labels of a source. A label file's format is detected from its content.

    One line is logged with the columns, tiers and files that were used and ignored.

    Args:
        source: A directory of videos, one video, a directory of annotation files, a label file,
            or a list of label files.
        videos: The directory of a label file's videos. By default, the label file's directory.
        group_by: A regular expression that is searched in each relative path. Its capture groups,
            or else its full match, become the clip's group.
        crop: The box (x, y, width, height) or "X,Y,W,H" for clips whose row has none.
        split: A published split of a data set that has several.
        columns: The heading or tier for a role, as in `{"start": "t_in", "ignore": ["a", "b"]}`
            or `["start=t_in"]`. It also sets values that a file omits, such as "fps", and
            selects among raters, as in `{"rater": "Ann"}`.
        check_files: Whether every video must exist.
        cache_context: The videos and options of the cache that the labels are for.

    Returns:
        The clips, with absolute paths.

    Raises:
        VidriftError: If the source is invalid, or has an unknown column that could change the
            result. One message lists the errors of all rows.

    Example:
        >>> manifest = vidrift.read_manifest("labels.csv", videos="recordings/", group_by="day.")
        >>> manifest.clips[0].id, manifest.clips[0].group
        ('day1.mp4@...', 'day1')
    """
    paths = [
        _expand_path(item, must_exist=check_files or not is_video(str(item)))
        for item in list_sources(source)
    ]
    box = None if crop is None else parse_crop(crop if isinstance(crop, str) else str(tuple(crop)))
    split = None if split is None else str(split).strip().lower()
    path, is_single = paths[0], len(paths) == 1
    scan = scan_directory(str(path)) if is_single and path.is_dir() else None
    if scan and not path.name.strip("."):
        path = path.resolve()
    description = str(path) if is_single else f"{path} and {len(paths) - 1:,} more file(s)"
    cache_context = cache_context or CacheContext()
    overrides = ColumnOverrides(columns, cache_context.columns)
    context = ReadContext(description, group_by, box, split, overrides)
    is_one_video = is_single and not scan and is_video(path.name)
    if is_one_video and videos is not None:
        raise VidriftError(f"`videos` requires a label file, but {path} is a video. Omit it.")
    if is_one_video or (videos is None and scan and scan.videos):
        format_name, base, rows = _read_videos(path, scan, context)
        origin = Origin.from_source(path, scan) if scan else None
    else:
        root = path if scan else _find_common_parent(paths)
        base = root if videos is None else _expand_path(videos, must_exist=check_files)
        if base.is_file():
            raise VidriftError(f"`videos` must be a directory, but {base} is a file.")
        files = find_label_files(path, scan, context) if scan else open_label_files(paths, context)
        rows = []
        for name, items in files.items():
            resolver = VideoPathResolver(
                base,
                FORMATS[name],
                context.errors,
                videos is not None,
                check_files,
                root,
                bool(scan),
                cache_context.paths,
            )
            new_rows = resolver.resolve_rows(list(FORMATS[name].read_rows(items, context)))
            rows += _convert_frames(new_rows, resolver, cache_context, context)
        if not is_single:
            check_file_consistency(rows, context)
        format_name = _select_format(list(files), description)
        origin = Origin.from_files(paths) if all(map(Path.is_file, paths)) else None
    if split is not None and not get_format(format_name).has_splits:
        raise VidriftError(
            f"`split` selects a published split of Breakfast, UCF-101 or HMDB51, but {path} is "
            'none of them. For a custom split, use a "split" column or train and test directories.'
        )
    manifest = assemble_manifest(get_source_name(paths), rows, format_name, base, context)
    return replace(manifest, origin=origin)


def list_sources(source: LabelSource) -> list[PathLike]:
    """Return the distinct paths of one source or of several."""
    items = [source] if isinstance(source, str | os.PathLike) else list(source)
    if not items:
        raise VidriftError("The list of sources is empty. Pass a directory or a label file.")
    return list({os.path.abspath(item): item for item in items}.values())  # noqa: PTH100


def get_source_name(paths: Sequence[PathLike]) -> str:
    """Return the name of a source, which its cache directories start with."""
    first = min(map(Path, paths))
    if not first.name.strip(".~"):
        first = Path(os.path.realpath(os.path.expanduser(first)))  # noqa: PTH111
    name = first.name if os.path.isdir(os.path.expanduser(first)) else first.stem  # noqa: PTH111, PTH112
    return name if len(paths) == 1 else f"{name}_and_others"


def _expand_path(argument: PathLike, must_exist: bool) -> Path:
    path = Path(os.path.expanduser(argument))  # noqa: PTH111 (pathlib raises on "~nobody")
    if not os.fspath(argument) or (must_exist and not os.path.exists(path)):  # noqa: PTH110
        suggestion = ""
        with suppress(OSError, ValueError):
            suggestion = format_suggestion(str(path), map(str, islice(path.parent.iterdir(), 2000)))
        raise VidriftError(f"No file or directory {quote_text(str(argument))}.{suggestion}")
    return path


def _find_common_parent(paths: list[Path]) -> Path:
    if len({path.parent for path in paths}) == 1:
        return paths[0].parent
    try:
        return Path(os.path.commonpath([path.parent.resolve() for path in paths]))
    except ValueError as error:
        raise VidriftError("The label files are on different drives. Move them to one.") from error


def _read_videos(
    path: Path, scan: DirectoryScan | None, context: ReadContext
) -> tuple[str, Path, list[LabelRow]]:
    """Return the format name, the base directory and the rows of a source without a label file."""
    if scan is None or scan.videos == [""]:
        return "video", path.parent, [LabelRow(SourceLocation(context.source), path.name)]
    if any("/" in video for video in scan.videos):
        context.summary.add_used("labels", "from the directory names")
    context.summary.add_ignored("files", *list_label_files(scan))
    if all(map(breakfast.VIDEO_NAME.fullmatch, scan.videos)):
        return "breakfast", path, breakfast.read_directory(scan.videos, context)
    return "folder", path, directories.read_directory(context.source, scan)


def _convert_frames(
    rows: list[LabelRow], resolver: VideoPathResolver, cache: CacheContext, context: ReadContext
) -> list[LabelRow]:
    def read_times(row: LabelRow) -> Sequence[float]:
        return cache.read_times(resolver.locate_video(row.video))

    if any(row.unit is not TimeUnit.SECONDS for row in rows) and resolver.check_files:
        context.errors.raise_if_any()
    has_steps = cache.read_step_times is not None and not cache.steps_are_frames
    return convert_to_seconds(rows, read_times, context, has_steps=has_steps)


def _select_format(names: list[str], source: str) -> str:
    """Return the format whose rules apply to the rows of all files."""
    if len(names) > 1 and any(
        FORMATS[name].is_multi_label or FORMATS[name].has_splits for name in names
    ):
        raise VidriftError(
            f"{source} have incompatible formats: {', '.join(names)}. Pass one data set at a time."
        )
    return max(names, key=lambda name: FORMATS[name].has_events)
