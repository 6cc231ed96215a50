"""Viterbi decoding with a cost for each change of label. It needs only NumPy.

By default the cost is constant, and knows nothing of the order or the durations of the training
events, so a few steps of clear evidence outweigh it. Exclusive classes are the states of one chain.
Otherwise each class is a chain of two states, absent and present.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

CHUNK_STEPS, CHUNK_CONTEXT = 1024, 128  # long sequences are decoded as overlapping chunks
MAX_BATCH_VALUES = 2**22
MIN_PROBABILITY = 1e-9
SWITCH_COST = 1.0  # in nats, in addition to the log of the number of other states
RARITY_EXPONENT = 0.35  # an event's probability is multiplied by frequency ** -RARITY_EXPONENT
UNSEEN_TRANSITION_FRACTION = 0.1  # of a class's transitions, spread evenly over the classes
TRANSITION_WEIGHT = 1.5  # against the steps' evidence, whose errors are not independent


def find_segments(states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the value and the length of each run of equal values."""
    starts = np.flatnonzero(np.diff(states, prepend=states[:1] + 1))
    return states[starts], np.diff(starts, append=len(states))


class PooledDecoder(ABC):
    """Turns probabilities into labels, at one step for every `pool` steps of the features."""

    pool: int

    @abstractmethod
    def decode(
        self, sequences: Sequence[np.ndarray], locations: Sequence[tuple[int, int]] = ()
    ) -> list[np.ndarray]:
        """Return a label mask for each array of (pooled steps, classes) probabilities.

        `locations` has each sequence's first step and its recording's length, before pooling.
        """

    @abstractmethod
    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the argument of `load_decoder`."""

    def decode_recording(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the label mask for a whole recording's (steps, classes) probabilities."""
        step_count = len(probabilities)
        (labels,) = self.decode([probabilities[:: self.pool]], [(0, step_count)])
        return labels[np.arange(step_count) // self.pool]


@dataclass(frozen=True)
class StepDecoder(PooledDecoder):
    """Finds the labels with the highest sum of log-probabilities and offsets, less the costs."""

    offsets: np.ndarray  # (chains, states)
    switch_costs: np.ndarray  # (previous state, next state), with a diagonal of zeros
    pool: int = 1

    @classmethod
    def from_labels(
        cls,
        labels: np.ndarray,
        is_event: np.ndarray,
        is_exclusive: bool,
        cost_scale: float,
        pool: int,
    ) -> Self:
        """Create a decoder for the (steps, classes) mask of training `labels`.

        The most probable label underrepresents rare events, so the offsets favour those.
        """
        present = labels.sum(0)
        counts = present[None] if is_exclusive else np.stack([len(labels) - present, present], 1)
        offsets = (
            RARITY_EXPONENT * np.log(counts.max(1, keepdims=True) / counts.clip(1)) * (counts > 0)
        )
        offsets *= is_event if is_exclusive else is_event[:, None]
        switch_cost = SWITCH_COST + math.log(counts.shape[1] - 1)
        costs = cost_scale * switch_cost * (1 - np.eye(counts.shape[1]))
        return cls(offsets.astype(np.float32), costs.astype(np.float32), pool)

    def fit_transitions(self, sequences: Sequence[np.ndarray]) -> Self:
        """Return a copy with the costs of a Markov chain of exclusive (steps, classes) masks."""
        previous: np.ndarray = np.concatenate([mask[:-1] for mask in sequences])
        following: np.ndarray = np.concatenate([mask[1:] for mask in sequences])
        counts = previous.T.astype(float) @ following
        step_counts = counts.sum(1, keepdims=True).clip(1)
        is_switch = 1 - np.eye(len(counts))
        switch_counts = (counts * is_switch).sum(1, keepdims=True).clip(1)
        counts += UNSEEN_TRANSITION_FRACTION * switch_counts / len(counts)
        costs = -TRANSITION_WEIGHT * np.log(counts / step_counts).clip(max=0) * is_switch
        return replace(self, switch_costs=costs.astype(np.float32))

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {
            "decoder.offsets": self.offsets,
            "decoder.switch_costs": self.switch_costs,
            "decoder.pool": np.array(self.pool),
        }

    def decode(
        self, sequences: Sequence[np.ndarray], locations: Sequence[tuple[int, int]] = ()
    ) -> list[np.ndarray]:
        """Time is linear in the total length, and working memory is bounded."""
        results = [np.zeros(probabilities.shape, bool) for probabilities in sequences]
        chunks = [
            (index, start)
            for index, probabilities in enumerate(sequences)
            for start in range(0, len(probabilities), CHUNK_STEPS)
        ]
        batch_size = max(MAX_BATCH_VALUES // (CHUNK_STEPS * self.offsets.size), 1)
        for offset in range(0, len(chunks), batch_size):
            batch = chunks[offset : offset + batch_size]
            inputs = [
                sequences[i][max(start - CHUNK_CONTEXT, 0) : start + CHUNK_STEPS + CHUNK_CONTEXT]
                for i, start in batch
            ]
            for (index, start), states in zip(batch, self._find_paths(inputs), strict=True):
                output = results[index][start : start + CHUNK_STEPS]
                core = states[min(start, CHUNK_CONTEXT) :][: len(output)]
                output[:] = to_labels(core, output.shape[1])
        return results

    def _find_paths(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """Return (inputs, steps, chains) states. Padding favours no state or switch."""
        scores = np.zeros((max(map(len, inputs)), len(inputs), *self.offsets.shape), np.float32)
        for index, values in enumerate(inputs):
            emissions = compute_emissions(values, self.offsets.shape)
            scores[: len(values), index] = emissions + self.offsets
        # scores[t] becomes the score of the best path to each state, relative to the best of all.
        previous = np.zeros_like(scores[0])
        for current in scores:
            current += (previous[..., None] - self.switch_costs).max(2)
            current -= current.max(2, keepdims=True)
            previous = current
        paths = scores.argmax(3)
        for step in range(len(scores) - 2, -1, -1):
            paths[step] = (scores[step] - self.switch_costs.T[paths[step + 1]]).argmax(2)
        return paths.swapaxes(0, 1)


def compute_emissions(probabilities: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """(steps, classes) probabilities -> log-probabilities of `shape` = (chains, states)."""
    if probabilities.shape[1] == shape[0]:  # a chain for each class
        probabilities = np.stack([1 - probabilities, probabilities], 2)
    return np.log(probabilities.clip(MIN_PROBABILITY), dtype=np.float32).reshape(-1, *shape)


def to_labels(states: np.ndarray, class_count: int) -> np.ndarray:
    """(steps, chains) states -> the (steps, classes) label mask."""
    return states > 0 if class_count == states.shape[1] else states == np.arange(class_count)
