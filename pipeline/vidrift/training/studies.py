"""The PIC paper's studies, on a cache or on plain sequences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from sklearn.base import clone

from vidrift.cache import Cache, as_sequences, open_cache
from vidrift.cache.hashing import hash_bytes
from vidrift.datasets import Clip
from vidrift.datasets.overrides import Columns
from vidrift.errors import VidriftError, check_choice, check_number
from vidrift.files import PathLike
from vidrift.hardware import select_device
from vidrift.heads import BaseHead, Head
from vidrift.heads.trained import TrainedHead
from vidrift.labels import LabelSource
from vidrift.model_selection.dataset import Dataset
from vidrift.model_selection.folds import Split
from vidrift.model_selection.relations import ClipRelations
from vidrift.model_selection.scoring import Scorer
from vidrift.model_selection.splits import CrossValidationConfig, SplitPlan, make_plan
from vidrift.model_selection.targets import FoldResult, encode_targets
from vidrift.report.study import Study, Trial
from vidrift.report.table import make_score_notes
from vidrift.runs.options import TrainOptions
from vidrift.training.candidates import Candidate, make_candidates
from vidrift.training.costs import measure_cost
from vidrift.training.permutation import ORDERS, permute_clips
from vidrift.training.selection import FeatureSet, load_training_data
from vidrift.training.sweep import Sweep, delete_checkpoints


class StudyConfig(NamedTuple):
    heads: tuple[str, ...]
    setting: str  # the table's columns, and the plot's x axis
    grid: dict[str, list[int]]


DEPTHS = {"layers": [1, 2, 3, 4]}
DEPTH_HEADS = ("actionvlad", "nonlocal", "pic-global", "pic-inferred", "timeception", "pic")
STUDIES = {
    "permutation": StudyConfig(("timeception", "pic-ordered", "pic"), "order", {}),
    "depth": StudyConfig(DEPTH_HEADS, "layers", DEPTHS),
    "window": StudyConfig(("pic",), "window", {"stride": [2, 3, 4], "window": [3, 5, 7, 9, 11]}),
    "concepts": StudyConfig(("pic",), "keys", {"keys": [8, 16, 32, 64, 128]}),
    "cost": StudyConfig(("nonlocal", "timeception", "pic"), "layers", DEPTHS),
}


@dataclass(frozen=True)
class Task:
    """Labelled clips and their splits, for `run_study`.

    Example:
        >>> task = Task.from_cache("features")
    """

    data: Dataset
    features: FeatureSet
    plan: SplitPlan
    notes: list[str] = field(default_factory=list)

    @classmethod
    def from_cache(
        cls,
        cache: PathLike | Cache = "features",
        protocol: CrossValidationConfig | None = None,
        labels: LabelSource | None = None,
        partial: bool = False,
        columns: Columns | None = None,
    ) -> Self:
        """Return the clips and splits that `train` would use.

        Args:
            cache: A cache, or a directory of caches.
            protocol: How to split the clips. By default as `train` does.
            labels: As for `train`, and so is `columns`.
            partial: As for `train`.

        Example:
            >>> task = Task.from_cache("features", CrossValidationConfig(folds=3))
        """
        options = TrainOptions(labels=labels, partial=partial, columns=columns)
        data = load_training_data([open_cache(cache)], options)
        plan = make_plan(data.dataset, protocol or CrossValidationConfig())
        return cls(data.dataset, data.features[0], plan, data.notes)

    @classmethod
    def from_sequences(cls, X: Any, y: Any, splits: Sequence[Split], groups: Any = None) -> Self:
        """Return a task on arrays, with the given splits.

        Args:
            X: A (steps, channels) array per clip.
            y: A label per clip, or a 0/1 matrix for multi-label data.
            splits: Pairs of training indices and test indices.
            groups: A group per clip, for validation and confidence intervals.

        Raises:
            VidriftError: If a split is empty, out of range or overlapping.

        Example:
            >>> task = Task.from_sequences(clips, labels, [(range(0, 20, 2), range(1, 20, 2))])
        """
        clips = as_sequences(X)
        targets = encode_targets(y, groups, len(clips))[1]
        splits = [(np.asarray(train), np.asarray(test)) for train, test in splits]
        if not splits or not all(_is_valid_split(split, len(clips)) for split in splits):
            raise VidriftError(
                "splits must be a list of (training, test) pairs of disjoint, non-empty sets of "
                f"indices from 0 to {len(clips) - 1}."
            )
        rows = [
            Clip(str(index), "", tuple(f"{column:06}" for column in np.flatnonzero(row)))
            for index, row in enumerate(targets.matrix)
        ]
        fingerprints = [hash_bytes(clips.read(row).tobytes()) for row in range(len(clips))]
        units, description = targets.groups, f"{len(splits)} given split(s)"
        relations = ClipRelations.from_groups(units)
        plan = SplitPlan(
            splits, description, relations, units, targets, may_leak=True, is_published=True
        )
        data = Dataset(rows, fingerprints, targets.type, clips)
        return cls(data, FeatureSet([], clips), plan)


def run_study(
    name: str,
    task: Task,
    heads: Sequence[str | Head] | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    seed: int = 0,
    device: str = "auto",
    jobs: int = 1,
    out: PathLike | None = None,
) -> Study:
    """Run one of the PIC paper's studies.

    Args:
        name: "permutation", "depth", "window", "concepts" or "cost".
        task: The clips and their splits.
        heads: The heads to compare. By default the paper's.
        settings: As for `train`. They override the values that the study sweeps.
        seed: The seed of each head that has a `seed` setting.
        device: As for `train`.
        jobs: The number of parallel processes.
        out: A directory for the tables and the plot. With it, an interrupted study resumes.

    Returns:
        The scores, as a table and as records.

    Raises:
        VidriftError: If an option is invalid, or no head has the setting that the study varies.

    Example:
        >>> settings = {"layers": [1, 2], "epochs": 2}
        >>> study = run_study("depth", Task.from_cache("features"), ["pic"], settings)
    """
    check_choice("study", name, STUDIES)
    check_number("`jobs`", jobs, 1, 100_000, integer=True)
    select_device(device)
    directory = None if out is None else Path(out).expanduser()
    if directory and directory.is_file():
        raise VidriftError(f"`out={str(out)!r}` is a file. Pass a directory.")
    config, trials = STUDIES[name], []
    candidates = _make_study_candidates(name, heads or config.heads, settings or {}, seed, device)
    sweep = _make_sweep(task, directory and directory.parent, is_permuted=name == "permutation")
    folds_by_label = sweep.run(candidates, jobs)
    scorer = Scorer(task.data, task.plan, task.data.target_type.metric_names[0])
    for label, head, _ in candidates:
        costs = _measure_costs(head, task) if name == "cost" else {}
        line = " ".join(word for word in label.split() if not word.startswith(f"{config.setting}="))
        for value, folds in _group_by_value(head, config, folds_by_label[label]).items():
            evaluation = scorer.score_heads({line: folds})[0]
            trials.append(Trial(line, value, evaluation.best, costs))
    notes = [*make_score_notes(evaluation), *task.notes, *_make_warnings(task, candidates, trials)]
    study = Study(name, config.setting, trials, notes)
    if directory:
        study.write(directory)
    delete_checkpoints(sweep.checkpoints)
    return study


def _make_warnings(task: Task, candidates: list[Candidate], trials: list[Trial]) -> list[str]:
    samplings = [cache.recipe.sampling for cache in task.features.caches]
    notes = [c.head.get_sampling_warning(sampling) for c in candidates for sampling in samplings]
    width = max(trial.result.high - trial.result.low for trial in trials)
    notes.append(
        f"The 95% intervals are up to {100 * width:.1f} points wide. The score of a setting that "
        "is selected by these scores is optimistic."
    )
    return [note for note in dict.fromkeys(notes) if note]


def _is_valid_split(split: Split, clip_count: int) -> bool:
    are_indices = all(rows.ndim == 1 and rows.size and rows.dtype.kind in "iu" for rows in split)
    return (
        are_indices
        and not np.isin(*split).any()
        and all(0 <= i < clip_count for i in np.hstack(split))
    )


def _make_study_candidates(
    name: str, heads: Sequence[str | Head], settings: Mapping[str, Any], seed: int, device: str
) -> list[Candidate]:
    config, options = STUDIES[name], TrainOptions(seed=seed, device=device)
    keys = {key for c in make_candidates(heads, {}, options) for key in c.head.get_params()}
    if config.grid and config.setting not in keys:
        raise VidriftError(
            f'The {name} study varies "{config.setting}", which no selected head has. '
            "Add `head='pic'`."
        )
    grid = {key: values for key, values in config.grid.items() if key in keys}
    candidates = make_candidates(heads, {**grid, **settings}, options)
    for head in (candidate.head for candidate in candidates if name == "concepts"):
        if "keys" in (params := head.get_params()) and params.get("values") == "auto":
            head.set_params(values=params["keys"])
    return candidates


def _make_sweep(task: Task, checkpoint_directory: Path | None, is_permuted: bool) -> Sweep:
    """Permuted copies are additional test clips of each split, so each head is fitted once."""
    features, targets, splits = task.features, task.plan.targets, task.plan.splits
    if is_permuted:
        count, copies = len(features.clips), np.arange(len(ORDERS))[:, None]
        features = replace(features, clips=permute_clips(features.clips))
        targets = targets.take(np.tile(np.arange(count), len(ORDERS)))
        splits = [(train, (test + count * copies).ravel()) for train, test in splits]
    return Sweep(task.data, [features], targets, splits, checkpoint_directory)


def _group_by_value(
    head: BaseHead, config: StudyConfig, folds: list[FoldResult]
) -> Mapping[str | None, list[FoldResult]]:
    """Return the folds by the value of the varied setting, or by the order of the steps."""
    if config.grid:
        value = head.get_params().get(config.setting)
        return {None if value is None else str(value): folds}
    return {
        order: [FoldResult(np.split(fold.logits, len(ORDERS))[index]) for fold in folds]
        for index, order in enumerate(ORDERS)
    }


def _measure_costs(head: BaseHead, task: Task) -> dict[str, float]:
    """Measure on the clip of median length. A network's cost does not depend on its weights."""
    clips, rows = task.features.clips, task.plan.splits[0][0]
    network: torch.nn.Module = (
        head.build_network(clips.step_shape, len(task.data.classes))
        if isinstance(head, TrainedHead)
        else clone(head).fit_rows(clips, task.plan.targets, rows).module()
    )
    cost = measure_cost(network, torch.tensor(clips[np.argsort(clips.lengths)[len(clips) // 2]]))
    return {
        "forward ms": 1e3 * cost.seconds,
        "parameters, millions": cost.parameters / 1e6,
        "operations, millions": cost.operations / 1e6,
    }
