"""Label-free clip embeddings, on which a classifier is refitted in milliseconds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from vidrift.cache import Sequences
from vidrift.heads.motion import MotionHead
from vidrift.heads.solvers.ridge import KernelFit, fit_kernel_ridge
from vidrift.heads.summary import Readout
from vidrift.model_selection.folds import sample_by_group
from vidrift.model_selection.targets import Targets
from vidrift.nn.batching import summarize
from vidrift.nn.motion import MotionSummary
from vidrift.nn.summaries import Summary

MAX_BLOCK_WIDTH = 256  # principal components per block of the summary
MAX_PCA_CLIPS = 1000
LANDMARK_COUNT = 300
CHUNK_CLIPS = 2000
SIMILARITY_BLOCK_COUNT = 4  # the mean, maximum, standard deviation and mean absolute difference
MAX_TRAINING_CLIPS = 1500
PENALTY = 0.1


class _UnsupervisedMotionHead(MotionHead):
    """Exposes the stage of the `motion` head that does not depend on labels."""

    def fit_summary(self, clips: Sequences) -> Summary:
        return MotionSummary(self._fit_subspace(clips, np.arange(len(clips)))[0])


@dataclass(frozen=True)
class ClipEmbeddings:
    """The `motion` head's summaries, as unit vectors of each block's principal components."""

    values: np.ndarray  # (clips, sum(blocks))
    blocks: list[int]

    @classmethod
    def compute(cls, clips: Sequences, *, use_subspace: bool = True) -> Self:
        """Embed `clips`. `use_subspace=False` omits the summary's most expensive block."""
        head = _UnsupervisedMotionHead(landmarks=LANDMARK_COUNT, device="cpu")
        order = np.random.default_rng(0).permutation(len(clips))
        summary: Summary = head.make_summary(clips.step_shape)
        if use_subspace:
            summary = head.fit_summary(clips[np.sort(order[:LANDMARK_COUNT])])
        boundaries = np.cumsum(summary.blocks)[:-1]
        sample, remainder = np.sort(order[:MAX_PCA_CLIPS]), np.sort(order[MAX_PCA_CLIPS:])
        sample_blocks = np.split(summarize(summary, clips[sample], "cpu"), boundaries, axis=1)
        projections = list(map(_fit_projection, sample_blocks))

        def project_blocks(blocks: list[np.ndarray]) -> np.ndarray:
            parts = [
                normalize(item(block)) for item, block in zip(projections, blocks, strict=True)
            ]
            if use_subspace:  # this block has as much weight as all others together
                parts[-1] *= np.sqrt(len(parts) - 1)
            return normalize(np.hstack(parts))

        widths = [len(projection.weight) for projection in projections]
        values = np.empty((len(clips), sum(widths)), np.float32)
        values[sample] = project_blocks(sample_blocks)
        for start in range(0, len(remainder), CHUNK_CLIPS):
            rows = remainder[start : start + CHUNK_CLIPS]
            summaries = summarize(summary, clips[rows], "cpu")
            values[rows] = project_blocks(np.split(summaries, boundaries, axis=1))
        return cls(values, widths)

    @cached_property
    def unit_vectors(self) -> np.ndarray:
        """Vectors whose dot product is the clips' similarity, from -1 to 1."""
        return normalize(self.values[:, : sum(self.blocks[:SIMILARITY_BLOCK_COUNT])])

    def predict(self, rows: np.ndarray, targets: Targets) -> np.ndarray:
        """Fit on the clips `rows`, and return (clips, classes) probabilities for all clips."""
        sample, fit, calibrate = self._fit_ridge(rows, targets)
        weights = self.values[rows[sample]].T @ fit.dual.astype(np.float32)
        return calibrate(self.values @ weights + fit.bias)

    def predict_held_out(self, rows: np.ndarray, targets: Targets) -> np.ndarray:
        """Return probabilities for `rows`, each from a fit without the clips related to it."""
        sample, fit, calibrate = self._fit_ridge(rows, targets)
        scores = self.values[rows] @ (self.values[rows[sample]].T @ fit.dual) + fit.bias
        scores[sample] = fit.held_out_scores
        return calibrate(scores)

    def _fit_ridge(
        self, rows: np.ndarray, targets: Targets
    ) -> tuple[np.ndarray, KernelFit, Callable[[np.ndarray], np.ndarray]]:
        """Return the indices of the rows that were used, the fit, and its calibration.

        The penalty and the blocks' weights are fixed: a few dozen labels are too few to fit them.
        """
        sample = sample_by_group(targets.groups, MAX_TRAINING_CLIPS, 0)
        targets, points = targets.take(sample), self.values[rows[sample]]
        weights = targets.compute_clip_weights("balanced").astype(float)
        gram = (points @ points.T).astype(float)
        fit = fit_kernel_ridge(gram, targets, weights, np.array([PENALTY]))
        slope, offset = targets.type.fit_logit_scale(fit.held_out_scores, targets.matrix, weights)
        return sample, fit, lambda scores: targets.type.apply_activation(slope * scores + offset)


def _fit_projection(block: np.ndarray) -> Readout:
    mean, width = block.mean(0), min(MAX_BLOCK_WIDTH, *block.shape)
    components = randomized_svd(block - mean, width, n_iter=1, random_state=0)[2]
    return Readout(components, -components @ mean)
