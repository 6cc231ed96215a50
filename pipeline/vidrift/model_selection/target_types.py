"""What is predicted: one class, a set of labels or a number.

A target type owns everything that depends on that choice: the encoding of labels, the loss, the
calibration and the metrics. Heads, splits and scorers call it instead of branching on the task.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from vidrift.datasets import Clip
from vidrift.datasets.values import quote_text
from vidrift.errors import VidriftError
from vidrift.model_selection import calibration
from vidrift.model_selection.clip_metrics import (
    ClassMetrics,
    ClipMetrics,
    LabelSetMetrics,
    NumberMetrics,
)
from vidrift.schema import get_field, get_list

if TYPE_CHECKING:  # opening a run must not import torch, so only tensors' methods are used
    from torch import Tensor

MAX_FIT_VALUES = 2**20  # above this many logits, a random sample of the clips is calibrated on
MAX_BALANCED_RATIO = 3  # of the largest class to the smallest, for which accuracy is the default
MIN_PROBABILITY = 1e-6
INTERVAL_COVERAGE = 0.9
NUMBER_STRATUM_COUNT = 3
MAX_NUMBER = 1e15  # its square must fit in float32


@dataclass(frozen=True)
class Calibration:
    """Maps a head's logits to outputs, as activation(logits·slope + offset), and to decisions."""

    target_type: "TargetType"
    slope: Sequence[float] = (1.0,)  # one value, or one for each class
    offset: Sequence[float] = (0.0,)
    thresholds: Sequence[float] | None = None  # label sets: each class's, which maximises F1
    radius: float = 0.0  # numbers: half the width of the prediction interval
    # Heads on windows: for each class, the ratio of true to predicted durations of events.
    duration_scales: Sequence[float] | None = None

    def compute_outputs(self, logits: np.ndarray) -> np.ndarray:
        """Return (clips, classes) probabilities, or (clips, 1) values."""
        return self.target_type.apply_activation(logits * np.array(self.slope) + self.offset)

    def make_decisions(self, outputs: np.ndarray) -> np.ndarray:
        """Return the (clips, classes) mask of labels, or the (clips, 2) bounds of values."""
        return self.target_type.make_decisions(outputs, self)

    def to_json(self) -> dict[str, Any]:
        return {
            "slope": self.slope,
            "offset": self.offset,
            "thresholds": self.thresholds,
            "radius": self.radius,
            "duration_scales": self.duration_scales,
        }

    @classmethod
    def from_json(cls, stored: Any, target_type: "TargetType", class_count: int) -> Self:
        def get_values(key: str, optional: bool) -> Any:
            values = get_list(stored, key, float, optional=optional)
            if values is not None and len(values) not in (1, class_count):
                raise VidriftError(
                    f'"{key}" must have 1 or {class_count} items, not {len(values)}.'
                )
            return values and list(values)

        return cls(
            target_type,
            slope=get_values("slope", optional=False),
            offset=get_values("offset", optional=False),
            thresholds=get_values("thresholds", optional=target_type.is_exclusive),
            radius=get_field(stored, "radius", float, optional=True) or 0.0,
            duration_scales=get_values("duration_scales", optional=True),
        )


