"""Trains a backbone and a head as one network, from pixels to logits."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from vidrift.backbones.backbone import Backbone
from vidrift.cache import as_sequences
from vidrift.errors import VidriftError, check_choice, check_number
from vidrift.extraction.feature_extractor import FeatureExtractor
from vidrift.finetuning.batches import PixelBatches
from vidrift.hardware import get_training_dtype
from vidrift.heads import Head, make_head
from vidrift.heads.trained import PRECISIONS, TrainedHead
from vidrift.nn.padding import average_over_clip
from vidrift.nn.training import TrainingConfig, make_batch_loss, set_temporary_seed, train_network
from vidrift.progress import track_progress

RESERVOIR_HEADS = ("cdn", "esn-softmax")
MAX_PIXELS_PER_PASS = 64 * 224 * 224
MAX_SAMPLES = 4096
STORED_KEYS = (
    "blocks", "head", "head_settings", "epochs", "batch_size", "learning_rate", "samples", "steps",
    "mirror", "precision", "seed",
)  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class FineTuneConfig:
    """The arguments of `finetune` with these names, which the weights file records."""

    blocks: int | str
    head: str | None
    head_settings: Mapping[str, Any]
    epochs: int
    batch_size: int
    learning_rate: float
    samples: int
    steps: int
    mirror: bool
    precision: str
    seed: int

    def __post_init__(self) -> None:
        if self.blocks != "all":
            check_number("`blocks`, if not all,", self.blocks, 1, integer=True)
        check_number("`epochs`", self.epochs, 1, 10_000, integer=True)
        check_number("`batch_size`", self.batch_size, 1, 4096, integer=True)
        check_number("`learning_rate`", self.learning_rate, 1e-9, 1)
        check_number("`steps`", self.steps, 1, MAX_SAMPLES, integer=True)
        check_number("`samples`", self.samples, 1, MAX_SAMPLES, integer=True)
        check_number("`seed`", self.seed, 0, 2**32 - 1, integer=True)
        check_choice("`precision`", self.precision, ("auto", *PRECISIONS))
        if self.steps > self.samples:
            raise VidriftError(
                f"`steps={self.steps}` are drawn from each clip's `samples={self.samples}`. "
                "Use fewer steps or more samples."
            )

    def to_json(self) -> dict[str, Any]:
        """Return the stored form. Renaming a field fails here, instead of changing a stored key."""
        return {key: getattr(self, key) for key in STORED_KEYS}


class _TemporalMean(nn.Module):
    def forward(self, steps: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(B, C, T) -> (B, C)."""
        return average_over_clip(steps, lengths)


@dataclass(eq=False, repr=False, kw_only=True)
class LinearHead(TrainedHead):
    """One linear layer on the mean of a clip's standardized features."""

    default_overrides: ClassVar[dict[str, Any]] = {"width": None, "mixup": 0.0}

    def _layers(self, channels: int, classes: int) -> tuple[nn.Module, nn.Module]:
        classifier = nn.Sequential(nn.Dropout(self.dropout), nn.Linear(channels, classes))
        return _TemporalMean(), classifier


class EndToEndNetwork(nn.Module):
    """A backbone and a head. The backbone stays in eval mode, which freezes its batch norms."""

    head: nn.Module

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone

    def train(self, mode: bool = True) -> Self:
        super().train(mode).backbone.eval()
        return self

    def forward(self, pixels: Tensor) -> Tensor:
        """(clips, steps, segment length, size, size, 3) -> (clips, classes)."""
        steps = self.compute_features(pixels)
        lengths = torch.full((len(steps),), steps.shape[1], device=steps.device)
        with torch.autocast(steps.device.type, enabled=False):  # recurrences need float32
            return self.head(steps, lengths)

    def compute_features(self, pixels: Tensor) -> Tensor:
        """(clips, steps, segment length, size, size, 3) -> (clips, steps, C)."""
        features = FeatureExtractor(self.backbone)(pixels.flatten(0, 1), self._run_backbone)
        return features.unflatten(0, pixels.shape[:2])

    def _run_backbone(self, inputs: Tensor) -> Tensor:
        """Bound the memory of a large batch by activation checkpointing."""
        parts = inputs.split(max(MAX_PIXELS_PER_PASS // inputs[0, ..., 0].numel(), 1))
        if len(parts) == 1:
            return self.backbone(inputs)
        return torch.cat([checkpoint(self.backbone, part, use_reentrant=False) for part in parts])


def make_differentiable_head(config: FineTuneConfig, device: str) -> Head:
    if config.head is None:
        if config.head_settings:
            raise VidriftError("Head settings were given without a `head`. Name one.")
        return LinearHead(seed=config.seed, device=device)
    head = make_head(config.head, **{"seed": config.seed, "device": device, **config.head_settings})
    if not isinstance(head, TrainedHead) and config.head not in RESERVOIR_HEADS:
        raise VidriftError(
            f"`head={config.head!r}` is not trained by gradient descent, so it cannot train a "
            f"backbone. Omit `head`, or use one such as pic, lstm, {' or '.join(RESERVOIR_HEADS)}."
        )
    head.check_settings()
    return head


def train_backbone(
    backbone: Backbone,
    head: Head,
    batches: PixelBatches,
    config: FineTuneConfig,
    device: torch.device,
    checkpoint_path: Path,
) -> list[float]:
    """Train the unfrozen weights of `backbone` in place, and return the loss of each epoch.

    `head` is first fitted on frozen features, so that its initial gradients do not damage them.
    """
    network, rng, clips = (
        EndToEndNetwork(backbone.to(device)),
        np.random.default_rng(config.seed),
        [],
    )
    dtype = PRECISIONS.get(config.precision) or get_training_dtype(device)
    with (
        set_temporary_seed(config.seed, device),
        torch.no_grad(),
        torch.autocast(device.type, dtype, enabled=dtype != torch.float32),
        track_progress("Warming up the head", len(batches), "batches") as advance,
    ):
        for rows in np.array_split(np.arange(len(batches.frame_indices)), len(batches)):
            pixels = batches.sample_pixels(rows, rng).to(device)
            clips += list(network.compute_features(pixels).cpu().numpy())
            advance()
    network.head = head.fit_targets(as_sequences(clips), batches.targets).module()
    schedule = TrainingConfig(
        config.epochs,
        learning_rate=config.learning_rate,
        weight_decay=0.01,
        max_grad_norm=1.0,
        label_smoothing=0.1,
    )
    return train_network(
        network,
        batches,
        schedule,
        compute_loss=make_batch_loss(batches.targets.type.compute_losses, schedule.label_smoothing),
        device=device,
        seed=config.seed,
        precision=dtype,
        checkpoint=checkpoint_path,
        title="Fine-tuning",
    ).tolist()
