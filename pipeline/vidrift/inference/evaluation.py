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
from vidrift.model_selection.dataset import Dataset, make_label_matrix, select_labelled_clips
from vidrift.model_selection.folds import make_folds
from vidrift.model_selection.grouping import find_fitted_clips, group_clips
from vidrift.model_selection.near_duplicates import NearDuplicateIndex
from vidrift.model_selection.results import Evaluation
from vidrift.model_selection.scoring import Predictions, get_scored_mask, score_predictions
from vidrift.model_selection.splits import ACCEPTED, ACCEPTED_REASON, ALL_ACCEPTED_ERROR
from vidrift.segmentation.steps import StepLabels, get_step_edges
from vidrift.segmentation.timeline import Windowing
from vidrift.segmentation.windows import Windows, WindowScorer, collect_recordings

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
    model: Predictor, reader: SourceReader, sources: InputSources
) -> EvaluationResult:
    """Implement `Model.evaluate`."""
    inputs, options = reader.read_clips(sources), model.run.options
    windowing = Windowing.from_options(options.get("window"), options.get("hop"))
    is_timeline = bool(windowing) or model.is_per_step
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
        items, windows, steps = list(cached.values()), None, None
        if is_timeline:
            timed = [replace(recordings[i], duration=item.duration) for i, item in cached.items()]
            if windowing:
                windows = Windows(timed, windowing, manifest, model.multi_label)
                items = _make_interval_clips(items, windows.manifest)
            else:
                edges = [get_step_edges(item.caches[0], item.clip) for item in items]
                steps = StepLabels(
                    timed, edges, manifest, model.classes, model.multi_label, model.clip_step_count
                )
                items = _make_interval_clips(items, steps.manifest)
        data, is_leaked = _make_dataset(model, items)
        _check_not_all_leaked(model, is_leaked)
        leaked = {
            i.input.clip.path if is_timeline else i.input.name for i in compress(items, is_leaked)
        }
        data = data.take(tested := np.flatnonzero(~is_leaked))
        units = make_folds(data.matrix, group_clips(data).relations, 5, 0).units
        if steps:
            evaluation = _score_steps(model, steps, list(cached.values()), tested, units)
        else:
            evaluation = _score_dataset(model, data, manifest.form, windows, units)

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
    is_fitted = find_fitted_clips(videos, groups, model.run.training_record)
    _check_not_all_leaked(model, np.isin(input_indices, input_indices[is_fitted]))
    return np.setdiff1d(input_indices, input_indices[is_fitted]).tolist()


def _check_not_all_leaked(model: Predictor, is_leaked: np.ndarray) -> None:
    if is_leaked.all():
        raise VidriftError(
            f"The model was fitted on the videos, groups or near duplicates of all these "
            f"{len(is_leaked):,} clip(s), so a score would be inflated. Pass other recordings, or "
            f"read the run's held-out scores with `vidrift info {model.run.path}`."
        )


def _make_dataset(model: Predictor, items: list[CachedClip]) -> tuple[Dataset, np.ndarray]:
    """Return the clips as a data set, and a mask of those that are related to a training clip."""
    provenance = read_provenance(cache.path for item in items for cache in item.caches)
    clips, fingerprints = [item.input.clip for item in items], [i.clip.path for i in items]
    data = Dataset(clips, fingerprints, model.multi_label, make_sequences(items), provenance)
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


def _score_dataset(
    model: Predictor, data: Dataset, label_format: str, windows: Windows | None, units: np.ndarray
) -> Evaluation:
    # A model that was trained without idle time is wrong on every idle window.
    y_true = make_label_matrix(data.clips, [BACKGROUND, *model.classes])[:, 1:]
    tested = np.flatnonzero(get_scored_mask(y_true, "table" if windows else label_format))
    logits = model.head.compute_logits(data.features[tested])
    predictions = Predictions(tested, np.zeros(len(tested), int), logits)
    calibrations = {0: model.calibration}
    result, _ = score_predictions(model.name, predictions, calibrations, y_true, units)
    result.name, notes = get_head_name(model.head), []
    if windows:
        scorer = WindowScorer(windows, data.clips, model.classes)
        result.extra |= scorer.score(predictions, calibrations)
        notes = [windows.description, *windows.notes]
    return Evaluation(
        model.classes,
        model.multi_label,
        data.clips,
        tested,
        predictions.split_numbers,
        DESCRIPTION,
        notes,
        [result],
        model.name,
        result.metric.lower(),
    )


def _score_steps(
    model: Predictor,
    steps: StepLabels,
    recordings: Sequence[CachedClip],
    tested: np.ndarray,
    units: np.ndarray,
) -> Evaluation:
    """Score the clips of `steps` with the indices `tested`, whose groups are `units`."""
    from vidrift.segmentation.heads import RecordingView
    from vidrift.segmentation.scoring import StepScorer, make_held_out_timelines

    clip_units, split_numbers = np.zeros(len(steps.manifest), int), np.zeros(len(tested), int)
    clip_units[tested] = units
    by_clip = {item.input.clip: item for item in recordings}
    clips = make_sequences([by_clip[recording.clip] for recording in steps.recordings])
    scorer, sections = StepScorer(steps, tested, clip_units), list(steps.iter_sections(tested))
    spans = [(RecordingView(clips, index), start, stop) for index, start, stop in sections]
    scorer.add(sections, model.head.predict_all(spans))
    result = replace(scorer.make_result(model.name, split_numbers), name=model.head.name)
    return Evaluation(
        steps.classes, model.multi_label, steps.manifest.clips, tested, split_numbers, DESCRIPTION,
        [steps.description, *steps.notes], [result], model.name, result.metric,
        make_held_out_timelines({model.name: scorer}),
    )  # fmt: skip
