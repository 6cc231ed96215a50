"""The default per-step head: fixed reservoirs with a closed-form ridge readout."""

from dataclasses import dataclass
from functools import cache, partial
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from vidrift.heads.constraints import Constraints, Real
from vidrift.nn.leaky_reservoir import POSITION_TERMS, LeakyReservoir
from vidrift.segmentation.heads.encoded import EncodedStepHead
from vidrift.segmentation.heads.training_set import (
    Chunk,
    TrainingSet,
    compute_step_weights,
    sample_steps,
)
from vidrift.segmentation.heads.validation import (
    COMPARISON_BLOCKS,
    HeldOutLogits,
    collect_held_out,
    select_option,
)

SCALE_COUNT = 4
FASTEST_SCALE, SLOWEST_SCALE = 0.15, 4.5  # relative to the median event
MIN_TIME_CONSTANT, MAX_TIME_CONSTANT = 0.7, 256.0  # in pooled steps
PENALTIES = (1e-2, 1e-3, 1e-4, 1e-1)  # per step; the first is the default
MIN_ERROR_REDUCTION = 0.02  # a smaller gain in validation does not replace a default
MAX_ROWS = 16_000  # the readout is fitted to a weighted sample of the steps
MIN_SCRIPT_VARIANCE = 0.02  # the fraction of the labels' variance that the position explains
MIN_RECORDINGS = 8  # to validate a statistic of whole recordings


class ReadoutConfig(NamedTuple):
    penalty: float
    is_centered: bool
    size: int  # of the prefix of the state that is used
    has_motion: bool = True


class RidgeProblem:
    """Weighted ridge regression, with the Gram matrices of all rows and of each fold."""

    def __init__(
        self,
        states: Tensor,
        labels: np.ndarray,
        weights: np.ndarray,
        splits: list[np.ndarray],
        is_motion: Tensor,
    ) -> None:
        """`splits` are (2, rows) masks of training and validation rows. `states` is overwritten."""
        roots = torch.from_numpy(np.sqrt(weights))[:, None]
        self.states, self.targets, self.splits = (
            states.mul_(roots),
            roots * torch.from_numpy(labels),
            splits,
        )
        self.is_motion = is_motion  # for each column
        training = np.array([*(split[0] for split in splits), np.ones(len(labels), bool)])
        self.grams = torch.zeros(len(training), states.shape[1], states.shape[1])
        self.products = torch.zeros(len(training), states.shape[1], labels.shape[1])
        self.total_weights = training @ weights
        # Rows that belong to the same training sets are multiplied once.
        patterns, codes = np.unique(training, axis=1, return_inverse=True)
        for code, pattern in enumerate(patterns.T):
            rows = self.states[mask := torch.from_numpy(codes == code)]
            gram, product = _compute_gram(rows), rows.T @ self.targets[mask]
            for index in np.flatnonzero(pattern):
                self.grams[index] += gram
                self.products[index] += product

    def solve(self, index: int, config: ReadoutConfig) -> Tensor:
        """Return the (state size, classes) readout of fold `index`, or with -1 of all rows."""
        columns = (~self.is_motion | config.has_motion)[: config.size].nonzero()[:, 0]
        readout = torch.zeros_like(self.products[index])
        gram = self.grams[index].index_select(0, columns).index_select(1, columns)
        gram.diagonal()[1:] += config.penalty * float(self.total_weights[index])  # not the bias
        factor, error = torch.linalg.cholesky_ex(gram)
        if error:  # the penalty is below the rounding error of float32
            return self.solve(index, config._replace(penalty=10 * config.penalty))
        readout[columns] = torch.cholesky_solve(self.products[index, columns], factor)
        return readout


def _compute_gram(rows: Tensor) -> Tensor:
    array = rows.numpy()
    return torch.from_numpy(array.T @ array)  # NumPy computes only one triangle


