"""The encoded labels of a data set, and a head's held-out predictions for them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from vidrift.errors import VidriftError, check_choice, format_list
from vidrift.model_selection.folds import Split, make_folds
from vidrift.model_selection.metrics import Metrics
from vidrift.model_selection.relations import ClipRelations
from vidrift.model_selection.results import HeldOutTimelines
from vidrift.model_selection.target_types import (
    REGRESSION,
    Calibration,
    TargetType,
    get_target_type,
    parse_number,
)

MAX_FRACTIONAL_CLASSES = 10  # text labels such as the doses "0.5", "1" and "2.5"
MAX_SPARSE_INTEGER_CLASSES = 20
MIN_CLIPS_PER_INTEGER_CLASS = 4
REGRESSION_REMEDY = "To predict them as numbers, pass `task='regression'`."


class FoldResult(NamedTuple):
    """A head's output on one split. A step head's has a row for each step of the test clips."""

    logits: np.ndarray  # (test clips, classes); for steps, calibrated log-probabilities
    loss_by_epoch: np.ndarray | None = None  # on the training clips
    test_accuracy_by_epoch: np.ndarray | None = None  # only reported; never used for selection
    decoded: np.ndarray | None = None  # the (steps, classes) mask of a step head's labels
    fitted_head: object = None  # the head, if it is kept to save fitting it again


@dataclass(frozen=True)
class HeldOut:
    """A head's results on the test clips of several splits."""

    tests: Sequence[np.ndarray]  # each split's clip indices
    folds: Sequence[FoldResult]

    @cached_property
    def rows(self) -> np.ndarray:
        """Each prediction's index in the data set."""
        return np.concatenate([np.empty(0, int), *self.tests])

    @cached_property
    def split_numbers(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.tests)), [len(test) for test in self.tests])

    @cached_property
    def logits(self) -> np.ndarray:
        if not self.folds:
            return np.empty((0, 0), np.float32)
        return np.concatenate([fold.logits for fold in self.folds], dtype=np.float32)


@dataclass(frozen=True)
class Targets:
    """What is predicted for each clip, with its group as a small integer.

    `vidrift.segmentation.step_targets.StepTargets` is the form for each step.
    """

    matrix: np.ndarray  # (clips, classes) float32; a class may have no clip
    groups: np.ndarray  # (clips,) int
    type: TargetType
    relations: ClipRelations | None = None  # if None, only `groups` relates clips

    @property
    def metric_names(self) -> Sequence[str]:
        return self.type.metric_names

    def select_metric(self, rows: np.ndarray) -> str:
        """Return the metric that selects a head by default, for training on the clips `rows`."""
        return self.type.select_metric(self.matrix[rows])

    def take(self, rows: np.ndarray) -> Self:
        relations = None if self.relations is None else self.relations.take(rows)
        return replace(
            self, matrix=self.matrix[rows], groups=self.groups[rows], relations=relations
        )

    def make_folds(self, fold_count: int, seed: int) -> list[Split]:
        """Return folds that keep related clips together. A single clip gives no folds."""
        relations = self.relations or ClipRelations.from_groups(self.groups)
        return make_folds(self.type.compute_strata(self.matrix), relations, fold_count, seed).splits

    def compute_clip_weights(self, class_weight: str | None) -> np.ndarray:
        """Return weights of mean 1. "balanced" equalises the totals of exclusive classes."""
        check_choice("class_weight", class_weight, ("balanced", None))
        if class_weight is None:
            return np.ones(len(self.matrix), np.float32)
        return self.type.compute_balanced_weights(self.matrix)

    def list_arrays(self) -> list[np.ndarray]:
        """Return the arrays that determine a fit, for a checkpoint's digest."""
        return [self.matrix, self.groups]

    def calibrate(self, held_out: HeldOut, mask: np.ndarray | slice = slice(None)) -> Calibration:
        """Fit a calibration to the predictions in `mask`."""
        return self.type.calibrate(held_out.logits[mask], self.matrix[held_out.rows[mask]])

    def make_metrics(
        self, held_out: HeldOut, calibrations: Sequence[Calibration], units: np.ndarray
    ) -> tuple[Metrics, dict[str, np.ndarray]]:
        """Return the metrics under each split's calibration, and the arrays of a `Result`.

        `units` has each clip's code of its independent set of clips.
        """
        pairs = zip(calibrations, held_out.folds, strict=True)
        outputs = [calibration.compute_outputs(fold.logits) for calibration, fold in pairs]
        predicted = np.concatenate(list(map(Calibration.make_decisions, calibrations, outputs)))
        y_true, groups = self.matrix[held_out.rows], units[held_out.rows]
        arrays = {
            "logits": held_out.logits,
            "probabilities": np.concatenate(outputs, dtype=np.float32),
            "predicted": predicted,
        }
        return self.type.metrics_class(y_true, held_out.logits, predicted, groups), arrays

    def collect_timelines(self, metrics: Mapping[str, Metrics]) -> HeldOutTimelines | None:
        """Return the true and each head's predicted intervals, if steps are predicted."""
        return None


