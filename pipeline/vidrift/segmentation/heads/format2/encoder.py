"""The input stage of format 2: appearance, motion and periodicity, pooled over time."""

import torch
from torch import Tensor, nn

from vidrift.nn.step_encoder import Projection, pool_steps

MAX_APPEARANCE_WIDTH = 64
MAX_MOTION_WIDTH = 56
LANDMARK_COUNT = 384
LAGS = (1, 2, 3, 4, 6, 8, 12, 16)
MOTION_GAIN, LAG_GAIN = 0.7, 0.3  # relative to the appearance
# Added to a step's squared norm, so that normalization preserves the order of the magnitudes.
NORM_OFFSET = 0.1


class RecordingOffset(nn.Module):
    """Estimates the offset that a scene or subject adds to a recording, from its mean step.

    The mean also depends on which classes occur. If it has moved far towards some of them, that
    component is not part of the offset, so that a behaviour that fills a recording is preserved.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mean, self.limit = nn.Buffer(torch.zeros(width)), nn.Buffer(torch.ones(()))
        self.projector = nn.Buffer(torch.zeros(width, width))

    def forward(self, means: Tensor) -> Tensor:
        """(B, width) -> (B, width)."""
        shifts = (means - self.mean) @ self.projector
        excess = shifts.square().sum(1, keepdim=True).sqrt() / self.limit - 1
        return means - excess.clamp(0, 1) * shifts


class Format2Encoder(nn.Module):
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
        self.pool = pool
        self.history_steps = max(LAGS)
        self.appearance = Projection(channels, MAX_APPEARANCE_WIDTH)
        self.motion = Projection(channels + LANDMARK_COUNT, min(MAX_MOTION_WIDTH, 2 * channels))
        self.offset = RecordingOffset(self.appearance.width)
        self.landmarks = nn.Buffer(torch.zeros(channels, LANDMARK_COUNT))
        self.distance_scale = nn.Buffer(torch.ones(()))
        self.output_width = self.appearance.width + self.motion.width + len(LAGS)

    def forward(self, steps: Tensor, lengths: Tensor) -> Tensor:
        """(B, T, channels) -> (B, ceil(T / pool), output_width)."""
        return pool_steps(self.describe_steps(steps), lengths, self.pool)

    def describe_steps(self, steps: Tensor) -> Tensor:
        """(B, T, channels) -> (B, T, output_width). No value depends on a later step."""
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
