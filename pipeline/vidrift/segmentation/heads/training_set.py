"""Per-step labels, and the labelled parts of recordings as encoded chunks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vidrift.nn.step_encoder import StepEncoder, average_grid, get_center_stride
from vidrift.segmentation.sections import StepArray, StepSplit
from vidrift.segmentation.timeline import find_runs

CHUNK_STEPS = 4096  # after pooling
READ_VALUES = 2**22
ENCODER_SAMPLE_STEPS, MAX_SNIPPET_STEPS = 6000, 8


class Chunk(NamedTuple):
    """Consecutive pooled steps of a recording, with the context that the network requires."""

    encoded: Tensor  # (steps with context, channels) float16
    core: slice  # of `encoded`, without the context
    first_step: int  # the recording's index of the first step in `encoded`, before pooling
    length: int  # of the recording, before pooling
    center: Tensor  # the recording's mean projected step

    def get_positions(self, pool: int) -> Tensor:
        return (self.first_step + pool * torch.arange(len(self.encoded))) / self.length


def read_steps(recording: StepArray, key: slice | np.ndarray) -> Tensor:
    """Return (steps, channels) float32, averaged over any spatial grid."""
    return average_grid(torch.tensor(recording[key]).float()[None])[0]


def iter_chunks(
    encoder: StepEncoder, recording: StepArray, ranges: np.ndarray, context: int
) -> Iterator[Chunk]:
    """Yield chunks whose cores cover the (count, 2) `ranges` of pooled steps."""
    pool, length = encoder.pool, len(recording)
    sample = read_steps(recording, slice(0, length, get_center_stride(length)))
    center = encoder.appearance(sample.mean(0))
    read_count = max(READ_VALUES // (pool * max(recording[:1].size, 512)), 4 * encoder.context)

    def encode_steps(low: int, high: int) -> Tensor:
        first = max(low - encoder.context, 0)
        steps = read_steps(recording, slice(first * pool, high * pool))
        return encoder(steps[None], torch.tensor([len(steps)]))[0, low - first :]

    for range_start, range_stop in ranges.tolist():
        for start in range(range_start, range_stop, CHUNK_STEPS):
            stop = min(start + CHUNK_STEPS, range_stop)
            low, high = max(start - context, 0), min(stop + context, -(-length // pool))
            edges = [*range(low, high, read_count), high]
            encoded = torch.cat(list(map(encode_steps, edges, edges[1:]))).clamp(-1e4, 1e4).half()
            yield Chunk(encoded, slice(start - low, stop - low), low * pool, length, center)


def compute_step_weights(labels: np.ndarray) -> np.ndarray:
    """Return 1 / sqrt(frequency) of each step's rarest label, scaled to a mean of 1."""
    labels = np.column_stack([labels, ~labels.any(1)])
    weights = np.zeros(len(labels), np.float32)
    for column in labels.T:
        weights = np.maximum(weights, column / np.float32(max(column.sum(), 1) ** 0.5))
    return weights / weights.mean()


def sample_steps(weights: np.ndarray, max_count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return sorted indices, drawn in proportion to `weights`, and their remaining weights."""
    if len(weights) <= max_count:
        return np.arange(len(weights)), weights
    probabilities = np.minimum(weights * (max_count / weights.sum()), 1)
    # Systematic sampling spreads the sample evenly over time.
    totals = probabilities.cumsum(dtype=float) + np.random.default_rng(seed).random()
    indices = np.flatnonzero(np.diff(np.floor(totals), prepend=0))
    remaining = weights[indices] / probabilities[indices]
    return indices, remaining / remaining.mean()


def fit_encoder(
    encoder: StepEncoder,
    recordings: Sequence[StepArray],
    labels: Sequence[np.ndarray],
    masks: Sequence[np.ndarray],
    event_steps: float,
) -> None:
    """Fit `encoder` to snippets of labelled steps, in which rare classes are overrepresented."""
    length = int(np.clip(event_steps, 1, MAX_SNIPPET_STEPS))
    labelled = np.concatenate([values[mask] for values, mask in zip(labels, masks, strict=True)])
    sample, _ = sample_steps(
        compute_step_weights(labelled), ENCODER_SAMPLE_STEPS // (length + 1), 0
    )
    rows = np.flatnonzero(np.concatenate(masks))[sample]
    offsets, snippets = np.cumsum([0, *map(len, masks)]), []
    by_recording = np.split(rows, rows.searchsorted(offsets[1:-1]))
    for recording, middles, offset in zip(recordings, by_recording, offsets, strict=False):
        if len(middles):
            indices = (middles - offset)[:, None] + np.arange(length + 1) - (length + 1) // 2
            unique, inverse = np.unique(indices.clip(0, len(recording) - 1), return_inverse=True)
            snippets.append(read_steps(recording, unique)[torch.from_numpy(inverse)])
    encoder.fit(torch.cat(snippets))


@dataclass(frozen=True)
class TrainingSet:
    """The arrays have a row for each pooled step in the chunks' cores."""

    chunks: list[Chunk]
    rows: list[slice]  # of each chunk
    labels: np.ndarray  # (rows, classes) bool
    is_labelled: np.ndarray
    splits: list[StepSplit]

    def compute_means(self) -> tuple[Tensor, Tensor]:
        """Return the mean appearance of each recording, and of each class that occurs."""
        centers = torch.stack([chunk.center for chunk in self.chunks]).unique(dim=0)
        sums = torch.zeros(self.labels.shape[1], centers.shape[1])
        for chunk, rows in zip(self.chunks, self.rows, strict=True):
            appearance = chunk.encoded[chunk.core, : centers.shape[1]].float()
            sums += torch.from_numpy(self.labels[rows]).float().T @ appearance
        counts = torch.from_numpy(self.labels.sum(0))
        return centers, (sums / counts[:, None])[counts > 0]

    @classmethod
    def encode(
        cls,
        encoder: StepEncoder,
        context: int,
        recordings: Sequence[StepArray],
        labels: Sequence[np.ndarray],
        masks: Sequence[np.ndarray],
        splits: Sequence[StepSplit],
    ) -> "TrainingSet":
        """Read only the labelled steps, and `context` pooled steps on each side of them."""
        chunks, indices, pool, offset = list[Chunk](), [], encoder.pool, 0
        for recording, mask in zip(recordings, masks, strict=True):
            # A pooled step has the label of its middle step.
            middles = (np.arange(0, len(mask), pool) + pool // 2).clip(max=len(mask) - 1)
            if len(runs := find_runs(mask[middles])):
                is_gap = runs[1:, 0] - runs[:-1, 1] > 2 * context
                ranges = np.column_stack(
                    [runs[np.append(True, is_gap), 0], runs[np.append(is_gap, True), 1]]
                )
                chunks += iter_chunks(encoder, recording, ranges, context)
                indices += [offset + middles[start:stop] for start, stop in ranges]
            offset += len(mask)
        steps = np.concatenate(indices)
        is_labelled = np.concatenate(masks)[steps]
        stops = np.cumsum([0, *(chunk.core.stop - chunk.core.start for chunk in chunks)]).tolist()
        pooled = [(train[steps] & is_labelled, test[steps] & is_labelled) for train, test in splits]
        pooled = [(train, test) for train, test in pooled if train.any() and test.any()]
        return cls(
            chunks,
            list(map(slice, stops, stops[1:])),
            np.concatenate(labels)[steps],
            is_labelled,
            pooled or [(is_labelled, is_labelled)],  # too few steps to hold any out
        )
