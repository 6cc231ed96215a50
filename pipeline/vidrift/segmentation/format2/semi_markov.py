"""Semi-Markov Viterbi decoding: the best label sequence given durations and transitions.

A decoder has independent chains. Single-label data is one chain with a state for each class, and
multi-label data is a chain of two states, absent and present, for each class.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from vidrift.segmentation.decoding import to_labels

CHUNK_STEPS, CHUNK_CONTEXT = 1024, 128  # long sequences are decoded as overlapping chunks
MAX_BATCH_VALUES = 2**22
MIN_LOG_PROBABILITY = -12.0
MIN_UNCERTAINTY = 0.01


@dataclass(frozen=True)
class SemiMarkovDecoder:
    """Log-probabilities of durations and transitions, and the weight of each step's evidence."""

    durations: np.ndarray  # (explicit steps, chains, states), for durations of 1, 2, ... steps
    tail_slopes: np.ndarray  # (chains, states): added for each further step
    transitions: np.ndarray  # (previous state, chains, next state)
    # (chains, states), added to each step's log-probabilities. They cancel the relative frequencies
    # of the event classes, for which the durations and transitions already account, and include a
    # bias towards events that is set in validation.
    offsets: np.ndarray
    weight: float
    # The weight was validated at these (chains, states) mean probabilities of error. Where
    # the probabilities are less certain, it decreases, down to `min_weight`.
    uncertainties: np.ndarray
    min_weight: float

    def decode(self, sequences: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return a (steps, classes) label mask for each array of probabilities of that shape."""
        results = [np.zeros(probabilities.shape, bool) for probabilities in sequences]
        chunks = [
            (index, start, max(start - CHUNK_CONTEXT, 0), start + CHUNK_STEPS + CHUNK_CONTEXT)
            for index, probabilities in enumerate(sequences)
            for start in range(0, len(probabilities), CHUNK_STEPS)
        ]
        chunks.sort(key=lambda chunk: min(chunk[3], len(sequences[chunk[0]])) - chunk[2])
        size = max(MAX_BATCH_VALUES // (CHUNK_STEPS * self.tail_slopes.size), 1)
        for batch in (chunks[offset : offset + size] for offset in range(0, len(chunks), size)):
            emissions = [
                self._apply_weight(self.compute_emissions(sequences[index][low:high]))
                for index, _, low, high in batch
            ]
            paths = self._decode_batch(emissions)
            for (index, start, low, _), states in zip(batch, paths, strict=True):
                core = states[start - low : start - low + CHUNK_STEPS]
                output = results[index][start : start + CHUNK_STEPS]
                output[:] = to_labels(core, output.shape[1])
        return results

    def compute_emissions(self, probabilities: np.ndarray) -> np.ndarray:
        """(steps, classes) probabilities -> (steps, chains, states) log-probabilities."""
        if probabilities.shape[1] == len(self.tail_slopes):  # a chain for each class
            probabilities = np.stack([1 - probabilities, probabilities], 2)
        logs = np.log(probabilities.clip(np.exp(MIN_LOG_PROBABILITY)), dtype=np.float32)
        return logs.reshape(len(logs), *self.tail_slopes.shape)

    def _apply_weight(self, emissions: np.ndarray) -> np.ndarray:
        chains = np.arange(emissions.shape[1])
        expected = self.uncertainties[chains, emissions.argmax(2)].mean(0) + MIN_UNCERTAINTY
        actual = (1 - np.exp(emissions.max(2))).mean(0) + MIN_UNCERTAINTY
        weights = (self.weight * np.square(expected / actual)).clip(self.min_weight, self.weight)
        return weights[:, None] * (emissions + self.offsets)

    def _decode_batch(self, emissions: list[np.ndarray]) -> Iterator[np.ndarray]:
        """Yield each item's (steps, chains) states. The first and last segments are censored."""
        step_count, explicit = max(map(len, emissions)), len(self.durations)
        # The batch is the last axis. totals[t] is the sum of the emissions before step t.
        totals = np.zeros((step_count + 1, *self.tail_slopes.shape, len(emissions)), np.float32)
        for index, values in enumerate(emissions):
            totals[1 : len(values) + 1, ..., index] = values - values.max(2, keepdims=True)
        totals = totals.cumsum(0)
        extension = np.arange(1, step_count + 1, dtype=np.float32)[:, None, None] * self.tail_slopes
        durations = np.concatenate([self.durations, self.durations[-1] + extension])
        censored = np.maximum.accumulate(durations[::-1])[::-1]
        # ends[t]: the best score with a segment that ends before step t.
        # entries[explicit + t]: the best score with one that starts at step t, minus totals[t].
        ends = np.zeros_like(totals)
        entries = np.full((explicit + step_count + 1, *totals.shape[1:]), -np.inf, np.float32)
        window = np.repeat(self.durations[::-1, ..., None], len(emissions), 3)
        transitions = np.repeat(self.transitions[..., None], len(emissions), 3)
        tail, buffer = entries[0].copy(), np.empty_like(window)
        for step in range(1, step_count + 1):
            np.add(entries[step : step + explicit], window, out=buffer)
            tail = np.maximum(tail + self.tail_slopes[..., None], buffer[0])
            best = np.maximum(np.maximum(buffer.max(0), tail), censored[step - 1, ..., None])
            ends[step] = end = best + totals[step]
            entered = (end.transpose(1, 0, 2)[:, :, None] + transitions).max(0)
            entries[explicit + step] = entered - totals[step]
        for index, values in enumerate(emissions):
            paths = np.empty((len(values), len(self.tail_slopes)), np.int16)
            for chain, path in enumerate(paths.T):
                _fill_best_path(
                    path,
                    entries[explicit:, chain, :, index],
                    ends[:, chain, :, index],
                    totals[len(path), chain, :, index],
                    (durations[:, chain], censored[:, chain], self.transitions[:, chain]),
                )
            yield paths


def _fill_best_path(
    path: np.ndarray,
    entries: np.ndarray,
    ends: np.ndarray,
    totals: np.ndarray,
    model: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """Fill `path` with one chain's best states, from its last segment to its first."""
    (durations, censored, transitions), stop = model, len(path)
    scores = entries[:stop] + censored[stop - 1 :: -1] + totals
    scores[0] = censored[stop - 1] + totals
    start, state = np.unravel_index(scores.argmax(), scores.shape)
    path[start:] = state
    while stop := int(start):
        state = (ends[stop] + transitions[:, state]).argmax()
        scores = entries[:stop, state] + durations[stop - 1 :: -1, state]
        scores[0] = censored[stop - 1, state]
        start = scores.argmax()
        path[start:stop] = state
