"""Trains a head's projection within a subspace, so that wide features are multiplied only once."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vidrift.cache import Sequences
from vidrift.heads.solvers.ridge import solve_ridge
from vidrift.nn.batching import summarize
from vidrift.nn.classifier import Embedding
from vidrift.nn.pca import fit_principal_subspace
from vidrift.nn.seeding import draw_normal, lock_global_generator
from vidrift.nn.summaries import Pooling

MAX_RIDGE_CLIPS = 2000
RIDGE_PENALTY = 8.0  # relative to the total variance; with less, the network overfits the weights
STEPS_PER_NOISE_SAMPLE = 4  # adjacent steps are correlated, so independent noise would average out


class ReducedEmbedding(nn.Module):
    """Replaces an `Embedding` during training, on the clips of `reduce_clips`.

    The subspace spans the weights of a ridge regression on the clips' means, and the principal axes
    of the steps. The projection starts near those weights, so a small set needs few updates.
    """

    basis: Tensor  # (rank, channels): orthonormal rows, divided by the coordinates' RMS

    def __init__(
        self,
        embedding: Embedding,
        descriptors: Tensor,
        directions: Tensor,
        dropout: float,
        seed: int,
        ridge_gain: float = 0.0,
    ) -> None:
        """`descriptors` sample the training steps. `directions` are from `fit_ridge_directions`.

        `ridge_gain` is the initial norm of each output's ridge part. Its random part has about 0.6.
        """
        super().__init__()
        standardized = embedding.standardize_channels(descriptors[::2])
        axes = fit_principal_subspace(standardized, embedding.width, seed)
        basis = torch.linalg.qr(torch.cat([directions, axes]).T).Q.T
        rms = float((standardized[::4] @ basis.T).square().mean().sqrt()) or 1.0
        self.register_buffer("basis", basis / rms, persistent=False)
        # The noise that channel dropout adds along any unit vector of standardized features.
        self.noise_std = (dropout / (1 - dropout)) ** 0.5 / rms
        with lock_global_generator(seed):
            self.project = nn.Linear(len(basis), embedding.width)
            mixtures = torch.randn(embedding.width, len(directions)) @ (directions @ basis.T)
        with torch.no_grad():
            self.project.weight += ridge_gain * F.normalize(mixtures)

    def forward(self, steps: Tensor) -> Tensor:
        """(B, T, rank, ...) -> (B, width, T, ...), with channels last in memory."""
        steps = steps.movedim(2, -1)
        if self.training and self.noise_std:
            batch_size, step_count, *grid, rank = steps.shape
            indices = torch.arange(step_count, device=steps.device) // STEPS_PER_NOISE_SAMPLE
            sample_count = -(-step_count // STEPS_PER_NOISE_SAMPLE)
            noise = draw_normal((batch_size, sample_count, *[1] * len(grid), rank), steps.device)
            steps = torch.add(steps, noise.index_select(1, indices), alpha=self.noise_std)
        return self.project(steps).movedim(-1, 1)

    def reduce_clips(
        self, clips: Sequences, embedding: Embedding, device: torch.device
    ) -> Sequences:
        """Return a lazy view of the clips' coordinates in the subspace."""
        matrix = (self.basis / embedding.scale).T.contiguous()
        return Sequences(_ReducedSource(clips, embedding.mean.to(device), matrix.to(device)))

    @torch.no_grad()
    def copy_weights_to(self, embedding: Embedding) -> None:
        """Make `embedding` compute from full steps what this module computes from reduced ones."""
        weight, bias = embedding.project.parameters()
        weight.copy_(self.project.weight @ self.basis)
        bias.copy_(self.project.bias)


class _ReducedSource:
    def __init__(self, clips: Sequences, mean: Tensor, matrix: Tensor) -> None:
        self.clips = clips
        self.mean = mean
        self.matrix = matrix
        self.lengths = clips.lengths
        self.step_shape = (matrix.shape[1], *clips.step_shape[1:])

    def read(self, index: int, steps: np.ndarray | None) -> np.ndarray:
        clip = torch.tensor(np.ascontiguousarray(self.clips.read(index, steps)))
        centered = clip.to(self.mean.device).movedim(1, -1).float() - self.mean
        return (centered @ self.matrix).movedim(-1, 1).cpu().numpy()


def fit_ridge_directions(
    embedding: Embedding, clips: Sequences, y_true: np.ndarray, seed: int
) -> Tensor:
    """Return the (outputs, channels) ridge weights from standardized clip means to `y_true`."""
    rows = np.sort(np.random.default_rng(seed).permutation(len(clips))[:MAX_RIDGE_CLIPS])
    means = summarize(Pooling(clips.step_shape[0], "mean"), clips[rows], "cpu")
    means = embedding.standardize_channels(torch.from_numpy(means)).numpy()
    means -= means.mean(0)
    gram = (means @ means.T).astype(float)
    total_variance = gram.trace() / len(gram)
    penalty = RIDGE_PENALTY * total_variance or 1.0
    dual = solve_ridge(gram, y_true[rows] - y_true[rows].mean(0), penalty)
    return torch.from_numpy(dual.T.astype(np.float32) @ means)
