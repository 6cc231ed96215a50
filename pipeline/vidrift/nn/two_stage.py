"""The default per-step network: a fixed random expansion of moving statistics, and two readouts."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vidrift.nn.padding import make_length_mask
from vidrift.nn.pca import fit_principal_subspace
from vidrift.nn.step_encoder import average_windows, compute_inverse_stds

# Radii of windows, relative to the median event.
STATISTIC_RADII = (0.125, 0.5)
SURROUNDING_RADII = (0.5, 2.0, 5.0)
SCORE_RADII = (0.125, 0.375, 1.125)
SURROUNDING_WIDTH = 48
UNIT_COUNT = 1000
UNIT_INPUTS = 3
MAX_DEVIATIONS = 3.0
POSITION_BINS = 50
BLOCK_STEPS = 256  # are expanded together, within the processor's cache


def compute_moving_means(values: Tensor, mask: Tensor, radius: int) -> Tensor:
    """Return means of (B, T, C) `values`, which are zero where the (B, T, 1) `mask` is zero."""
    means, fractions = (average_windows(x, 2 * radius + 1, (radius,) * 2) for x in (values, mask))
    return means / fractions.clamp(1e-6)


def to_position_bins(positions: Tensor) -> Tensor:
    return (positions * POSITION_BINS).long().clamp(max=POSITION_BINS - 1)


def _scale_radii(factors: Sequence[float], event_steps: float) -> list[int]:
    """Return increasing radii of about `factors` times `event_steps`."""
    return [max(round(factor * event_steps), index + 1) for index, factor in enumerate(factors)]


class RandomExpansion(nn.Module):
    """Maps each step to a state that no label has influenced.

    The state consists of a bias, standardized statistics, and sparse random ReLU units of the local
    statistics. Those are the step, and its moving means and standard deviations. The other
    statistics are means of the leading principal components before the step, and after it.

    Args:
        channels: The channel count of the input.
        event_steps: The duration of the median event, in steps.
    """

    def __init__(self, channels: int, event_steps: float) -> None:
        super().__init__()
        self.radii = _scale_radii(STATISTIC_RADII, event_steps)
        self.surrounding_radii = _scale_radii(SURROUNDING_RADII, event_steps)
        self.context = max(self.surrounding_radii)
        self.local_size = channels * (1 + 2 * len(self.radii))
        self.basis = nn.Buffer(torch.zeros(channels, min(channels, SURROUNDING_WIDTH)))
        self.statistic_size = self.local_size + 2 * len(SURROUNDING_RADII) * self.basis.shape[1]
        self.means = nn.Buffer(torch.zeros(self.statistic_size))
        self.scales = nn.Buffer(torch.ones(self.statistic_size))
        self.gains = nn.Buffer(torch.ones(self.statistic_size))
        self.unit_inputs = nn.Buffer(torch.zeros(UNIT_COUNT, UNIT_INPUTS, dtype=torch.long))
        self.unit_weights = nn.Buffer(torch.zeros(UNIT_COUNT, UNIT_INPUTS))
        self.unit_biases = nn.Buffer(torch.zeros(UNIT_COUNT))
        self.state_size = 1 + self.statistic_size + UNIT_COUNT

    def fit_basis(self, steps: Tensor) -> None:
        """Fit to (count, channels) `steps`. `compute_statistics` depends on the result."""
        basis = fit_principal_subspace(steps, self.basis.shape[1], seed=0)
        self.basis[:, : len(basis)] = basis.T

    def fit_units(self, statistics: Tensor) -> None:
        """Fit to (count, statistic_size) rows, with torch's random generator."""
        self.means.copy_(statistics.mean(0))
        self.scales.copy_(compute_inverse_stds(statistics))
        # Each statistic gets the scale of its channel, so minor components remain minor.
        stds = statistics.std(0, correction=0)
        channel_stds = stds[: len(self.basis)].repeat(1 + 2 * len(self.radii))
        blocks = (channel_stds, stds[self.local_size :])
        self.gains.copy_(torch.cat([b / b.square().mean().sqrt().clamp(1e-6) for b in blocks]))
        self.unit_inputs.random_(self.local_size)
        self.unit_weights.normal_()
        sums = self._sum_unit_inputs(self._standardize(statistics))
        self.unit_weights.div_(sums.std(0, correction=0).clamp(0.1)[:, None])
        self.unit_biases.normal_(std=0.5)

    def compute_statistics(self, steps: Tensor, lengths: Tensor) -> list[Tensor]:
        """(B, T, channels) -> the consecutive parts of the (B, T, statistic_size) statistics."""
        mask = make_length_mask(lengths, steps.shape[1])[..., None].to(steps.dtype)
        steps = steps * mask
        parts, squares = [steps], steps.square()
        for radius in self.radii:
            means = compute_moving_means(steps, mask, radius)
            variances = compute_moving_means(squares, mask, radius) - means.square()
            parts += [means, variances.clamp_(1e-4).sqrt_()]
        # Steps beyond the recording count as the training mean, so a stream needs no future.
        components = F.pad(steps @ self.basis, (0, 0, self.context + 1, self.context))
        sums = components.double().cumsum(1)  # an exported model sums a whole recording

        def get_sums(offset: int) -> Tensor:
            """Return the sums of the components up to `offset` steps after each step."""
            return sums.narrow(1, self.context + 1 + offset, steps.shape[1])

        for radius in self.surrounding_radii:
            parts.append((get_sums(0) - get_sums(-radius - 1)).float() / (radius + 1))
            parts.append((get_sums(radius) - get_sums(-1)).float() / (radius + 1))
        return parts

    def expand(self, statistics: Tensor) -> list[Tensor]:
        """(N, statistic_size) -> the parts of the (N, state_size) states."""
        standardized = self._standardize(statistics)
        units = self._sum_unit_inputs(standardized).add_(self.unit_biases).relu_()
        return [torch.ones_like(units[:, :1]), standardized, units]

    def forward(self, steps: Tensor, lengths: Tensor, readout: Tensor) -> Tensor:
        """Return the (B, T, outputs) product of the states and a (state_size, outputs) `readout`.

        `steps` is (B, T, channels), and `lengths` is (B,).
        """
        parts = self.compute_statistics(steps, lengths)
        if torch.compiler.is_exporting():
            return self._apply_readout(parts, readout)
        blocks = zip(*(part.split(BLOCK_STEPS, 1) for part in parts), strict=True)
        return torch.cat([self._apply_readout(block, readout) for block in blocks], 1)

    def _apply_readout(self, statistics: Sequence[Tensor], readout: Tensor) -> Tensor:
        parts = self.expand(torch.cat(list(statistics), 2).flatten(0, 1))
        weights = readout.split([part.shape[1] for part in parts])
        products = torch.stack([part @ rows for part, rows in zip(parts, weights, strict=True)])
        return products.sum(0).unflatten(0, statistics[0].shape[:2])

    def _standardize(self, statistics: Tensor) -> Tensor:
        deviations = (statistics - self.means).mul_(self.scales)
        return deviations.clamp_(-MAX_DEVIATIONS, MAX_DEVIATIONS).mul_(self.gains)

    def _sum_unit_inputs(self, standardized: Tensor) -> Tensor:
        """(N, statistic_size) -> (N, UNIT_COUNT). A sparse product is much faster."""
        if torch.compiler.is_exporting():  # ONNX has none
            dense = torch.zeros(UNIT_COUNT, self.statistic_size)
            return standardized @ dense.scatter_add(1, self.unit_inputs, self.unit_weights).T
        columns = standardized.T.contiguous()
        weights = self.unit_weights
        return F.embedding_bag(self.unit_inputs, columns, mode="sum", per_sample_weights=weights).T


