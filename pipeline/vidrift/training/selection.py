"""Selects the cached clips to train on. Every exclusion is reported in a note."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from vidrift.cache import Cache, Sequences
from vidrift.cache.joining import join_sequences
from vidrift.cache.pairing import align_caches, has_imported
from vidrift.cache.provenance import read_provenance
from vidrift.cache.relabelling import read_cache_labels
from vidrift.datasets import Manifest, match_clips
from vidrift.datasets.matching import get_relative_path, regroup_manifest
from vidrift.datasets.overrides import Columns
from vidrift.errors import VidriftError, format_list
from vidrift.labels import LabelSource
from vidrift.model_selection.dataset import Dataset, select_labelled_clips
from vidrift.segmentation.steps import StepLabels, make_step_labels
from vidrift.segmentation.timeline import Windowing
from vidrift.segmentation.windows import Windows, make_windows


@dataclass(frozen=True)
class FeatureSet:
    """The features of the selected clips, from one cache or from several that are joined."""

    caches: Sequence[Cache]
    clips: Sequences

    @property
    def name(self) -> str:
        return "+".join(cache.path.name for cache in self.caches)


@dataclass(frozen=True)
class TrainingData:
    dataset: Dataset
    features: list[FeatureSet]  # alternatives to compare; the first is the data set's
    notes: list[str]
    windows: Windows | None = None
    steps: StepLabels | None = None  # for segmentation

    @property
    def manifest(self) -> Manifest:
        return self.features[0].caches[0].manifest


def load_training_data(
    caches: Sequence[Cache],
    labels: LabelSource | None = None,
    merge_labels: bool = False,
    group_by: str | None = None,
    split: str | None = None,
    windowing: Windowing | None = None,
    joined: bool = False,
    partial: bool = False,
    columns: Columns | None = None,
    per_step: bool = False,
) -> TrainingData:
    """Apply the labels, groups and windows of `train`'s options, then select the clips."""
    notes: list[str] = []
    caches = align_caches(caches)
    if labels is not None:
        manifest = read_cache_labels(caches[0], labels, group_by, split, columns)
        relabelled = [_apply_labels(cache, manifest, merge_labels, partial) for cache in caches]
        caches, notes = [cache for cache, _ in relabelled], relabelled[0][1]
    elif columns:
        raise VidriftError("`columns` requires `labels`.")
    elif split is not None or merge_labels:
        raise VidriftError(f"`{'merge_labels' if merge_labels else 'split'}` requires `labels`.")
    elif group_by is not None:
        caches = [
            cache.with_manifest(regroup_manifest(cache.manifest, group_by)) for cache in caches
        ]
    windows = make_windows(caches, windowing, partial) if windowing else None
    steps = make_step_labels(caches, partial) if per_step else None
    if derived := windows or steps:
        caches = [cache.with_manifest(derived.manifest) for cache in caches]
        notes = [derived.description, *derived.notes, *notes]
    dataset, features, exclusion_notes = select_clips(caches, joined=joined, partial=partial)
    return TrainingData(dataset, features, notes + exclusion_notes, windows, steps)


def _apply_labels(
    cache: Cache, labels: Manifest, merge: bool, partial: bool
) -> tuple[Cache, list[str]]:
    """Return the cache under another file's labels, groups and intervals, and notes.

    The labelled videos that `labels` omits keep their rows with `merge`, and are dropped otherwise.
    Dropping most of them requires `partial`, unless the file has sources, as `annotate` writes it.
    """
    matched = match_clips(labels, {clip.path: None for clip in cache.manifest.clips})
    listed = {clip.path for clip in matched.clips}
    omitted = [clip for clip in select_labelled_clips(cache.manifest) if clip.path not in listed]
    omitted_count = len({clip.path for clip in omitted})
    is_annotated = any(clip.source for clip in labels.clips)
    if omitted_count > len(listed) and not (merge or partial or is_annotated):
        raise VidriftError(
            f"{labels.name} lists {len(listed):,} video(s), and omits {omitted_count:,} that are "
            "labelled in the cache. Pass `merge_labels=True` to keep their labels, or "
            "`partial=True` to train on the listed ones only."
        )
    # A label file need not repeat the crops and groups that were set at extraction.
    crops = _get_constant_values(cache.manifest, "crop")
    groups = {} if labels.has_groups else _get_constant_values(cache.manifest, "group")
    clips = [
        c._replace(crop=c.crop or crops.get(c.path), group=groups.get(c.path, c.group))
        for c in matched.clips
    ]
    if merge:
        multi_label = matched.multi_label or cache.manifest.multi_label
        splits = _get_constant_values(cache.manifest, "split")
        clips = [clip._replace(split=clip.split or splits.get(clip.path)) for clip in clips]
        # The file's ids are relative to another directory, and could collide with the cache's.
        names = {clip.path: get_relative_path(clip) for clip in cache.manifest.clips}
        clips = [
            c._replace(id=names[c.path] + c.id.removeprefix(get_relative_path(c))) for c in clips
        ]
        merged = replace(matched, clips=omitted + clips, multi_label=multi_label)
        return cache.with_manifest(merged), []
    note = f"Excluded by {labels.name}: {_format_clips([clip.id for clip in omitted])}."
    return cache.with_manifest(replace(matched, clips=clips)), [note] if omitted else []


