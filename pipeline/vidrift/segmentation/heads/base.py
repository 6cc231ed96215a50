"""What all per-step heads share: time scales, encoding, calibration and decoding."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from torch import Tensor

from vidrift.datasets import BACKGROUND
from vidrift.errors import VidriftError, check_number
from vidrift.files import to_json_value
from vidrift.heads import storage
from vidrift.nn.seeding import set_temporary_seed
from vidrift.nn.step_encoder import StepEncoder
from vidrift.segmentation.decoding import SemiMarkovDecoder, to_states
from vidrift.segmentation.heads.training_set import (
    Chunk,
    StepArray,
    StepSplit,
    TrainingSet,
    fit_encoder,
    iter_chunks,
    make_inner_splits,
)
from vidrift.segmentation.heads.validation import (
    HeldOutLogits,
    fit_step_calibration,
    select_decoder_weights,
)
from vidrift.segmentation.metrics import find_events
from vidrift.segmentation.script import Script, resample_rows
from vidrift.segmentation.timeline import Interval, make_intervals

# Pooling leaves at least this many steps in the median event, and in that of the shortest class.
MIN_MEDIAN_STEPS, MIN_SHORTEST_STEPS = 12, 4
MAX_POOL = 1000
DECODER_KEYS = ("durations", "tail_slopes", "transitions", "offsets", "uncertainties")
CALIBRATION_KEYS = ("calibration", "causal_calibration")


@dataclass(frozen=True)
class TimeScales:
    """Median durations of the training events, in steps of the features."""

    median: float  # of all events
    shortest: float  # of the class with the shortest events
    longest: float

    @classmethod
    def from_labels(cls, labels: Sequence[np.ndarray], is_event: np.ndarray) -> Self:
        events = np.concatenate([find_events(values[:, is_event]) for values in labels])
        if not len(events):
            raise VidriftError(f'No step has a label other than "{BACKGROUND}". Label some events.')
        lengths, classes = events[:, 1] - events[:, 0], events[:, 2]
        medians = [float(np.median(lengths[classes == index])) for index in np.unique(classes)]
        return cls(float(np.median(lengths)), min(medians), max(medians))

    @property
    def pool(self) -> int:
        """The number of steps that are averaged into one."""
        limit = min(self.median / MIN_MEDIAN_STEPS, self.shortest / MIN_SHORTEST_STEPS, MAX_POOL)
        return max(int(limit), 1)


class StepPrediction(NamedTuple):
    """A head's output for consecutive steps.

    Attributes:
        probabilities: (steps, classes), calibrated.
        labels: The (steps, classes) mask of the decoded labels.
        classes: The class names.

    Example:
        >>> head.predict(features).to_intervals(np.arange(len(features) + 1) / 5)[0].label
        'background'
    """

    probabilities: np.ndarray
    labels: np.ndarray
    classes: list[str]

    def to_intervals(
        self, edges: np.ndarray, is_unfamiliar: np.ndarray | None = None
    ) -> list[Interval]:
        """Return the runs of each label. Step i lasts from `edges[i]` to `edges[i + 1]` seconds."""
        bins = np.column_stack([edges[:-1], edges[1:]])
        mask = np.zeros(len(bins), bool) if is_unfamiliar is None else is_unfamiliar
        return make_intervals(bins, self.probabilities, self.labels, self.classes, mask)


class StepHead(BaseEstimator, ABC):
    """A network that gives logits for every step, with its calibration and its decoder."""

    name: ClassVar[str]
    seed: int
    centers_recordings_ = False  # whether each recording's mean is subtracted from its steps
    is_scripted_ = False  # whether each recording is one run of a fixed procedure
    script_: Script | None = None

    @abstractmethod
    def build_network(self) -> Any:
        """Return an unfitted module, called as `network(steps, lengths, positions)`.

        Its attribute `context` is the number of pooled steps on each side that a logit depends on.
        """

    @abstractmethod
    def _fit_network(self, data: TrainingSet, *, is_complete: bool) -> HeldOutLogits:
        """Fit `network_`, and return logits from fits that excluded the steps in question."""

    def check_settings(self) -> None:
        check_number("seed", self.seed, 0, 2**32 - 1, integer=True)

    def fit(
        self,
        recordings: Sequence[StepArray],
        labels: Sequence[np.ndarray],
        masks: Sequence[np.ndarray] | None = None,
        *,
        classes: Sequence[str],
        splits: Sequence[StepSplit] | None = None,
        is_complete: bool = True,
    ) -> Self:
        """Fit the head. Beyond the labelled steps and their surroundings, only a sample is read.

        Args:
            recordings: For each recording, an array of (steps, channels) or (steps, channels, h,
                w) at one step rate. A `RecordingView` reads from a cache on demand.
            labels: For each recording, (steps,) indices into `classes` or, for multi-label data,
                a (steps, classes) mask.
            masks: For each recording, a (steps,) mask that is False at unlabelled steps.
            classes: The class names. The one named "background" is not an event.
            splits: The folds for internal validation, as pairs of masks over the concatenated
                steps. The default is by recording, or by block of time if there are few.
            is_complete: False if `recordings` are parts of longer ones. Statistics of a whole
                recording are then not used.

        Returns:
            The head.

        Raises:
            VidriftError: If the shapes disagree, or no step is labelled as an event.
        """
        self.check_settings()
        if masks is None:
            masks = [np.ones(len(values), bool) for values in labels]
        self.classes_ = list(classes)
        self.multi_label_ = any(np.ndim(values) == 2 for values in labels)
        matrices = self._encode_labels(recordings, labels, masks)
        self.time_scales_ = TimeScales.from_labels(matrices, self.is_event)
        with set_temporary_seed(self.seed), torch.no_grad():
            self.build_modules(next(item[:1] for item in recordings if len(item)).shape[1:])
            fit_encoder(self.encoder_, recordings, matrices, masks, self.time_scales_.shortest)
            splits = make_inner_splits(matrices, masks, self.seed) if splits is None else splits
            context = self.network_.context
            data = TrainingSet.encode(self.encoder_, context, recordings, matrices, masks, splits)
        held_out = self._fit_network(data, is_complete=is_complete)
        self.calibration_ = fit_step_calibration(held_out, self.multi_label_)
        self.causal_calibration_ = fit_step_calibration(
            held_out.causal or held_out, self.multi_label_
        )
        has_long_events = self.time_scales_.median >= MIN_MEDIAN_STEPS
        use_script = self.is_scripted_ and not self.multi_label_ and all(map(np.all, masks))
        self.script_ = Script.fit(matrices, has_long_events) if use_script else None
        states = [
            np.where(mask[:, None], to_states(matrix, self.multi_label_), -1)
            for matrix, mask in zip(matrices, masks, strict=True)
        ]
        is_event = np.array([False, True]) if self.multi_label_ else self.is_event
        decoder = SemiMarkovDecoder.fit(states, is_event, pool := self.encoder_.pool)
        self.decoder_ = select_decoder_weights(
            decoder, held_out, self.calibration_, self.is_event, self.time_scales_.median / pool
        )
        return self

    def predict(
        self, recording: StepArray, start: int = 0, stop: int | None = None
    ) -> StepPrediction:
        """Label the steps from `start` to `stop`, at a cost that does not depend on the rest.

        Args:
            recording: A whole recording, as in `fit`.
            start: The index of the first step.
            stop: The index after the last step. The default is the recording's length.

        Returns:
            The probabilities and the decoded labels of those steps.
        """
        return self.predict_all([(recording, start, len(recording) if stop is None else stop)])[0]

    def predict_all(self, spans: Sequence[tuple[StepArray, int, int]]) -> list[StepPrediction]:
        """Return `predict(recording, start, stop)` for each item, decoded as one batch."""
        pool, probabilities, evidence = self.encoder_.pool, [], []
        for recording, start, stop in spans:
            check_number("`stop`", stop, 1, len(recording), integer=True)
            check_number("`start`", start, 0, stop - 1, integer=True)
            if (shape := recording[:1].shape[1:]) != self.step_shape_:
                raise VidriftError(f"The steps have shape {shape}, not {self.step_shape_}.")
            logits = self.compute_pooled_logits(recording, start, stop)
            probabilities.append(
                values := self.calibration_.predict_proba(logits).astype(np.float32)
            )
            steps = pool * (start // pool + np.arange(len(values)))
            evidence.append(
                self.script_.apply(values, steps, len(recording)) if self.script_ else values
            )
        indices = (np.arange(start, stop) // pool - start // pool for _, start, stop in spans)
        return [
            StepPrediction(values[rows], resample_rows(labels, len(values))[rows], self.classes_)
            for values, labels, rows in zip(
                probabilities, self.decoder_.decode(evidence), indices, strict=True
            )
        ]

    def compute_pooled_logits(self, recording: StepArray, start: int, stop: int) -> np.ndarray:
        """Return the uncalibrated logits of the pooled steps that cover `start` to `stop`."""
        ranges = np.array([[start // self.encoder_.pool, -(-stop // self.encoder_.pool)]])
        chunks = iter_chunks(self.encoder_, recording, ranges, self.network_.context)
        return np.concatenate(list(map(self.compute_logits, chunks)))

    def save(self, path: Path) -> None:
        """Write the fitted head as one safetensors file, which `load_step_head` reads."""
        description = {
            "head": self.name,
            "settings": self.get_params(),
            "classes": self.classes_,
            "multi_label": self.multi_label_,
            "step_shape": self.step_shape_,
            "time_scales": astuple(self.time_scales_),
            "centers_recordings": self.centers_recordings_,
            "decoder_weights": [self.decoder_.weight, self.decoder_.min_weight],
        }
        state = {"description": storage.encode_json(to_json_value(description))}
        state |= storage.serialize_module(self.encoder_, "encoder.")
        state |= storage.serialize_module(self.network_, "network.")
        state |= {f"decoder.{key}": getattr(self.decoder_, key) for key in DECODER_KEYS}
        for key, item in zip(
            CALIBRATION_KEYS, (self.calibration_, self.causal_calibration_), strict=True
        ):
            state |= {f"{key}.slope": np.array(item.slope), f"{key}.offset": np.array(item.offset)}
        if script := self.script_:
            state["script.ratios"] = script.ratios
            state["script.limits"] = np.array([script.median_length, script.min_speed])
        storage.write_state(path, state)

    @property
    def is_event(self) -> np.ndarray:
        return np.array(self.classes_) != BACKGROUND

    def build_modules(self, step_shape: Sequence[int]) -> None:
        self.step_shape_ = tuple(step_shape)
        self.encoder_ = StepEncoder(step_shape[0], self.time_scales_.pool)
        self.network_ = self.build_network()

    def get_inputs(self, chunk: Chunk, is_centered: bool) -> tuple[Tensor, Tensor, Tensor]:
        """Return the network's arguments for a batch of one chunk."""
        center = chunk.center[None] if is_centered else None
        steps = self.encoder_.normalize(chunk.encoded[None].float(), center)
        lengths = torch.tensor([len(chunk.encoded)])
        return steps, lengths, chunk.get_positions(self.encoder_.pool)[None]

    @torch.no_grad()
    def compute_logits(self, chunk: Chunk) -> np.ndarray:
        """Return the uncalibrated (steps, classes) logits of the chunk's core."""
        inputs = self.get_inputs(chunk, self.centers_recordings_)
        return self.network_(*inputs)[0, chunk.core].numpy()

    @torch.no_grad()
    def compute_last_logits(self, steps: Tensor) -> np.ndarray:
        """Return the (1, classes) logits of the last of (1, T, channels) normalized steps."""
        return self.network_(steps, torch.tensor([steps.shape[1]]))[:, -1].numpy()

    def _encode_labels(
        self,
        recordings: Sequence[StepArray],
        labels: Sequence[np.ndarray],
        masks: Sequence[np.ndarray],
    ) -> list[np.ndarray]:
        """Return (steps, classes) masks, which are False at unlabelled steps."""
        class_count, matrices = len(self.classes_), []
        if class_count < (1 if self.multi_label_ else 2):
            raise VidriftError(f'`classes` is {self.classes_}. Add a class, or "{BACKGROUND}".')
        if not 0 < len(recordings) == len(labels) == len(masks):
            raise VidriftError("`recordings`, `labels` and `masks` must have one positive length.")
        for index, (values, mask) in enumerate(zip(map(np.asarray, labels), masks, strict=True)):
            shape = (len(recordings[index]), class_count)[: 1 + self.multi_label_]
            if values.shape != shape or mask.shape != shape[:1] or mask.dtype != bool:
                raise VidriftError(
                    f"labels[{index}] must have shape {shape}, and masks[{index}] must be boolean "
                    f"with shape {shape[:1]}. Their shapes are {values.shape} and {mask.shape}."
                )
            matrix = values > 0 if self.multi_label_ else values[:, None] == np.arange(class_count)
            if not (self.multi_label_ or matrix[mask].any(1).all()):
                raise VidriftError(f"labels[{index}] must contain indices below {class_count}.")
            matrices.append(matrix & mask[:, None])
        return matrices
