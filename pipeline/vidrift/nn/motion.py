"""Summaries of temporal change within a clip, which depend on the action more than the scene."""

from collections.abc import Iterator
from itertools import islice
from typing import Self

import torch
from torch import Tensor
from torch.compiler import is_exporting
from torch.nn import functional as F

from vidrift.nn.padding import make_length_mask, sample_center_steps
from vidrift.nn.summaries import Summary, map_cache_chunks, mean_over_cells

LAGS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16)
LAG_CHUNK_STEPS = 64  # the rows of one Gram matrix of lag products
DIRECTION_COUNT = 20  # steps sampled from a clip
NEWTON_SCHULZ_ITERATIONS = 4
KERNEL_CHUNK_VALUES = 2**21  # sized for the CPU cache
TRIANGLE_CHUNK_CLIPS = 24
EPSILON = 1e-12


def _compute_signed_sqrt(values: Tensor) -> Tensor:
    return values.sign() * values.abs().sqrt()


class ChangeStatistics(Summary):
    """Per-channel temporal statistics, and the clip's autocorrelation.

    The statistics are the mean, maximum, standard deviation, mean absolute difference, trend, and
    asymmetry of the differences. The last two change sign when a clip is reversed. On a grid, they
    are computed for each cell before the cells are averaged. With `block_count`, only the first
    blocks are computed, which are the cheapest.
    """

    def __init__(self, channels: int, block_count: int | None = None) -> None:
        super().__init__()
        sizes = [channels, channels, channels, channels, 2 * channels, 2 * len(LAGS)]
        self.blocks = sizes[:block_count]

    def forward(self, steps: Tensor, lengths: Tensor) -> Tensor:
        return map_cache_chunks(self._compute_statistics, steps, lengths)

    def _compute_statistics(self, steps: Tensor, lengths: Tensor) -> Tensor:
        return torch.cat(list(islice(self._iter_blocks(steps, lengths), len(self.blocks))), 1)

    def _iter_blocks(self, steps: Tensor, lengths: Tensor) -> Iterator[Tensor]:
        def average_cells(by_cell: Tensor) -> Tensor:
            return by_cell.unflatten(-1, (self.blocks[0], -1)).mean(-1)

        values = steps.float().flatten(2)  # (batch, time, channels·cells)
        mask = make_length_mask(lengths, steps.shape[1])[..., None].float()
        count = lengths[:, None]
        mean = values.sum(1) / count
        yield _compute_signed_sqrt(average_cells(mean))

        yield _compute_signed_sqrt(average_cells((values + (mask - 1) * 1e30).amax(1)))

        centered = (values - mean[:, None]) * mask
        norm = centered.square().sum(1).sqrt()
        yield average_cells(norm / count.sqrt()).sqrt()

        differences = (values[:, 1:] - values[:, :-1]) * mask[:, 1:]
        magnitudes = differences.abs()
        yield average_cells(magnitudes.sum(1) / (count - 1).clamp_min(1)).sqrt()

        time = (torch.arange(steps.shape[1], device=steps.device) - (count - 1) / 2) * mask[..., 0]
        trend = (F.normalize(time)[:, None] @ centered)[:, 0]
        trend = trend / (norm + 0.1 * norm.mean(1, keepdim=True) + EPSILON)
        asymmetry = _compute_signed_sqrt(average_cells((differences * magnitudes).sum(1)))
        yield torch.cat([F.normalize(average_cells(trend)), F.normalize(asymmetry)], 1)

        yield _compute_autocorrelation(centered, lengths, mean.square().sum(1, keepdim=True))


def _compute_autocorrelation(centered: Tensor, lengths: Tensor, mean_energy: Tensor) -> Tensor:
    """Return the log mean squared distance and the correlation between steps at each lag."""
    lags = torch.tensor((0, *LAGS)).to(lengths.device)
    step_products = _compute_lag_products(centered, lags)
    products, cumulative = step_products.sum(1), F.pad(step_products[..., 0].cumsum(1), (1, 0))
    total, pairs = products[:, :1], (lengths[:, None] - lags[1:]).clamp_min(0)
    energy = cumulative.gather(1, pairs) + total - cumulative.gather(1, lengths[:, None] - pairs)
    distance = (energy - 2 * products[:, 1:]) / pairs.clamp_min(1)
    # A lag longer than the clip gets the expected distance between two independent steps.
    independent = 2 * total / lengths[:, None]
    distance = torch.where(pairs > 0, distance, independent).clamp_min(0)
    logs = (distance / (mean_energy + independent + EPSILON) + 1e-5).log()
    correlation = products[:, 1:] / (total + EPSILON)
    return torch.cat([logs[:, :1] / 3, logs[:, 1:] - logs[:, :1], 2 * correlation], 1)


