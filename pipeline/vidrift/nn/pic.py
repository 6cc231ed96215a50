"""Permutation Invariant Convolution (Hussein, Gavves and Smeulders, 2020), and its ablations.

Each layer maps (B, C, T) or (B, C, T, H, W) to the same shape, and processes every spatial
position independently. The window of step t is [t - (window - 1) // 2, t + window // 2], truncated
at the clip's ends.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vidrift.nn.cascade import NEGATIVE_SLOPE, Cascade
from vidrift.nn.padding import (
    PaddedBatchNorm,
    as_cells,
    check_layout,
    fill_padding,
    pool_sliding_max,
    pool_strided_max,
    project_channels,
    restore_grid,
)


class PicLayer(nn.Module):
    """x + h(operation(g(x))), where g divides the channels by `bottleneck` and h restores them."""

    def __init__(self, channels: int, bottleneck: int) -> None:
        super().__init__()
        self.inner_size = max(channels // bottleneck, 1)
        self.reduce = nn.Linear(channels, self.inner_size)
        self.expand = nn.Linear(self.inner_size, channels)

    def forward(self, steps: Tensor, lengths: Tensor | None = None) -> Tensor:
        check_layout(steps, self.reduce.in_features, lengths)
        cells = as_cells(steps)
        return restore_grid(cells + self._compute_residual(cells, lengths), steps)

    def compute_similarity(self, cells: Tensor, lengths: Tensor | None) -> Tensor:
        """(B, C, T, cells) -> (B, keys, T, cells): each step's similarity to each key."""
        raise NotImplementedError

    def _compute_residual(self, cells: Tensor, lengths: Tensor | None) -> Tensor:
        raise NotImplementedError

    def _reduce_channels(self, cells: Tensor, lengths: Tensor | None) -> Tensor:
        return fill_padding(project_channels(cells, self.reduce.weight, self.reduce.bias), lengths)


class Pic(PicLayer):
    """s = K X_wᵀ, s' = max over the window of s, α = ReLU(f(s')), y = αᵀ V (eq. 2 to 5).

    There is no nonlinearity between g and K, or between V and h, so each pair is folded into one
    small matrix. s is computed once per step instead of once per window. Both are exact.

    Args:
        channels: The channel count of the input and the output.
        keys: The number of concept keys, the rows of K.
        values: The number of concept values, the rows of V.
        window: The window's size in steps.
        bottleneck: The factor by which g reduces the channels.

    Example:
        >>> Pic(256)(torch.randn(2, 256, 20), lengths=torch.tensor([20, 12])).shape
        torch.Size([2, 256, 20])
    """

    def __init__(
        self, channels: int, keys: int = 32, values: int = 32, window: int = 9, bottleneck: int = 4
    ) -> None:
        super().__init__(channels, bottleneck)
        self.window = window
        self.keys = nn.Parameter(self._initialize_keys(keys))
        self.mix = nn.Linear(keys, values)
        # The factor gives the branch about the magnitude of the skip path, so that it learns early.
        self.values = nn.Parameter(4 * torch.randn(values, self.inner_size) / values**0.5)

    def compute_similarity(self, cells: Tensor, lengths: Tensor | None) -> Tensor:
        return project_channels(cells, self.keys @ self.reduce.weight, self.keys @ self.reduce.bias)

    def _initialize_keys(self, count: int) -> Tensor:
        return torch.randn(count, self.inner_size) / self.inner_size**0.5

    def _pool_similarity(self, similarity: Tensor, lengths: Tensor | None) -> Tensor:
        return pool_sliding_max(similarity, lengths, self.window)

    def _compute_residual(self, cells: Tensor, lengths: Tensor | None) -> Tensor:
        pooled = self._pool_similarity(self.compute_similarity(cells, lengths), lengths)
        activations = F.relu(project_channels(pooled, self.mix.weight, self.mix.bias))
        return project_channels(activations, self.expand.weight @ self.values.T, self.expand.bias)


class PicOrdered(Pic):
    """s' = K ⊛ X_w (eq. 6): a key has weights for each window offset, so order matters.

    The arguments are those of `Pic`.

    Example:
        >>> PicOrdered(256, window=5)(torch.randn(2, 256, 20)).shape
        torch.Size([2, 256, 20])
    """

    def compute_similarity(self, cells: Tensor, lengths: Tensor | None) -> Tensor:
        padded = _pad_for_windows(self._reduce_channels(cells, lengths), self.window)
        return F.conv2d(padded, self.keys[..., None])

    def _initialize_keys(self, count: int) -> Tensor:
        fan_in = self.inner_size * self.window
        return torch.randn(count, self.inner_size, self.window) / fan_in**0.5

    def _pool_similarity(self, similarity: Tensor, lengths: Tensor | None) -> Tensor:
        return similarity