@dataclass(eq=False, repr=False, kw_only=True)
class ReservoirStepHead(EncodedStepHead):
    """Labels every step, with fixed bidirectional reservoirs and a closed-form ridge readout.

    Time scales come from the durations of the training events. Probabilities are calibrated, and a
    semi-Markov decoder turns them into intervals. See `StepHead.fit` and `StepHead.predict`.

    Args:
        penalty: The ridge penalty per step. By default, internal validation selects it.
        center: Whether to subtract each recording's mean feature. By default, only if the
            recordings follow a common script, or internal validation shows a reliable gain.
        position: Whether to use the relative position in the recording. The default is as above.
        seed: The seed of the random weights and of the internal folds.

    Example:
        >>> recordings = [RecordingView(cache.sequences(), index) for index in range(len(cache))]
        >>> labels = [np.zeros(len(recording), int) for recording in recordings]
        >>> masks = [np.zeros(len(recording), bool) for recording in recordings]
        >>> masks[0][100:400], labels[0][150:170] = True, 1  # one labelled span, with one event
        >>> head = ReservoirStepHead().fit(recordings, labels, masks, classes=["background", "dig"])
        >>> prediction = head.predict(recordings[1], start=500, stop=800)
        >>> prediction.probabilities.shape
        (300, 2)
        >>> intervals = prediction.to_intervals(np.arange(500, 801) / 5)
    """

    penalty: float | None = None
    center: bool | None = None
    position: bool | None = None

    constraints: ClassVar[Constraints] = {
        "penalty": Real(1e-6, 1e3, also=(None,)),
        "center": (True, False, None),
        "position": (True, False, None),
    }

    @property
    def stream_context(self) -> int:
        return self.network_.context

    def build_network(self) -> LeakyReservoir:
        scales = self.time_scales_
        fastest = FASTEST_SCALE * min(scales.median, 2 * scales.shortest) / scales.pool
        slowest = max(SLOWEST_SCALE * scales.median, scales.longest) / scales.pool
        bounds = np.clip([fastest, slowest], MIN_TIME_CONSTANT, MAX_TIME_CONSTANT)
        time_constants = np.geomspace(bounds[0], bounds[1], SCALE_COUNT).tolist()
        return LeakyReservoir(self.encoder_.output_width, len(self.classes_), time_constants)

    @torch.no_grad()
    def compute_last_logits(self, steps: Tensor) -> np.ndarray:
        network, lengths = self.network_, torch.tensor([steps.shape[1]])
        parts = network.compute_states(steps, lengths, torch.zeros(steps.shape[:2]))
        state = torch.cat([part[:, -1] for part in parts], 1)[:, : network.causal_size]
        return (state @ network.causal_readout).numpy()

    def _compute_states(self, chunk: Chunk, is_centered: bool, rows: Tensor | slice) -> Tensor:
        parts = self.network_.compute_states(*self.get_inputs(chunk, is_centered))
        return torch.cat([part[0, chunk.core][rows] for part in parts], 1)

    def _make_problem(self, data: TrainingSet, is_centered: bool) -> RidgeProblem:
        weights = compute_step_weights(data.labels[data.is_labelled])
        sample, weights = sample_steps(weights, MAX_ROWS, self.seed)
        rows = np.flatnonzero(data.is_labelled)[sample]
        states = torch.empty(len(rows), self.network_.state_size)
        for chunk, span in zip(data.chunks, data.rows, strict=True):
            low, high = rows.searchsorted([span.start, span.stop])
            if low < high:
                indices = torch.from_numpy(rows[low:high] - span.start)
                states[low:high] = self._compute_states(chunk, is_centered, indices)
        splits = [np.array([train[rows], test[rows]]) for train, test in data.splits]
        is_motion = torch.arange(self.encoder_.output_width) >= self.encoder_.appearance.width
        return RidgeProblem(
            states, data.labels[rows], weights, splits, self.network_.expand_mask(is_motion)
        )

    @torch.no_grad()
    def _fit_network(self, data: TrainingSet, *, is_complete: bool) -> HeldOutLogits:
        network = self.network_
        get_problem = cache(partial(self._make_problem, data))

        @cache
        def get_fold_readouts(config: ReadoutConfig) -> Tensor:
            problem = get_problem(config.is_centered)
            return torch.stack([problem.solve(index, config) for index in range(len(data.splits))])

        @cache
        def score_config(config: ReadoutConfig) -> np.ndarray:
            return _score_readouts(get_problem(config.is_centered), get_fold_readouts(config))

        def select_config(*configs: ReadoutConfig) -> ReadoutConfig:
            scores = list(map(score_config, configs))
            return configs[select_option(np.array(scores), MIN_ERROR_REDUCTION * -scores[0].sum())]

        size = network.state_size - (0 if self.position else POSITION_TERMS)
        config = ReadoutConfig(self.penalty or PENALTIES[0], bool(self.center), size)
        recording_means, class_means = data.compute_means()
        self.encoder_.offset.fit(recording_means, class_means)
        # Motion features depend on the noise and flicker of the footage, so they must be useful.
        plain = config._replace(has_motion=False)
        if score_config(config).sum() < (1 - MIN_ERROR_REDUCTION) * score_config(plain).sum():
            config = plain
        if self.penalty is None:
            config = select_config(*(config._replace(penalty=value) for value in PENALTIES))
        is_scripted = False
        if is_complete and len(recording_means) >= MIN_RECORDINGS:
            # Recordings of a fixed procedure share the order and the proportions of their classes.
            # Both options are then the default. Otherwise, validation must show their benefit.
            is_scripted = _is_scripted(get_problem(False))
            order = -1 if is_scripted else 1
            if self.position is None:
                config = select_config(*(config, config._replace(size=network.state_size))[::order])
            if self.center is None:
                config = select_config(*(config, config._replace(is_centered=True))[::order])
        self.is_scripted_ = is_scripted and config.size == network.state_size
        self.config_, self.centers_recordings_ = config, config.is_centered
        causal = config._replace(is_centered=False, size=network.causal_size)
        network.readout.copy_(get_problem(config.is_centered).solve(-1, config))
        network.causal_readout.copy_(get_problem(False).solve(-1, causal)[: causal.size])

        def validate_config(config: ReadoutConfig) -> HeldOutLogits:
            fold_readouts = get_fold_readouts(config)

            def compute_logits(index: int) -> np.ndarray:
                states = self._compute_states(data.chunks[index], config.is_centered, slice(None))
                return (states @ fold_readouts).numpy()

            return collect_held_out(data, [test for _, test in data.splits], compute_logits)

        return validate_config(config)._replace(causal=validate_config(causal))


