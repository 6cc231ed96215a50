"""The base class of the heads that label every step of a recording."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import clone

from vidrift.cache import Sequences
from vidrift.datasets import BACKGROUND
from vidrift.errors import VidriftError, check_number
from vidrift.heads import BaseHead
from vidrift.model_selection.folds import Split
from vidrift.model_selection.target_types import (
    CLASSES,
    LABEL_SETS,
    Calibration,
    TargetType,
    get_target_type,
)
from vidrift.model_selection.targets import FoldResult, Targets
from vidrift.segmentation.sections import SectionLabels, StepArray, StepSplit, make_inner_splits
from vidrift.segmentation.step_targets import as_step_targets
from vidrift.segmentation.timeline import Interval, make_intervals

MAX_STREAM_STEPS = 256

RecordingSpan = tuple[StepArray, int, int]  # a recording, and the start and stop of some steps


class StepPrediction(NamedTuple):
    """A head's output for consecutive steps.

    Attributes:
        probabilities: (steps, classes), calibrated.
        labels: The (steps, classes) mask of the decoded labels.
        classes: The class names.

    Example:
        >>> labels = np.eye(2, dtype=bool)[[0, 0, 1]]
        >>> prediction = StepPrediction(1.0 * labels, labels, ["background", "dig"])
        >>> prediction.to_intervals(np.arange(4) / 5)[1]
        Interval(start=0.4, end=0.6, label='dig', probability=1.0)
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


def make_fold_result(predictions: Sequence[StepPrediction]) -> FoldResult:
    probabilities = np.concatenate([item.probabilities for item in predictions], dtype=np.float32)
    decoded = np.concatenate([item.labels for item in predictions])
    return FoldResult(np.log(probabilities.clip(1e-30)), decoded=decoded)


