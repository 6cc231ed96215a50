"""Echo state network heads: a readout on the time average of [1; u; x] (CDN eq. 5-6)."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted

from vidrift.cache import Sequences, as_sequences
from vidrift.errors import VidriftError, check_number
from vidrift.heads.constraints import BOOLEAN, Constraints, Integer, Real
from vidrift.heads.ridge import RidgeHead
from vidrift.heads.solvers.softmax import SoftmaxSolver
from vidrift.heads.storage import State
from vidrift.heads.summary import Readout, SummaryHead
from vidrift.model_selection.folds import Split
from vidrift.model_selection.target_types import CLASSES, LABEL_SETS
from vidrift.model_selection.targets import FoldResult, Targets, encode_targets
from vidrift.nn.batching import summarize
from vidrift.nn.reservoir import ACTIVATIONS, Reservoir
from vidrift.nn.summaries import ReservoirSummary, mean_over_cells

MAX_STORED_CLIPS = 20_000  # whose summaries are kept for `partial_fit`
TRAINING_SET_KEYS = ("summaries", "targets", "groups")
MAX_LOGIT_COUNT = 2**24  # clips · splits · classes in one softmax fit


def _check_interval(name: str, value: Any) -> None:
    if np.shape(value) != (2,):
        raise VidriftError(f"{name} must be two fractions of a clip, as in 0.25:1, not {value!r}.")
    check_number(f"The start of {name}", value[0], 0, 1)
    check_number(f"The end of {name}", value[1], value[0] + 1e-6, 1)


@dataclass(eq=False, repr=False, kw_only=True)
class EsnHead(SummaryHead):
    """The settings are the arguments of `vidrift.nn.Reservoir`."""

    units: int = 600
    activation: str = "tanh"
    leak: float = 1.0
    spectral_radius: float | None = 0.9
    sparsity: float = 0.0
    input_scale: float = 1.0
    input_groups: int = 4
    bias: float = 0.1
    glorot: bool = False
    washout: int = 0
    interval: tuple[float, float] = (0.0, 1.0)
    bidirectional: bool = False

    constraints: ClassVar[Constraints] = {
        "units": Integer(1, 16_000),
        "activation": ACTIVATIONS,
        "leak": Real(1e-6, 1),
        "spectral_radius": Real(0, 100, also=(None,)),
        "sparsity": Real(0, 0.9999),
        "input_scale": Real(1e-9),
        "input_groups": Integer(1, 64),
        "bias": Real(0),
        "glorot": BOOLEAN,
        "washout": Integer(0),
        "interval": _check_interval,
        "bidirectional": BOOLEAN,
    }

    def make_summary(self, step_shape: tuple[int, ...]) -> ReservoirSummary:
        _, *names = inspect.signature(Reservoir).parameters
        reservoir = Reservoir(step_shape[0], **{name: getattr(self, name) for name in names})
        return ReservoirSummary(reservoir, getattr(self, "length", None))  # a setting of CdnHead

    def stream(self, memory: float | None = None) -> "EsnStream":
        """Return the fitted head as a classifier that takes one step at a time.

        Args:
            memory: The time constant of an exponential average, in steps. None averages all steps.

        Raises:
            VidriftError: If the head has `bidirectional`, `interval` or `length` set.

        Example:
            >>> stream = vidrift.make_head("esn-ridge").fit(clips, labels).stream(memory=25)
            >>> probabilities = [stream.step(feature) for feature in clips[0]]
        """
        check_is_fitted(self)
        if self.bidirectional or tuple(self.interval) != (0, 1) or self.summary_.length:
            raise VidriftError(
                "A head with bidirectional, interval or length needs the entire clip, so it "
                "cannot stream. Train it without those settings."
            )
        if memory is not None:
            check_number("memory", memory, 1)
        return EsnStream(self, memory or np.inf)


class EsnStream:
    """Classifies in constant memory. After n steps it equals the head on a clip of those steps.

    Once `memory` steps have passed, the average becomes an exponential one.
    """

    def __init__(self, head: EsnHead, memory: float) -> None:
        self.reservoir: Any = head.summary_.reservoir
        self.readout = head.readout_
        self.target_type = head.target_type_
        self.memory = memory
        self.step_count, self._state = 0, torch.zeros(1, head.units)
        self._average = np.zeros(sum(head.summary_.blocks))

    def step(self, feature: np.ndarray) -> np.ndarray:
        """Take one (channels[, h, w]) feature, and return the current class probabilities."""
        return self.target_type.apply_activation(self.update_logits(feature)[None])[0]

    @torch.no_grad()
    def update_logits(self, feature: np.ndarray) -> np.ndarray:
        inputs = mean_over_cells(torch.tensor(feature, dtype=torch.float32)[None, None])[0]
        self._state = self.reservoir.step(self._state, self.reservoir.project_inputs(inputs))
        self.step_count += 1
        horizon = min(max(self.step_count - self.reservoir.washout, 1), self.memory)
        self._average += (torch.cat([inputs, self._state], 1)[0].numpy() - self._average) / horizon
        return self.readout(self._average[None])[0]


@dataclass(eq=False, repr=False, kw_only=True)
class EsnSoftmaxHead(EsnHead, SoftmaxSolver):
    """A reservoir with a softmax readout, which has the settings of `SoftmaxSolver`."""

    constraints: ClassVar[Constraints] = {
        "epochs": Integer(1, 1_000_000),
        "learning_rate": Real(1e-9, 100),
        "alpha": Real(0),
        "scale": BOOLEAN,
    }
    target_types = (CLASSES, LABEL_SETS)

    def cross_validate(
        self, clips: Sequences, targets: Targets, splits: Sequence[Split]
    ) -> Iterator[FoldResult]:
        self.check_settings()
        summaries = summarize(self.make_summary(clips.step_shape), clips, self.device)
        return self.cross_validate_summaries(summaries, targets, splits)

    def cross_validate_summaries(
        self, summaries: np.ndarray, targets: Targets, splits: Sequence[Split]
    ) -> Iterator[FoldResult]:
        for batch in batched(splits, max(MAX_LOGIT_COUNT // targets.matrix.size, 1)):
            results = zip(batch, *self.fit_splits(summaries, targets, batch), strict=True)
            for (_, test), weight, bias, losses, accuracies in results:
                logits = Readout(weight, bias)(summaries[test])
                yield FoldResult(logits, losses, accuracies if targets.type == CLASSES else None)

    def _fit_readout(self, summaries: np.ndarray, blocks: list[int], targets: Targets) -> Readout:
        split = (np.arange(len(summaries)), np.arange(0))
        [weight], [bias], [self.loss_curve_], _ = self.fit_splits(summaries, targets, [split])
        return Readout(weight, bias)


@dataclass(eq=False, repr=False, kw_only=True)
class EsnRidgeHead(EsnHead, RidgeHead):
    """A reservoir with a ridge readout."""

    def partial_fit(self, X: Any, y: Any, groups: Any = None, classes: Any = None) -> Self:
        """Add clips, of known or new classes. The result equals one `fit` on all clips.

        Args:
            X: The new clips, as in `fit`.
            y: Their labels.
            groups: Their groups, which are treated as distinct from those of earlier calls.
            classes: Ignored; accepted for compatibility with scikit-learn.

        Raises:
            VidriftError: If the head was already fitted on more than 20,000 clips.

        Example:
            >>> head = vidrift.make_head("esn-ridge").partial_fit(clips[:10], labels[:10])
            >>> len(head.partial_fit(clips[10:], labels[10:]).classes_)
            4
        """
        clips = as_sequences(X)
        new_classes, new = encode_targets(y, groups, len(clips), self.task, 1)
        if not hasattr(self, "summary_"):
            self.fit_targets(clips, new).classes_ = new_classes
            return self
        if not self.training_set_:
            raise VidriftError(f"partial_fit supports at most {MAX_STORED_CLIPS:,} clips. Use fit.")
        if new.type != self.target_type_:
            raise VidriftError("y must be of the same kind as before: labels, or a 0/1 matrix.")
        old_summaries, old_matrix, old_groups = (self.training_set_[k] for k in TRAINING_SET_KEYS)
        summaries = np.concatenate([old_summaries, self.compute_summaries(clips)])
        all_classes = np.union1d(self.classes_, new_classes)
        matrix = np.zeros((len(summaries), len(all_classes)), np.float32)
        matrix[: len(old_matrix), all_classes.searchsorted(self.classes_)] = old_matrix
        matrix[len(old_matrix) :, all_classes.searchsorted(new_classes)] = new.matrix
        all_groups = np.concatenate([old_groups, new.groups + old_groups.max() + 1])
        self._fit_summaries(summaries, Targets(matrix, all_groups, self.target_type_))
        self.classes_ = all_classes
        return self

    def _fit_summaries(self, summaries: np.ndarray, targets: Targets) -> None:
        super()._fit_summaries(summaries, targets)
        arrays = zip(TRAINING_SET_KEYS, (summaries, targets.matrix, targets.groups), strict=True)
        self.training_set_ = dict(arrays) if len(summaries) <= MAX_STORED_CLIPS else {}

    def _state(self) -> State:
        return super()._state() | self.training_set_

    def _restore(self, state: State) -> None:
        super()._restore(state)
        self.training_set_ = {key: state[key] for key in TRAINING_SET_KEYS if key in state}