def _is_scripted(problem: RidgeProblem) -> bool:
    """Return whether the position in a recording alone predicts the labels of held-out ones."""
    states, errors = problem.states[:, [0, *range(-POSITION_TERMS, 0)]].numpy(), np.zeros(2)
    targets = problem.targets.numpy()
    for train, test in problem.splits:
        for index, inputs in enumerate((states[:, :1], states)):
            readout = np.linalg.lstsq(inputs[train], targets[train])[0]
            errors[index] += np.square(inputs[test] @ readout - targets[test]).sum()
    return bool(errors[1] < (1 - MIN_SCRIPT_VARIANCE) * errors[0])


def _score_readouts(problem: RidgeProblem, readouts: Tensor) -> np.ndarray:
    """Return the negative held-out squared error in each block of rows.

    The outputs are first rescaled, as calibration does, so that shrinkage itself is no error.
    """
    outputs, targets = torch.zeros((2, *problem.targets.shape))
    by_fold = (problem.states @ torch.hstack(list(readouts))).chunk(len(readouts), 1)
    for (_, test), values in zip(problem.splits, by_fold, strict=True):
        outputs[test], targets[test] = values[test], problem.targets[test]
    roots = problem.states[:, :1]
    baseline = roots * (roots * problem.targets).sum(0) / roots.square().sum()
    is_tested = np.any([test for _, test in problem.splits], 0)
    outputs, targets = (outputs - baseline)[is_tested], (targets - baseline)[is_tested]
    slope = (outputs * targets).sum() / outputs.square().sum().clamp(1e-12)
    errors = (slope.clamp(0) * outputs - targets).square().sum(1).numpy()
    return -np.array([block.sum() for block in np.array_split(errors, COMPARISON_BLOCKS)])
