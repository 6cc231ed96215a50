"""Classes and splits from directory names."""

import logging

from vidrift.datasets.rows import LabelRow, SourceLocation
from vidrift.datasets.scan import SIDECAR_EXTENSIONS, DirectoryScan, get_extension
from vidrift.datasets.values import normalize_text, parse_split
from vidrift.errors import VidriftError, format_list

logger = logging.getLogger(__name__)


def read_directory(source: str, scan: DirectoryScan) -> list[LabelRow]:
    """Read `CLASS/video`, `train/CLASS/video` or `CLASS/train/video`, with any further levels."""
    parents = [video.rpartition("/")[0] for video in scan.videos]
    depth = _find_split_depth(source, [parent.split("/") for parent in set(parents)])
    location, labels, splits = SourceLocation(source), {}, {}
    for parent in set(parents):
        components = parent.split("/") if parent else []
        splits[parent] = None if depth is None else parse_split(components.pop(depth))
        labels[parent] = tuple(map(normalize_text, components[:1]))
    if links := format_list(scan.duplicate_links):
        logger.warning(f"{source}: skipped links to directories that are already read: {links}.")
    if unknown := [
        f for f in scan.other_files if get_extension(f) not in ("", *SIDECAR_EXTENSIONS)
    ]:
        logger.warning(
            f"{source}: skipped files with an unknown extension: {format_list(unknown)}."
        )
    pairs = zip(scan.videos, parents, strict=True)
    return [LabelRow(location, video, labels[p], split=splits[p]) for video, p in pairs]


def _find_split_depth(source: str, parents: list[list[str]]) -> int | None:
    """Return the depth at which all directories name splits, if any. "train" may be a class."""
    for depth in (0, 1):
        if all(len(parent) > depth and parse_split(parent[depth]) for parent in parents):
            return depth
    if len({parse_split(parent[0]) for parent in parents if len(parent) > 1} - {None}) > 1:
        others = sorted({name or "its top level" for name, *_ in parents if not parse_split(name)})
        raise VidriftError(
            f"{source} has split directories, but also videos in {format_list(others)}. "
            "Move those into train, val or test, or out of the source directory."
        )
    return None