def _compute_lag_products(centered: Tensor, lags: Tensor) -> Tensor:
    """(batch, time, channels) -> (batch, time, lags): each step's dot product with later steps."""
    time = centered.shape[1]
    if is_exporting():  # the loop below would fix the step count
        padded = F.pad(centered, (0, 0, 0, LAGS[-1]))
        return torch.stack([(centered * padded.narrow(1, k, time)).sum(2) for k in (0, *LAGS)], 2)
    chunks = []
    for start in range(0, time, LAG_CHUNK_STEPS):
        end = min(start + LAG_CHUNK_STEPS, time)
        gram = centered[:, start:end] @ centered[:, start : end + LAGS[-1]].mT
        gram = F.pad(gram, (0, LAGS[-1]))
        rows = torch.arange(end - start, device=lags.device)[:, None]
        chunks.append(gram[:, rows, rows + lags])
    return torch.cat(chunks, 1)


class ChangeSubspace(Summary):
    """The overlap between a clip's directions of change and those of some training clips.

    Evenly spaced steps, minus their mean, form a matrix Z. It is approximately orthogonalized, so
    that small movements count too. The kernel of two clips is ‖Z·Z'ᵀ‖², the inner product of their
    second moments. The output is that kernel's Nyström feature map on the `landmarks`, so that
    ridge regression on it is kernel ridge regression.
    """

    projection: Tensor  # (width, channels)
    landmarks: Tensor  # (landmarks, DIRECTION_COUNT, width)
    whitener: Tensor  # (landmarks, landmarks)

    def __init__(self, projection: Tensor, landmarks: Tensor, whitener: Tensor) -> None:
        super().__init__()
        self.blocks = [len(landmarks)]
        self.register_buffer("projection", projection)
        self.register_buffer("landmarks", landmarks)
        self.register_buffer("whitener", whitener)

    @classmethod
    def from_directions(cls, directions: Tensor, projection: Tensor) -> tuple[Self, Tensor]:
        """Use the clips with these `compute_directions` as landmarks, and summarize them too."""
        landmarks = _orthogonalize(F.linear(directions, projection))
        kernel = landmarks.new_zeros(len(landmarks), len(landmarks))
        for start in range(0, len(landmarks), TRIANGLE_CHUNK_CLIPS):  # the lower triangle only
            stop = start + TRIANGLE_CHUNK_CLIPS
            kernel[start:stop, :stop] = _compute_kernel(landmarks[start:stop], landmarks[:stop])
        kernel = kernel.tril() + kernel.tril(-1).T
        values, vectors = torch.linalg.eigh(kernel.double())
        inverse_roots = torch.where(values > 1e-5 * values[-1] + 1e-9, values.rsqrt(), 0)
        whitener = (vectors * inverse_roots).T.float().contiguous()
        return cls(projection, landmarks, whitener), F.linear(kernel, whitener)

    def forward(self, steps: Tensor, lengths: Tensor) -> Tensor:
        factors = _orthogonalize(F.linear(compute_directions(steps, lengths), self.projection))
        return F.linear(_compute_kernel(factors, self.landmarks), self.whitener)


def compute_directions(steps: Tensor, lengths: Tensor) -> Tensor:
    """Return (batch, DIRECTION_COUNT, channels) unit vectors, or zeros for a static clip."""
    rows = mean_over_cells(sample_center_steps(steps, lengths, DIRECTION_COUNT)).float()
    rows = rows - rows[:, :1]  # exactly zero in a static clip, unlike the difference to the mean
    return F.normalize(rows - rows.mean(1, keepdim=True), dim=2)


def _orthogonalize(z: Tensor) -> Tensor:
    """Apply Newton-Schulz iterations, each of which moves the singular values towards 1."""
    z = _normalize_kernel_diagonal(z)
    for _ in range(NEWTON_SCHULZ_ITERATIONS):
        z = 1.5 * z - 0.5 * (z @ z.mT) @ z
    return _normalize_kernel_diagonal(z)


def _normalize_kernel_diagonal(z: Tensor) -> Tensor:
    return z / (z @ z.mT).square().sum((1, 2), keepdim=True).clamp_min(EPSILON) ** 0.25


def _compute_kernel(factors: Tensor, landmarks: Tensor) -> Tensor:
    landmark_rows = landmarks.flatten(0, 1)
    chunk_size = max(KERNEL_CHUNK_VALUES // (DIRECTION_COUNT * len(landmark_rows)), 1)
    chunks = [factors] if is_exporting() else factors.split(chunk_size)
    sums = [F.linear(chunk, landmark_rows).square_().sum(1) for chunk in chunks]
    return torch.cat(sums).unflatten(1, (-1, DIRECTION_COUNT)).sum(2)


class MotionSummary(Summary):
    """The concatenation of `ChangeStatistics` and `ChangeSubspace`."""

    def __init__(self, subspace: ChangeSubspace) -> None:
        super().__init__()
        self.statistics, self.subspace = ChangeStatistics(subspace.projection.shape[1]), subspace
        self.blocks = self.statistics.blocks + subspace.blocks

    def forward(self, steps: Tensor, lengths: Tensor) -> Tensor:
        return torch.cat([self.statistics(steps, lengths), self.subspace(steps, lengths)], 1)