@dataclass(eq=False, repr=False, kw_only=True)
class StepHead(BaseHead):
    """A head that labels every step. Its settings are described in `BaseHead`.

    A subclass implements `_fit`, `_logits`, `_state`, `_restore` and, for ONNX export, `module`.
    Each step then gets its most probable labels. To decode otherwise, override `_predict_spans`.
    """

    target_types: ClassVar[tuple[TargetType, ...]] = (CLASSES, LABEL_SETS)
    is_per_step: ClassVar[bool] = True
    required_methods: ClassVar[tuple[str, ...]] = ("_fit", "_logits")

    def fit(
        self,
        recordings: Sequence[StepArray],
        labels: Sequence[np.ndarray],
        masks: Sequence[np.ndarray] | None = None,
        *,
        classes: Sequence[str],
        splits: Sequence[StepSplit] | None = None,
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

        Returns:
            The head.

        Raises:
            VidriftError: If the shapes disagree, or no step is labelled as an event.
        """
        if masks is None:
            masks = [np.ones(len(values), bool) for values in labels]
        target_type = get_target_type(any(np.ndim(values) == 2 for values in labels))
        matrices = _encode_labels(recordings, labels, masks, list(classes), target_type)
        if splits is None:
            splits = make_inner_splits(matrices, masks, self.seed)
        sections = SectionLabels(matrices, masks, splits)
        return self._fit_sections(recordings, sections, classes, target_type)

    def fit_rows(self, clips: Sequences, targets: Targets, rows: np.ndarray) -> Self:
        """`clips` are the full recordings. No step outside the clips `rows` is read."""
        targets = as_step_targets(targets)
        recordings, labels = targets.select_sections(clips, rows, self.seed)
        return self._fit_sections(recordings, labels, targets.steps.classes, targets.type)

    def predict_split(self, clips: Sequences, targets: Targets, split: Split) -> FoldResult:
        """Any step that is not in a training clip serves as context."""
        spans, masks = as_step_targets(targets).select_test_spans(clips, split)
        return make_fold_result([
            StepPrediction(prediction.probabilities[mask], prediction.labels[mask], self.classes_)
            for prediction, mask in zip(self.predict_all(spans), masks, strict=True)
        ])  # fmt: skip

    def _evaluate_split(self, clips: Sequences, targets: Targets, split: Split) -> FoldResult:
        head = clone(self).fit_rows(clips, targets, split[0])
        return head.predict_split(clips, targets, split)._replace(fitted_head=head)

    def predict(
        self, recording: StepArray, start: int = 0, stop: int | None = None
    ) -> StepPrediction:
        """Label the steps from `start` to `stop`.

        Args:
            recording: A whole recording, as in `fit`.
            start: The index of the first step.
            stop: The index after the last step. The default is the recording's length.

        Returns:
            The probabilities and the decoded labels of those steps.
        """
        return self.predict_all([(recording, start, len(recording) if stop is None else stop)])[0]

    def predict_all(self, spans: Sequence[RecordingSpan]) -> list[StepPrediction]:
        """Return `predict(recording, start, stop)` for each item."""
        for recording, start, stop in spans:
            check_number("`stop`", stop, 1, len(recording), integer=True)
            check_number("`start`", start, 0, stop - 1, integer=True)
            if (shape := recording[:1].shape[1:]) != self.step_shape_:
                raise VidriftError(f"The steps have shape {shape}, not {self.step_shape_}.")
        return self._predict_spans(spans)

    def open_stream(self) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function from a stream's next step to its (classes,) probabilities."""
        history: deque[np.ndarray] = deque(maxlen=MAX_STREAM_STEPS)

        def classify_step(feature: np.ndarray) -> np.ndarray:
            history.append(feature)
            return self.predict(np.stack(history), len(history) - 1).probabilities[0]

        return classify_step

    def get_calibration(self) -> Calibration:
        return self.calibration_

    @property
    def is_event(self) -> np.ndarray:
        return np.array(self.classes_) != BACKGROUND

    def _set_schema(
        self, classes: Sequence[str], target_type: TargetType, step_shape: Sequence[int]
    ) -> None:
        super()._set_schema(list(map(str, classes)), target_type, step_shape)
        self.calibration_ = target_type.make_identity_calibration()

    def _fit_sections(
        self,
        recordings: Sequence[StepArray],
        labels: SectionLabels,
        classes: Sequence[str],
        target_type: TargetType,
    ) -> Self:
        self.check_settings()
        self.check_target_type(target_type)
        step_shape = next(item[:1] for item in recordings if len(item)).shape[1:]
        self._set_schema(classes, target_type, step_shape)
        if not any(matrix[:, self.is_event].any() for matrix in labels.matrices):
            raise VidriftError(f'No step has a label other than "{BACKGROUND}". Label some events.')
        self._fit(recordings, labels)
        return self

    def _predict_spans(self, spans: Sequence[RecordingSpan]) -> list[StepPrediction]:
        predictions = []
        for recording, start, stop in spans:
            logits = np.asarray(self._logits(recording))
            if logits.shape != (expected := (len(recording), len(self.classes_))):
                raise VidriftError(
                    f"{type(self).__name__}._logits must return (steps, classes) = {expected}, "
                    f"not {logits.shape}."
                )
            probabilities = self.calibration_.compute_outputs(logits[start:stop])
            labels = self.calibration_.make_decisions(probabilities)
            predictions.append(StepPrediction(probabilities, labels, self.classes_))
        return predictions

    def _fit(self, recordings: Sequence[StepArray], labels: SectionLabels) -> None:
        """Fit to the labelled steps. `recording[:]` or `recording[indices]` reads its features."""
        raise NotImplementedError

    def _logits(self, recording: StepArray) -> np.ndarray:
        """Return (steps, classes) logits."""
        raise NotImplementedError


def _encode_labels(
    recordings: Sequence[StepArray],
    labels: Sequence[np.ndarray],
    masks: Sequence[np.ndarray],
    classes: list[str],
    target_type: TargetType,
) -> list[np.ndarray]:
    """Return (steps, classes) masks, which are False at unlabelled steps."""
    class_count, is_exclusive, matrices = len(classes), target_type.is_exclusive, []
    if class_count < (2 if is_exclusive else 1):
        raise VidriftError(f'`classes` is {classes}. Add a class, or "{BACKGROUND}".')
    if not 0 < len(recordings) == len(labels) == len(masks):
        raise VidriftError("`recordings`, `labels` and `masks` must have one positive length.")
    for index, (values, mask) in enumerate(zip(map(np.asarray, labels), masks, strict=True)):
        shape = (len(recordings[index]), class_count)[: 1 if is_exclusive else 2]
        if values.shape != shape or mask.shape != shape[:1] or mask.dtype != bool:
            raise VidriftError(
                f"labels[{index}] must have shape {shape}, and masks[{index}] must be boolean "
                f"with shape {shape[:1]}. Their shapes are {values.shape} and {mask.shape}."
            )
        matrix = values[:, None] == np.arange(class_count) if is_exclusive else values > 0
        if is_exclusive and not matrix[mask].any(1).all():
            raise VidriftError(f"labels[{index}] must contain indices below {class_count}.")
        matrices.append(matrix & mask[:, None])
    return matrices
