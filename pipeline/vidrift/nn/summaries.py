"""Modules that reduce a clip to one vector without any training."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.compiler import is_exporting
from torch.nn import functional as F

from vidrift.nn.padding import make_length_mask
from vidrift.nn.reservoir import Reservoir

CHUNK_VALUES = 2**19  # sized for the CPU cache


class Summary(nn.Module):
    """Maps zero-padded (batch, time, channels[, h, w]) steps and lengths to (batch, sum(blocks)).

    The steps may be float16.

    Attributes:
        blocks: The sizes of the output's parts, which a ridge readout scales separately.

    Example:
        >>> class FirstStep(Summary):
        ...     def __init__(self, channels):
        ...         super().__init__()
        ...         self.blocks = [channels]
        ...     def forward(self, steps, lengths):
        ...         return mean_over_cells(steps)[:, 0].float()
    """

    blocks: list[int]


def mean_over_cells(steps: Tensor) -> Tensor:
    """Average the spatial grid, if there is one.

    Args:
        steps: (batch, time, channels) or (batch, time, channels, h, w).

    Returns:
        A (batch, time, channels) tensor.

    Example:
        >>> mean_over_cells(torch.ones(2, 20, 64, 7, 7)).shape
        torch.Size([2, 20, 64])
    """
    return steps if steps.ndim == 3 else steps.mean((3, 4), dtype=torch.float32)


def map_cache_chunks(
    function: Callable[[Tensor, Tensor], Tensor], steps: Tensor, lengths: Tensor
) -> Tensor:
    """Return `function(steps, lengths)`, computed on as many clips at a time as fit the cache."""
    if is_exporting():  # split() would fix the batch size
        return function(steps, lengths)
    size = max(CHUNK_VALUES // steps[0].numel(), 1)
    return torch.cat(list(map(function, steps.split(size), lengths.split(size))))


class Pooling(Summary):
    """The "mean", "max" or "sum" over time."""

    def __init__(self, channels: int, reduction: str) -> None:
        super().__init__()
        self.blocks, self.reduction = [channels], reduction

    def forward(self, steps: Tensor, lengths: Tensor) -> Tensor:
        return map_cache_chunks(self._pool_steps, steps, lengths)

    def _pool_steps(self, steps: Tensor, lengths: Tensor) -> Tensor:
        steps = mean_over_cells(steps).float()
        if self.reduction == "max":
            mask = make_length_mask(lengths, steps.shape[1])[..., None]
            return torch.where(mask, steps, -torch.inf).amax(1)
        return steps.sum(1) / (lengths[:, None] if self.reduction == "mean" else 1)


class ReservoirSummary(Summary):
    """The time average of [u; x]. With `length`, clips are first zero-padded or truncated to it."""

    def __init__(self, reservoir: Reservoir, length: int | None = None) -> None:
        super().__init__()
        self.blocks, self.reservoir, self.length = reservoir.blocks, reservoir, length

    def forward(self, steps: Tensor, lengths: Tensor) -> Tensor:
        steps = mean_over_cells(steps)
        if self.length is None:
            return self.reservoir.compute_summary(steps, lengths)
        return self.reservoir.compute_summary(F.pad(steps, (0, 0, 0, self.length - steps.shape[1])))


class SummaryClassifier(nn.Module):
    """(steps, lengths) -> logits: a linear layer on a summary."""

    def __init__(self, summary: Summary, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.summary, self.weight, self.bias = summary, nn.Parameter(weight), nn.Parameter(bias)

    def forward(self, steps: Tensor, lengths: Tensor) -> Tensor:
        return F.linear(self.summary(steps, lengths), self.weight, self.bias)
