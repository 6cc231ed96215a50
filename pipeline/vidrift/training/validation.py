"""The first step of training: cross-validates heads and selects the best."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from vidrift.cache import Cache, open_cache
from vidrift.datasets import BACKGROUND
from vidrift.errors import VidriftError
from vidrift.files import PathLike, to_json_value
from vidrift.hardware import select_device
from vidrift.heads import BaseHead, get_head_name
from vidrift.heads.cdn import get_cdn_sampling_warning
from vidrift.model_selection.results import Evaluation
from vidrift.model_selection.scoring import Scorer
from vidrift.model_selection.splits import CrossValidationConfig, SplitPlan, make_plan
from vidrift.model_selection.target_types import CLASSES, REGRESSION, Calibration
from vidrift.model_selection.targets import check_categorical
from vidrift.runs.options import TrainOptions
from vidrift.segmentation.step_targets import StepTargets
from vidrift.training.candidates import Candidate, HeadLike, describe_head, make_candidates
from vidrift.training.selection import TrainingData, load_training_data
from vidrift.training.sweep import Sweep
from vidrift.training.zero_shot import add_zero_shot

DEFAULT_HEADS = ("auto", "mean", "esn-ridge", "esn-softmax", "pic")
DEFAULT_REGRESSION_HEADS = ("auto", "mean", "esn-ridge", "pic")

CacheLike = PathLike | Cache


@dataclass(frozen=True, repr=False)
class CrossValidationResult:
    """What `cross_validate` returns, and `fit` takes.

    Attributes:
        evaluation: Each head's scores and held-out predictions. `evaluation.best` is the best's.
        data: The clips and their features.
        plan: The splits.
        candidates: The unfitted heads, in the order of `evaluation.results`.
        calibrations: Each head's calibration, fitted on its held-out logits.
        options: The arguments that repeat this cross-validation, as JSON values.
        checkpoints: The checkpoint files, if any.
        fitted_heads: The step heads that were tested on a fixed split, by label.

    Example:
        >>> results = cross_validate("features", ["mean", "max"]).evaluation.results
        >>> scores = {result.head: result.mean for result in results}
    """

    evaluation: Evaluation
    data: TrainingData
    plan: SplitPlan
    candidates: list[Candidate]
    calibrations: dict[str, Calibration]
    options: dict[str, Any]
    checkpoints: list[Path]
    fitted_heads: dict[str, BaseHead]


def cross_validate(
    cache: CacheLike | Sequence[CacheLike] = "features",
    head: HeadLike | Sequence[HeadLike] | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    checkpoint_directory: PathLike | None = None,
    **keywords: Any,
) -> CrossValidationResult:
    """Score heads on the same splits of a cache. By default no run is written.

    The arguments are those of `vidrift.train`, apart from the following.

    Args:
        checkpoint_directory: Where to store finished folds, so that an interrupted call resumes.

    Returns:
        The scores and held-out predictions, with the state that `fit` requires.

    Raises:
        VidriftError: If an option, the cache or the labels are invalid.

    Example:
        >>> validation = vidrift.training.cross_validate("features", ["mean", "motion"])
        >>> validation.evaluation.best.head, validation.evaluation.best.mean
    """
    options = TrainOptions(**keywords)
    config = CrossValidationConfig(options.protocol, options.folds, options.repeats, options.seed)
    select_device(options.device)
    heads = _list_heads(head, options)
    candidates = make_candidates(heads, settings or {}, options)
    is_sweep = len(candidates) > len(heads)
    paths = [cache] if isinstance(cache, str | os.PathLike | Cache) else cache
    caches = list({opened.path: opened for opened in map(open_cache, paths)}.values())
    data = load_training_data(caches, options)
    label_notes = _check_labels(data, options)
    for candidate in candidates:
        candidate.head.get_inner_head().check_target_type(data.dataset.target_type)
    plan = _make_plan(data, config, options)

    candidates = _expand_over_features(candidates, data)
    candidates, baselines, baseline_notes = add_zero_shot(candidates, data)
    scorer = Scorer(data.dataset, plan, options.metric, baselines)
    # A step head calibrates itself, so validation splits only serve to choose among several.
    needs_validation = len(candidates) > 1 or not candidates[0].head.is_per_step
    splits = plan.splits + ((plan.validation_splits or []) if needs_validation else [])
    sweep = Sweep(data.dataset, data.features, plan.targets, splits, checkpoint_directory)
    process_count = options.jobs or (_count_sweep_processes(candidates) if is_sweep else 1)
    folds_by_head = sweep.run(candidates, process_count, options.scheduler)
    evaluation, calibrations = scorer.score_heads(folds_by_head)

    notes = _annotate_results(evaluation, candidates, data, options.protocol == "cdn")
    if is_sweep:
        notes.append("A sweep's best score is optimistic: it was selected on these test clips.")
    evaluation.notes = [*label_notes, *data.notes, *evaluation.notes, *baseline_notes, *notes]
    arguments = {
        "cache": [opened.path for opened in caches],
        "head": list(map(describe_head, heads)),
        "settings": dict(settings or {}),
        **options.to_json(),
    }
    fitted_heads = {
        label: folds[0].fitted_head
        for label, folds in folds_by_head.items()
        if plan.is_fixed and isinstance(folds[0].fitted_head, BaseHead)
    }
    return CrossValidationResult(
        evaluation,
        data,
        plan,
        candidates,
        calibrations,
        to_json_value(arguments),
        sweep.checkpoints,
        fitted_heads,
    )


def _list_heads(
    head: HeadLike | Sequence[HeadLike] | None, options: TrainOptions
) -> list[HeadLike]:
    if head is not None:
        return [head] if isinstance(head, str) or not isinstance(head, Sequence) else list(head)
    if options.is_per_step and not options.window:
        return ["reservoir"]
    if options.task == REGRESSION:
        return list(DEFAULT_REGRESSION_HEADS)
    return ["cdn"] if options.protocol == "cdn" else list(DEFAULT_HEADS)


def _check_labels(data: TrainingData, options: TrainOptions) -> list[str]:
    """Offer regression for classes that are numbers, unless the task was chosen."""
    dataset = data.dataset
    if dataset.target_type != CLASSES or options.is_per_step:
        return []
    note = check_categorical(dataset.classes, dataset.matrix.sum(0))
    return [note] if note and options.task is None else []


def _make_plan(
    data: TrainingData, config: CrossValidationConfig, options: TrainOptions
) -> SplitPlan:
    plan = make_plan(data.dataset, config)
    if data.steps is None:
        return plan
    has_event = data.dataset.matrix[:, np.array(data.dataset.classes) != BACKGROUND].any(1)
    if not all(has_event[train].any() for train, _ in plan.splits):
        raise VidriftError(
            "All events are in one group, recording or block of time, so none is left to train "
            "on when that one is tested. Label events at other times or in other recordings."
        )
    validation = plan.validation_splits and [
        s for s in plan.validation_splits if has_event[s[0]].any()
    ]
    metric = "f1_per_second" if options.window else "f1@50"
    targets = StepTargets.from_clips(plan.targets, data.steps, metric)
    return replace(plan, targets=targets, validation_splits=validation)


def _count_sweep_processes(candidates: Sequence[Candidate]) -> int:
    """Each process would start its own CUDA context, so a sweep on a GPU uses one."""
    if any(select_device(item.head.get_inner_head().device).type == "cuda" for item in candidates):
        return 1
    return max(min(joblib.cpu_count() // 2, len(candidates)), 1)


def _expand_over_features(candidates: list[Candidate], data: TrainingData) -> list[Candidate]:
    """Repeat the candidates for each feature set, with the shortest unique prefix in the label."""
    if len(data.features) == 1:
        return candidates
    names = [(c.recipe.backbone, c.path.name, str(c.path)) for f in data.features for c in f.caches]
    prefixes = next(items for items in zip(*names, strict=True) if len(set(items)) == len(items))
    return [
        Candidate(f"{prefix}: {candidate.label}", candidate.head, index)
        for index, prefix in enumerate(prefixes)
        for candidate in candidates
    ]


def _annotate_results(
    evaluation: Evaluation, candidates: list[Candidate], data: TrainingData, is_cdn: bool
) -> list[str]:
    """Set each result's head name, settings and cache, and return the heads' warnings."""
    notes = []
    for result, candidate in zip(evaluation.results, candidates, strict=True):
        head, features = candidate.head.get_inner_head(), data.features[candidate.feature_index]
        result.name, result.cache = get_head_name(head), features.name
        result.settings = to_json_value(head.get_params(deep=False))
        sampling = features.caches[0].recipe.sampling
        notes.append(head.get_sampling_warning(sampling))
        notes.append(get_cdn_sampling_warning(sampling) if is_cdn else None)
        if is_cdn and result.test_accuracy_by_epoch is not None:
            result.best_mean_test_accuracy = float(result.test_accuracy_by_epoch.max())
            notes.append(
                '"Best mean test accuracy" is the paper\'s figure: it selects the epoch on the '
                "test clips. The accuracy column is the last epoch's."
            )
    return [note for note in dict.fromkeys(notes) if note]
