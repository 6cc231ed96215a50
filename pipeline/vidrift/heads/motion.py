"""The `motion` head: a blend of ridge regressions, one per block of a clip's change summary."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from scipy.optimize import nnls
from sklearn.base import clone

from vidrift.cache import Sequences
from vidrift.hardware import map_folds
from vidrift.heads.constraints import Constraints, Integer
from vidrift.heads.ridge import RidgeHead
from vidrift.heads.storage import State, select_tensors
from vidrift.heads.summary import Readout
from vidrift.model_selection.folds import Split, sample_by_group
from vidrift.model_selection.targets import FoldResult, Targets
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

CHUNK_CLIPS = 4096
MAX_CONCURRENT_CLIPS = 5000  # above this, folds run one at a time, to bound the memory


@dataclass(eq=False, repr=False, kw_only=True)
class MotionHead(RidgeHead):
    """Each block's weight in the blend is fitted to its scores on held-out groups.

    Directions of change are projected to `width` principal axes, and compared with those of at
    most `landmarks` training clips.
    """

    width: int = 384
    landmarks: int = 1000

    constraints: ClassVar[Constraints] = {"width": Integer(1, 8192), "landmarks": Integer(1, 10**4)}

    def make_summary(self, step_shape: tuple[int, ...]) -> ChangeStatistics:
        """Return the part of the summary that does not depend on the training clips."""
        return ChangeStatistics(step_shape[0])

    def cross_validate(
        self, clips: Sequences, targets: Targets, splits: Sequence[Split]
    ) -> Iterator[FoldResult]:
        self.check_settings()
        statistics = self._compute_statistics(clips)

        def evaluate_split(split: Split) -> FoldResult:
            (train, test), head = split, clone(self)
            head._fit_statistics(clips[train], targets.take(train), statistics, train)
            subspace: Any = head.summary_.subspace
            chunks = np.array_split(test, len(test) // CHUNK_CLIPS + 1)
            summaries = (
                np.hstack([statistics[rows], summarize(subspace, clips[rows], self.device)])
                for rows in chunks
            )
            return FoldResult(np.vstack(list(map(head.readout_, summaries))))

        is_small = len(clips) <= MAX_CONCURRENT_CLIPS
        return (map_folds if is_small else map)(evaluate_split, splits)

    def _fit(self, clips: Sequences, targets: Targets) -> None:
        self._fit_statistics(clips, targets, self._compute_statistics(clips), np.arange(len(clips)))

    def _compute_statistics(self, clips: Sequences) -> np.ndarray:
        """A large set's statistics are held as float16, like the features that they come from."""
        summary = self.make_summary(clips.step_shape)
        if len(clips) <= CHUNK_CLIPS:
            return summarize(summary, clips, self.device)
        statistics = np.empty((len(clips), sum(summary.blocks)), np.float16)
        for start in range(0, len(clips), CHUNK_CLIPS):
            rows = slice(start, start + CHUNK_CLIPS)
            statistics[rows] = summarize(summary, clips[rows], self.device)
        return statistics

    def _fit_statistics(
        self, clips: Sequences, targets: Targets, statistics: np.ndarray, rows: np.ndarray
    ) -> None:
        """Fit to `clips`, whose statistics are `statistics[rows]`."""
        subspace, similarities = self._fit_subspace(clips, targets.groups)
        self.summary_ = MotionSummary(subspace)
        parts = np.split(statistics, np.cumsum(self.summary_.blocks)[:-2], axis=1)
        columns: Any = [*((part, rows) for part in parts), (similarities, np.arange(len(rows)))]
        self._fit_summaries(columns, targets)

    def _restore(self, state: State) -> None:
        self.summary_ = MotionSummary(ChangeSubspace(**select_tensors(state, "summary.subspace.")))
        self.readout_ = Readout(state["weight"], state["bias"])

    def _fit_regression(
        self, summaries: Any, blocks: list[int], targets: Targets, sample: np.ndarray
    ) -> tuple[Readout, np.ndarray]:
        """`summaries` has an array and its row indices for each block, to copy one at a time."""
        sampled = targets.take(sample)
        selections = [
            self._fit_sample(_gather_rows(part, rows[sample]), [part.shape[1]], sampled)
            for part, rows in summaries
        ]
        weights = sampled.compute_clip_weights(self.class_weight)
        prior, sqrt_weights = weights @ sampled.matrix / len(weights), np.sqrt(weights)[:, None]
        scores = np.stack([fit.held_out_scores - prior for fit, _ in selections])
        design = (scores * sqrt_weights).reshape(len(blocks), -1).T
        y = ((sampled.matrix - prior) * sqrt_weights).ravel()
        # A block that is no better than the class prior would only add noise.
        design[:, np.square(design - y[:, None]).sum(0) >= y @ y] = 0
        blend = nnls(design, y, maxiter=1000)[0]
        self.blend_ = blend if blend.any() else np.full(len(blend), 1 / len(blend))
        weight, bias = [np.zeros((len(prior), size)) for size in blocks], prior.astype(float)
        for index in np.flatnonzero(self.blend_):
            readout = self._solve_weights(
                _gather_rows(*summaries[index]),
                [blocks[index]],
                targets,
                selections[index],
                can_overwrite=True,
            )
            weight[index] = self.blend_[index] * readout.weight
            bias += self.blend_[index] * (readout.bias - prior)
        return Readout(np.hstack(weight), bias), prior + np.tensordot(self.blend_, scores, 1)

    @torch.no_grad()
    def _fit_subspace(
        self, clips: Sequences, groups: np.ndarray
    ) -> tuple[ChangeSubspace, np.ndarray]:
        """Return the subspace summary that is fitted to `clips`, and its values for them."""
        landmarks = clips[sample_by_group(groups, self.landmarks, self.seed)]
        directions = torch.empty(len(landmarks), DIRECTION_COUNT, clips.step_shape[0])
        for rows, (steps, lengths) in iter_inference_batches(landmarks):
            directions[rows] = compute_directions(
                steps, resolve_lengths(steps, lengths, time_axis=1)
            )
        projection = fit_principal_subspace(directions.flatten(0, 1), self.width, self.seed)
        subspace, values = ChangeSubspace.from_directions(directions, projection)
        if len(landmarks) == len(clips):
            return subspace, values.numpy()
        return subspace, summarize(subspace, clips, self.device)


def _gather_rows(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return `values[rows]` as float32, without an intermediate copy of that size."""
    gathered = np.empty((len(rows), values.shape[1]), np.float32)
    for start in range(0, len(rows), CHUNK_CLIPS):
        gathered[start : start + CHUNK_CLIPS] = values[rows[start : start + CHUNK_CLIPS]]
    return gathered
