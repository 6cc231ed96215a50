"""The input stage of the per-step networks: appearance and motion features, pooled over time."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vidrift.nn.padding import make_length_mask

MAX_APPEARANCE_WIDTH = 64
MAX_MOTION_WIDTH = 56
LANDMARK_COUNT = 384
CENTER_STEPS = 512
LAGS = (1, 2, 3, 4, 6, 8, 12, 16)
MOTION_GAIN, LAG_GAIN = 0.7, 0.3  # relative to the appearance
# Added to a step's squared norm, so that normalization preserves the order of the magnitudes.
NORM_OFFSET = 0.1
MAX_COMPOSITION_SHIFT = 0.45  # relative to the distance of a typical class from the overall mean


class Projection(nn.Module):
    """Projects to the principal subspace of a sample, whose mean squared norm becomes 1."""

    def __init__(self, input_width: int, max_width: int) -> None:
        super().__init__()
        self.width = min(input_width, max_width)
        self.mean = nn.Buffer(torch.zeros(input_width))
        self.weight = nn.Buffer(torch.zeros(input_width, self.width))

    def fit(self, rows: Tensor, scales: Tensor) -> None:
        """Fit to the (count, input_width) `rows`, with each column multiplied by its scale."""
        self.mean.copy_(rows.mean(0))
        scaled, basis = (rows - self.mean) * scales, torch.eye(*self.weight.shape)
        scaled /= (norm := _compute_rms_norm(scaled))
        if len(scales) > self.width:
            basis = torch.randn_like(basis)
            for _ in range(4):  # subspace iteration; the last term keeps the rank full
                basis = torch.linalg.qr(scaled.T @ (scaled @ basis) + 1e-4 * basis).Q
        self.weight.copy_(scales[:, None] * basis / (norm * _compute_rms_norm(scaled @ basis)))

    def forward(self, rows: Tensor) -> Tensor:
        return (rows - self.mean) @ self.weight


class RecordingOffset(nn.Module):
    """Estimates the offset that a scene or subject adds to a recording, from its mean step.

    The mean also depends on which classes occur. If it has moved far towards some of them, that
    component is not part of the offset, so that a behaviour that fills a recording is preserved.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mean, self.limit = nn.Buffer(torch.zeros(width)), nn.Buffer(torch.ones(()))
        self.projector = nn.Buffer(torch.zeros(width, width))

    def fit(self, recording_means: Tensor, class_means: Tensor) -> None:
        self.mean.copy_(recording_means.mean(0))
        directions = class_means - self.mean
        self.projector.copy_(torch.linalg.pinv(directions, rtol=0.05) @ directions)
        shifts = ((recording_means - self.mean) @ self.projector).norm(dim=1)
        limit = MAX_COMPOSITION_SHIFT * directions.norm(dim=1).median()
        self.limit.copy_(torch.maximum(limit, shifts.max()).clamp(1e-6))

    def forward(self, means: Tensor) -> Tensor:
        """(B, width) -> (B, width)."""
        shifts = (means - self.mean) @ self.projector
        excess = shifts.square().sum(1, keepdim=True).sqrt() / self.limit - 1
        return means - excess.clamp(0, 1) * shifts


