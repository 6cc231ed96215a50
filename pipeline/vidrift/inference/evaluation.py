"""Scores a saved model on other labelled clips."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from vidrift.cache import open_cache
from vidrift.cache.provenance import read_provenance
from vidrift.datasets import BACKGROUND, UNWATCHED, Clip, Manifest
from vidrift.datasets.values import quote_text
from vidrift.errors import VidriftError, format_list, format_suggestion
from vidrift.heads import get_head_name
from vidrift.inference.features import CachedClip, FailedClip, make_sequences
from vidrift.inference.predictor import Predictor
from vidrift.inference.sources import InputClip, InputSources, SourceReader
from vidrift.inference.timelines import get_step_head
from vidrift.model_selection.dataset import Dataset, select_labelled_clips
from vidrift.model_selection.folds import make_folds
from vidrift.model_selection.grouping import find_fitted_clips, group_clips, normalize_group_name
from vidrift.model_selection.near_duplicates import NearDuplicateIndex
from vidrift.model_selection.results import Evaluation
from vidrift.model_selection.scoring import Scorer
from vidrift.model_selection.splits import (
    ACCEPTED,
    ACCEPTED_REASON,
    ALL_ACCEPTED_ERROR,
    SplitPlan,
    select_test_clips,
)
from vidrift.model_selection.target_types import NUMBERS
from vidrift.model_selection.targets import Targets
from vidrift.segmentation.recordings import collect_recordings, resolve_unmarked_ends
from vidrift.segmentation.step_targets import StepTargets
from vidrift.segmentation.steps import StepLabels, get_step_edges

DESCRIPTION = "none; the saved model on videos and groups that it was not fitted on"


class EvaluationResult(NamedTuple):
    """The result of `Model.evaluate`.

    Attributes:
        evaluation: The scored clips and notes. Its only result is `evaluation.best`.
        left_out: How many clips, or recordings, were excluded as related to the training clips.
        failed: The reason by name, for clips that could not be read.

    Example:
        >>> evaluation, left_out, failed = model.evaluate("other-camera/")
    """

    evaluation: Evaluation
    left_out: int
    failed: dict[str, str]


def evaluate_model(
    model: Predictor, reader: SourceReader, sources: InputSources, unmarked_ends: str | None
) -> EvaluationResult:
    """Implement `Model.evaluate`."""
    inputs = reader.read_clips(sources)
    is_timeline = model.head.is_per_step or bool(model.run.options.get("window"))
    clips = _normalize_labels(model, [item.clip for item in inputs], is_timeline)
    accepted_count = sum(clip.source == ACCEPTED for clip in clips)
    clips = [c._replace(labels=(UNWATCHED,)) if c.source == ACCEPTED else c for c in clips]
    if accepted_count and all(UNWATCHED in clip.labels for clip in clips):
        raise VidriftError(ALL_ACCEPTED_ERROR)
    manifest = replace(reader.manifests[0], clips=clips, multi_label=model.multi_label)
    if is_timeline:
        recordings = collect_recordings(manifest)
        caches = {item.clip.path: item.cache for item in inputs}
        selected = [
            InputClip(r.full_clip.id, r.full_clip, caches[r.full_clip.path]) for r in recordings
        ]
        rows = [recording.rows for recording in recordings]
    else:
        labelled = set(select_labelled_clips(manifest))
        selected = [i._replace(clip=c) for i, c in zip(inputs, clips, strict=True) if c in labelled]
        rows = [[item.clip] for item in selected]

    indices = _find_unfitted(model, selected, rows)
    with model.provider.open_clips([selected[index] for index in indices]) as results:
        failed = {item.input.name: item.reason for item in results if isinstance(item, FailedClip)}
        cached = {i: r for i, r in zip(indices, results, strict=True) if isinstance(r, CachedClip)}
        if not cached:
            raise VidriftError("None of the clips could be read, so there is nothing to score.")
        items, steps = list(cached.values()), None
        if is_timeline:
            timed = [replace(recordings[i], duration=item.duration) for i, item in cached.items()]
            timed = resolve_unmarked_ends(timed, manifest.form, unmarked_ends)
            edges = [get_step_edges(item.caches[0], item.clip) for item in items]
            target_type = model.calibration.target_type
            steps = StepLabels(
                timed, edges, manifest, model.classes, target_type, model.clip_step_count
            )
            items = _make_interval_clips(items, steps.manifest)
        classes, label_format = (
            (steps.classes, "table") if steps else (model.classes, manifest.form)
        )
        data, is_leaked = _make_dataset(model, items, classes, label_format)
        _check_not_all_leaked(model, is_leaked)
        leaked = {
            i.input.clip.path if is_timeline else i.input.name for i in compress(items, is_leaked)
        }
        evaluation = _score_clips(model, data, ~is_leaked, steps, list(cached.values()))

    unit = "recording(s)" if is_timeline else "clip(s)"
    left_out, unlabelled = len(selected) - len(indices) + len(leaked), len(inputs) - len(selected)
    unlabelled -= accepted_count
    if model.run.training_record.groups and all(clip.group is None for clip in clips):
        evaluation.notes.append(
            "The training clips had groups and these have none, so related clips are detected "
            "only as near duplicates. Pass `group_by` or add a group column if there may be any."
        )
    exclusions = {
        f"Left out: {left_out:,} {unit} related to the model's training clips.": left_out,
        f"Left out because they could not be read: {format_list(list(failed), 3)}.": failed,
        f"Left out for having no label: {unlabelled:,} clip(s).": unlabelled and not is_timeline,
        f"Left out: {accepted_count:,} clip(s), because {ACCEPTED_REASON}.": accepted_count,
    }
    evaluation.notes += [note for note, applies in exclusions.items() if applies]
    return EvaluationResult(evaluation, left_out, failed)


def _normalize_labels(model: Predictor, clips: list[Clip], windowed: bool) -> list[Clip]:
    """Return the clips with each label replaced by the model's class, ignoring case."""
    extra = [UNWATCHED, BACKGROUND] if windowed else [UNWATCHED]
    spellings = {name.casefold(): name for name in (*extra, *model.classes)}
    labels = sorted({label for clip in clips for label in clip.labels})
    if not set(labels) - {UNWATCHED}:
        raise VidriftError(
            "These clips have no labels to score against. Pass a label file, or a directory with "
            "one subdirectory per class. To label them, use `vidrift predict`."
        )
    if model.calibration.target_type == NUMBERS:
        return clips
    if unknown := [label for label in labels if label.casefold() not in spellings]:
        raise VidriftError(
            f"The model has no class {format_list([quote_text(name) for name in unknown])}."
            f"{format_suggestion(unknown[0], model.classes)} Its classes are "
            f"{format_list(model.classes, 12)}. Relabel or remove those clips, or train with them."
        )
    return [c._replace(labels=tuple(spellings[n.casefold()] for n in c.labels)) for c in clips]


