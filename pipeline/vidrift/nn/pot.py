"""Pooled time series (Ryoo, Rothrock and Matthies, 2015), and the χ² kernel that compares them."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vidrift.nn.padding import as_cells, fill_padding, resolve_lengths

POOLING_SIZES = (1, 1, 2, 2)  # per window and channel: sum, max, gradient counts, gradient sums


def pool_series(
    steps: Tensor, lengths: Tensor | None, levels: int = 4, lag: int = 1, threshold: float = 0
) -> Tensor:
    """(B, C, T) -> (B, 6, windows·C), over the 2^levels - 1 windows of a temporal pyramid.

    With Δ_t = x_t - x_(t-lag), the six are Σx, max x, #(Δ > threshold), #(Δ < -threshold),
    Σ max(Δ, 0) and Σ max(-Δ, 0). An empty window gives zeros.
    """
    steps, time = fill_padding(steps, lengths), torch.arange(steps.shape[2], device=steps.device)
    lengths = resolve_lengths(steps, lengths)[:, None, None]
    windows = [(index, 2**level) for level in range(levels) for index in range(2**level)]
    index, count = torch.tensor(windows, device=steps.device).T[..., None]
    start, end = ((2 * lengths * edge + count) // (2 * count) for edge in (index, index + 1))
    masks = (start <= time) & (time < end)  # (B, windows, T)

    delta = (steps - F.pad(steps, (lag, 0))[..., : steps.shape[2]]) * (time >= lag)
    summands = (steps, delta > threshold, delta < -threshold, delta.relu(), (-delta).relu())
    total, *gradients = (masks.to(steps) @ series.to(steps).mT for series in summands)
    maxima = [torch.where(mask[:, None], steps, -torch.inf).amax(2) for mask in masks.unbind(1)]
    maximum = torch.where(end > start, torch.stack(maxima, 1), 0)
    return torch.stack([total, maximum, *gradients], 1).flatten(2)


def compute_chi_square(u: Tensor, v: Tensor) -> Tensor:
    """Compute ½ Σ (u - v)² / (|u| + |v|) over the last axis, with 0/0 = 0.

    For a signed feature this equals the usual χ² of its positive and negative parts.
    """
    return (u - v).square_().div_(u.abs().clamp(min=1e-20) + v.abs()).sum(-1) / 2


def aggregate_by_pooling(distances: Tensor) -> Tensor:
    """(..., 6) -> (..., 4): positive and negative gradients belong to one pooling operator."""
    return torch.stack([part.sum(-1) for part in distances.split(list(POOLING_SIZES), -1)], -1)


class PotClassifier(nn.Module):
    """A linear function of exp(-Σ_c rate_c χ²_c) between a clip and each training clip.

    Only `compute_descriptors` works before `set_buffers` is called.
    """

    examples: Tensor  # (training clips, 6, windows·C)
    rates: Tensor  # (4,)
    weight: Tensor  # (training clips, classes)
    bias: Tensor

    def __init__(self, levels: int, lag: int, threshold: float) -> None:
        super().__init__()
        self.levels, self.lag, self.threshold = levels, lag, threshold

    def set_buffers(self, examples: Tensor, rates: Tensor, weight: Tensor, bias: Tensor) -> None:
        buffers = {"examples": examples, "rates": rates, "weight": weight, "bias": bias}
        for key, buffer in buffers.items():
            self.register_buffer(key, buffer)

    def forward(self, steps: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(B, T, C) or (B, T, C, H, W) -> (B, classes)."""
        descriptors = self.compute_descriptors(steps, lengths)[:, None]
        return self.score_distances(
            aggregate_by_pooling(compute_chi_square(descriptors, self.examples))
        )

    def compute_descriptors(self, steps: Tensor, lengths: Tensor | None) -> Tensor:
        """Return `pool_series` of the spatially averaged, L1-normalized steps."""
        vectors = F.normalize(as_cells(steps.float().movedim(1, 2)).mean(3), p=1, eps=1e-30)
        return pool_series(vectors, lengths, self.levels, self.lag, self.threshold)

    def score_distances(self, distances: Tensor) -> Tensor:
        """(B, training clips, 4) -> (B, classes)."""
        return torch.exp(-distances @ self.rates) @ self.weight + self.bias