@dataclass(frozen=True)
class TargetType(ABC):
    """Matrices are (clips, classes), with 0 and 1 or with one column of numbers.

    Logits are a head's raw outputs, of the same shape. The defaults suit both kinds of label.
    """

    name: ClassVar[str]  # stored with heads and runs
    is_exclusive: ClassVar[bool] = True  # every clip or step has exactly one label
    metrics_class: ClassVar[type[ClipMetrics]]
    metric_names: ClassVar[tuple[str, ...]]  # those that can select a head

    def list_classes(self, clips: Sequence[Clip]) -> list[str]:
        return sorted({label for clip in clips for label in clip.labels})

    def encode_clips(self, clips: Sequence[Clip], classes: Sequence[str]) -> np.ndarray:
        columns = {name: index for index, name in enumerate(classes)}
        matrix = np.zeros((len(clips), len(classes)), np.float32)
        for row, clip in enumerate(clips):
            for label in clip.labels:
                matrix[row, columns[label]] = 1
        return matrix

    def compute_strata(self, matrix: np.ndarray) -> np.ndarray:
        """Return the 0/1 matrix of the strata that splits distribute evenly."""
        return matrix

    def name_strata(self, matrix: np.ndarray, classes: list[str]) -> list[str]:
        return classes

    def select_metric(self, matrix: np.ndarray) -> str:
        """Return the metric that selects a head by default, given the training labels."""
        return self.metric_names[0]

    def compute_balanced_weights(self, matrix: np.ndarray) -> np.ndarray:
        """Return each clip's weight, with a mean of 1."""
        return np.ones(len(matrix), np.float32)

    def measure_scale(self, matrix: np.ndarray) -> tuple[float, float]:
        """Return the mean and standard deviation to remove from targets for gradient descent."""
        return 0.0, 1.0

    def calibrate(self, logits: np.ndarray, y_true: np.ndarray) -> Calibration:
        """Fit to held-out `logits`. Without any, the result is the identity."""
        if not len(logits):
            return self.make_identity_calibration()
        max_rows = max(MAX_FIT_VALUES // logits.shape[1], 5000)
        rows = np.sort(np.random.default_rng(0).permutation(len(logits))[:max_rows])
        return self._fit_calibration(logits[rows], y_true[rows])

    def make_identity_calibration(self) -> Calibration:
        return Calibration(self)

    @abstractmethod
    def _fit_calibration(self, logits: np.ndarray, y_true: np.ndarray) -> Calibration: ...

    @abstractmethod
    def fit_logit_scale(
        self, scores: np.ndarray, y_true: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the slopes and offsets that turn held-out least-squares `scores` into logits."""

    @abstractmethod
    def apply_activation(self, logits: np.ndarray) -> np.ndarray:
        """Return probabilities or values, as float64. SciPy would slow the start of `predict`."""

    @abstractmethod
    def make_decisions(self, outputs: np.ndarray, calibration: Calibration) -> np.ndarray: ...

    @abstractmethod
    def decode(self, logits: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Return labels in the form of scikit-learn's `y`. A 0/1 matrix is valid as `logits`."""

    @abstractmethod
    def activate_tensor(self, logits: "Tensor", axis: int = -1) -> "Tensor":
        """Like `apply_activation`, with the classes along `axis`."""

    @abstractmethod
    def invert_activation(self, outputs: "Tensor") -> "Tensor":
        """Return finite float32 logits."""

    @abstractmethod
    def compute_losses(
        self, logits: "Tensor", y_true: "Tensor", smoothing: float = 0, axis: int = -1
    ) -> "Tensor":
        """Reduce the classes along `axis`. Label `smoothing` applies to exclusive classes."""


class Classes(TargetType):
    name = "classes"
    metrics_class = ClassMetrics
    metric_names = ("accuracy", "balanced_accuracy", "f1")

    def select_metric(self, matrix: np.ndarray) -> str:
        counts = matrix.sum(0)
        is_unbalanced = counts.max() > MAX_BALANCED_RATIO * counts[counts > 0].min(initial=np.inf)
        return "f1" if is_unbalanced else "accuracy"

    def compute_balanced_weights(self, matrix: np.ndarray) -> np.ndarray:
        weights = matrix @ (1 / np.maximum(matrix.sum(0), 1))
        return (weights / weights.mean()).astype(np.float32)

    def _fit_calibration(self, logits: np.ndarray, y_true: np.ndarray) -> Calibration:
        weights = np.ones(len(logits))
        slope, offset = calibration.fit_temperature(logits, y_true, weights, has_offsets=True)
        return Calibration(self, [slope], offset.tolist())

    def fit_logit_scale(
        self, scores: np.ndarray, y_true: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        slope, offset = calibration.fit_temperature(scores, y_true, weights, has_offsets=False)
        return np.array([slope]), offset

    def apply_activation(self, logits: np.ndarray) -> np.ndarray:
        weights = np.exp(logits.astype(np.float64) - logits.max(1, keepdims=True))
        return weights / weights.sum(1, keepdims=True)

    def make_decisions(self, outputs: np.ndarray, calibration: Calibration) -> np.ndarray:
        return np.arange(outputs.shape[1]) == outputs.argmax(1)[:, None]

    def decode(self, logits: np.ndarray, classes: np.ndarray) -> np.ndarray:
        return classes[logits.argmax(1)]

    def activate_tensor(self, logits: "Tensor", axis: int = -1) -> "Tensor":
        return logits.softmax(axis)

    def invert_activation(self, outputs: "Tensor") -> "Tensor":
        return outputs.clamp(MIN_PROBABILITY, 1 - MIN_PROBABILITY).log().float()

    def compute_losses(
        self, logits: "Tensor", y_true: "Tensor", smoothing: float = 0, axis: int = -1
    ) -> "Tensor":
        smoothed = (1 - smoothing) * y_true + smoothing / logits.shape[axis]
        return -(smoothed * logits.log_softmax(axis)).sum(axis)


class LabelSets(TargetType):
    name = "label_sets"
    is_exclusive = False
    metrics_class = LabelSetMetrics
    metric_names = ("map", "f1")

    def make_identity_calibration(self) -> Calibration:
        return Calibration(self, thresholds=[0.5])

    def _fit_calibration(self, logits: np.ndarray, y_true: np.ndarray) -> Calibration:
        # A class without positives or without negatives keeps uncalibrated probabilities.
        is_tested = y_true.any(0) & ~y_true.all(0)
        slope, offset = calibration.fit_platt_scaling(logits, y_true)
        slope = np.where(is_tested, slope, 1)
        offset = np.where(is_tested, offset, 0)
        thresholds = calibration.find_f1_thresholds(
            self.apply_activation(logits * slope + offset), y_true
        )
        thresholds = np.where(is_tested, thresholds, 0.5)
        return Calibration(self, slope.tolist(), offset.tolist(), thresholds.tolist())

    def fit_logit_scale(
        self, scores: np.ndarray, y_true: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return calibration.fit_platt_scaling(scores, y_true)

    def apply_activation(self, logits: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -logits.astype(np.float64)))

    def make_decisions(self, outputs: np.ndarray, calibration: Calibration) -> np.ndarray:
        return outputs >= np.array(calibration.thresholds)

    def decode(self, logits: np.ndarray, classes: np.ndarray) -> np.ndarray:
        return (logits > 0).astype(int)

    def activate_tensor(self, logits: "Tensor", axis: int = -1) -> "Tensor":
        return logits.sigmoid()

    def invert_activation(self, outputs: "Tensor") -> "Tensor":
        clamped = outputs.clamp(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
        return (clamped / (1 - clamped)).log().float()

    def compute_losses(
        self, logits: "Tensor", y_true: "Tensor", smoothing: float = 0, axis: int = -1
    ) -> "Tensor":
        return (logits.logaddexp(logits.new_zeros(())) - y_true * logits).mean(axis)


class Numbers(TargetType):
    name = "numbers"
    metrics_class = NumberMetrics
    metric_names = ("mae", "rank_correlation", "kappa")

    def list_classes(self, clips: Sequence[Clip]) -> list[str]:
        return ["value"]

    def encode_clips(self, clips: Sequence[Clip], classes: Sequence[str]) -> np.ndarray:
        values = [parse_number(";".join(clip.labels)) for clip in clips]
        for clip, value in zip(clips, values, strict=True):
            if not abs(value) < MAX_NUMBER:
                raise VidriftError(
                    f"{quote_text(clip.id)} has the label {quote_text(';'.join(clip.labels))}, but "
                    "`task='regression'` requires one number per clip. Correct it, or select the "
                    "column of numbers with `columns={'label': 'HEADING'}`."
                )
        return np.array(values, np.float32).reshape(-1, 1)

    def compute_strata(self, matrix: np.ndarray) -> np.ndarray:
        """The strata are the ranges between quantiles. Equal values share one."""
        values = matrix[:, 0]
        distinct, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
        if len(distinct) > NUMBER_STRATUM_COUNT:
            midranks = counts.cumsum() - counts / 2
            ranges = (NUMBER_STRATUM_COUNT * midranks / len(values)).astype(int)
            codes = np.unique(ranges, return_inverse=True)[1][codes]
        return np.eye(codes.max(initial=-1) + 1, dtype=np.float32)[codes]

    def name_strata(self, matrix: np.ndarray, classes: list[str]) -> list[str]:
        strata = (matrix[is_member > 0] for is_member in self.compute_strata(matrix).T)
        bounds = ((f"{values.min():g}", f"{values.max():g}") for values in strata)
        return [" to ".join(dict.fromkeys(pair)) for pair in bounds]

    def measure_scale(self, matrix: np.ndarray) -> tuple[float, float]:
        return float(matrix.mean(dtype=float)), float(matrix.std(dtype=float)) or 1.0

    def _fit_calibration(self, logits: np.ndarray, y_true: np.ndarray) -> Calibration:
        radius = calibration.find_conformal_radius((logits - y_true)[:, 0], INTERVAL_COVERAGE)
        return Calibration(self, radius=radius)

    def fit_logit_scale(
        self, scores: np.ndarray, y_true: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return np.ones(1), np.zeros(1)

    def apply_activation(self, logits: np.ndarray) -> np.ndarray:
        return logits.astype(np.float64)

    def make_decisions(self, outputs: np.ndarray, calibration: Calibration) -> np.ndarray:
        return outputs + np.array([-calibration.radius, calibration.radius])

    def decode(self, logits: np.ndarray, classes: np.ndarray) -> np.ndarray:
        return logits[:, 0].astype(np.float64)

    def activate_tensor(self, logits: "Tensor", axis: int = -1) -> "Tensor":
        return logits

    def invert_activation(self, outputs: "Tensor") -> "Tensor":
        return outputs.float()

    def compute_losses(
        self, logits: "Tensor", y_true: "Tensor", smoothing: float = 0, axis: int = -1
    ) -> "Tensor":
        return (logits - y_true).square().mean(axis)


CLASSES, LABEL_SETS, NUMBERS = Classes(), LabelSets(), Numbers()
TARGET_TYPES = {item.name: item for item in (CLASSES, LABEL_SETS, NUMBERS)}
TASKS = (CLASSIFICATION, SEGMENTATION, REGRESSION) = (
    "classification",
    "segmentation",
    "regression",
)


def get_target_type(multi_label: bool, task: str | None = None) -> TargetType:
    """Return the type of a task's targets, for labels of which a clip has one or any number."""
    if task == REGRESSION:
        return NUMBERS
    return LABEL_SETS if multi_label else CLASSES


def parse_number(label: object) -> float:
    """Return the number in a label such as "2", "2,5" or "40%", or NaN."""
    try:
        return float(str(label).replace(",", ".").replace("−", "-").removesuffix("%"))
    except ValueError:
        return math.nan
