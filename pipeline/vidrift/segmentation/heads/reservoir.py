"""The default per-step head: a fixed random expansion with two fitted readouts."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d
from torch import Tensor

from vidrift.errors import VidriftError
from vidrift.heads.constraints import BOOLEAN, Constraints, Real
from vidrift.nn.seeding import set_temporary_seed
from vidrift.nn.two_stage import POSITION_BINS, TwoStageNetwork, to_position_bins
from vidrift.segmentation.decoding import StepDecoder
from vidrift.segmentation.heads.encoded import EncodedStepHead
from vidrift.segmentation.heads.readouts import fit_ridge_readouts, fit_score_readout
from vidrift.segmentation.heads.training_set import (
    Chunk,
    TrainingSet,
    compute_step_weights,
    sample_steps,
)
from vidrift.segmentation.metrics import find_events

MAX_EVENT_STEPS = 48  # limits the windows, if a class of short events prevents pooling
MAX_ROWS = 12_000  # each readout is fitted to a weighted sample of the steps
MAX_FIT_ROWS = 2000  # for the expansion's scales
TOTAL_PENALTY = 800.0  # on the sum over steps, so it matters more when there are few
BALANCE = 0.25
SPEED_FACTOR = 3
FAST_WEIGHT = 0.5  # of the accelerated copies, in the first stage
POSITION_SMOOTHING_BINS = 2
MIN_POSITION_RATIO = 0.1


@dataclass(eq=False, repr=False, kw_only=True)
class ReservoirStepHead(EncodedStepHead):
    """Labels every step, from fixed random features of its surroundings.

    A ridge readout scores the classes, and a logistic regression on its held-out scores gives the
    probabilities. Both are also fitted to accelerated copies of the recordings, so that they do not
    rely on the training events' durations. See `StepHead.fit` and `StepHead.predict`.

    Args:
        penalty: The ridge penalty per step. By default, it decreases with the number of steps.
        center: Whether to subtract each recording's mean feature. This assumes that all
            recordings contain the classes in similar proportions.
        position: Whether to use the relative position in the recording. This assumes that each
            recording is one run of a fixed procedure.
        order: Whether to favour the training events' usual order and durations. This assumes
            a fixed procedure too, and classes that do not overlap.
        seed: The seed of the random weights and of the internal folds.

    Example:
        >>> labels = np.arange(1000) // 20 % 2
        >>> features = np.random.default_rng(0).normal(labels[:, None], size=(1000, 16))
        >>> mask = np.arange(1000) < 300  # only these steps are labelled
        >>> head = ReservoirStepHead().fit([features], [labels], [mask], classes=["rest", "dig"])
        >>> prediction = head.predict(features, start=500, stop=800)
        >>> prediction.probabilities.shape
        (300, 2)
        >>> intervals = prediction.to_intervals(np.arange(500, 801) / 5)
    """

    penalty: float | None = None
    center: bool | None = False
    position: bool | None = False
    order: bool = False

    constraints: ClassVar[Constraints] = {
        "penalty": Real(1e-6, 1e3, also=(None,)),
        "center": (True, False, None),
        "position": (True, False, None),
        "order": BOOLEAN,
    }

    @property
    def centers_recordings(self) -> bool:
        return bool(self.center)

    def build_network(self, channels: int, class_count: int) -> TwoStageNetwork:
        event_steps = min(self.time_scales_.median / self.time_scales_.pool, MAX_EVENT_STEPS)
        return TwoStageNetwork(channels, class_count, event_steps)

    def _fit_decoder(self, data: TrainingSet) -> StepDecoder:
        decoder = super()._fit_decoder(data)
        if not self.order:
            return decoder
        return decoder.fit_transitions([data.labels[rows] for rows in data.rows])

    @torch.no_grad()
    def _fit_network(self, data: TrainingSet) -> tuple[np.ndarray, np.ndarray]:
        if self.order and not self.target_type_.is_exclusive:
            raise VidriftError("`order=True` requires classes that do not overlap. Omit it.")
        network = self.network_
        if self.position:
            network.position_biases.copy_(torch.from_numpy(_compute_position_ratios(data)).log())
        original_count = len(data.labels)
        event_count = len(find_events(data.labels[:, self.is_event]))
        data = data.add_accelerated_copies(SPEED_FACTOR).include_missing_classes()
        weights = np.zeros(len(data.labels), np.float32)
        weights[data.is_labelled] = compute_step_weights(data.labels[data.is_labelled], BALANCE)
        copy_factors = np.where(np.arange(len(weights)) < original_count, 1, FAST_WEIGHT)
        fold_readouts = self._fit_first_stage(data, weights * copy_factors.astype(np.float32))

        def compute_scores(chunk: Chunk) -> np.ndarray:
            steps, lengths, _ = self.get_inputs(chunk)
            scores = network.expansion(steps, lengths, fold_readouts)
            smoothed = network.smooth_scores(scores, lengths)[0, chunk.core]
            return smoothed.unflatten(2, (-1, len(self.classes_))).movedim(2, 0).numpy()

        rows, scores = data.collect_held_out([test for _, test in data.splits], compute_scores)
        sample, sample_weights = sample_steps(weights[rows], MAX_ROWS, self.seed)
        matrix, biases = fit_score_readout(
            scores[sample],
            data.labels[rows[sample]],
            sample_weights,
            self.target_type_,
            max(event_count, 1),
        )
        network.score_weights.copy_(torch.from_numpy(matrix))
        network.score_biases.copy_(torch.from_numpy(biases))
        is_original = rows < original_count
        logits = scores[is_original].reshape(-1, len(matrix)) @ matrix + biases
        return logits, data.labels[rows[is_original]]

    def _fit_first_stage(self, data: TrainingSet, weights: np.ndarray) -> Tensor:
        """Fit the expansion and the readout, and return the folds' readouts, side by side."""
        expansion = self.network_.expansion
        sample, sample_weights = sample_steps(weights[data.is_labelled], MAX_ROWS, self.seed)
        rows = np.flatnonzero(data.is_labelled)[sample]
        stride = -(-len(rows) // MAX_FIT_ROWS)
        steps = [self.get_inputs(c)[0][0, indices] for c, indices in data.locate(rows[::stride])]
        expansion.fit_basis(torch.cat(steps))
        statistics = []
        for chunk, indices in data.locate(rows):
            chunk_steps, lengths, _ = self.get_inputs(chunk)
            parts = expansion.compute_statistics(chunk_steps, lengths)
            statistics.append(torch.cat([part[0, indices] for part in parts], 1))
        joined = torch.cat(statistics)
        with set_temporary_seed(self.seed):
            expansion.fit_units(joined[::stride])
        readouts = fit_ridge_readouts(
            torch.cat(expansion.expand(joined), 1).numpy(),
            data.labels[rows],
            sample_weights,
            [np.ones(len(rows), bool), *(train[rows] for train, _ in data.splits)],
            self.penalty * len(rows) if self.penalty else TOTAL_PENALTY,
        )
        self.network_.readout.copy_(torch.from_numpy(readouts[0]))
        return torch.from_numpy(np.hstack(list(readouts[1:])))


def _compute_position_ratios(data: TrainingSet) -> np.ndarray:
    """Return each class's frequency in each of POSITION_BINS, relative to its overall one."""
    bins = to_position_bins(torch.cat([chunk.positions[chunk.core] for chunk in data.chunks]))
    counts = np.zeros((POSITION_BINS, data.labels.shape[1] + 1))
    np.add.at(counts, bins.numpy(), np.column_stack([data.labels, data.is_labelled]))
    smoothed = gaussian_filter1d(counts, POSITION_SMOOTHING_BINS, axis=0) + 1e-6 * counts.sum(0)
    fractions = (smoothed + 1e-9) / (smoothed + 1e-9).sum(0)
    ratios = fractions[:, :-1] / fractions[:, -1:]
    return MIN_POSITION_RATIO + (1 - MIN_POSITION_RATIO) * ratios
