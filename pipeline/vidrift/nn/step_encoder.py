"""The input stage of the per-step networks: standardized features, pooled over time."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vidrift.nn.padding import make_length_mask
from vidrift.nn.pca import fit_principal_subspace

MAX_WIDTH = 256
APPEARANCE_WIDTH, MOTION_WIDTH = 120, 40  # of wider inputs
MAX_CHANNEL_WEIGHT = 3.0
CENTER_STEPS = 512


class Projection(nn.Module):
    """Standardizes channels and, if there are more than `width`, keeps principal components."""

    def __init__(self, input_width: int, width: int) -> None:
        super().__init__()
        self.width = min(input_width, width)
        self.mean = nn.Buffer(torch.zeros(input_width))
        self.weight = nn.Buffer(torch.zeros(input_width, self.width))

    def fit(self, rows: Tensor) -> None:
        """Fit to (count, input_width) `rows`, whose outputs get a mean variance of 1."""
        self.mean.copy_(rows.mean(0))
        scales = compute_inverse_stds(rows)
        if rows.shape[1] > self.width:
            # A backbone may give a few informative channels more weight than the many others.
            scales *= (scales.median() / scales).clamp(1, MAX_CHANNEL_WEIGHT)
        standardized = (rows - self.mean) * scales
        basis = fit_principal_subspace(standardized, self.width, seed=0, iterations=2).T
        basis = F.pad(basis, (0, self.width - basis.shape[1]))  # with fewer rows than `width`
        std = (standardized @ basis).square().mean().sqrt().clamp(1e-6)
        self.weight.copy_(scales[:, None] * basis / std)

    def forward(self, rows: Tensor) -> Tensor:
        return (rows - self.mean) @ self.weight


class StepEncoder(nn.Module):
    """Reduces each step to at most MAX_WIDTH channels, and averages them over `pool` steps.

    Principal components omit most of a wide input's fast changes. Such an input therefore also
    gets motion channels, from the magnitude of each channel's change since the previous step.

    Args:
        channels: The channel count of the features. A spatial grid is averaged.
        pool: The number of steps that are averaged into one.
    """

    history_steps = 1  # the number of earlier steps that `describe_steps` reads

    def __init__(self, channels: int, pool: int) -> None:
        super().__init__()
        self.pool = pool
        is_wide = channels > MAX_WIDTH
        self.appearance = Projection(channels, APPEARANCE_WIDTH if is_wide else channels)
        self.motion = Projection(channels, MOTION_WIDTH) if is_wide else None
        self.output_width = APPEARANCE_WIDTH + MOTION_WIDTH if is_wide else channels

    def fit(self, snippets: Tensor) -> None:
        """Fit to (count, steps, channels) samples of at least two steps."""
        self.appearance.fit(snippets[:, 1:].mean(1))
        if self.motion:
            self.motion.fit(snippets.diff(dim=1).abs().sqrt().mean(1))

    def forward(self, steps: Tensor, lengths: Tensor) -> Tensor:
        """(B, T, channels) -> (B, ceil(T / pool), output_width)."""
        if not self.motion:  # the projection is affine, so pooling first saves time
            return self.appearance(pool_steps(steps, lengths, self.pool))
        return pool_steps(self.describe_steps(steps), lengths, self.pool)

    def describe_steps(self, steps: Tensor) -> Tensor:
        """(B, T, channels) -> (B, T, output_width). No value depends on a later step."""
        if not self.motion:
            return self.appearance(steps)
        indices = torch.arange(steps.shape[1])
        motion = self.motion((steps - steps[:, (indices - 1).clamp(0)]).abs().sqrt())
        # The first step has no predecessor, so it gets the mean motion.
        return torch.cat([self.appearance(steps), motion * (indices > 0)[:, None]], 2)

    def normalize(self, encoded: Tensor, center: Tensor | None = None) -> Tensor:
        """Subtract each recording's (B, appearance width) mean `center`, if it is given."""
        if center is None:
            return encoded
        return encoded - F.pad(center, (0, self.output_width - self.appearance.width))[:, None]


def compute_inverse_stds(rows: Tensor) -> Tensor:
    """Return 1 / std of each column, limited so that a nearly constant one is not amplified."""
    variances = rows.var(0, correction=0)
    return (variances + 0.01 * variances.median() + 1e-6 * variances.mean() + 1e-12).rsqrt()


def average_windows(values: Tensor, size: int, padding: tuple[int, int], stride: int = 1) -> Tensor:
    """Return the means of windows of `size` steps of (B, T, C) `values`, padded with zeros."""
    # As a channels-last image, which is the layout that the CPU kernel vectorizes.
    image = F.pad(values, (0, 0, *padding))[:, None].permute(0, 3, 1, 2)
    return F.avg_pool2d(image, (1, size), (1, stride)).permute(0, 2, 3, 1)[:, 0]


def pool_steps(steps: Tensor, lengths: Tensor, pool: int) -> Tensor:
    """(B, T, channels) -> (B, ceil(T / pool), channels) means, which exclude the padding."""
    if pool == 1:
        return steps
    mask = make_length_mask(lengths, steps.shape[1])[..., None].to(steps.dtype)
    means, fractions = (average_windows(x, pool, (0, pool - 1), pool) for x in (steps * mask, mask))
    return means / fractions.clamp(1e-9)


def get_center_stride(length: Any) -> Any:
    """Return the stride of the steps from which a recording's mean is estimated."""
    return (length + CENTER_STEPS - 1) // CENTER_STEPS


def average_grid(steps: Tensor) -> Tensor:
    """(B, T, channels) or (B, T, channels, h, w) -> (B, T, channels)."""
    return steps.mean((3, 4)) if steps.ndim == 5 else steps
