"""Detects out-of-distribution clips.

A clip's novelty adds two distances, each standardised on held-out clips: from its mean
feature to the nearest training clips, and from its standard deviation over time to the subspace
that those of the training clips span. The threshold is a quantile of held-out clips' novelty.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from vidrift.cache import Sequences
from vidrift.model_selection.folds import make_folds
from vidrift.model_selection.relations import ClipRelations, normalize_rows

MAX_REFERENCE_CLIPS = 1000
BATCH_CLIPS = 4096
NEIGHBOR_COUNT = 3
SUBSPACE_PENALTY = 0.3  # relative to the total variance
CLIP_QUANTILE = 0.92
# The windows of rare events are the most novel ones, and must not be dropped from the totals.
WINDOW_QUANTILE = 0.995
# Cosine distance. Below it a clip shows a known scene, however uniform the training clips are.
MIN_DISTANCE = 0.05


@dataclass(frozen=True)
class NoveltyDetector:
    means: np.ndarray  # (reference clips, channels) unit vectors
    deviations: np.ndarray
    weights: np.ndarray  # of the two distances, scaled so that the threshold is 1

    def score(self, clips: Sequences) -> np.ndarray:
        """Return each clip's novelty. A value above 1 means unfamiliar."""
        starts = range(0, len(clips), BATCH_CLIPS)
        moments = (_compute_moments(clips[start : start + BATCH_CLIPS]) for start in starts)
        distances = np.vstack([self.compute_distances(*batch) for batch in moments])
        return np.minimum(distances @ self.weights, distances[:, 0] / MIN_DISTANCE)

    def compute_distances(self, means: np.ndarray, deviations: np.ndarray) -> np.ndarray:
        center, basis, inverse = self._subspace
        nearest = np.sort(means @ self.means.T, axis=1)[:, -NEIGHBOR_COUNT:]
        products = (deviations - center) @ basis.T
        residuals = np.square(deviations - center).sum(1) - (products @ inverse * products).sum(1)
        return np.column_stack([1 - nearest.mean(1), residuals])

    @cached_property
    def _subspace(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        center = self.deviations.mean(0)
        basis = self.deviations - center
        gram = basis @ basis.T
        penalty = max(SUBSPACE_PENALTY * gram.trace() / len(gram), 1e-6)
        return center, basis, np.linalg.inv(gram + penalty * np.eye(len(gram)))


def fit_novelty_detector(
    clips: Sequences, labels: np.ndarray, relations: ClipRelations, quantile: float
) -> NoveltyDetector:
    """Keep a class-balanced sample of the clips, and choose the threshold on its folds."""
    clip_weights = np.maximum(labels @ (1 / labels.sum(0).clip(1)), 1 / len(labels))
    priorities = np.random.default_rng(0).exponential(size=len(labels)) / clip_weights
    rows = np.sort(np.argsort(priorities)[:MAX_REFERENCE_CLIPS])
    means, deviations = _compute_moments(clips[rows])
    detector = NoveltyDetector(means, deviations, np.zeros(2))
    by_fold = [
        replace(detector, means=means[train], deviations=deviations[train]).compute_distances(
            means[test], deviations[test]
        )
        for train, test in make_folds(labels[rows], relations.take(rows), 5, 0).splits
    ]
    if not by_fold:
        return detector
    distances = np.vstack(by_fold)
    weights = 1 / distances.std(0).clip(1e-3)
    threshold = np.quantile(distances @ weights, quantile, method="higher")
    return replace(detector, weights=weights / max(threshold, 1e-6))


def _compute_moments(clips: Sequences) -> tuple[np.ndarray, np.ndarray]:
    """Return each clip's mean and standard deviation over time, as unit vectors."""
    pooled = (clip.mean((2, 3)) if clip.ndim == 4 else clip for clip in clips)
    moments = np.array([(steps.mean(0), steps.std(0)) for steps in pooled])
    return normalize_rows(moments[:, 0]), normalize_rows(moments[:, 1])
