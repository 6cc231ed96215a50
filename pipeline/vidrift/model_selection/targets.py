"""Encoded labels, and a head's predictions for one split."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vidrift.errors import VidriftError, check_choice, format_list
from vidrift.model_selection.folds import Split, make_folds
from vidrift.model_selection.relations import ClipRelations

MAX_FRACTIONAL_CLASSES = 10  # text labels such as the doses "0.5", "1" and "2.5"
MAX_SPARSE_INTEGER_CLASSES = 20
MIN_CLIPS_PER_INTEGER_CLASS = 4


class Targets(NamedTuple):
    """Labels as a 0/1 matrix, with each clip's group as a small integer."""

    matrix: np.ndarray  # (clips, classes) float32; a class may have no clip
    groups: np.ndarray  # (clips,) int
    multi_label: bool
    relations: ClipRelations | None = None  # if None, only `groups` relates clips

    def take(self, rows: np.ndarray) -> "Targets":
        relations = None if self.relations is None else self.relations.take(rows)
        return Targets(self.matrix[rows], self.groups[rows], self.multi_label, relations)

    def make_folds(self, fold_count: int, seed: int) -> list[Split]:
        """Return folds that keep related clips together. A single clip gives no folds."""
        relations = self.relations or ClipRelations.from_groups(self.groups)
        return make_folds(self.matrix, relations, fold_count, seed).splits

    def compute_clip_weights(self, class_weight: str | None) -> np.ndarray:
        """Return weights of mean 1. "balanced" equalises class totals in single-label data."""
        check_choice("class_weight", class_weight, ("balanced", None))
        if class_weight is None or self.multi_label:
            return np.ones(len(self.matrix), np.float32)
        weights = self.matrix @ (1 / np.maximum(self.matrix.sum(0), 1))
        return (weights / weights.mean()).astype(np.float32)


class FoldResult(NamedTuple):
    """A head's output on one split."""

    logits: np.ndarray  # (test clips, classes)
    loss_by_epoch: np.ndarray | None = None  # on the training clips
    test_accuracy_by_epoch: np.ndarray | None = None  # only reported; never used for selection


def check_categorical(classes: Sequence[object], counts: np.ndarray) -> None:
    """Raise VidriftError if `classes`, with `counts` clips each, appear to be numeric scores."""
    try:
        values = np.array([float(str(c).replace(",", ".").removesuffix("%")) for c in classes])
    except ValueError:
        return
    if (values != values.round()).any():
        is_score = isinstance(classes[0], float) or len(values) > MAX_FRACTIONAL_CLASSES
    else:
        # Class ids have similar counts. Scores have many values that occur once.
        is_sparse = np.median(counts) < MIN_CLIPS_PER_INTEGER_CLASS and (counts == 1).mean() > 0.1
        is_score = len(values) > MAX_SPARSE_INTEGER_CLASSES and bool(is_sparse)
    if is_score:
        raise VidriftError(
            f"The labels are continuous: {len(values):,} distinct numbers "
            f"({format_list(classes, 4)}) suggest a numeric score, and regression is unsupported. "
            'Bin the values into a few classes, such as "low" and "high", or use another column.'
        )


def encode_targets(
    y: Any, groups: Any, clip_count: int, min_classes: int = 2
) -> tuple[np.ndarray, Targets]:
    """Return the classes and the targets, for labels or a multi-label 0/1 matrix `y`."""
    y = np.asarray(y)
    if y.ndim not in (1, 2) or len(y) != clip_count:
        raise VidriftError(f"y has shape {y.shape}, but X has {clip_count} clips.")
    if y.ndim == 2:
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
    return classes, Targets(matrix, codes, y.ndim == 2)
