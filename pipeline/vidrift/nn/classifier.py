"""The network of a `TrainedHead`: standardization, projection, a temporal layer and a readout."""

import torch
from torch import Tensor, nn
from torch.compiler import is_exporting

from vidrift.nn.padding import PaddedBatchNorm, resolve_lengths, sample_center_steps
from vidrift.nn.seeding import SeededDropout, draw_uniform


class Embedding(nn.Module):
    """Standardizes each step, then projects it to `width` channels if it has more."""

    mean: Tensor
    scale: Tensor

    def __init__(self, channels: int, width: int | None = None) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("scale", torch.ones(channels))
        self.width = min(width or channels, channels)
        self.project = nn.Linear(channels, self.width) if self.width < channels else nn.Identity()

    def forward(self, steps: Tensor) -> Tensor:
        """(B, T, C, ...) of any float type -> (B, width, T, ...), with channels last in memory."""
        return self.project(self.standardize_channels(steps.movedim(2, -1))).movedim(-1, 1)

    def standardize_channels(self, values: Tensor) -> Tensor:
        """Return a standardized, contiguous copy of (..., channels) values."""
        values = values.to(self.mean.dtype, copy=True, memory_format=torch.contiguous_format)
        return values.sub_(self.mean).div_(self.scale)

    def fit_standardization(self, descriptors: Tensor) -> None:
        """Fit to a (descriptors, channels) sample. torch.var_mean is ten times slower on axis 0."""
        self.mean.copy_(descriptors.mean(0))
        variance = (descriptors - self.mean).square_().mean(0)
        # Shrinking towards the mean variance bounds the gain of a nearly constant channel.
        scale = ((variance + variance.mean()) / 2).sqrt()
        self.scale.copy_(torch.where(scale > 0, scale, 1))


def apply_mixup(steps: Tensor, lengths: Tensor | None, strength: float) -> Tensor:
    """Interpolate each clip of (B, C, T, ...) with the previous one, resampled to its length.

    The other clip's weight is `strength` · (1 - √U), with U uniform. At strength 1 this has the
    expected loss of mixup with uniform weights, although the labels are not mixed.
    """
    clips, device = steps.movedim(1, -1), steps.device
    others = clips.roll(1, 0)
    if lengths is not None:
        time, ends = torch.arange(clips.shape[1], device=device), lengths[:, None]
        indices = torch.minimum(time, ends - 1) * ends.roll(1, 0) // ends
        others = others[torch.arange(len(clips), device=device)[:, None], indices]
    weights = strength * (1 - draw_uniform((len(clips),), device).sqrt())
    return clips.lerp(others, weights.to(clips).view(-1, *[1] * (clips.ndim - 1))).movedim(-1, 1)


def make_mlp_readout(
    in_features: int, hidden: int, class_count: int, dropout: float, negative_slope: float = 0.0
) -> nn.Sequential:
    return nn.Sequential(
        SeededDropout(dropout),
        nn.Linear(in_features, hidden),
        PaddedBatchNorm(hidden),
        nn.LeakyReLU(negative_slope),
        SeededDropout(dropout / 2),
        nn.Linear(hidden, class_count),
    )


class SequenceClassifier(nn.Module):
    """Maps a padded batch to logits. A clip longer than `max_steps` is subsampled evenly."""

    def __init__(
        self,
        embedding: Embedding,
        temporal: nn.Module,
        readout: nn.Module,
        max_steps: int | None = None,
        mixup: float = 0.0,
    ) -> None:
        super().__init__()
        self.embedding = embedding
        self.temporal = temporal
        self.readout = readout
        self.max_steps = max_steps
        self.mixup = mixup
        self.output_scale = (0.0, 1.0)  # the mean and standard deviation of numeric targets

    def forward(self, steps: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(B, T, C) or (B, T, C, H, W), and (B,) lengths -> (B, classes)."""
        # An exported graph cannot branch on the length. Subsampling leaves a short clip unchanged.
        if self.max_steps is not None and (is_exporting() or steps.shape[1] > self.max_steps):
            count = min(steps.shape[1], self.max_steps)
            spans = resolve_lengths(steps, lengths, time_axis=1).clamp(min=count)
            steps = sample_center_steps(steps, spans, count)
            lengths = None if lengths is None else lengths.clamp(max=count)
        embedded = self.embedding(steps)
        if self.training and self.mixup:
            embedded = apply_mixup(embedded, lengths, self.mixup)
        mean, std = self.output_scale
        return mean + std * self.readout(self.temporal(embedded, lengths))
