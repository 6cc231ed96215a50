"""Temporal attention filters (Piergiovanni, Fan and Ryoo, 2017), static or driven by an LSTM."""

import math

import torch
from torch import Tensor, nn

from vidrift.nn.padding import as_cells, fill_padding, resolve_lengths

INITIAL_WIDTH = 5.0  # steps
MAX_EXPONENT = 8.0  # keeps exp() of a learned value finite


def apply_filters(
    steps: Tensor, lengths: Tensor | None, center: Tensor, stride: Tensor, width: Tensor, taps: int
) -> Tensor:
    """Compute Σ_t F_it x_t, where F_i is a Gaussian at center + (i - (taps - 1) / 2) · stride.

    (B, C, T, ...) and three (B, filters) tensors in units of steps -> (B, filters·taps·C).
    A spatial grid is averaged.
    """
    offsets = torch.arange(taps, device=steps.device) - (taps - 1) / 2
    means = center[..., None] + offsets * stride[..., None]
    distances = torch.arange(steps.shape[2], device=steps.device) - means[..., None]
    exponents = (distances / width[..., None, None]).square().flatten(1, 2) / 2
    # The clamp avoids denormal weights at distant steps, which are slow on a CPU.
    weights = fill_padding(torch.exp(-exponents.clamp(max=40)), lengths)
    weights = weights / (weights.sum(2, keepdim=True) + 1e-4)
    return (weights @ fill_padding(as_cells(steps).mean(3), lengths).mT).flatten(1)


class AttentionFilters(nn.Module):
    """A temporal pyramid of filters, each with a learned center, stride and width.

    Center and stride are relative to the clip's length. Filter f of level l is initialized at the
    center of interval f of 2^l.

    Args:
        channels: The input's channel count.
        levels: The pyramid's depth. It has 2^levels - 1 filters.
        gaussians: The number of Gaussians per filter.

    Example:
        >>> AttentionFilters(8, levels=2, gaussians=3)(torch.randn(2, 8, 20)).shape
        torch.Size([2, 72])
    """

    def __init__(self, channels: int, levels: int = 4, gaussians: int = 3) -> None:
        super().__init__()
        windows = [(index, 2**level) for level in range(levels) for index in range(2**level)]
        self.gaussians, self.out_features = gaussians, len(windows) * gaussians * channels
        self.centre = nn.Parameter(torch.tensor([(2 * f + 1) / count - 1 for f, count in windows]))
        self.stride = nn.Parameter(torch.tensor([0.5 / count for _, count in windows]))
        self.log_width = nn.Parameter(torch.full((len(windows),), math.log(INITIAL_WIDTH)))

    def forward(self, steps: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(B, C, T, ...) -> (B, out_features)."""
        duration = resolve_lengths(steps, lengths).float()[:, None]
        center = duration * (self.centre + 1.0) / 2.0
        stride = duration * self.stride / max(self.gaussians - 1, 1)
        width = self.log_width.clamp(-MAX_EXPONENT, MAX_EXPONENT).exp()[None]
        return apply_filters(steps, lengths, center, stride, width, self.gaussians)


class LstmFilters(nn.Module):
    """An LSTM that predicts the filters' parameters, and takes their responses as its next input.

    Args:
        channels: The input's channel count.
        filters: The number of filters.
        gaussians: The number of Gaussians per filter.
        units: The LSTM's hidden size.
        refinements: The number of LSTM iterations.

    Example:
        >>> LstmFilters(8, units=16)(torch.randn(2, 8, 20)).shape
        torch.Size([2, 16])
    """

    def __init__(
        self,
        channels: int,
        filters: int = 3,
        gaussians: int = 3,
        units: int = 128,
        refinements: int = 8,
    ) -> None:
        super().__init__()
        self.gaussians, self.refinements, self.out_features = gaussians, refinements, units
        self.place = nn.Linear(units, 3 * filters)  # predicts the filters; the name is a stored key
        self.cell = nn.LSTMCell(filters * gaussians * channels, units)

    def forward(self, steps: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(B, C, T, ...) -> (B, units), the last hidden state."""
        duration = resolve_lengths(steps, lengths).float()[:, None]
        steps = as_cells(steps).mean(3).to(self.place.weight.dtype)  # positions need full precision
        hidden = memory = steps.new_zeros(steps.shape[0], self.out_features)
        for _ in range(self.refinements):
            parameters = self.place(hidden).to(steps.dtype).clamp(-MAX_EXPONENT, MAX_EXPONENT)
            position, log_variance, log_stride = parameters.chunk(3, 1)
            center, width = duration * (position.tanh() + 1) / 2, (log_variance / 2).exp()
            stride = duration * log_stride.exp() / max(self.gaussians - 1, 1)
            responses = apply_filters(steps, lengths, center, stride, width, self.gaussians)
            hidden, memory = self.cell(responses, (hidden, memory))
        return hidden
