"""Fixed bidirectional reservoirs of leaky integrators, with a linear readout for every step."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vidrift.nn.padding import make_length_mask

MEMORY_TIME_CONSTANTS = 4  # inputs that are older have under 2% of the weight, and are dropped
POSITION_TERMS = 6
POSITION_GAIN = 0.3
MIN_UNITS = 128  # inputs with fewer channels are extended by rectified units


def get_memory_steps(time_constant: float) -> int:
    """Return the number of steps that an integrator averages: a power of two."""
    return 2 ** math.ceil(math.log2(max(MEMORY_TIME_CONSTANTS * time_constant, 2)))


def integrate_steps(inputs: Tensor, time_constant: float, *, reverse: bool = False) -> Tensor:
    """(B, T, C) -> the same shape: s[t] = x[t] + exp(-1 / time_constant) · s[t - 1].

    A parallel scan computes all steps at once, truncated at `get_memory_steps`.
    """
    step_count, shift = inputs.shape[1], 1
    while shift < get_memory_steps(time_constant):
        padded = F.pad(inputs, (0, 0, 0, shift) if reverse else (0, 0, shift, 0))
        shifted = padded[:, shift:] if reverse else padded[:, :step_count]
        inputs = torch.add(inputs, shifted, alpha=math.exp(-shift / time_constant))
        shift *= 2
    return inputs


class LeakyReservoir(nn.Module):
    """Leaky integrators in both directions of time, at several time scales.

    Their inputs are the step's channels and fixed random rectified units. The state is ordered as
    bias, inputs, forward integrators, backward integrators and cosines of the relative position,
    so the first `causal_size` values do not depend on later steps.

    Args:
        channels: The channel count of the input.
        class_count: The number of logits for each step.
        time_constants: Of the integrators, in steps.
    """

    def __init__(self, channels: int, class_count: int, time_constants: Sequence[float]) -> None:
        super().__init__()
        self.time_constants = time_constants
        self.context = get_memory_steps(max(time_constants))
        unit_count = max(MIN_UNITS - channels, 1)
        self.unit_weights = nn.Buffer(torch.zeros(channels, unit_count))
        self.unit_biases = nn.Buffer(torch.zeros(unit_count))
        direction_size = len(time_constants) * (channels + unit_count)
        self.causal_size = 1 + channels + unit_count + direction_size
        self.state_size = self.causal_size + direction_size + POSITION_TERMS
        self.readout = nn.Buffer(torch.zeros(self.state_size, class_count))
        self.causal_readout = nn.Buffer(torch.zeros(self.causal_size, class_count))

    def compute_states(self, steps: Tensor, lengths: Tensor, positions: Tensor) -> list[Tensor]:
        """Return the consecutive parts of the (B, T, state_size) states.

        `steps` is (B, T, channels), and `positions` is (B, T): from 0 to 1 along the recording.
        """
        mask = make_length_mask(lengths, steps.shape[1])[..., None].to(steps.dtype)
        units = F.relu(steps @ self.unit_weights + self.unit_biases)
        # Integrating the mask gives the total weight, which is lower near the ends.
        inputs = torch.cat([torch.ones_like(mask), steps, units], 2) * mask
        states = [inputs]
        for reverse in (False, True):
            for time_constant in self.time_constants:
                sums = integrate_steps(inputs, time_constant, reverse=reverse)
                states.append(sums[..., 1:] / sums[..., :1].clamp(1e-9))
        frequencies = math.pi * torch.arange(1, POSITION_TERMS + 1, device=steps.device)
        return [*states, POSITION_GAIN * torch.cos(positions[..., None] * frequencies)]

    def compute_causal_logits(self, steps: Tensor, lengths: Tensor) -> Tensor:
        """Return (B, T, class_count) logits that depend on no later step."""
        states = torch.cat(self.compute_states(steps, lengths, torch.zeros(steps.shape[:2])), 2)
        return states[..., : self.causal_size] @ self.causal_readout

    def forward(self, steps: Tensor, lengths: Tensor, positions: Tensor) -> Tensor:
        """Return (B, T, class_count) logits."""
        return torch.cat(self.compute_states(steps, lengths, positions), 2) @ self.readout
