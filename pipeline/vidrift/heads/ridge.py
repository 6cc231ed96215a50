"""Heads with a ridge readout, whose penalty and calibration are fitted on the training clips."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from vidrift.hardware import get_threadpool_controller, map_folds
from vidrift.heads.constraints import BOOLEAN, Constraints, Real
from vidrift.heads.solvers.ridge import (
    KernelFit,
    compute_block_grams,
    fit_kernel_ridge,
    solve_normal_equations,
)
from vidrift.heads.summary import Readout, SummaryHead
from vidrift.model_selection.folds import Split, sample_by_group
from vidrift.model_selection.targets import FoldResult, Targets

PENALTIES = np.logspace(-3, 3, 13)  # relative to the total variance
MAX_SELECTION_CLIPS = 1000  # the best penalty hardly depends on the clip count, so a sample is used

PenaltySelection = tuple[KernelFit, np.ndarray]  # the best fit; the factor on each block's Gram


def _set_single_blas_thread() -> Any:
    """On small matrices, NumPy's threads only contend with each other and with torch's."""
    return get_threadpool_controller().limit(limits=1, user_api="blas")


@dataclass(eq=False, repr=False, kw_only=True)
class RidgeHead(SummaryHead):
    """Ridge regression from a summary of each clip to 0/1 targets, or to numbers.

    A subclass implements `make_summary`.

    Args:
        alpha: The L2 penalty. None selects the one with the lowest leave-one-group-out error.
        scale: Scale the summary's blocks to equal variances that sum to 1 on the training clips.
        class_weight: "balanced" gives every class the same total weight; None, every clip.

    Example:
        >>> class PeakHead(RidgeHead):
        ...     def make_summary(self, step_shape):
        ...         return Pooling(step_shape[0], "max")
        >>> head = PeakHead(alpha=1.0).fit(clips, labels)
    """

    alpha: float | None = None
    scale: bool = True

    constraints: ClassVar[Constraints] = {"alpha": Real(1e-9, also=(None,)), "scale": BOOLEAN}

    def cross_validate_summaries(
        self, summaries: np.ndarray, blocks: list[int], targets: Targets, splits: Sequence[Split]
    ) -> Iterator[FoldResult]:
        max_train_count = max(len(train) for train, _ in splits)
        if max_train_count > MAX_SELECTION_CLIPS or len(summaries) > 3 * MAX_SELECTION_CLIPS:
            return super().cross_validate_summaries(summaries, blocks, targets, splits)
        grams = compute_block_grams(summaries, blocks)

        def evaluate_split(split: Split) -> FoldResult:
            columns, train_targets = grams.take(split[0], axis=2), targets.take(split[0])
            fit, factors = self._select_penalty(columns.take(split[0], axis=1), train_targets)
            slope, offset = self._fit_calibration(fit.held_out_scores, train_targets)
            scores = np.einsum("b,bnc->nc", factors, columns.take(split[1], axis=1) @ fit.dual)
            return FoldResult(slope * (scores + fit.bias) + offset)

        with _set_single_blas_thread():
            return iter(list(map_folds(evaluate_split, splits)))

    def _fit_readout(self, summaries: np.ndarray, blocks: list[int], targets: Targets) -> Readout:
        sample = sample_by_group(targets.groups, MAX_SELECTION_CLIPS, self.seed)
        (weight, bias), held_out_scores = self._fit_regression(summaries, blocks, targets, sample)
        slope, offset = self._fit_calibration(held_out_scores, targets.take(sample))
        self.validation_logits_ = slope * held_out_scores + offset  # of the clips in `sample`
        return Readout((weight.T * slope).T.astype("f"), (bias * slope + offset).astype("f"))

    def _fit_regression(
        self, summaries: np.ndarray, blocks: list[int], targets: Targets, sample: np.ndarray
    ) -> tuple[Readout, np.ndarray]:
        """Return the regression on all clips, and the held-out scores of the clips in `sample`."""
        fit, _ = selection = self._fit_sample(summaries[sample], blocks, targets.take(sample))
        self.alpha_ = fit.penalty
        return self._solve_weights(summaries, blocks, targets, selection), fit.held_out_scores

    def _fit_sample(
        self, summaries: np.ndarray, blocks: list[int], targets: Targets
    ) -> PenaltySelection:
        grams = compute_block_grams(summaries, blocks)
        with _set_single_blas_thread():
            return self._select_penalty(grams, targets)

    def _select_penalty(self, grams: np.ndarray, targets: Targets) -> PenaltySelection:
        weights = targets.compute_clip_weights(self.class_weight).astype(float)
        fractions = weights / weights.sum()
        variances = np.einsum("bii->bi", grams) @ fractions - grams @ fractions @ fractions
        factors = self._compute_block_factors(variances)
        total_variance = max(variances @ factors, 1e-30)
        penalties = (
            PENALTIES * total_variance if self.alpha is None else np.full(1, self.alpha, "d")
        )
        gram = np.einsum("b,bij->ij", factors, grams)
        return fit_kernel_ridge(gram, targets, weights, penalties), factors

    def _compute_block_factors(self, variances: np.ndarray) -> np.ndarray:
        """Return the factor on each block's Gram matrix. It is 0 for a constant block."""
        if not self.scale:
            return np.ones(len(variances))
        return np.where(variances > 1e-20, 1 / np.maximum(variances, 1e-20), 0) / len(variances)

    def _fit_calibration(
        self, scores: np.ndarray, targets: Targets
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the slope and the offset, scalar or per class, that map scores to logits."""
        weights = targets.compute_clip_weights(self.class_weight)
        return targets.type.fit_logit_scale(scores, targets.matrix, weights)

    def _solve_weights(
        self,
        rows: np.ndarray,
        blocks: list[int],
        targets: Targets,
        selection: PenaltySelection,
        can_overwrite: bool = False,
    ) -> Readout:
        """Return the regression on all the summaries in `rows`, with the selected penalty."""
        (fit, factors), weights = selection, targets.compute_clip_weights(self.class_weight)
        fractions, sqrt_weights = weights / np.float32(len(rows)), np.sqrt(weights)[:, None]
        mean, mean_target = fractions @ rows, fractions @ targets.matrix
        rows = np.subtract(rows, mean, out=rows if can_overwrite else None)
        if len(fit.dual) == len(rows):  # the sample was all clips
            weight = fit.dual.T @ rows * np.repeat(factors, blocks)
        else:
            rows *= sqrt_weights
            feature_variances = np.einsum("nd,nd->d", rows, rows).astype(float) / len(rows)
            variances = np.add.reduceat(feature_variances, np.cumsum([0, *blocks[:-1]]))
            scales = np.repeat(np.sqrt(self._compute_block_factors(variances)), blocks).astype("f")
            rows *= scales
            y = sqrt_weights * (targets.matrix - mean_target)
            weight = solve_normal_equations(rows, y, fit.penalty) * scales
        return Readout(weight, mean_target - weight @ mean)
