"""Heads with a ridge readout, whose penalty and calibration are fitted on the training clips."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from vidrift.cache import Sequences
from vidrift.hardware import get_threadpool_controller, map_folds
from vidrift.heads.constraints import BOOLEAN, Constraints, Real
from vidrift.heads.solvers.ridge import (
    KernelFit,
    NormalEquations,
    compute_block_grams,
    fit_kernel_ridge,
)
from vidrift.heads.summary import Readout, SummaryHead, split_into_chunks
from vidrift.model_selection.folds import Split, sample_by_group
from vidrift.model_selection.targets import FoldResult, Targets
from vidrift.nn.batching import summarize

PENALTIES = np.logspace(-3, 3, 13)  # relative to the total variance
MAX_SELECTION_CLIPS = 1000  # the best penalty hardly depends on the clip count, so a sample is used

SummaryReader = Callable[[np.ndarray], np.ndarray]  # clip indices -> (clips, features)


class RidgeFold(NamedTuple):
    validation_logits: (
        np.ndarray
    )  # held out by group, for `sample_selection_rows` of the training set
    test_logits: np.ndarray


def sample_selection_rows(groups: np.ndarray, seed: int) -> np.ndarray:
    """Return the indices of the clips on which penalties and blends are selected."""
    return sample_by_group(groups, MAX_SELECTION_CLIPS, seed)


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
        >>> from vidrift.nn.summaries import Pooling
        >>> class PeakHead(RidgeHead):
        ...     def make_summary(self, step_shape):
        ...         return Pooling(step_shape[0], "max")
        >>> head = PeakHead(alpha=1.0).fit(clips, labels)
    """

    alpha: float | None = None
    scale: bool = True

    constraints: ClassVar[Constraints] = {"alpha": Real(1e-9, also=(None,)), "scale": BOOLEAN}

    def cross_validate(
        self, clips: Sequences, targets: Targets, splits: Sequence[Split]
    ) -> Iterator[FoldResult]:
        return (FoldResult(fold.test_logits) for fold in self.fit_folds(clips, targets, splits))

    def fit_folds(
        self, clips: Sequences, targets: Targets, splits: Sequence[Split]
    ) -> Iterator[RidgeFold]:
        """Like `cross_validate`, with each split's logits for its own training clips as well."""
        self.check_settings()
        summary = self.make_summary(clips.step_shape)
        summaries = summarize(summary, clips, self.device)
        return self.fit_summary_folds(summaries, summary.blocks, targets, splits)

    def fit_summary_folds(
        self, summaries: np.ndarray, blocks: list[int], targets: Targets, splits: Sequence[Split]
    ) -> Iterator[RidgeFold]:
        """Like `fit_folds`, for precomputed summaries. Small splits share one Gram matrix."""
        max_train_count = max(len(train) for train, _ in splits)
        if max_train_count > MAX_SELECTION_CLIPS or len(summaries) > 3 * MAX_SELECTION_CLIPS:
            return (self._fit_large_fold(summaries, blocks, targets, split) for split in splits)
        grams = compute_block_grams(summaries, blocks)

        def fit_fold(split: Split) -> RidgeFold:
            train, test = split
            columns = grams.take(train, axis=2)
            train_targets = targets.take(train)
            fit, factors = self._select_penalty(columns.take(train, axis=1), train_targets)
            slope, offset = self._fit_calibration(fit.held_out_scores, train_targets)
            scores = np.einsum("b,bnc->nc", factors, columns.take(test, axis=1) @ fit.dual)
            test_logits = slope * (scores + fit.bias) + offset
            return RidgeFold(slope * fit.held_out_scores + offset, test_logits)

        with _set_single_blas_thread():
            return iter(list(map_folds(fit_fold, splits)))

    def _fit_large_fold(
        self, summaries: np.ndarray, blocks: list[int], targets: Targets, split: Split
    ) -> RidgeFold:
        train, test = split
        readout = self._fit_ridge(lambda rows: summaries[train[rows]], blocks, targets.take(train))
        logits = [readout(summaries[rows]) for rows in split_into_chunks(test)]
        return RidgeFold(self.validation_logits_, np.vstack(logits))

    def _fit_readout(self, summaries: np.ndarray, blocks: list[int], targets: Targets) -> Readout:
        return self._fit_ridge(summaries.__getitem__, blocks, targets)

    def _fit_ridge(
        self, read_summaries: SummaryReader, blocks: list[int], targets: Targets
    ) -> Readout:
        """Select the penalty on a sample, then fit to all clips, one chunk at a time."""
        sample = sample_selection_rows(targets.groups, self.seed)
        fit = self._fit_sample(read_summaries(sample), blocks, targets.take(sample))
        self.alpha_ = fit.penalty
        equations = self._make_equations(targets, sum(blocks))
        for rows in split_into_chunks(np.arange(len(targets.matrix))):
            equations.add_rows(read_summaries(rows))
        regression = self._solve_equations(equations, blocks, fit.penalty)
        return self._calibrate_readout(regression, fit.held_out_scores, targets.take(sample))

    def _calibrate_readout(
        self, regression: Readout, held_out_scores: np.ndarray, sample_targets: Targets
    ) -> Readout:
        """Return `regression` rescaled to give logits, and set `validation_logits_`."""
        slope, offset = self._fit_calibration(held_out_scores, sample_targets)
        self.validation_logits_ = slope * held_out_scores + offset
        weight = (regression.weight.T * slope).T
        return Readout(weight.astype("f"), (regression.bias * slope + offset).astype("f"))

    def _fit_sample(self, summaries: np.ndarray, blocks: list[int], targets: Targets) -> KernelFit:
        grams = compute_block_grams(summaries, blocks)
        with _set_single_blas_thread():
            return self._select_penalty(grams, targets)[0]

    def _select_penalty(self, grams: np.ndarray, targets: Targets) -> tuple[KernelFit, np.ndarray]:
        """Return the best fit, and the factor on each block's Gram matrix."""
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

    def _make_equations(self, targets: Targets, feature_count: int) -> NormalEquations:
        weights = targets.compute_clip_weights(self.class_weight)
        return NormalEquations(targets.matrix, weights, feature_count)

    def _solve_equations(
        self, equations: NormalEquations, blocks: list[int], penalty: float
    ) -> Readout:
        variances = np.add.reduceat(equations.compute_variances(), np.cumsum([0, *blocks[:-1]]))
        scales = np.repeat(np.sqrt(self._compute_block_factors(variances)), blocks)
        return Readout(*equations.solve(scales, penalty))
