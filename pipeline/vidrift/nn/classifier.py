"""The network of a `TrainedHead`: standardization, projection, a temporal layer and a readout."""

import torch
from torch import Tensor, nn
from torch.compiler import is_exporting

from vidrift.nn.padding import (
    PaddedBatchNorm,
    map_valid_steps,
    resolve_lengths,
    sample_center_steps,
)
from vidrift.nn.seeding import SeededDropout, draw_uniform

STEPS_PER_DROPOUT_MASK = 4
SPARSE_MASK_COUNT, SPARSE_BLOCK_CHANNELS, MIN_SPARSE_CHANNELS = 4, 16, 1024


class Embedding(nn.Module):
    """Standardizes each step, then projects it to `width` channels if it has more.

    In training, channel `dropout` keeps the projection from memorizing recordings. Adjacent steps
    are highly correlated, so several consecutive ones use the same mask.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, channels: int, width: int | None = None, dropout: float = 0.0) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("scale", torch.ones(channels))
        self.width = min(width or channels, channels)
        self.dropout = dropout if self.width < channels else 0.0
        self.project = nn.Linear(channels, self.width) if self.width < channels else nn.Identity()

    def forward(self, steps: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(B, T, C, ...) of any float type -> (B, width, T, ...), with channels last in memory."""
        # Skipping the padding needs data-dependent shapes, which cannot be exported.
        lengths = lengths if self.training else None
        return map_valid_steps(self._embed_rows, steps, lengths).movedim(-1, 1)

    def _embed_rows(self, rows: Tensor) -> Tensor:
        channels = len(self.mean)
        is_wide = channels >= MIN_SPARSE_CHANNELS and channels % SPARSE_BLOCK_CHANNELS == 0
        if self.training and self.dropout and is_wide and rows.ndim == 2:
            return self._embed_kept_channels(rows)
        layout, stride = torch.contiguous_format, STEPS_PER_DROPOUT_MASK
        rows = rows.movedim(1, -1).to(self.mean.dtype, copy=True, memory_format=layout)
        rows.sub_(self.mean).div_(self.scale)
        if self.training and self.dropout:
            shape = (-(-len(rows) // stride), *[1] * (rows.ndim - 2), rows.shape[-1])
            masks = (draw_uniform(shape, rows.device) >= self.dropout) / (1 - self.dropout)
            for offset in range(stride):
                rows[offset::stride].mul_(masks[: len(rows[offset::stride])])
        return self.project(rows)

    def _embed_kept_channels(self, rows: Tensor) -> Tensor:
        """Cycle through a few masks of channel blocks, and compute only the channels they keep."""
        mask_count, stride, row_count = SPARSE_MASK_COUNT, STEPS_PER_DROPOUT_MASK, len(rows)
        block_count = rows.shape[1] // SPARSE_BLOCK_CHANNELS
        kept_count = max(round(block_count * (1 - self.dropout)), 1)
        kept = draw_uniform((mask_count, block_count), rows.device).argsort(1)[:, :kept_count]

        def select_kept(values: Tensor) -> Tensor:
            """(n, channels) -> (masks, n, kept channels)."""
            blocks = values.unflatten(1, (block_count, -1)).index_select(1, kept.flatten())
            return blocks.view(len(values), mask_count, -1).transpose(0, 1)

        order = torch.arange(row_count + -row_count % (mask_count * stride), device=rows.device)
        order = order.view(-1, mask_count, stride).transpose(0, 1).flatten(1)
        indices = order.clamp(max=row_count - 1)[..., None] * block_count + kept[:, None]
        inputs = rows.reshape(-1, SPARSE_BLOCK_CHANNELS).index_select(0, indices.flatten())
        inputs = inputs.view(*order.shape, -1).to(self.mean.dtype)
        scale = select_kept(self.scale[None]) * (kept_count / block_count)
        inputs.sub_(select_kept(self.mean[None])).div_(scale)
        weight, bias = self.project.parameters()
        outputs = torch.baddbmm(bias, inputs, select_kept(weight).mT)
        return outputs.unflatten(1, (-1, stride)).transpose(0, 1).flatten(0, 2)[:row_count]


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
        self.embedding, self.temporal, self.readout = embedding, temporal, readout
        self.max_steps, self.mixup = max_steps, mixup
        self.output_scale = (0.0, 1.0)  # the mean and standard deviation of numeric targets

    def forward(self, steps: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(B, T, C) or (B, T, C, H, W), and (B,) lengths -> (B, classes)."""
        # An exported graph cannot branch on the length. Subsampling leaves a short clip unchanged.
        if self.max_steps is not None and (is_exporting() or steps.shape[1] > self.max_steps):
            count = min(steps.shape[1], self.max_steps)
            spans = resolve_lengths(steps, lengths, time_axis=1).clamp(min=count)
            steps = sample_center_steps(steps, spans, count)
            lengths = None if lengths is None else lengths.clamp(max=count)
        embedded = self.embedding(steps, lengths)
        if self.training and self.mixup:
            embedded = apply_mixup(embedded, lengths, self.mixup)
        mean, std = self.output_scale
        return mean + std * self.readout(self.temporal(embedded, lengths))