def _find_unfitted(model: Predictor, inputs: list[InputClip], rows: list[list[Clip]]) -> list[int]:
    """Return the indices of the inputs whose video and groups the model was not fitted on."""
    fingerprints = model.provider.get_fingerprints(inputs)
    provenance = read_provenance(item.cache.path for item in inputs if item.cache)
    input_indices = np.repeat(np.arange(len(rows)), [len(clips) for clips in rows])
    videos = [provenance.get_excerpt(fingerprints[n], None).fingerprint for n in input_indices]
    groups = [clip.group for clips in rows for clip in clips]
    record = model.run.training_record
    if len(set(map(normalize_group_name, [*groups, *record.groups]))) == 1:
        groups = [None] * len(groups)  # as in `train`, one name for all clips relates none
    is_fitted = find_fitted_clips(videos, groups, record)
    _check_not_all_leaked(model, np.isin(input_indices, input_indices[is_fitted]))
    return np.setdiff1d(input_indices, input_indices[is_fitted]).tolist()


def _check_not_all_leaked(model: Predictor, is_leaked: np.ndarray) -> None:
    if is_leaked.all():
        raise VidriftError(
            f"The model was fitted on the videos, groups or near duplicates of all these "
            f"{len(is_leaked):,} clip(s), so a score would be inflated. Pass other recordings, or "
            f"read the run's held-out scores with `vidrift info {model.run.path}`."
        )


