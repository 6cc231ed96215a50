"""An echo state network's reservoir: fixed random weights, differentiable in its input."""

import math
from collections.abc import Iterator
from functools import lru_cache, reduce

import torch
from torch import Tensor, nn
from torch.compiler import is_exporting
from torch.nn.functional import linear

from vidrift.nn.padding import make_length_mask, resolve_lengths

ACTIVATIONS = {"tanh": torch.tanh, "relu": torch.relu}
MAX_DENSE_UNITS, RING_BLOCK_COUNT = 1200, 4
CHUNK_VALUES = 2**20  # input values projected at a time; sized for the CPU cache


class Reservoir(nn.Module):
    """x(n) = (1 − leak)·x(n−1) + leak·f(W_in·u(n) + b + W·x(n−1)), from x(0) = 0 (CDN eq. 1-2).

    With f = ReLU it is eq. 9-10. All weights are drawn from uniform distributions.

    Args:
        inputs: The input's channel count.
        units: The size of the state x.
        activation: f, "tanh" or "relu".
        leak: The leak rate, in (0, 1].
        spectral_radius: That of W. None leaves W Glorot-uniform, with a radius near 1.
        sparsity: The fraction of W that is zero.
        input_scale: A factor on W_in. Without `glorot`, it is the standard deviation of W_in·u.
        input_groups: The number of diagonal blocks of W_in, which divides the largest product's
            cost. 1 is dense.
        bias: A factor on b.
        glorot: Use raw inputs and a Glorot-uniform [b, W_in]. By default each u(n) is
            L2-normalized, so that the states do not depend on the backbone's scale.
        washout: The number of initial steps that `compute_summary` excludes.
        interval: The start and end of the steps that it averages, as fractions of the clip.
        bidirectional: Append the states of a run over the reversed clip.
        seed: Seeds the weights.

    Example:
        >>> Reservoir(64, units=100)(torch.randn(2, 20, 64)).shape
        torch.Size([2, 20, 100])
    """

    w_in: Tensor
    bias: Tensor
    w: Tensor

    def __init__(
        self,
        inputs: int,
        units: int = 600,
        *,
        activation: str = "tanh",
        leak: float = 1.0,
        spectral_radius: float | None = 0.9,
        sparsity: float = 0.0,
        input_scale: float = 1.0,
        input_groups: int = 4,
        bias: float = 0.1,
        glorot: bool = False,
        washout: int = 0,
        interval: tuple[float, float] = (0.0, 1.0),
        bidirectional: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.activation, self.leak, self.glorot = ACTIVATIONS[activation], leak, glorot
        self.washout, self.interval, self.bidirectional = washout, interval, bidirectional
        self.blocks = [inputs, units * (2 if bidirectional else 1)]
        generator = torch.Generator().manual_seed(2 * seed)
        uniform = torch.empty(units, 1 + inputs).uniform_(-1, 1, generator=generator)
        limit = math.sqrt(6 / (1 + inputs + units) if glorot else 3)
        count = min(input_groups, inputs, units)
        self.groups = [  # the rows and the columns of each diagonal block
            tuple(slice(size * i // count, size * (i + 1) // count) for size in (units, inputs))
            for i in range(count)
        ]
        w_in = torch.block_diag(*(uniform[:, 1:][group] for group in self.groups))
        self.register_buffer("w_in", w_in * (limit * input_scale * count**0.5))
        self.register_buffer("bias", uniform[:, 0] * bias * (limit if glorot else 1))
        is_ring = units > MAX_DENSE_UNITS and units % RING_BLOCK_COUNT == 0 and count > 1
        w = _draw_recurrent(
            units, sparsity, spectral_radius, seed, RING_BLOCK_COUNT if is_ring else 1
        )
        self.register_buffer("w", w.clone())

    def project_inputs(self, steps: Tensor) -> Tensor:
        """Compute W_in·u + b: (..., inputs) -> (..., units)."""
        weights = [self.w_in[group] for group in self.groups]
        inputs = (steps[..., columns] for _, columns in self.groups)
        projected = torch.cat(list(map(linear, inputs, weights)), -1)
        if not self.glorot:
            projected /= torch.linalg.vector_norm(steps, dim=-1, keepdim=True).clamp_min(1e-12)
        return projected.add_(self.bias)

    def step(self, state: Tensor, projected: Tensor, blocks: list[Tensor] | None = None) -> Tensor:
        """Return the next (batch, units) state, given one step of `project_inputs`.

        `blocks` are the nonzero blocks of W, if it is a ring.
        """
        blocks = blocks or [self.w]
        if len(blocks) == 1:
            recurrent = linear(state, blocks[0])
        else:
            parts = state.chunk(len(blocks), -1)
            recurrent = torch.cat(list(map(linear, (*parts[1:], parts[0]), blocks)), -1)
        update = self.activation(recurrent.add_(projected))
        return update if self.leak == 1 else torch.lerp(state, update.to(state.dtype), self.leak)

    def forward(self, steps: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(batch, time, inputs) -> (batch, time, units) states, or 2·units; zero at padding."""
        lengths = resolve_lengths(steps, lengths, time_axis=1)
        states = torch.stack([state for _, state in self._iter_states(steps)], 1)
        if self.bidirectional:
            pairs = self._iter_states(_reverse_clips(steps, lengths))
            backward = torch.stack([state for _, state in pairs], 1)
            states = torch.cat([states, _reverse_clips(backward, lengths)], 2)
        return states * make_length_mask(lengths, steps.shape[1])[..., None]

    def compute_summary(self, steps: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(batch, time, inputs) -> the time average of [u; x] over τ (eq. 5)."""
        lengths, (low, high) = resolve_lengths(steps, lengths, time_axis=1), self.interval
        means = self._average_interval(steps, lengths, low, high)
        if self.bidirectional:
            reversed_steps = _reverse_clips(steps, lengths)
            means.append(self._average_interval(reversed_steps, lengths, 1 - high, 1 - low)[1])
        return torch.cat(means, 1)

    def _iter_states(self, steps: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each step's input and state."""
        state = self.w.new_zeros(len(steps), len(self.w))
        chunk_size = max(CHUNK_VALUES // steps[:, 0].numel(), 1)
        blocks = _split_ring(self.w)
        for chunk in steps.split(chunk_size, dim=1):
            inputs = chunk.transpose(0, 1).to(self.w.dtype, memory_format=torch.contiguous_format)
            for step, projected in zip(inputs, self.project_inputs(inputs), strict=True):
                state = self.step(state, projected, blocks)
                yield step, state

    def _average_interval(
        self, steps: Tensor, lengths: Tensor, low: float, high: float
    ) -> list[Tensor]:
        """Return the mean input and the mean state over τ, which has at least one step."""
        end = (lengths * high).round().clamp_min(1)
        start = torch.minimum((lengths * low).round().clamp_min(self.washout), end - 1)
        mask = make_length_mask(end, steps.shape[1]) & ~make_length_mask(start, steps.shape[1])
        weights = (mask / (end - start)[:, None]).T[..., None].to(self.w.dtype)
        if is_exporting():
            inputs = steps.transpose(0, 1)
            return [(inputs * weights).sum(0), self._compute_state_sum_in_graph(inputs, weights)]
        mean_input, mean_state = (self.w.new_zeros(len(steps), n) for n in self.w_in.shape[::-1])
        for (step, state), weight in zip(self._iter_states(steps), weights, strict=True):
            mean_input.addcmul_(step, weight)
            mean_state.addcmul_(state, weight)
        return [mean_input, mean_state]

    def _compute_state_sum_in_graph(self, inputs: Tensor, weights: Tensor) -> Tensor:
        """Sum the weighted states of time-major inputs in a loop that exports for any length."""
        projected = self.project_inputs(inputs)

        def run_step(index: Tensor, state: Tensor, total: Tensor) -> tuple[Tensor, ...]:
            state = self.step(state, projected.index_select(0, index[None])[0])
            return index + 1, state, total + state * weights.index_select(0, index[None])[0]

        zeros = torch.zeros_like(projected[0])
        initial = (torch.zeros((), dtype=torch.int64), zeros, zeros.clone())
        return torch.while_loop(lambda index, *_: index < weights.shape[0], run_step, initial)[2]


@lru_cache(maxsize=3)
def _draw_recurrent(
    units: int, sparsity: float, radius: float | None, seed: int, block_count: int
) -> Tensor:
    """Return W as a ring of `block_count` square blocks: each block of units reads the next."""
    generator, size = torch.Generator().manual_seed(2 * seed + 1), units // block_count
    blocks = torch.empty(block_count, size, size).uniform_(-1, 1, generator=generator)
    blocks *= math.sqrt(3 / size)
    if sparsity:
        blocks *= torch.rand(blocks.shape, generator=generator) >= sparsity
    if radius is not None:
        # The eigenvalues of W to the power `block_count` are those of the blocks' product.
        eigenvalues = torch.linalg.eigvals(reduce(torch.matmul, blocks))
        if actual := float(eigenvalues.abs().max()) ** (1 / block_count):
            blocks *= radius / actual
    return torch.block_diag(*blocks).roll(size, 1)


def _split_ring(w: Tensor) -> list[Tensor]:
    """Return the blocks of a ring, or `[w]`. A loaded W may be dense at any size."""
    count, size = RING_BLOCK_COUNT, len(w) // RING_BLOCK_COUNT
    if len(w) <= MAX_DENSE_UNITS or len(w) % count:
        return [w]
    grid = w.view(count, size, count, size)
    blocks = [grid[index, :, (index + 1) % count] for index in range(count)]
    return blocks if sum(map(torch.count_nonzero, blocks)) == w.count_nonzero() else [w]


def _reverse_clips(steps: Tensor, lengths: Tensor) -> Tensor:
    """Reverse each clip's valid steps, and leave its padding at the end."""
    time = torch.arange(steps.shape[1], device=steps.device)
    order = torch.where(time < lengths[:, None], lengths[:, None] - 1 - time, time)
    return steps[torch.arange(steps.shape[0], device=steps.device)[:, None], order]
