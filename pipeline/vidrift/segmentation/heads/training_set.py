"""Per-step labels, and the labelled parts of recordings as encoded chunks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vidrift.nn.step_encoder import StepEncoder, average_grid, get_center_stride
from vidrift.segmentation.sections import SectionLabels, StepArray, StepSplit
from vidrift.segmentation.timeline import find_runs

CHUNK_STEPS = 4096  # after pooling
READ_VALUES = 2**22
MAX_VALIDATION_VALUES = 2**18  # steps times classes
ENCODER_SAMPLE_STEPS, MAX_SNIPPET_STEPS = 6000, 8


class Chunk(NamedTuple):
    """Consecutive pooled steps of a recording, with the context that the network requires."""

    encoded: Tensor  # (steps with context, channels) float16
    core: slice  # of `encoded`, without the context
    positions: Tensor  # of each step of `encoded`, from 0 to 1 along the recording
    center: Tensor  # the recording's mean projected step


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
    history = -(-encoder.history_steps // pool)
    read_count = max(READ_VALUES // (pool * max(recording[:1].size, 512)), 4 * history)

    def encode_steps(low: int, high: int) -> Tensor:
        first = max(low - history, 0)
        steps = read_steps(recording, slice(first * pool, high * pool))
        return encoder(steps[None], torch.tensor([len(steps)]))[0, low - first :]

    for range_start, range_stop in ranges.tolist():
        for start in range(range_start, range_stop, CHUNK_STEPS):
            stop = min(start + CHUNK_STEPS, range_stop)
            low, high = max(start - context, 0), min(stop + context, -(-length // pool))
            edges = [*range(low, high, read_count), high]
            encoded = torch.cat(list(map(encode_steps, edges, edges[1:]))).clamp(-1e4, 1e4).half()
            positions = pool * torch.arange(low, high) / length
            yield Chunk(encoded, slice(start - low, stop - low), positions, center)


def compute_step_weights(labels: np.ndarray, balance: float = 0.5) -> np.ndarray:
    """Return frequency ** -balance of each step's rarest label, scaled to a mean of 1."""
    labels = np.column_stack([labels, ~labels.any(1)])
    weights = np.zeros(len(labels), np.float32)
    for column in labels.T:
        weights = np.maximum(weights, column / np.float32(max(column.sum(), 1) ** balance))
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
    encoder: StepEncoder, recordings: Sequence[StepArray], labels: SectionLabels
) -> None:
    """Fit `encoder` to snippets of labelled steps, in which rare classes are overrepresented."""
    length, masks = min(encoder.pool, MAX_SNIPPET_STEPS), labels.masks
    labelled = np.concatenate(labels.matrices)[np.concatenate(masks)]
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
    labels: np.ndarray  # (rows, classes) bool
    is_labelled: np.ndarray
    splits: list[StepSplit]

    @cached_property
    def rows(self) -> list[slice]:
        """The rows of each chunk."""
        stops = np.cumsum([chunk.core.stop - chunk.core.start for chunk in self.chunks]).tolist()
        return list(map(slice, [0, *stops], stops))

    def locate(self, rows: np.ndarray) -> Iterator[tuple[Chunk, Tensor]]:
        """Yield each chunk that has some of the sorted `rows`, and their indices in `encoded`."""
        for chunk, span in zip(self.chunks, self.rows, strict=True):
            low, high = rows.searchsorted([span.start, span.stop])
            if low < high:
                yield chunk, torch.from_numpy(rows[low:high] - span.start + chunk.core.start)

    def add_accelerated_copies(self, factor: int) -> "TrainingSet":
        """Append a copy of each chunk that keeps one step in `factor`, in the same folds."""
        chunks, sources = list(self.chunks), [np.arange(len(self.labels))]
        for chunk, span in zip(self.chunks, self.rows, strict=True):
            sources.append(np.arange(span.start, span.stop, factor))
            start, phase = divmod(chunk.core.start, factor)
            core = slice(start, start + len(sources[-1]))
            kept = slice(phase, None, factor)
            chunks.append(Chunk(chunk.encoded[kept], core, chunk.positions[kept], chunk.center))
        rows = np.concatenate(sources)
        splits = [(train[rows], test[rows]) for train, test in self.splits]
        return TrainingSet(chunks, self.labels[rows], self.is_labelled[rows], splits)

    def include_missing_classes(self) -> "TrainingSet":
        """Add to each fold's training rows those of the classes that they lack.

        Otherwise, validation would show that a class with one example is never recognized.
        """
        splits = []
        for train, test in self.splits:
            is_missing = ~self.labels[train].any(0)
            splits.append((train | (self.labels[:, is_missing].any(1) & self.is_labelled), test))
        return replace(self, splits=splits)

    def collect_held_out(
        self, masks: Sequence[np.ndarray], compute_outputs: Callable[[Chunk], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the validation rows of a random sample of the chunks, and their outputs.

        `masks` has each fold's validation rows. `compute_outputs` returns (folds, core steps, ...).
        """
        rows, outputs, value_count = [], [], 0
        for index in np.random.default_rng(0).permutation(len(self.chunks)).tolist():
            span = self.rows[index]
            folds, steps = np.nonzero([mask[span] for mask in masks])
            if len(steps) and value_count < MAX_VALIDATION_VALUES:
                rows.append(span.start + steps)
                outputs.append(compute_outputs(self.chunks[index])[folds, steps])
                value_count += len(steps) * self.labels.shape[1]
        return np.concatenate(rows), np.concatenate(outputs)

    @classmethod
    def encode(
        cls,
        encoder: StepEncoder,
        context: int,
        recordings: Sequence[StepArray],
        labels: SectionLabels,
    ) -> "TrainingSet":
        """Read only the labelled steps, and `context` pooled steps on each side of them."""
        masks, splits = labels.masks, labels.splits
        chunks, indices = list[Chunk](), []
        pool, offset = encoder.pool, 0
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
        pooled = [(train[steps] & is_labelled, test[steps] & is_labelled) for train, test in splits]
        pooled = [(train, test) for train, test in pooled if train.any() and test.any()]
        return cls(
            chunks,
            np.concatenate(labels.matrices)[steps],
            is_labelled,
            pooled or [(is_labelled, is_labelled)],  # too few steps to hold any out
        )
