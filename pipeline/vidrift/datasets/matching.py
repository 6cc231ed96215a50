"""Application of new labels or groups to videos that are already cached."""

import os
from collections.abc import Iterable
from dataclasses import replace
from functools import cache, partial

from vidrift.datasets.formats import get_format
from vidrift.datasets.groups import assign_groups
from vidrift.datasets.manifest import Clip, Manifest
from vidrift.datasets.rows import ErrorCollector, LabelRow, SourceLocation
from vidrift.datasets.scan import find_common_directory
from vidrift.datasets.suffix_index import PathSuffixIndex, format_ambiguity
from vidrift.datasets.values import make_clip_id, quote_text


def match_clips(labels: Manifest, known_paths: Iterable[str]) -> Manifest:
    """Replace each clip's path by the known path that it refers to. No video needs to exist.

    A clip matches by its resolved path, or else by a unique suffix of path components.

    Args:
        labels: The clips to match.
        known_paths: The absolute paths of the cached videos.

    Returns:
        A manifest that differs from `labels` only in its clips' paths.

    Raises:
        VidriftError: If a clip matches no path or several, or two videos match the same path.

    Example:
        >>> labels = vidrift.read_manifest("videos/")
        >>> cache = cache.with_manifest(match_clips(labels, cache.fingerprints))
    """
    known = {path.replace(os.sep, "/"): path for path in known_paths}
    names = {clip.path: get_relative_path(clip) for clip in labels.clips}
    if all(path.replace(os.sep, "/") in known for path in names):
        return labels
    matches = _match_paths(labels, names, known)
    return replace(labels, clips=[clip._replace(path=matches[clip.path]) for clip in labels.clips])


def regroup_manifest(manifest: Manifest, pattern: str) -> Manifest:
    """Return the manifest with the groups that the regex `pattern` finds in its relative paths."""
    errors, location = ErrorCollector(), SourceLocation(manifest.name)
    rows = [LabelRow(location, get_relative_path(clip)) for clip in manifest.clips]
    pairs = zip(manifest.clips, assign_groups(rows, pattern, errors), strict=True)
    clips = [clip._replace(group=row.group) for clip, row in pairs]
    errors.raise_if_any()
    return replace(manifest, clips=clips)


def get_relative_path(clip: Clip) -> str:
    """Return the clip's id without its interval, individual and crop box."""
    name = clip.id.removesuffix(make_clip_id("", crop=clip.crop))
    name = name.removesuffix(make_clip_id("", individual=clip.individual))
    return name.removesuffix(make_clip_id("", clip.start, clip.end))


def _match_paths(labels: Manifest, names: dict[str, str], known: dict[str, str]) -> dict[str, str]:
    resolve_directory = cache(os.path.realpath)

    def resolve_path(path: str) -> str:
        if os.path.islink(path):  # noqa: PTH114 (pathlib is slower)
            return os.path.realpath(path)
        directory, _, name = path.replace(os.sep, "/").rpartition("/")
        return f"{resolve_directory(directory)}/{name}"

    by_real_path = {resolve_path(path): path for path in known}
    index = PathSuffixIndex(known, root=find_common_directory(known))
    errors, location = ErrorCollector(), SourceLocation(labels.name)
    resolved, first_names = {}, dict[str, str]()
    for path, name in names.items():
        exact = path if path in known else by_real_path.get(resolve_path(path))
        if not (matches := [exact] if exact else index.find(name, get_format(labels.form))):
            errors.add(location, partial(_format_unmatched, name, index), "not in the cache")
            continue
        other = name if len(matches) > 1 else first_names.setdefault(matches[0], name)
        if len(matches) > 1 or other != name:
            errors.add(location, format_ambiguity(name, matches, other), "ambiguous names")
        resolved[path] = known[matches[0]]
    errors.raise_if_any()
    return resolved


def _format_unmatched(name: str, index: PathSuffixIndex) -> str:
    remedy = index.suggest_path(name) or " Extract it first, or delete its row."
    return f"{quote_text(name)} is not in the cache.{remedy}"
