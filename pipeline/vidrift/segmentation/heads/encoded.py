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
from vidrift.nn.step_encoder import StepEncoder, average_grid, get_center_stride
from vidrift.segmentation.decoding import PooledDecoder, StepDecoder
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
from vidrift.segmentation.metrics import find_events
from vidrift.segmentation.sections import SectionLabels, StepArray
from vidrift.segmentation.stored_decoders import load_decoder

# Pooling leaves at least this many steps in the median event, and in that of the shortest class.
MIN_MEDIAN_STEPS, MIN_SHORTEST_STEPS = 12, 4
MAX_POOL = 1000
MAX_CALIBRATION_VALUES = 2**17  # steps times classes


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

    @property
    def centers_recordings(self) -> bool:
        """Whether each recording's mean is subtracted from its steps."""
        return False

    def build_encoder(self) -> Any:
        return StepEncoder(self.step_shape_[0], self.time_scales_.pool)

    def build_network(self, channels: int, class_count: int) -> Any:
        """Return an unfitted module, called as `network(steps, lengths, positions)`.

        Its attribute `context` is the number of pooled steps on each side that a logit depends on.
        """
        raise NotImplementedError

    def _fit_network(self, data: TrainingSet) -> tuple[np.ndarray, np.ndarray]:
        """Fit `network_`. Return logits from fits that excluded their steps, and the labels."""
        raise NotImplementedError

    def _fit(self, recordings: Sequence[StepArray], labels: SectionLabels) -> None:
        self.time_scales_ = TimeScales.from_labels(labels.matrices, self.is_event)
        self._build_modules()
        with torch.no_grad():
            fit_encoder(self.encoder_, recordings, labels)
            data = TrainingSet.encode(self.encoder_, self.network_.context, recordings, labels)
        logits, y_true = self._fit_network(data)
        stride = -(-logits.size // MAX_CALIBRATION_VALUES)
        self.calibration_ = self.target_type_.calibrate(
            logits[::stride], y_true[::stride].astype(np.float32)
        )
        self.decoder_: PooledDecoder = self._fit_decoder(data)

    def _fit_decoder(self, data: TrainingSet) -> StepDecoder:
        return StepDecoder.from_labels(
            data.labels[data.is_labelled],
            self.is_event,
            self.target_type_.is_exclusive,
            cost_scale=min(self.time_scales_.median / MIN_MEDIAN_STEPS, 1),
            pool=self.encoder_.pool,
        )

    def _logits(self, recording: StepArray) -> np.ndarray:
        logits = self.compute_pooled_logits(recording, 0, len(recording))
        return logits[np.arange(len(recording)) // self.encoder_.pool]

    def _predict_spans(self, spans: Sequence[RecordingSpan]) -> list[StepPrediction]:
        """The cost does not depend on the steps outside the spans, which are decoded as a batch."""
        logits = (self.compute_pooled_logits(*span) for span in spans)
        probabilities = [self.calibration_.compute_outputs(x).astype(np.float32) for x in logits]
        locations = [(start, len(recording)) for recording, start, _ in spans]
        decoded = self.decoder_.decode(probabilities, locations)
        pool = self.encoder_.pool
        indices = (np.arange(start, stop) // pool - start // pool for _, start, stop in spans)
        return [
            StepPrediction(values[rows], labels[rows], self.classes_)
            for values, labels, rows in zip(probabilities, decoded, indices, strict=True)
        ]

    def get_decoder(self) -> PooledDecoder:
        return self.decoder_

    def compute_pooled_logits(self, recording: StepArray, start: int, stop: int) -> np.ndarray:
        """Return the uncalibrated logits of the pooled steps that cover `start` to `stop`."""
        ranges = np.array([[start // self.encoder_.pool, -(-stop // self.encoder_.pool)]])
        chunks = iter_chunks(self.encoder_, recording, ranges, self.network_.context)
        return np.concatenate(list(map(self.compute_logits, chunks)))

    def module(self) -> nn.Module:
        return _EncodedNetwork(self).eval()

    def open_stream(self) -> Callable[[np.ndarray], np.ndarray]:
        encoder = self.encoder_
        context = min(self.network_.context + 1, MAX_STREAM_STEPS)
        features: deque[np.ndarray] = deque(maxlen=encoder.history_steps + 1)
        described: deque[Tensor] = deque(maxlen=encoder.pool)
        # Pooling ends at the latest step, so each phase of it has a separate history.
        histories = deque(deque[Tensor](maxlen=context) for _ in range(encoder.pool))

        @torch.no_grad()
        def classify_step(feature: np.ndarray) -> np.ndarray:
            features.append(feature)
            steps = read_steps(np.stack(features), slice(None))
            described.append(encoder.describe_steps(steps[None])[0, -1])
            histories.rotate()
            histories[0].append(torch.stack(list(described)).mean(0))
            history = encoder.normalize(torch.stack(list(histories[0]))[None])
            return self.classify_last_step(history)

        return classify_step

    def _state(self) -> State:
        return {
            "time_scales": np.array(astuple(self.time_scales_)),
            "calibration.slope": np.array(self.calibration_.slope),
            "calibration.offset": np.array(self.calibration_.offset),
            **self.decoder_.to_arrays(),
            **storage.serialize_module(self.encoder_, "encoder."),
            **storage.serialize_module(self.network_, "network."),
        }

    def _restore(self, state: State) -> None:
        for steps in state["time_scales"].tolist():
            check_number("each of time_scales", steps, 1)
        self.time_scales_ = TimeScales(*state["time_scales"].tolist())
        self._build_modules()
        self.encoder_.load_state_dict(storage.select_tensors(state, "encoder."))
        self.network_.load_state_dict(storage.select_tensors(state, "network."))
        self.decoder_ = load_decoder(state)
        self.calibration_ = replace(
            self.calibration_,
            slope=state["calibration.slope"].tolist(),
            offset=state["calibration.offset"].tolist(),
        )

    def _build_modules(self) -> None:
        self.encoder_ = self.build_encoder()
        self.reset_network()

    def reset_network(self) -> None:
        with set_temporary_seed(self.seed):  # the caller's random state is left unchanged
            self.network_ = self.build_network(self.encoder_.output_width, len(self.classes_))

    def get_inputs(self, chunk: Chunk) -> tuple[Tensor, Tensor, Tensor]:
        """Return the network's arguments for a batch of one chunk."""
        center = chunk.center[None] if self.centers_recordings else None
        steps = self.encoder_.normalize(chunk.encoded[None].float(), center)
        return steps, torch.tensor([len(chunk.encoded)]), chunk.positions[None]

    @torch.no_grad()
    def compute_logits(self, chunk: Chunk) -> np.ndarray:
        """Return the uncalibrated (steps, classes) logits of the chunk's core."""
        return self.network_(*self.get_inputs(chunk))[0, chunk.core].numpy()

    @torch.no_grad()
    def classify_last_step(self, steps: Tensor) -> np.ndarray:
        """Return the (classes,) probabilities of the last of (1, T, channels) normalized steps."""
        # A stream has no known length, so each step gets the middle position.
        positions = torch.full(steps.shape[:2], 0.5)
        logits = self.network_(steps, torch.tensor([steps.shape[1]]), positions)
        return self.calibration_.compute_outputs(logits[:, -1].numpy())[0]


class _EncodedNetwork(nn.Module):
    """Zero-padded (batch, steps, *step_shape) and (batch,) -> (batch, steps, classes) logits."""

    def __init__(self, head: EncodedStepHead) -> None:
        super().__init__()
        self.encoder = head.encoder_
        self.network = head.network_
        self.is_centered = head.centers_recordings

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
