"""The `motion` head: a blend of ridge regressions, one per block of a clip's change summary."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from scipy.optimize import nnls
from sklearn.base import clone

from vidrift.cache import Sequences
from vidrift.hardware import map_folds
from vidrift.heads.constraints import Constraints, Integer
from vidrift.heads.ridge import RidgeFold, RidgeHead, SummaryReader, sample_selection_rows
from vidrift.heads.storage import State, select_tensors
from vidrift.heads.summary import Readout, split_into_chunks
from vidrift.model_selection.folds import Split, sample_by_group
from vidrift.model_selection.targets import Targets
from vidrift.nn.batching import iter_inference_batches, summarize
from vidrift.nn.motion import (
    DIRECTION_COUNT,
    ChangeStatistics,
    ChangeSubspace,
    MotionSummary,
    compute_directions,
)
from vidrift.nn.padding import resolve_lengths
from vidrift.nn.pca import fit_principal_subspace

# Larger statistics are recomputed for each split, and the splits run one at a time.
MAX_STORED_VALUES = 2**26

# Clip indices and a block count -> the leading columns of their statistics, at least those blocks.
StatisticsReader = Callable[[np.ndarray, int], np.ndarray]


@dataclass(eq=False, repr=False, kw_only=True)
class MotionHead(RidgeHead):
    """Each block's weight in the blend is fitted to its scores on held-out groups.

    Directions of change are projected to `width` principal axes, and compared with those of at
    most `landmarks` training clips. `landmarks=0` omits that block.
    """

    width: int = 384
    landmarks: int = 1000

    constraints: ClassVar[Constraints] = {"width": Integer(1, 8192), "landmarks": Integer(0, 10**4)}

    def make_summary(self, step_shape: tuple[int, ...]) -> ChangeStatistics:
        """Return the part of the summary that does not depend on the training clips."""
        return ChangeStatistics(step_shape[0])

    def fit_folds(
        self, clips: Sequences, targets: Targets, splits: Sequence[Split]
    ) -> Iterator[RidgeFold]:
        self.check_settings()
        read_statistics, is_stored = self._make_statistics_reader(clips)

        def fit_fold(split: Split) -> RidgeFold:
            train, test = split
            head = clone(self)
            head._fit_clips(
                clips[train],
                targets.take(train),
                lambda rows, count: read_statistics(train[rows], count),
            )
            weight, bias = head.readout_
            block_count = int(np.flatnonzero(head.blend_)[-1]) + 1
            logits = []
            for rows in split_into_chunks(test):
                summaries = read_statistics(rows, block_count)
                if isinstance(head.summary_, MotionSummary):
                    similarities = summarize(head.summary_.subspace, clips[rows], self.device)
                    summaries = np.hstack([summaries, similarities])
                logits.append(summaries @ weight[:, : summaries.shape[1]].T + bias)
            return RidgeFold(head.validation_logits_, np.vstack(logits))

        return map_folds(fit_fold, splits) if is_stored else map(fit_fold, splits)

    def _fit(self, clips: Sequences, targets: Targets) -> None:
        self._fit_clips(clips, targets, self._make_statistics_reader(clips)[0])

    def _make_statistics_reader(self, clips: Sequences) -> tuple[StatisticsReader, bool]:
        """Return the reader, and whether it holds the statistics of all clips in memory."""
        statistics = self.make_summary(clips.step_shape)
        if len(clips) * sum(statistics.blocks) <= MAX_STORED_VALUES:
            stored = summarize(statistics, clips, self.device)
            return lambda rows, _: stored[rows], True

        def compute_statistics(rows: np.ndarray, block_count: int) -> np.ndarray:
            summary = ChangeStatistics(clips.step_shape[0], block_count)
            return summarize(summary, clips[rows], self.device)

        return compute_statistics, False

    def _fit_clips(
        self, clips: Sequences, targets: Targets, read_statistics: StatisticsReader
    ) -> None:
        """Select each block's penalty and weight on a sample, then fit those with a weight."""
        sample = sample_selection_rows(targets.groups, self.seed)
        sample_targets = targets.take(sample)
        self.summary_ = self.make_summary(clips.step_shape)
        boundaries = np.cumsum(self.summary_.blocks)[:-1]
        parts = np.split(read_statistics(sample, len(self.summary_.blocks)), boundaries, axis=1)
        if self.landmarks:
            subspace, read_similarities = self._fit_subspace(clips, targets.groups)
            parts.append(read_similarities(sample))
        fits = [self._fit_sample(part, [part.shape[1]], sample_targets) for part in parts]
        weights = sample_targets.compute_clip_weights(self.class_weight)
        prior = weights @ sample_targets.matrix / len(weights)
        scores = np.stack([fit.held_out_scores - prior for fit in fits])
        self.blend_ = _fit_block_weights(scores, sample_targets.matrix - prior, weights)
        has_subspace = bool(self.landmarks and self.blend_[-1])
        if has_subspace:
            self.summary_ = MotionSummary(subspace)

        blocks = self.summary_.blocks
        used = np.flatnonzero(self.blend_).tolist()
        equations = {index: self._make_equations(targets, blocks[index]) for index in used}
        for rows in split_into_chunks(np.arange(len(clips))):
            parts = np.split(read_statistics(rows, used[-1] + 1), boundaries, axis=1)
            if has_subspace:
                parts.append(read_similarities(rows))
            for index in used:
                equations[index].add_rows(parts[index])
        weight = [np.zeros((len(prior), size)) for size in blocks]
        bias = prior.astype(float)
        for index in used:
            block = self._solve_equations(
                equations.pop(index), [blocks[index]], fits[index].penalty
            )
            weight[index] = self.blend_[index] * block.weight
            bias += self.blend_[index] * (block.bias - prior)
        held_out_scores = prior + np.tensordot(self.blend_, scores, 1)
        regression = Readout(np.hstack(weight), bias)
        self.readout_ = self._calibrate_readout(regression, held_out_scores, sample_targets)

    def _restore(self, state: State) -> None:
        self.summary_ = self.make_summary(self.step_shape_)
        if tensors := select_tensors(state, "summary.subspace."):
            self.summary_ = MotionSummary(ChangeSubspace(**tensors))
        self.readout_ = Readout(state["weight"], state["bias"])

    @torch.no_grad()
    def _fit_subspace(
        self, clips: Sequences, groups: np.ndarray
    ) -> tuple[ChangeSubspace, SummaryReader]:
        """Return the subspace summary that is fitted to `clips`, and a reader of its values."""
        landmark_rows = sample_by_group(groups, self.landmarks, self.seed)
        landmarks = clips[landmark_rows]
        directions = torch.empty(len(landmarks), DIRECTION_COUNT, clips.step_shape[0])
        for rows, (steps, lengths) in iter_inference_batches(landmarks):
            directions[rows] = compute_directions(
                steps, resolve_lengths(steps, lengths, time_axis=1)
            )
        projection = fit_principal_subspace(directions.flatten(0, 1), self.width, self.seed)
        subspace, values = ChangeSubspace.from_directions(directions, projection)

        def read_similarities(rows: np.ndarray) -> np.ndarray:
            if np.array_equal(rows, landmark_rows):
                return values.numpy()
            return summarize(subspace, clips[rows], self.device)

        return subspace, read_similarities


def _fit_block_weights(scores: np.ndarray, y_true: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Regress centered targets on (blocks, clips, classes) scores, with coefficients ≥ 0."""
    sqrt_weights = np.sqrt(weights)[:, None]
    design = (scores * sqrt_weights).reshape(len(scores), -1).T
    y = (y_true * sqrt_weights).ravel()
    # A block that is no better than the class prior would only add noise.
    design[:, np.square(design - y[:, None]).sum(0) >= y @ y] = 0
    blend = nnls(design, y, maxiter=1000)[0]
    return blend if blend.any() else np.full(len(blend), 1 / len(blend))