class PicGlobal(Pic):
    """PIC whose window is the entire clip. The arguments are those of `Pic`, without `window`.

    Example:
        >>> PicGlobal(256, keys=16)(torch.randn(2, 256, 20)).shape
        torch.Size([2, 256, 20])
    """

    def __init__(
        self, channels: int, keys: int = 32, values: int = 32, bottleneck: int = 4
    ) -> None:
        super().__init__(channels, keys, values, bottleneck=bottleneck)

    def _pool_similarity(self, similarity: Tensor, lengths: Tensor | None) -> Tensor:
        return fill_padding(similarity, lengths, -torch.inf).amax(2, keepdim=True)


class PicInferred(PicLayer):
    """K = g_γ(X_w), V = g_λ(X_w) (eq. 7): each step of a window provides one key and one value.

    f is a scalar affine map, since a dense layer over the window offsets would depend on their
    order. The arguments are those of `Pic`, without `keys` and `values`.

    Example:
        >>> PicInferred(256, window=5)(torch.randn(2, 256, 20)).shape
        torch.Size([2, 256, 20])
    """

    def __init__(self, channels: int, window: int = 9, bottleneck: int = 4) -> None:
        super().__init__(channels, bottleneck)
        self.window = window
        self.to_keys = nn.Linear(self.inner_size, self.inner_size)
        self.to_values = nn.Linear(self.inner_size, self.inner_size)
        self.gain = nn.Parameter(torch.tensor(self.inner_size**-0.5))
        self.shift = nn.Parameter(torch.tensor(0.0))

    def compute_similarity(self, cells: Tensor, lengths: Tensor | None) -> Tensor:
        return self._match_keys(self._reduce_channels(cells, lengths), lengths)[0].movedim(-1, 1)

    def _compute_residual(self, cells: Tensor, lengths: Tensor | None) -> Tensor:
        reduced = self._reduce_channels(cells, lengths)
        pooled, mask = self._match_keys(reduced, lengths)
        activations = F.relu(self.gain * pooled + self.shift) * mask
        values = self._stack_windows(
            project_channels(reduced, self.to_values.weight, self.to_values.bias)
        )
        summed = (activations[..., None] * values).sum(3).movedim(-1, 1)
        return project_channels(summed, self.expand.weight, self.expand.bias)

    def _match_keys(self, reduced: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return s' as (B, T, cells, window), and the mask of window offsets inside the clip."""
        mask = self._stack_windows(fill_padding(torch.ones_like(reduced[:, :1, :, :1]), lengths))
        mask = mask[..., 0] > 0
        keys = self._stack_windows(
            project_channels(reduced, self.to_keys.weight, self.to_keys.bias)
        )
        scores = (keys @ self._stack_windows(reduced).mT).masked_fill(
            ~mask[..., None, :], -torch.inf
        )
        return torch.where(mask, scores.amax(-1), 0), mask

    def _stack_windows(self, cells: Tensor) -> Tensor:
        """(B, C, T, cells) -> (B, T, cells, window, C)."""
        padded, time = _pad_for_windows(cells, self.window).movedim(1, -1), cells.shape[2]
        return torch.stack([padded[:, start : start + time] for start in range(self.window)], 3)


def _pad_for_windows(cells: Tensor, window: int) -> Tensor:
    return F.pad(cells, (0, 0, (window - 1) // 2, window // 2))


class Downsample(nn.Module):
    """Batch norm, leaky ReLU, and temporal max pooling."""

    def __init__(self, channels: int, stride: int = 2) -> None:
        super().__init__()
        self.stride, self.norm = stride, PaddedBatchNorm(channels)

    def forward(self, steps: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(B, C, T, ...) -> (B, C, ceil(T / stride), ...)."""
        pooled = pool_strided_max(self.norm(as_cells(steps), lengths), lengths, self.stride)
        # The activation is monotonic, so it can follow the pooling, which leaves fewer values.
        return restore_grid(F.leaky_relu(pooled, NEGATIVE_SLOPE), steps)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return (lengths + self.stride - 1) // self.stride


def pic_cascade(
    channels: int,
    layers: int = 4,
    stride: int = 2,
    layer: Callable[..., PicLayer] = Pic,
    **settings: Any,
) -> Cascade:
    """Build the paper's stack of PIC layers, each followed by `Downsample`.

    Args:
        channels: The channel count of the input and the output.
        layers: The number of PIC layers.
        stride: The factor by which each layer reduces the step count.
        layer: `Pic` or one of its ablations.
        **settings: Further arguments of `layer`.

    Returns:
        A module called as `cascade(steps, lengths)`, with an `output_lengths(lengths)` method.

    Example:
        >>> pic_cascade(64, layers=4, keys=16)(torch.randn(2, 64, 32)).shape
        torch.Size([2, 64, 2])
    """
    pairs = ((layer(channels, **settings), Downsample(channels, stride)) for _ in range(layers))
    return Cascade(module for pair in pairs for module in pair)
