"""A run's fitted head with its calibration: the core that all kinds of inference build on."""

from functools import cached_property
from typing import Any, cast

import numpy as np

from vidrift.cache import Sequences, as_sequences
from vidrift.heads import BaseHead, Head
from vidrift.inference.features import FeatureProvider
from vidrift.inference.predictions import Prediction
from vidrift.model_selection.target_types import NUMBERS
from vidrift.recipe import Box
from vidrift.runs import Run
from vidrift.runs.run import REMEDY
from vidrift.runs.serialization import TrainingReference, read_reference
from vidrift.segmentation.heads import StepHead


class Predictor:
    """Maps features to calibrated predictions. `Model` adds the methods that take videos."""

    def __init__(self, run: Run, name: str, provider: FeatureProvider) -> None:
        self.run, self.name, self.provider = run, name, provider
        self.classes, self.recipes = run.classes, provider.saved.recipes
        self.head = BaseHead.load(provider.saved.file, provider.device).unwrap()
        self.calibration = provider.saved.calibration
        typical = run.description["typical_clip"]
        self.clip_seconds, self.clip_step_count = float(typical["seconds"]), int(typical["steps"])

    @property
    def multi_label(self) -> bool:
        return not self.calibration.target_type.is_exclusive

    @cached_property
    def training_crops(self) -> set[Box | None]:
        return {clip.crop for clip in self.run.manifest.clips}

    @cached_property
    def reference(self) -> TrainingReference | None:
        """The run's summary of its training features. None in run format 1."""
        path = self.provider.saved.reference_file
        return None if path is None else read_reference(path, REMEDY)

    def probabilities(self, features: Any) -> np.ndarray:
        """Return calibrated class probabilities for features that are already computed.

        Args:
            features: A list of (steps, *step_shape) arrays, or a `Sequences`.

        Returns:
            An array of shape (clips, classes), in the order of `classes`. For a segmentation run,
            each row is the mean over the clip's steps. For regression, it is the one value.

        Example:
            >>> model.probabilities([cache["cats/1.mp4"]]).shape
            (1, 2)
        """
        if isinstance(self.head, StepHead):
            predictions = map(self.head.predict, as_sequences(features))
            return np.array([prediction.probabilities.mean(0) for prediction in predictions])
        return self.calibration.compute_outputs(cast(Head, self.head).compute_logits(features))

    def score_novelty(self, clips: Sequences) -> np.ndarray:
        """Return each clip's distance from the training clips. Above 1 means unfamiliar."""
        return self.reference.novelty.score(clips) if self.reference else np.zeros(len(clips))

    def make_prediction(self, video: str, probabilities: np.ndarray, novelty: float) -> Prediction:
        decision, is_unfamiliar = self.calibration.decide(probabilities[None])[0], bool(novelty > 1)
        if self.calibration.target_type == NUMBERS:
            value, low, high = *probabilities.tolist(), *decision.tolist()
            return Prediction(
                video, [], {}, unfamiliar=is_unfamiliar, value=value, low=low, high=high
            )
        order = np.argsort(-probabilities, kind="stable")
        labels = [self.classes[column] for column in order if decision[column]]
        scores = {self.classes[column]: float(probabilities[column]) for column in order}
        return Prediction(video, labels, scores, self.multi_label, unfamiliar=is_unfamiliar)
