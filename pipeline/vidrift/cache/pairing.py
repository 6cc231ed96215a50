"""Pairs the videos of caches by name. Imported arrays of one video have different fingerprints."""

import copy
from collections.abc import Iterable, Sequence

from vidrift.cache.cache import Cache
from vidrift.cache.provenance import TrainingRecord, read_provenance
from vidrift.datasets import Clip
from vidrift.datasets.matching import get_relative_path
from vidrift.errors import VidriftError, format_list
from vidrift.pose.file_names import get_recording_name
from vidrift.recipe import IMPORTED, Recipe


def has_imported(recipes: Iterable[Recipe]) -> bool:
    return any(recipe.backbone == IMPORTED for recipe in recipes)


def match_fingerprints(source: Cache, target: Cache) -> dict[str, str]:
    """Return, by path in `source`, the fingerprint in `target` of the video with the same name.

    Raises:
        VidriftError: `target` lacks a name, or an export records that it is another video.
    """
    names, target_names = (
        {clip.path: get_recording_name(get_relative_path(clip)) for clip in c.manifest.clips}
        for c in (source, target)
    )
    by_name = {name: target.fingerprints.get(path) for path, name in target_names.items()}
    excerpts = read_provenance([source.path, target.path]).excerpts
    paired: dict[str, str] = {}
    for path, name in names.items():
        if fingerprint := by_name.get(name):
            first, second = (
                excerpts.get(f or "") for f in (source.fingerprints.get(path), fingerprint)
            )
            paired |= {} if first and second and first != second else {path: fingerprint}
    if missing := [name for path, name in names.items() if path not in paired]:
        raise VidriftError(
            f"{target.path} does not contain the same {format_list(missing, 3)} as {source.path}. "
            "Import both with the same relative file names, or with one label file."
        )
    return paired


def align_caches(caches: Sequence[Cache]) -> Sequence[Cache]:
    """If any cache is imported, return views in which all have the first one's clips and paths."""
    if not has_imported(cache.recipe for cache in caches):
        return caches
    first, *others = caches
    views = [copy.copy(cache) for cache in others]
    for view in views:
        view.fingerprints = match_fingerprints(first, view)
    return [first, *(view.with_manifest(first.manifest) for view in views)]


def make_paired_record(caches: Sequence[Cache], clips: Sequence[Clip]) -> TrainingRecord:
    """Return the clips' fingerprints in all aligned caches, any of which a model may be given."""
    provenance = read_provenance(cache.path for cache in caches)
    fingerprints = {cache.fingerprints[clip.path] for cache in caches for clip in clips}
    return TrainingRecord(frozenset(provenance.get_excerpt(f, None)[0] for f in fingerprints))
