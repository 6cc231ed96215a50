"""Timeception (Hussein, Gavves and Smeulders, 2019): grouped, multi-scale temporal convolution."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vidrift.errors import VidriftError, check_choice
from vidrift.nn.cascade import Cascade
from vidrift.nn.padding import (
    PaddedBatchNorm,
    as_cells,
    check_layout,
    fill_padding,
    pool_sliding_max,
    pool_strided_max,
    restore_grid,
)

# (kernel, dilation) of the three convolutional branches
KERNELS_BY_FORM = {"dilated": ((3, 1), (3, 2), (3, 3)), "multi-kernel": ((3, 1), (5, 1), (7, 1))}
BRANCH_COUNT = 5
GROUP_CHANNELS = 128


class Timeception(nn.Module):
    """Five branches for each group of channels, then ReLU, a channel shuffle and a max pool.

    A branch is a dense layer to channels // (4 groups) values, a temporal operation, and batch
    norm. The operations are the identity, three depthwise convolutions, and max(x_t, x_t+1).

    Args:
        channels: The input's channel count. The output has `out_channels`, about 1.25 times that.
        groups: The number of channel groups.
        form: "dilated" or "multi-kernel" convolutions.

    Raises:
        VidriftError: If `groups` does not divide `channels` into groups of at least 4.

    Example:
        >>> Timeception(64, groups=2)(torch.randn(2, 64, 20)).shape
        torch.Size([2, 80, 10])
    """

    def __init__(self, channels: int, groups: int = 8, form: str = "dilated") -> None:
        super().__init__()
        check_choice("form", form, KERNELS_BY_FORM)
        if channels % groups or channels < 4 * groups:
            raise VidriftError(
                f"Timeception cannot split {channels} channels into {groups} equal groups of 4 or "
                "more. Set groups to a smaller divisor, or change width."
            )
        width = channels // (4 * groups) * groups
        self.groups, self.in_channels, self.out_channels = groups, channels, BRANCH_COUNT * width
        self.reduce = nn.ModuleList(
            nn.Conv2d(channels, width, 1, groups=groups) for _ in range(BRANCH_COUNT)
        )
        self.convolve = nn.ModuleList(
            nn.Conv2d(width, width, (k, 1), padding=(k // 2 * d, 0), dilation=(d, 1), groups=width)
            for k, d in KERNELS_BY_FORM[form]
        )
        self.norm = PaddedBatchNorm(self.out_channels)

    def forward(self, steps: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(B, C, T, ...) -> (B, out_channels, max(T // 2, 1), ...)."""
        check_layout(steps, self.in_channels, lengths)
        cells = as_cells(steps)
        first, *middle, last = (reduce(cells) for reduce in self.reduce)
        convolved = [
            convolve(fill_padding(branch, lengths))
            for convolve, branch in zip(self.convolve, middle, strict=True)
        ]
        concatenated = torch.cat([first, *convolved, pool_sliding_max(last, lengths, 2)], 1)
        pooled = pool_strided_max(self.norm(concatenated, lengths), lengths, 2)
        # ReLU and the shuffle commute with the maximum, so they run on half the steps.
        activations = F.relu(pooled[:, :, : max(cells.shape[2] // 2, 1)])
        return restore_grid(shuffle_channels(activations, self.groups, BRANCH_COUNT), steps)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return (lengths // 2).clamp(min=1)


def shuffle_channels(steps: Tensor, groups: int, branches: int = 1) -> Tensor:
    """Move channel j of group g to j·groups + g. The input is ordered by branch, then group."""
    return steps.unflatten(1, (branches, groups, -1)).transpose(2, 3).flatten(1, 3)


class TimeceptionCascade(Cascade):
    """A stack of `Timeception` layers, each of which halves the step count.

    Args:
        channels: The input's channel count. The output has `out_channels`.
        layers: The number of layers.
        groups: The number of channel groups. By default, those of the input have about 128 each.
        form: "dilated" or "multi-kernel" convolutions.

    Example:
        >>> TimeceptionCascade(64, layers=2)(torch.randn(2, 64, 20)).shape
        torch.Size([2, 100, 5])
    """

    def __init__(
        self, channels: int, layers: int = 4, groups: int | None = None, form: str = "dilated"
    ) -> None:
        if groups is None:
            max_groups = max(channels // GROUP_CHANNELS, 1)
            groups = max(count for count in range(1, max_groups + 1) if channels % count == 0)
        stack = []
        for _ in range(layers):
            stack.append(Timeception(channels, groups, form))
            channels = stack[-1].out_channels
        super().__init__(stack)
        self.out_channels = channels
