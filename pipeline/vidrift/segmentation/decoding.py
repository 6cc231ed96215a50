"""Semi-Markov Viterbi decoding: the best label sequence given durations and transitions.

A decoder has independent chains. Single-label data is one chain with a state for each class, and
multi-label data is a chain of two states, absent and present, for each class.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

MAX_EXPLICIT_STEPS = 64  # a longer duration has an exponential tail
CHUNK_STEPS, CHUNK_CONTEXT = 1024, 128  # long sequences are decoded as overlapping chunks
MAX_BATCH_VALUES = 2**22
MIN_LOG_PROBABILITY = -12.0
MIN_UNCERTAINTY = 0.01
PRIOR_EVENTS = 2  # the weight of the priors on durations, in events
PRIOR_LOG_STD, MIN_LOG_STD = 1.0, 0.4
# The probability of a duration or transition that is unlike the training events'.
OUTLIER_PROBABILITY = 0.1


def find_segments(states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the value and the length of each run of equal values."""
    starts = np.flatnonzero(np.diff(states, prepend=states[:1] + 1))
    return states[starts], np.diff(starts, append=len(states))


def to_states(labels: np.ndarray, multi_label: bool) -> np.ndarray:
    """Convert a (steps, classes) label mask to (steps, chains) states."""
    return labels.astype(np.int16) if multi_label else labels.argmax(1)[:, None].astype(np.int16)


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
    weight: float = 1.0
    # The weight was validated at these (chains, states) values of `measure_uncertainties`. Where
    # the probabilities are less certain, it decreases, down to `min_weight`.
    uncertainties: np.ndarray | None = None
    min_weight: float = 0.0

    @classmethod
    def fit(cls, sequences: Sequence[np.ndarray], is_event: np.ndarray, pool: int = 1) -> Self:
        """Fit to (steps, chains) states, -1 if unlabelled, to decode means of `pool` steps.

        `is_event` has an item for each state.
        """
        separator = np.full((pool, sequences[0].shape[1]), -1, np.int16)
        joined = np.concatenate([part for states in sequences for part in (states, separator)])
        parts = [_fit_chain(states, is_event, pool) for states in joined.T]
        durations, slopes, transitions, offsets = (
            np.array(arrays, np.float32) for arrays in zip(*parts, strict=True)
        )
        return cls(durations.swapaxes(0, 1), slopes, transitions.swapaxes(0, 1), offsets)

    def decode(
        self, sequences: Sequence[np.ndarray], weights: Sequence[float] | None = None
    ) -> list[np.ndarray]:
        """Return a (steps, classes) label mask for each array of (steps, classes) probabilities.

        `weights` replaces `weight` for each sequence. Time is linear in the total length, and
        working memory is bounded.
        """
        weights = [self.weight] * len(sequences) if weights is None else weights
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
                self._apply_weight(
                    self.compute_emissions(sequences[index][low:high]), weights[index]
                )
                for index, _, low, high in batch
            ]
            paths = self._decode_batch(emissions)
            for (index, start, low, _), states in zip(batch, paths, strict=True):
                core = states[start - low : start - low + CHUNK_STEPS]
                results[index][start : start + CHUNK_STEPS] = self.to_labels(core, sequences[index])
        return results

    def compute_emissions(self, probabilities: np.ndarray) -> np.ndarray:
        """(steps, classes) probabilities -> (steps, chains, states) log-probabilities."""
        if probabilities.shape[1] == len(self.tail_slopes):  # a chain for each class
            probabilities = np.stack([1 - probabilities, probabilities], 2)
        logs = np.log(probabilities.clip(np.exp(MIN_LOG_PROBABILITY)), dtype=np.float32)
        return logs.reshape(len(logs), *self.tail_slopes.shape)

    def measure_uncertainties(self, probabilities: np.ndarray) -> np.ndarray:
        """Return each state's mean probability of an error, over the steps where it is the best."""
        emissions = self.compute_emissions(probabilities)
        is_best = emissions == emissions.max(2, keepdims=True)
        return ((1 - np.exp(emissions)) * is_best).sum(0) / is_best.sum(0).clip(1)

    def _apply_weight(self, emissions: np.ndarray, weight: float) -> np.ndarray:
        if self.uncertainties is None:
            return weight * (emissions + self.offsets)
        chains = np.arange(emissions.shape[1])
        expected = self.uncertainties[chains, emissions.argmax(2)].mean(0) + MIN_UNCERTAINTY
        actual = (1 - np.exp(emissions.max(2))).mean(0) + MIN_UNCERTAINTY
        weights = (weight * np.square(expected / actual)).clip(self.min_weight, weight)
        return weights[:, None] * (emissions + self.offsets)

    def to_labels(self, states: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Invert `to_states`, for the class count of `probabilities`."""
        class_count = probabilities.shape[1]
        return states > 0 if class_count == states.shape[1] else states == np.arange(class_count)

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


def _fit_chain(path: np.ndarray, is_event: np.ndarray, pool: int) -> tuple[np.ndarray, ...]:
    """Return one chain's part of `durations`, `tail_slopes`, `transitions` and `offsets`."""
    states, lengths = find_segments(path)
    # Pooling removes a shorter gap between two events, so they count as adjacent.
    states, lengths = find_segments(path[np.repeat((lengths >= pool) | (states < 0), lengths)])
    lengths, state_count = lengths / pool, len(is_event)
    is_labelled = states >= 0
    labelled, logs = states[is_labelled], np.log(lengths[is_labelled])
    counts = np.bincount(labelled, minlength=state_count)
    means = np.bincount(labelled, logs, state_count) / counts.clip(1)
    means[counts == 0] = logs.mean()
    squares = np.bincount(labelled, np.square(logs - means[labelled]), state_count)
    variances = (squares + PRIOR_EVENTS * PRIOR_LOG_STD**2) / (counts + PRIOR_EVENTS)
    variances = variances.clip(MIN_LOG_STD**2)
    # A log-normal density, mixed with a wide exponential one so that any duration is possible.
    steps = np.arange(1, MAX_EXPLICIT_STEPS + 1)[:, None]
    log_normal = np.exp(-np.square(np.log(steps) - means) / (2 * variances))
    log_normal /= steps * np.sqrt(2 * np.pi * variances)
    expected = np.exp(means + variances / 2)
    exponential = np.exp(-steps / (2 * expected)) / (2 * expected)
    durations = np.log((1 - OUTLIER_PROBABILITY) * log_normal + OUTLIER_PROBABILITY * exponential)
    # A state that usually outlasts the explicit durations is modelled as memoryless.
    is_long = np.exp(means) > MAX_EXPLICIT_STEPS / 2
    durations = np.where(is_long, -steps / expected - np.log(expected), durations)
    slopes = np.where(is_long, -1, -0.5) / expected

    pair_counts = np.zeros((state_count, state_count))
    is_pair = is_labelled[:-1] & is_labelled[1:]
    np.add.at(pair_counts, (states[:-1][is_pair], states[1:][is_pair]), 1)
    prior = (1 - np.eye(state_count)) * (counts + 1)
    prior /= prior.sum(1, keepdims=True)
    observed = pair_counts + state_count * prior
    observed /= observed.sum(1, keepdims=True)
    with np.errstate(divide="ignore"):  # a state cannot follow itself
        transitions = np.log((1 - OUTLIER_PROBABILITY) * observed + OUTLIER_PROBABILITY * prior)
    step_counts = np.bincount(labelled, lengths[is_labelled], state_count) + 1
    offsets = np.log(step_counts[is_event].mean() / step_counts) * (is_event & (counts > 0))
    return durations, slopes, transitions, offsets