class TwoStageNetwork(nn.Module):
    """A linear readout of a `RandomExpansion` gives scores; one of their moving means, logits."""

    def __init__(self, channels: int, class_count: int, event_steps: float) -> None:
        super().__init__()
        self.expansion = RandomExpansion(channels, event_steps)
        self.score_radii = _scale_radii(SCORE_RADII, event_steps)
        self.context = self.expansion.context + max(self.score_radii)
        self.readout = nn.Buffer(torch.zeros(self.expansion.state_size, class_count))
        input_size = (1 + len(self.score_radii)) * class_count
        self.score_weights = nn.Buffer(torch.zeros(input_size, class_count))
        self.score_biases = nn.Buffer(torch.zeros(class_count))
        self.position_biases = nn.Buffer(torch.zeros(POSITION_BINS, class_count))

    def smooth_scores(self, scores: Tensor, lengths: Tensor) -> Tensor:
        """(B, T, outputs) -> (B, T, scales, outputs): the scores, and their moving means."""
        mask = make_length_mask(lengths, scores.shape[1])[..., None].to(scores.dtype)
        means = [compute_moving_means(scores * mask, mask, radius) for radius in self.score_radii]
        return torch.stack([scores, *means], 2)

    def forward(self, steps: Tensor, lengths: Tensor, positions: Tensor) -> Tensor:
        """(B, T, channels), (B,) and (B, T) from 0 to 1 -> (B, T, class_count) logits."""
        scores = self.expansion(steps, lengths, self.readout)
        smoothed = self.smooth_scores(scores, lengths).flatten(2)
        biases = self.score_biases + self.position_biases[to_position_bins(positions)]
        return smoothed @ self.score_weights + biases