def check_categorical(classes: Sequence[object], counts: np.ndarray) -> str | None:
    """Return a note if `classes`, with `counts` clips each, are numbers that could be scores.

    Raises:
        VidriftError: If they are too many and too rare to be classes.
    """
    values = np.array([parse_number(name) for name in classes])
    if len(values) < 2 or np.isnan(values).any():
        return None
    if (values != values.round()).any():
        is_score = isinstance(classes[0], float) or len(values) > MAX_FRACTIONAL_CLASSES
    else:
        # Class ids have similar counts. Scores have many values that occur once.
        is_sparse = np.median(counts) < MIN_CLIPS_PER_INTEGER_CLASS and (counts == 1).mean() > 0.1
        is_score = len(values) > MAX_SPARSE_INTEGER_CLASSES and bool(is_sparse)
    if is_score:
        raise VidriftError(
            f"The labels are continuous: {len(values):,} distinct numbers "
            f"({format_list(classes, 4)}) suggest a numeric score. {REGRESSION_REMEDY}"
        )
    note = f"The labels {format_list(classes, 4)} are trained as unordered classes."
    return f"{note} {REGRESSION_REMEDY}" if len(values) > 2 else None


def encode_targets(
    y: Any, groups: Any, clip_count: int, task: str | None = None, min_classes: int = 2
) -> tuple[np.ndarray, Targets]:
    """Return the classes and the targets, for labels, numbers or a multi-label 0/1 matrix `y`."""
    y = np.asarray(y)
    if y.ndim not in (1, 2) or len(y) != clip_count:
        raise VidriftError(f"y has shape {y.shape}, but X has {clip_count} clips.")
    if task == REGRESSION:
        if y.size != clip_count or y.dtype.kind not in "biuf" or not np.isfinite(y).all():
            raise VidriftError("For regression, y must have one finite number per clip.")
        classes, matrix = np.arange(1), y.reshape(-1, 1).astype(np.float32)
    elif y.ndim == 2:
        if not np.isin(y, (0, 1)).all():
            raise VidriftError("A 2-D y must contain only 0 and 1, one column per class.")
        classes, matrix = np.arange(y.shape[1]), y.astype(np.float32)
    else:
        classes, codes = np.unique(y, return_inverse=True)
        check_categorical(classes.tolist(), np.bincount(codes))
        if len(classes) < min_classes:
            raise VidriftError(f'y has only one class, "{classes[0]}". Pass at least two.')
        matrix = (codes[:, None] == np.arange(len(classes))).astype(np.float32)
    if groups is not None and len(groups) != clip_count:
        raise VidriftError(f"groups has {len(groups)} entries, but X has {clip_count} clips.")
    codes = np.arange(clip_count) if groups is None else np.unique(groups, return_inverse=True)[1]
    return classes, Targets(matrix, codes, get_target_type(y.ndim == 2, task))
