"""Selects the cached clips to train on. Every exclusion is reported in a note."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vidrift.cache import Cache, Sequences
from vidrift.cache.joining import JoinScaling, apply_join_scaling, fit_join_scaling, join_sequences
from vidrift.cache.pairing import align_caches, has_imported
from vidrift.cache.provenance import read_provenance
from vidrift.cache.relabelling import read_cache_labels
from vidrift.datasets import Manifest, match_clips
from vidrift.datasets.matching import get_relative_path, regroup_manifest
from vidrift.errors import VidriftError, format_list
from vidrift.heads import BaseHead
from vidrift.heads.zero_shot import ZeroShotHead
from vidrift.model_selection.dataset import Dataset, select_labelled_clips
from vidrift.model_selection.target_types import get_target_type
from vidrift.runs.options import TrainOptions
from vidrift.segmentation.recordings import collect_cached_recordings, resolve_unmarked_ends
from vidrift.segmentation.steps import StepLabels, get_step_edges


@dataclass(frozen=True)
class FeatureSet:
    """The features of the selected clips, from one cache or from several that are joined."""

    caches: Sequence[Cache]
    clips: Sequences
    recordings: Sequences | None = None  # the full recordings, if every step is labelled

    @property
    def name(self) -> str:
        return "+".join(cache.path.name for cache in self.caches)

    def scale_inputs(
        self, head: BaseHead, rows: np.ndarray
    ) -> tuple[Sequences, JoinScaling | None]:
        """Return a head's input, with joined caches scaled by statistics of the clips `rows`."""
        inputs = self.clips if self.recordings is None else self.recordings
        # Text embeddings are compared with the features as they are.
        scaling = None if isinstance(head, ZeroShotHead) else fit_join_scaling(self.clips[rows])
        return apply_join_scaling(inputs, scaling), scaling


@dataclass(frozen=True)
class TrainingData:
    dataset: Dataset
    features: list[FeatureSet]  # alternatives to compare; the first is the data set's
    notes: list[str]
    steps: StepLabels | None = None  # if every step is labelled

    @property
    def manifest(self) -> Manifest:
        return self.features[0].caches[0].manifest


def load_training_data(caches: Sequence[Cache], options: TrainOptions) -> TrainingData:
    """Apply the labels and groups of `options`, then select the clips."""
    notes: list[str] = []
    caches = align_caches(caches)
    if options.labels is not None:
        manifest = read_cache_labels(
            caches[0], options.labels, options.group_by, options.split, options.columns
        )
        relabelled = [
            _apply_labels(cache, manifest, options.merge_labels, options.partial)
            for cache in caches
        ]
        caches, notes = [cache for cache, _ in relabelled], relabelled[0][1]
    elif options.group_by is not None:
        caches = [c.with_manifest(regroup_manifest(c.manifest, options.group_by)) for c in caches]
    steps = make_step_labels(caches, options) if options.is_per_step else None
    if steps:
        caches = [cache.with_manifest(steps.manifest) for cache in caches]
        notes = [*steps.notes, *notes]
    dataset, features, exclusion_notes = select_clips(
        caches, joined=options.join, partial=options.partial, task=options.task
    )
    if steps:
        dataset = replace(dataset, given_classes=steps.classes)
        features = [_add_recordings(item, steps) for item in features]
    return TrainingData(dataset, features, notes + exclusion_notes, steps)


def make_step_labels(caches: Sequence[Cache], options: TrainOptions) -> StepLabels:
    """Return the labels of the first cache's recordings, which every cache must contain in full."""
    rates = {(cache.recipe.sampling.mode, cache.recipe.sampling.amount) for cache in caches}
    if len(rates) > 1 and not options.join:
        names = format_list([cache.path.name for cache in caches])
        raise VidriftError(f"{names} have different step rates. Train on each `cache` separately.")
    manifest = caches[0].manifest
    recordings, notes = collect_cached_recordings(caches, options.partial)
    recordings = resolve_unmarked_ends(recordings, manifest.form, options.unmarked_ends)
    edges = [get_step_edges(caches[0], recording.full_clip) for recording in recordings]
    labels = StepLabels(recordings, edges, manifest, clip_seconds=options.window)
    labels.notes += notes
    return labels


def _add_recordings(features: FeatureSet, steps: StepLabels) -> FeatureSet:
    manifest = Manifest("full", [recording.clip for recording in steps.recordings])
    views = [cache.with_manifest(manifest).sequences() for cache in features.caches]
    return replace(features, recordings=join_sequences(views))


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
    caches: Sequence[Cache], *, joined: bool = False, partial: bool = False, task: str | None = None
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
    target_type = get_target_type(manifest.multi_label, task)
    dataset = Dataset(
        clips, fingerprints, target_type, features[0].clips, provenance, manifest.form
    )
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