def _get_constant_values(manifest: Manifest, column: str) -> dict[str, Any]:
    """Return a column's value by path, for the videos whose clips all have the same value."""
    values = defaultdict(set)
    for clip in manifest.clips:
        values[clip.path].add(getattr(clip, column))
    return {path: items.pop() for path, items in values.items() if len(items) == 1}


def select_clips(
    caches: Sequence[Cache], *, joined: bool = False, partial: bool = False
) -> tuple[Dataset, list[FeatureSet], list[str]]:
    """Return the labelled clips that are in every cache, their features, and notes on the rest."""
    first, manifest, notes = caches[0], caches[0].manifest, []
    clips = labelled = select_labelled_clips(manifest)
    if manifest.origin and manifest.origin.has_changed():
        notes.append(
            f"{manifest.origin.path} has changed since it was extracted, so these clips and labels "
            "are outdated. Run `vidrift.extract` again: only new videos are decoded."
        )
    unlabelled = [clip.id for clip in manifest.clips if not (clip.labels or manifest.multi_label)]
    if labelled and unlabelled:
        notes.append(f"Excluded because they have no label: {_format_clips(unlabelled)}.")
    for cache in caches:
        pending, failed = set(cache.pending), cache.failed
        if has_imported([first.recipe, cache.recipe]):  # `align_caches` has paired them by name
            identities = first.fingerprints
        else:
            identities = cache.fingerprints
        for clip in clips:
            other = cache.clips.get(clip.id)
            if clip.id in pending or clip.id in failed or clip.id not in first:
                continue
            if other is None or identities.get(other.path) != first.fingerprints[clip.path]:
                raise VidriftError(
                    f'{cache.path} does not contain the same "{clip.id}" as {first.path}. '
                    "Extract both from the same videos."
                )
        if missing := [clip.id for clip in clips if clip.id in pending]:
            if not partial:
                raise VidriftError(_format_missing_error(cache, missing))
            notes.append(f"Excluded because they are not extracted yet: {_format_clips(missing)}.")
        if failures := [clip.id for clip in clips if clip.id in failed]:
            notes.append(f"Excluded because their extraction failed: {_format_clips(failures)}.")
        clips = [clip for clip in clips if clip.id in cache]
    ids = [clip.id for clip in clips]
    if truncated := sorted(set(first.cut_short).intersection(ids)):
        notes.append(f"Truncated, and used up to their last frame: {_format_clips(truncated)}.")
    if labelled and not clips:
        raise VidriftError(f"No clip of {first.path} remains to train on. {' '.join(notes)}")
    groups = [caches] if joined else [[cache] for cache in caches]
    features = [
        FeatureSet(group, join_sequences([c.sequences(ids) for c in group])) for group in groups
    ]
    fingerprints = [first.fingerprints[clip.path] for clip in clips]
    provenance = read_provenance(cache.path for cache in caches)
    dataset = Dataset(clips, fingerprints, manifest.multi_label, features[0].clips, provenance)
    return dataset, features, notes


def _format_clips(ids: Sequence[str]) -> str:
    return f"{len(ids):,} clip(s) ({format_list(ids, 3)})"


def _format_missing_error(cache: Cache, ids: list[str]) -> str:
    corrupt = format_list(list(cache.index.corrupt_paths), 3)
    cause = f" These shards are corrupt: {corrupt}." if corrupt else ""
    return (
        f"{cache.path.name} lacks {_format_clips(ids)}.{cause} Run `vidrift.extract` on them, wait "
        "for it to finish, or pass `partial=True` to train on the available clips."
    )
