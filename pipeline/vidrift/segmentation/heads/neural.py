"""Per-step heads that are trained by gradient descent."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from vidrift.hardware import select_device
from vidrift.heads import get_head_name
from vidrift.heads.constraints import Constraints, Integer, Real
from vidrift.nn.step_networks import MultiStageTcn, StepPic, compute_smoothing_loss
from vidrift.nn.training import Batch, BatchSource, TrainingConfig, train_network
from vidrift.segmentation.heads.encoded import EncodedStepHead
from vidrift.segmentation.heads.training_set import TrainingSet, compute_step_weights

CROP_STEPS = 1024
MIN_EPOCH_BATCHES, MAX_EPOCH_BATCHES = 8, 200


@dataclass
class CropBatches:
    """Batches of one chunk, or of a random crop of it, with only the rows in `mask` labelled."""

    head: EncodedStepHead
    data: TrainingSet
    mask: np.ndarray

    def __post_init__(self) -> None:
        self.weights = np.zeros(len(self.mask), np.float32)
        self.weights[self.mask] = compute_step_weights(self.data.labels[self.mask])
        counts = [math.ceil(self.mask[rows].sum() / CROP_STEPS) for rows in self.data.rows]
        self.chunk_indices = np.repeat(np.arange(len(counts)), counts)

    def __len__(self) -> int:
        return min(max(len(self.chunk_indices), MIN_EPOCH_BATCHES), MAX_EPOCH_BATCHES)

    def iter_epoch(self, rng: np.random.Generator) -> Iterator[Batch]:
        for index in np.resize(rng.permutation(self.chunk_indices), len(self)).tolist():
            chunk, rows = self.data.chunks[index], self.data.rows[index]
            padding = (chunk.core.start, len(chunk.encoded) - chunk.core.stop)
            weights = np.pad(self.weights[rows], padding)
            labels = np.pad(self.data.labels[rows], (padding, (0, 0)))
            middle = int(rng.choice(np.flatnonzero(weights)))
            start = max(min(middle - CROP_STEPS // 2, len(weights) - CROP_STEPS), 0)
            crop = slice(start, start + CROP_STEPS)
            inputs = self.head.get_inputs(chunk._replace(encoded=chunk.encoded[crop]))
            yield Batch(inputs, torch.tensor(labels[None, crop]), torch.tensor(weights[None, crop]))


@dataclass(eq=False, repr=False, kw_only=True)
class NeuralStepHead(EncodedStepHead):
    """It is trained twice: without one internal fold, for calibration, and then on all steps."""

    epochs: int = 30
    learning_rate: float = 5e-4

    constraints: ClassVar[Constraints] = {
        "epochs": Integer(1, 100_000),
        "learning_rate": Real(1e-8, 10),
        "width": Integer(1, 2048),
    }

    def train_on_batches(self, network: nn.Module, batches: BatchSource) -> None:
        def compute_loss(logits: Tensor, batch: Batch) -> Tensor:
            targets, weights = batch.targets.to(logits), batch.weights.to(logits)
            losses = self.target_type_.compute_losses(logits, targets)
            smoothing = compute_smoothing_loss(self.target_type_.activate_tensor(logits))
            return (losses * weights).sum() / weights.sum() + smoothing

        train_network(
            network,
            batches,
            TrainingConfig(self.epochs, learning_rate=self.learning_rate, cosine=False),
            device=select_device(self.device),
            seed=self.seed,
            title=f"Training {get_head_name(self)}",
            compute_loss=compute_loss,
        )
        network.cpu()

    def _fit_network(self, data: TrainingSet) -> tuple[np.ndarray, np.ndarray]:
        train, test = data.include_missing_classes().splits[0]
        self.train_on_batches(self.network_, CropBatches(self, data, train))
        rows, logits = data.collect_held_out([test], lambda chunk: self.compute_logits(chunk)[None])
        self.reset_network()
        self.train_on_batches(self.network_, CropBatches(self, data, data.is_labelled))
        return logits, data.labels[rows]


@dataclass(eq=False, repr=False, kw_only=True)
class TcnStepHead(NeuralStepHead):
    """The multi-stage TCN, with its paper's architecture, loss and learning rate."""

    stages: int = 4
    layers: int = 10
    width: int = 64

    constraints: ClassVar[Constraints] = {"stages": Integer(1, 16), "layers": Integer(1, 14)}

    def build_network(self, channels: int, class_count: int) -> Any:
        activate = self.target_type_.activate_tensor
        return MultiStageTcn(
            channels, class_count, activate, self.stages, self.layers, self.width
        ).eval()


@dataclass(eq=False, repr=False, kw_only=True)
class PicStepHead(NeuralStepHead):
    """PIC layers without downsampling. `window` is the first layer's, in pooled steps."""

    learning_rate: float = 2e-3
    layers: int = 4
    width: int = 128
    window: int = 5

    constraints: ClassVar[Constraints] = {"layers": Integer(1, 8), "window": Integer(1, 65)}

    def build_network(self, channels: int, class_count: int) -> Any:
        return StepPic(channels, class_count, self.layers, self.width, self.window).eval()
