"""Step heads that consist of an encoder, a network, a calibration and a decoder."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from vidrift.errors import check_number
from vidrift.heads import storage
from vidrift.heads.storage import State
from vidrift.nn.padding import make_length_mask
from vidrift.nn.seeding import set_temporary_seed
from vidrift.nn.step_encoder import LAGS, StepEncoder, average_grid, get_center_stride
from vidrift.segmentation.decoding import SemiMarkovDecoder, to_states
from vidrift.segmentation.heads.base import (
    MAX_STREAM_STEPS,
    RecordingSpan,
    StepHead,
    StepPrediction,
)
from vidrift.segmentation.heads.training_set import (
    Chunk,
    TrainingSet,
    fit_encoder,
    iter_chunks,
    read_steps,
)
from vidrift.segmentation.heads.validation import (
    HeldOutLogits,
    fit_step_calibration,
    select_decoder_weights,
)
from vidrift.segmentation.metrics import find_events
from vidrift.segmentation.script import Script, resample_rows
from vidrift.segmentation.sections import SectionLabels, StepArray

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
        lengths, classes = events[:, 1] - events[:, 0], events[:, 2]
        medians = [float(np.median(lengths[classes == index])) for index in np.unique(classes)]
        return cls(float(np.median(lengths)), min(medians), max(medians))

    @property
    def pool(self) -> int:
        """The number of steps that are averaged into one."""
        limit = min(self.median / MIN_MEDIAN_STEPS, self.shortest / MIN_SHORTEST_STEPS, MAX_POOL)
        return max(int(limit), 1)


class EncodedStepHead(StepHead):
    """A network on encoded steps, with its calibration and its decoder."""

    centers_recordings_ = False  # whether each recording's mean is subtracted from its steps
    is_scripted_ = False  # whether each recording is one run of a fixed procedure
    script_: Script | None = None

    def build_network(self) -> Any:
        """Return an unfitted module, called as `network(steps, lengths, positions)`.

        Its attribute `context` is the number of pooled steps on each side that a logit depends on.
        """
        raise NotImplementedError

    def _fit_network(self, data: TrainingSet, *, is_complete: bool) -> HeldOutLogits:
        """Fit `network_`, and return logits from fits that excluded the steps in question."""
        raise NotImplementedError

    def _fit(self, recordings: Sequence[StepArray], labels: SectionLabels) -> None:
        matrices, masks, splits, is_complete = labels
        is_exclusive = self.target_type_.is_exclusive
        self.time_scales_ = TimeScales.from_labels(matrices, self.is_event)
        with set_temporary_seed(self.seed), torch.no_grad():
            self._build_modules()
            fit_encoder(self.encoder_, recordings, matrices, masks, self.time_scales_.shortest)
            context = self.network_.context
            data = TrainingSet.encode(self.encoder_, context, recordings, matrices, masks, splits)
        held_out = self._fit_network(data, is_complete=is_complete)
        self.calibration_ = fit_step_calibration(held_out, self.target_type_)
        self.causal_calibration_ = fit_step_calibration(
            held_out.causal or held_out, self.target_type_
        )
        has_long_events = self.time_scales_.median >= MIN_MEDIAN_STEPS
        use_script = self.is_scripted_ and is_exclusive and all(map(np.all, masks))
        self.script_ = Script.fit(matrices, has_long_events) if use_script else None
        states = [
            np.where(mask[:, None], to_states(matrix, not is_exclusive), -1)
            for matrix, mask in zip(matrices, masks, strict=True)
        ]
        is_event = self.is_event if is_exclusive else np.array([False, True])
        pool = self.encoder_.pool
        decoder = SemiMarkovDecoder.fit(states, is_event, pool)
        self.decoder_ = select_decoder_weights(
            decoder, held_out, self.calibration_, self.is_event, self.time_scales_.median / pool
        )

    def _logits(self, recording: StepArray) -> np.ndarray:
        logits = self.compute_pooled_logits(recording, 0, len(recording))
        return logits[np.arange(len(recording)) // self.encoder_.pool]

    def _predict_spans(self, spans: Sequence[RecordingSpan]) -> list[StepPrediction]:
        """The cost does not depend on the steps outside the spans, which are decoded as a batch."""
        pool, probabilities, evidence = self.encoder_.pool, [], []
        for recording, start, stop in spans:
            logits = self.compute_pooled_logits(recording, start, stop)
            values = self.calibration_.compute_outputs(logits).astype(np.float32)
            probabilities.append(values)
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

    def module(self) -> nn.Module:
        return _EncodedNetwork(self).eval()

    @property
    def stream_context(self) -> int:
        """The number of pooled steps that a stream keeps."""
        return min(self.network_.context, MAX_STREAM_STEPS)

    def open_stream(self) -> Callable[[np.ndarray], np.ndarray]:
        encoder = self.encoder_
        features: deque[np.ndarray] = deque(maxlen=max(LAGS) + 1)
        described: deque[Tensor] = deque(maxlen=encoder.pool)
        # Pooling ends at the latest step, so each phase of it has a separate history.
        histories = deque(deque[Tensor](maxlen=self.stream_context) for _ in range(encoder.pool))

        @torch.no_grad()
        def classify_step(feature: np.ndarray) -> np.ndarray:
            features.append(feature)
            steps = read_steps(np.stack(features), slice(None))
            described.append(encoder.describe_steps(steps[None])[0, -1])
            histories.rotate()
            histories[0].append(torch.stack(list(described)).mean(0))
            history = encoder.normalize(torch.stack(list(histories[0]))[None])
            return self.causal_calibration_.compute_outputs(self.compute_last_logits(history))[0]

        return classify_step

    def _state(self) -> State:
        state = {
            "time_scales": np.array(astuple(self.time_scales_)),
            "centers_recordings": np.array(self.centers_recordings_),
            "decoder_weights": np.array([self.decoder_.weight, self.decoder_.min_weight]),
        }
        state |= storage.serialize_module(self.encoder_, "encoder.")
        state |= storage.serialize_module(self.network_, "network.")
        state |= {f"decoder.{key}": getattr(self.decoder_, key) for key in DECODER_KEYS}
        calibrations = (self.calibration_, self.causal_calibration_)
        for key, item in zip(CALIBRATION_KEYS, calibrations, strict=True):
            state |= {f"{key}.slope": np.array(item.slope), f"{key}.offset": np.array(item.offset)}
        if script := self.script_:
            state["script.ratios"] = script.ratios
            state["script.limits"] = np.array([script.median_length, script.min_speed])
        return state

    def _restore(self, state: State) -> None:
        for steps in state["time_scales"].tolist():
            check_number("each of time_scales", steps, 1)
        self.time_scales_ = TimeScales(*state["time_scales"].tolist())
        self.centers_recordings_ = bool(state["centers_recordings"])
        with set_temporary_seed(0):  # the caller's random state is left unchanged
            self._build_modules()
        self.encoder_.load_state_dict(storage.select_tensors(state, "encoder."))
        self.network_.load_state_dict(storage.select_tensors(state, "network."))
        weight, min_weight = state["decoder_weights"].tolist()
        arrays = {key: state[f"decoder.{key}"] for key in DECODER_KEYS}
        self.decoder_ = SemiMarkovDecoder(**arrays, weight=weight, min_weight=min_weight)
        if "script.ratios" in state:
            self.script_ = Script(state["script.ratios"], *state["script.limits"].tolist())
        identity = self.target_type_.make_identity_calibration()
        self.calibration_, self.causal_calibration_ = (
            replace(
                identity,
                slope=state[f"{key}.slope"].tolist(),
                offset=state[f"{key}.offset"].tolist(),
            )
            for key in CALIBRATION_KEYS
        )

    def _build_modules(self) -> None:
        self.encoder_ = StepEncoder(self.step_shape_[0], self.time_scales_.pool)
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


class _EncodedNetwork(nn.Module):
    """Zero-padded (batch, steps, *step_shape) and (batch,) -> (batch, steps, classes) logits."""

    def __init__(self, head: EncodedStepHead) -> None:
        super().__init__()
        self.encoder = head.encoder_
        self.network = head.network_
        self.is_centered = head.centers_recordings_

    def forward(self, steps: Tensor, lengths: Tensor) -> Tensor:
        steps, indices, center = average_grid(steps), torch.arange(steps.shape[1]), None
        if self.is_centered:
            mask = make_length_mask(lengths, steps.shape[1])
            is_sampled = mask & (indices % get_center_stride(lengths)[:, None] == 0)
            weights = is_sampled.float()[..., None]
            center = self.encoder.appearance((steps * weights).sum(1) / weights.sum(1))
        encoded = self.encoder.normalize(self.encoder(steps, lengths), center)
        pool = self.encoder.pool
        positions = pool * torch.arange(encoded.shape[1]) / lengths[:, None]
        return self.network(encoded, (lengths + pool - 1) // pool, positions)[:, indices // pool]