class StepEncoder(nn.Module):
    """Describes each step by three blocks, and averages them over `pool` steps.

    - Appearance: the principal components of the features.
    - Motion: the principal components of the change from the previous step, described by its
      magnitude in each channel and its alignment with some training steps' changes (landmarks).
    - Periodicity: the log distance to the steps at each of LAGS.

    Args:
        channels: The channel count of the features. A spatial grid is averaged.
        pool: The number of steps that are averaged into one.
    """

    def __init__(self, channels: int, pool: int) -> None:
        super().__init__()
        self.pool, self.context = pool, -(-max(LAGS) // pool)  # in earlier pooled steps
        self.appearance = Projection(channels, MAX_APPEARANCE_WIDTH)
        self.motion = Projection(channels + LANDMARK_COUNT, min(MAX_MOTION_WIDTH, 2 * channels))
        self.offset = RecordingOffset(self.appearance.width)
        self.landmarks = nn.Buffer(torch.zeros(channels, LANDMARK_COUNT))
        self.distance_scale = nn.Buffer(torch.ones(()))
        self.output_width = self.appearance.width + self.motion.width + len(LAGS)

    def fit(self, snippets: Tensor) -> None:
        """Fit to (count, steps, channels, ...) samples, with torch's random generator."""
        snippets = average_grid(snippets)
        changes, means = snippets.diff(dim=1), snippets[:, 1:].mean(1)
        variances = means.var(0, correction=0)
        # Standardization is damped, so that a nearly constant channel is not amplified.
        scales = (variances + variances.median() + 1e-6 * variances.mean() + 1e-20).rsqrt()
        self.appearance.fit(means, scales)
        self.distance_scale.copy_(_compute_rms_norm(changes.flatten(0, 1) @ self.appearance.weight))
        rows = torch.linspace(0, len(changes) - 1, LANDMARK_COUNT).round().long()
        steps = torch.randint(changes.shape[1], rows.shape)
        self.landmarks.copy_(F.normalize(changes[rows, steps]).T)
        blocks = [block.mean(1) for block in self._describe_changes(changes)]
        block_scales = [(1 / _compute_rms_norm(b - b.mean(0))).expand(b.shape[1]) for b in blocks]
        self.motion.fit(torch.cat(blocks, 1), torch.cat(block_scales))

    def forward(self, steps: Tensor, lengths: Tensor) -> Tensor:
        """(B, T, channels, ...) -> (B, ceil(T / pool), output_width)."""
        return self.pool_steps(self.describe_steps(steps), lengths)

    def describe_steps(self, steps: Tensor) -> Tensor:
        """(B, T, channels, ...) -> (B, T, output_width). No value depends on a later step."""
        steps = average_grid(steps)
        indices, appearance = torch.arange(steps.shape[1]), self.appearance(steps)
        changes = self._describe_changes(steps - steps[:, (indices - 1).clamp(0)])
        motion = self.motion(torch.cat(changes, 2))
        earlier = (appearance[:, (indices - lag).clamp(0)] for lag in LAGS)
        distances = torch.stack([(appearance - other).square().sum(2) for other in earlier], 2)
        logs = (distances / self.distance_scale.square() + 0.01).log()
        periodicity = logs - 0.85 * logs.mean(2, keepdim=True)
        # The first step has no predecessor, so it gets the mean motion.
        motion = torch.cat([MOTION_GAIN * motion, LAG_GAIN * periodicity], 2)
        return torch.cat([appearance, motion * (indices > 0)[:, None]], 2)

    def pool_steps(self, described: Tensor, lengths: Tensor) -> Tensor:
        """(B, T, output_width) -> (B, ceil(T / pool), output_width)."""
        if self.pool == 1:
            return described
        mask = make_length_mask(lengths, described.shape[1])[..., None].to(described.dtype)
        padded = F.pad(torch.cat([described * mask, mask], 2), (0, 0, 0, self.pool - 1))
        means = F.avg_pool2d(padded[:, None], (self.pool, 1))[:, 0]
        return means[..., :-1] / means[..., -1:].clamp(1e-9)

    def normalize(self, encoded: Tensor, center: Tensor | None = None) -> Tensor:
        """Limit the appearance's norm to 1, less the offset for a recording's mean `center`."""
        width = self.appearance.width
        appearance = encoded[..., :width] - (0 if center is None else self.offset(center)[:, None])
        offset = max(NORM_OFFSET, 4 / width**2)  # with few channels, the magnitude is the signal
        scales = (appearance.square().sum(2, keepdim=True) + offset).rsqrt()
        return torch.cat([appearance * scales, encoded[..., width:]], 2)

    def _describe_changes(self, changes: Tensor) -> list[Tensor]:
        norms = changes.square().sum(2, keepdim=True).sqrt().clamp(1e-12)
        return [changes.abs().sqrt(), (changes @ self.landmarks).abs() / norms]


def get_center_stride(length: Any) -> Any:
    """Return the stride of the steps from which a recording's mean is estimated."""
    return (length + CENTER_STEPS - 1) // CENTER_STEPS


def average_grid(steps: Tensor) -> Tensor:
    """(B, T, channels) or (B, T, channels, h, w) -> (B, T, channels)."""
    return steps.mean((3, 4)) if steps.ndim == 5 else steps


def _compute_rms_norm(rows: Tensor) -> Tensor:
    """Return the root mean square of the rows' norms, or 1 if all are zero."""
    norm = rows.square().sum(1).mean().sqrt()
    return torch.where(norm > 1e-7, norm, 1)
