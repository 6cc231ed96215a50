"""A fitted head with its calibration: the core that all kinds of inference build on."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from vidrift.cache import Sequences, as_sequences
from vidrift.errors import VidriftError
from vidrift.inference.features import FeatureProvider
from vidrift.inference.predictions import Prediction
from vidrift.inference.training_summary import TrainingSummary
from vidrift.model_selection.target_types import NUMBERS

if TYPE_CHECKING:
    from vidrift.model_selection.novelty import NoveltyDetector
    from vidrift.runs import Run
    from vidrift.runs.serialization import TrainingReference


class ModelParts(NamedTuple):
    """What `load_model` reads from a run or from a model file."""

    path: Path
    name: str  # of the head
    head: Any  # a fitted `Head` or `StepHead`, or an `OnnxHead`
    provider: FeatureProvider
    training: TrainingSummary
    novelty: "NoveltyDetector | None"  # None for run format 1
    run: "Run | None" = None
    reference: "TrainingReference | None" = None  # a run's summary of its training features


class Predictor:
    """Maps features to calibrated predictions. `Model` adds the methods that take videos."""

    def __init__(self, parts: ModelParts) -> None:
        self.path = parts.path
        self.name = parts.name
        self.head = parts.head
        self.provider = parts.provider
        self.training = parts.training
        self.novelty = parts.novelty
        self.reference = parts.reference
        self.recipes = parts.provider.saved.recipes
        self.calibration = parts.provider.saved.calibration
        self.classes = parts.training.classes
        self.clip_seconds = parts.training.clip_seconds
        self.clip_step_count = parts.training.clip_step_count
        self._run = parts.run

    @property
    def multi_label(self) -> bool:
        return not self.calibration.target_type.is_exclusive

    @property
    def has_run(self) -> bool:
        return self._run is not None

    @property
    def run(self) -> "Run":
        return self.require_run("`model.run`")

    def require_run(self, operation: str) -> "Run":
        if self._run is None:
            raise VidriftError(
                f"{self.path} is an exported model, which only predicts. For {operation}, pass "
                "the run that it was exported from."
            )
        return self._run

    def probabilities(self, features: Any) -> np.ndarray:
        """Return calibrated class probabilities for features that are already computed.

        Args:
            features: A list of (steps, *step_shape) arrays, or a `Sequences`.

        Returns:
            An array of shape (clips, classes), in the order of `classes`. For a segmentation run,
            each row is the mean over the clip's steps. For regression, it is the one value.

        Example:
            >>> model.probabilities([cache["spin/00.mp4"]]).shape
            (1, 4)
        """
        if self.head.is_per_step:
            predictions = map(self.head.predict, as_sequences(features))
            return np.array([probabilities.mean(0) for probabilities, *_ in predictions])
        return self.calibration.compute_outputs(self.head.compute_logits(features))

    def score_novelty(self, clips: Sequences) -> np.ndarray:
        """Return each clip's distance from the training clips. Above 1 means unfamiliar."""
        return self.novelty.score(clips) if self.novelty else np.zeros(len(clips))

    def make_prediction(self, video: str, probabilities: np.ndarray, novelty: float) -> Prediction:
        decision = self.calibration.make_decisions(probabilities[None])[0]
        is_unfamiliar = bool(novelty > 1)
        if self.calibration.target_type == NUMBERS:
            value, low, high = map(float, [*probabilities, *decision])
            return Prediction(
                video, [], {}, unfamiliar=is_unfamiliar, value=value, low=low, high=high
            )
        order = np.argsort(-probabilities, kind="stable")
        labels = [self.classes[column] for column in order if decision[column]]
        scores = {self.classes[column]: float(probabilities[column]) for column in order}
        return Prediction(video, labels, scores, self.multi_label, unfamiliar=is_unfamiliar)
