"""Classifies video as it arrives, in constant memory."""

import itertools
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from vidrift.cache import as_sequences
from vidrift.cache.joining import join_steps
from vidrift.errors import VidriftError, check_number
from vidrift.extraction.feature_extractor import FeatureExtractor
from vidrift.files import PathLike
from vidrift.heads import Head
from vidrift.heads.esn import EsnHead
from vidrift.inference.predictions import Prediction
from vidrift.inference.predictor import Predictor
from vidrift.inference.timelines import reject_window_options
from vidrift.recipe import Box, Sampling
from vidrift.segmentation.heads import StepHead
from vidrift.segmentation.timeline import MIN_SECONDS
from vidrift.video.streams import StreamSegment, drop_stale_items, iter_stream_segments
from vidrift.video.subject import prepend_geometry

MAX_WINDOW_STEPS = 100_000
MAX_NOVELTY_STEPS = 256


class StreamPrediction(NamedTuple):
    """The prediction at one step of a stream.

    Attributes:
        seconds: The time since the start of the stream.
        prediction: The prediction for the window that ends at this step.
        dropped: How many steps have been skipped so far.

    Example:
        >>> next(model.watch("day2.mp4")).seconds
        0.0
    """

    seconds: float
    prediction: Prediction
    dropped: int

    def to_json(self) -> dict[str, Any]:
        return {"seconds": self.seconds, **self.prediction.to_json(), "dropped": self.dropped}


class StreamClassifier:
    """Applies a head to the last `window_steps` steps, recurrently if it is a causal ESN."""

    def __init__(self, model: Predictor, window_steps: int) -> None:
        self.model, self.window_steps, self.esn_stream = model, window_steps, None
        self.window: deque[tuple[int, np.ndarray]] = deque()
        self.step_stream = None
        if isinstance(model.head, StepHead):
            self.step_stream = model.head.open_stream()
        elif isinstance(model.head, EsnHead):
            with suppress(VidriftError):  # some settings need the full sequence
                # This exponential average has the same mean age and variance as the window.
                self.esn_stream = model.head.stream(memory=(window_steps + 1) / 2)

    def update(self, step_index: int, feature: np.ndarray) -> np.ndarray:
        """Add one step, and return its (classes,) calibrated probabilities."""
        if self.step_stream is not None:
            return self.step_stream(feature)
        logits = self.compute_logits(step_index, feature)
        return self.model.calibration.compute_outputs(logits[None])[0]

    def compute_logits(self, step_index: int, feature: np.ndarray) -> np.ndarray:
        if self.esn_stream is not None:
            return self.esn_stream.update_logits(feature)
        self.window.append((step_index, feature))
        while self.window[0][0] <= step_index - self.window_steps:
            self.window.popleft()
        clip = np.stack([feature for _, feature in self.window])
        return cast(Head, self.model.head).compute_logits([clip])[0]


def classify_stream(
    model: Predictor,
    source: PathLike | int,
    window: float | None,
    crop: Box | None,
    drop: bool | None,
) -> Generator[StreamPrediction, None, None]:
    """Validate and load everything now, but open `source` only when the generator starts."""
    if model.head.is_per_step:
        reject_window_options(window=window)
    sampling, window_steps = _select_sampling(model, window)
    runners = [replace(extractor, batch_size=1).runner for extractor in model.provider.extractors]
    classifier = StreamClassifier(model, window_steps)
    if drop is None:
        drop = isinstance(source, int) or not (Path(source).is_file() or Path(source).is_dir())

    def iter_pixels() -> Generator[tuple[int, StreamSegment, list[np.ndarray]], None, None]:
        options = model.recipes[0].read_options
        has_focus = any(recipe.has_focus for recipe in model.recipes)
        segments = iter_stream_segments(source, sampling, options, crop, has_focus)
        for index, segment in enumerate(segments):
            frames = segment.frames
            resized = ([frame.resize(r.framing, crop) for frame in frames] for r in runners)
            first_step = index * sampling.segment_steps
            yield first_step, segment._replace(frames=[]), list(map(np.stack, resized))

    def iter_features(stack: ExitStack) -> Iterator[tuple[int, float, np.ndarray]]:
        extractors = [FeatureExtractor(stack.enter_context(runner)) for runner in runners]
        segments = drop_stale_items(iter_pixels) if drop else iter_pixels()
        for first_step, (times, _, output_indices, geometry), pixels in stack.enter_context(
            closing(segments)
        ):
            parts = [
                extractor.extract_segment(frames, output_indices, sampling.frames_per_step)
                for extractor, frames in zip(extractors, pixels, strict=True)
            ]
            parts = [
                prepend_geometry(part, geometry)
                if recipe.has_focus and geometry is not None
                else part
                for part, recipe in zip(parts, model.recipes, strict=True)
            ]
            parts = [part.astype(np.float16) for part in parts]  # as in a cache
            features = join_steps(parts, model.provider.join_scaling)
            yield from zip(itertools.count(first_step), times, features)

    def iter_predictions() -> Generator[StreamPrediction, None, None]:
        recent: deque[np.ndarray] = deque(maxlen=min(window_steps, MAX_NOVELTY_STEPS))
        with ExitStack() as stack:
            for count, (index, seconds, feature) in enumerate(iter_features(stack)):
                recent.append(feature)
                probabilities = classifier.update(index, feature)
                novelty = model.score_novelty(as_sequences([np.stack(recent)]))[0]
                prediction = model.make_prediction(str(source), probabilities, novelty)
                yield StreamPrediction(seconds, prediction, index - count)

    return iter_predictions()


def _select_sampling(model: Predictor, window: float | None) -> tuple[Sampling, int]:
    """Return the sampling of the stream, and the number of steps in a window."""
    samplings = [recipe.sampling for recipe in model.recipes]
    sampling = max(samplings, key=lambda sampling: sampling.segment_steps)
    if sampling.segment_steps > 1 and any(s.length > 1 and s != sampling for s in samplings):
        raise VidriftError("This run joins backbones with different segments. Use a timeline.")
    if len({s.amount for s in samplings}) > 1:
        raise VidriftError("This run joins caches with different step rates. Use a timeline.")
    seconds = (model.run.options.get("window") or model.clip_seconds) if window is None else window
    rate = sampling.amount if sampling.mode == "fps" else model.clip_step_count / model.clip_seconds
    check_number("`window`", seconds, MIN_SECONDS, round(MAX_WINDOW_STEPS / rate))
    if sampling.is_on_grid:
        return sampling, max(round(seconds * rate), 1)
    # A window corresponds to a clip, so it has as many steps as every training clip had.
    fps = min(max(sampling.amount / seconds, 0.001), 1000)
    return replace(sampling, mode="fps", amount=fps), int(sampling.amount)
