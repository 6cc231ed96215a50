"""Pooled time series as a head: one-vs-rest SVMs on a multi-channel χ² kernel."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from sklearn.svm import SVC
from torch import Tensor

from vidrift.cache import Sequences
from vidrift.errors import VidriftError
from vidrift.hardware import select_device
from vidrift.heads.base import NetworkHead
from vidrift.heads.constraints import CLASS_WEIGHTS, Constraints, Integer, Real
from vidrift.heads.storage import State, select_tensors
from vidrift.model_selection.folds import Split
from vidrift.model_selection.target_types import CLASSES, LABEL_SETS
from vidrift.model_selection.targets import FoldResult, Targets
from vidrift.nn.batching import iter_inference_batches
from vidrift.nn.pot import POOLING_SIZES, PotClassifier, aggregate_by_pooling, compute_chi_square

MAX_CLIPS, MAX_VALUES = 10_000, 2**30  # all descriptors are stored, and all pairs are compared
BLOCK_CLIPS = 16
BLOCK_VALUES = {"cpu": 2**18, "cuda": 2**26}  # compared at once; on a CPU, sized for its cache
LOGITS_PER_MARGIN = 3.0  # a clip on the margin gets a probability of 95%


@dataclass(eq=False, repr=False, kw_only=True)
class PotHead(NetworkHead):
    """K = exp(-gamma Σ_c χ²_c / m_c), where m_c is pooling c's mean χ² between training clips."""

    levels: int = 4
    lag: int = 1
    threshold: float = 0.0
    gamma: float = 0.1
    cost: float = 100.0
    class_weight: str | None = "balanced"

    constraints: ClassVar[Constraints] = {
        "levels": Integer(1, 8),
        "lag": Integer(1, 1000),
        "threshold": Real(0, 2),
        "gamma": Real(1e-6, 1000),
        "cost": Real(1e-6, 1e6),
        "class_weight": CLASS_WEIGHTS,
    }
    target_types = (CLASSES, LABEL_SETS)

    def cross_validate(
        self, clips: Sequences, targets: Targets, splits: Sequence[Split]
    ) -> Iterator[FoldResult]:
        """A pair's distance depends on no other clip and no label, so all splits reuse it."""
        self.check_settings()
        network = PotClassifier(self.levels, self.lag, self.threshold)
        distances = _compute_distances(self._compute_descriptors(network, clips))
        for train, test in splits:
            fitted = self._fit_svms(distances[train][:, train], targets.take(train))
            network.set_buffers(torch.empty(0), *fitted)
            yield FoldResult(network.score_distances(distances[test][:, train]).numpy())

    def _compute_descriptors(self, network: PotClassifier, clips: Sequences) -> Tensor:
        shape = (sum(POOLING_SIZES), (2**self.levels - 1) * clips.step_shape[0])
        if len(clips) > (max_clips := min(MAX_CLIPS, MAX_VALUES // (shape[0] * shape[1]))):
            raise VidriftError(
                f"The head pot compares all pairs of clips, and accepts at most {max_clips:,} of "
                f"this size, not {len(clips):,}. Choose another head, or reduce levels."
            )
        descriptors = torch.empty(len(clips), *shape, device=select_device(self.device))
        for indices, batch in iter_inference_batches(clips, descriptors.device):
            descriptors[indices] = network.compute_descriptors(*batch)
        return descriptors

    def _fit_svms(self, distances: Tensor, targets: Targets) -> tuple[Tensor, Tensor, Tensor]:
        """Return the rates, the weight and the bias of a `PotClassifier`."""
        clip_count = len(targets.matrix)
        mean_distances = distances.sum((0, 1)) / max(clip_count * (clip_count - 1), 1)
        rates = torch.where(mean_distances > 0, self.gamma / mean_distances, 0)
        kernel = torch.exp(-distances @ rates).double().numpy()
        clip_weights = targets.compute_clip_weights(self.class_weight)
        # A class without positives or without negatives keeps a constant score beyond the margin.
        weight, bias = np.zeros(targets.matrix.shape), 4.0 * targets.matrix[0] - 2
        for column, y_true in enumerate(targets.matrix.T):
            if y_true.min() < y_true.max():
                svm = SVC(C=self.cost, kernel="precomputed").fit(kernel, y_true, clip_weights)
                weight[svm.support_, column], bias[column] = svm.dual_coef_[0], svm.intercept_[0]
        scale = LOGITS_PER_MARGIN
        return rates, torch.tensor(scale * weight).float(), torch.tensor(scale * bias).float()

    def _fit(self, clips: Sequences, targets: Targets) -> None:
        network = PotClassifier(self.levels, self.lag, self.threshold)
        descriptors = self._compute_descriptors(network, clips)
        network.set_buffers(descriptors, *self._fit_svms(_compute_distances(descriptors), targets))
        self.network_ = network.to(descriptors.device).eval()

    def _logits(self, clips: Sequences) -> np.ndarray:
        logits, network = np.empty((len(clips), len(self.classes_)), np.float32), self.network_
        for indices, batch in iter_inference_batches(clips, device := network.examples.device):
            distances = _compute_distances(network.compute_descriptors(*batch), network.examples)
            logits[indices] = network.score_distances(distances.to(device)).cpu().numpy()
        return logits

    def _restore(self, state: State) -> None:
        network = PotClassifier(self.levels, self.lag, self.threshold)
        network.set_buffers(**select_tensors(state))
        self.network_ = network.to(select_device(self.device)).eval()


def _compute_distances(x: Tensor, y: Tensor | None = None) -> Tensor:
    """Return (len(x), len(y), 4) χ² distances on the CPU. `y` defaults to `x`."""
    is_symmetric, y = y is None, x if y is None else y
    distances = x.new_zeros(len(x), len(y), x.shape[1])
    width = BLOCK_VALUES[x.device.type] // (BLOCK_CLIPS**2 * x.shape[1])
    for row in range(0, len(x), BLOCK_CLIPS):
        for column in range(row if is_symmetric else 0, len(y), BLOCK_CLIPS):
            rows, columns = slice(row, row + BLOCK_CLIPS), slice(column, column + BLOCK_CLIPS)
            pairs = zip(x[rows].split(width, 2), y[columns].split(width, 2), strict=True)
            block = torch.stack([compute_chi_square(u[:, None], v) for u, v in pairs]).sum(0)
            distances[rows, columns] = block
            if is_symmetric:
                distances[columns, rows] = block.transpose(0, 1)
    return aggregate_by_pooling(distances).cpu()
