"""The first step of training: cross-validates heads and selects the best."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import joblib

from vidrift.cache import Cache, open_cache
from vidrift.cache.source import resolve_paths
from vidrift.datasets.overrides import Columns
from vidrift.errors import VidriftError, check_choice, check_number
from vidrift.files import PathLike, to_json_value
from vidrift.hardware import select_device
from vidrift.heads.cdn import get_cdn_sampling_warning
from vidrift.labels import LabelSource
from vidrift.model_selection.calibration import Calibration
from vidrift.model_selection.results import SEGMENTATION_METRICS, Evaluation
from vidrift.model_selection.scoring import Scorer, resolve_metric
from vidrift.model_selection.splits import CrossValidationConfig, SplitPlan, make_plan
from vidrift.runs.run import SEGMENTATION, TASKS
from vidrift.segmentation.timeline import Windowing
from vidrift.segmentation.windows import WindowScorer
from vidrift.training.candidates import (
    Candidate,
    HeadLike,
    get_candidate_name,
    make_candidates,
    serialize_head,
)
from vidrift.training.selection import TrainingData, load_training_data
from vidrift.training.sweep import Sweep
from vidrift.training.zero_shot import add_zero_shot

DEFAULT_HEADS = ("auto", "mean", "esn-ridge", "esn-softmax", "pic")
DEFAULT_SEGMENTATION_METRIC = "f1@50"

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
        fitted_heads: For segmentation on a fixed split, the heads that were tested, by label.

    Example:
        >>> {result.head: result.mean for result in cross_validate("features").evaluation.results}
    """

    evaluation: Evaluation
    data: TrainingData
    plan: SplitPlan
    candidates: list[Candidate]
    calibrations: dict[str, Calibration]
    options: dict[str, Any]
    checkpoints: list[Path]
    fitted_heads: dict[str, Any] = field(default_factory=dict)


def cross_validate(
    cache: CacheLike | Sequence[CacheLike] = "features",
    head: HeadLike | Sequence[HeadLike] | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    task: str = "classification",
    labels: LabelSource | None = None,
    columns: Columns | None = None,
    merge_labels: bool = False,
    group_by: str | None = None,
    split: str | None = None,
    protocol: str = "auto",
    folds: int = 5,
    repeats: int | None = None,
    metric: str | None = None,
    window: float | None = None,
    hop: float | None = None,
    join: bool = False,
    partial: bool = False,
    seed: int = 0,
    device: str = "auto",
    jobs: int | None = None,
    scheduler: str | None = None,
    checkpoint_directory: PathLike | None = None,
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
    config = CrossValidationConfig(protocol, folds, repeats, seed)
    check_choice("`task`", task, TASKS)
    if per_step := task == SEGMENTATION:
        _check_segmentation_options(
            protocol, window=window, hop=hop, repeats=repeats, scheduler=scheduler, jobs=jobs
        )
        metric = resolve_metric(metric, DEFAULT_SEGMENTATION_METRIC, SEGMENTATION_METRICS)
    windowing = Windowing.from_options(window, hop)
    select_device(device)
    if head is None:
        head = "reservoir" if per_step else "cdn" if protocol == "cdn" else DEFAULT_HEADS
    heads = list(head) if isinstance(head, list | tuple) else [head]
    candidates = make_candidates(heads, settings or {}, seed, device, per_step)
    is_sweep = len(candidates) > len(heads)
    if jobs is None:
        jobs = max(min(joblib.cpu_count() // 2, len(candidates)), 1) if is_sweep else 1
    check_number("`jobs`", jobs, 1, 100_000, integer=True)

    paths = [cache] if isinstance(cache, str | os.PathLike | Cache) else cache
    caches = list({opened.path: opened for opened in map(open_cache, paths)}.values())
    data = load_training_data(
        caches, labels, merge_labels, group_by, split, windowing, join, partial, columns, per_step
    )
    dataset, windows = data.dataset, data.windows
    plan = make_plan(dataset, config, windowed=windows is not None)
    candidates = _expand_over_features(candidates, data)
    calibrations: dict[str, Calibration] = {}
    checkpoints, fitted = list[Path](), dict[str, Any]()
    if data.steps:
        from vidrift.training.segmentation import StepTrainer

        evaluation, fitted = StepTrainer(data, data.steps, plan).evaluate(candidates, str(metric))
    else:
        timelines = WindowScorer(windows, dataset.clips, dataset.classes) if windows else None
        candidates, baselines, baseline_notes = add_zero_shot(candidates, data)
        scorer = Scorer(dataset, plan, data.manifest.form, metric, timelines, baselines)
        splits = plan.splits + (plan.validation_splits or [])
        sweep = Sweep(dataset, data.features, plan.targets, splits, checkpoint_directory)
        evaluation, calibrations = scorer.score_heads(sweep.run(candidates, jobs, scheduler))
        checkpoints = sweep.checkpoints
        evaluation.notes += baseline_notes

    notes = _annotate_results(evaluation, candidates, data, protocol == "cdn")
    if is_sweep:
        notes.append("A sweep's best score is optimistic: it was selected on these test clips.")
    evaluation.notes = [*data.notes, *evaluation.notes, *notes]
    options = {
        "cache": [opened.path for opened in caches], "head": list(map(serialize_head, heads)),
        "settings": dict(settings or {}), "labels": labels and resolve_paths(labels),
        "group_by": group_by, "split": split, "protocol": protocol, "folds": folds,
        "repeats": repeats, "join": join, "partial": partial, "seed": seed, "metric": metric,
        "merge_labels": merge_labels, **({"columns": columns} if columns else {}),
        **({"task": task} if per_step else {}),
        **({"window": windowing.window, "hop": windowing.hop} if windowing else {}),
    }  # fmt: skip
    return CrossValidationResult(
        evaluation,
        data,
        plan,
        candidates,
        calibrations,
        to_json_value(options),
        checkpoints,
        fitted,
    )


def _check_segmentation_options(protocol: str, **clip_options: Any) -> None:
    names = [f"`{name}`" for name, value in clip_options.items() if value is not None]
    if protocol in ("random", "cdn"):
        names.append(f"`protocol={protocol!r}`")
    if names:
        raise VidriftError(f"{names[0]} does not apply to `task='segmentation'`. Omit one of them.")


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
    for result, (_, head, feature_index) in zip(evaluation.results, candidates, strict=True):
        features = data.features[feature_index]
        result.name, result.cache = get_candidate_name(head), features.name
        result.settings = to_json_value(head.get_params(deep=False))
        sampling = features.caches[0].recipe.sampling
        notes.append(None if data.steps else head.get_sampling_warning(sampling))
        notes.append(get_cdn_sampling_warning(sampling) if is_cdn else None)
        if is_cdn and result.test_accuracy_by_epoch is not None:
            result.best_mean_test_accuracy = float(result.test_accuracy_by_epoch.max())
            notes.append(
                '"Best mean test accuracy" is the paper\'s figure: it selects the epoch on the '
                "test clips. The accuracy column is the last epoch's."
            )
    return [note for note in dict.fromkeys(notes) if note]