def _make_dataset(
    model: Predictor, items: list[CachedClip], classes: list[str], label_format: str
) -> tuple[Dataset, np.ndarray]:
    """Return the clips as a data set, and a mask of those that are related to a training clip."""
    provenance = read_provenance(cache.path for item in items for cache in item.caches)
    clips, fingerprints = [item.input.clip for item in items], [i.clip.path for i in items]
    target_type, features = model.calibration.target_type, make_sequences(items)
    data = Dataset(clips, fingerprints, target_type, features, provenance, label_format, classes)
    is_leaked = find_fitted_clips(
        data.video_fingerprints, [None] * len(clips), provenance.backbone_record
    )
    is_leaked |= data.find_in(_get_near_duplicate_index(model))
    # As in `train`, a clip is also related to the training clips through its near duplicates.
    clusters = data.near_duplicates.clusters[data.recordings]
    return data, np.isin(clusters, clusters[is_leaked])


def _get_near_duplicate_index(model: Predictor) -> NearDuplicateIndex:
    if model.reference is not None:
        return model.reference.near_duplicates
    from vidrift.training.selection import select_clips  # imports all of training

    run = model.run  # format 1 stores no index, so it is built from the run's caches
    try:
        caches = map(open_cache, model.provider.saved.caches)
        data = select_clips([cache.with_manifest(run.manifest) for cache in caches], joined=True)[0]
    except VidriftError as error:
        raise VidriftError(
            f"{run.path} has run format 1, so its training clips can only be identified from its "
            f"cache: {error} Or train again, which stores them in the run."
        ) from error
    is_fitted = np.isin(data.fingerprints, list(run.training_record.fingerprints))
    return data.take(np.flatnonzero(is_fitted)).near_duplicates.search_index


def _make_interval_clips(recordings: Sequence[CachedClip], manifest: Manifest) -> list[CachedClip]:
    by_source = {(item.input.clip.path, item.clip.crop): item for item in recordings}
    return [
        by_source[c.path, c.crop].slice_interval(*c.interval)._replace(input=InputClip(c.id, c))
        for c in manifest.clips
        if c.interval
    ]


def _score_clips(
    model: Predictor,
    data: Dataset,
    is_tested: np.ndarray,
    steps: StepLabels | None,
    recordings: Sequence[CachedClip],
) -> Evaluation:
    """Score the clips in the mask `is_tested` as the one split of a plan without training clips."""
    relations = group_clips(data).relations
    units = make_folds(data.strata, relations, 5, 0).units
    targets = Targets(data.matrix, units, data.target_type)
    head, inputs = model.head, data.features
    if steps:
        by_clip = {item.input.clip: item for item in recordings}
        inputs = make_sequences([by_clip[recording.clip] for recording in steps.recordings])
        head, targets = get_step_head(model), StepTargets.from_clips(targets, steps)
    rows = np.flatnonzero(is_tested)
    plan = SplitPlan([(rows[:0], rows)], DESCRIPTION, relations, units, targets)
    plan = select_test_clips(data, plan, prefer_audit=True)
    folds = {model.name: [head.predict_split(inputs, targets, plan.splits[0])]}
    evaluation, _ = Scorer(data, plan, targets.metric_names[0]).score_heads(
        folds, model.calibration
    )
    evaluation.best.name = get_head_name(model.head)
    evaluation.notes += steps.notes if steps else []
    clips = [data.clips[row] for row in rows]
    return replace(evaluation, clips=clips, tested=rows.searchsorted(evaluation.tested))
