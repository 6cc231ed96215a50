"""The base class of the heads that predict something for each clip."""

import copy
import math
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.validation import check_is_fitted

from vidrift.cache import Sequences, as_sequences
from vidrift.errors import VidriftError
from vidrift.heads import storage
from vidrift.heads.constraints import Constraints
from vidrift.heads.contract import BaseHead
from vidrift.heads.storage import State
from vidrift.model_selection.folds import Split
from vidrift.model_selection.target_types import CLASSES, CLASSIFICATION, REGRESSION
from vidrift.model_selection.targets import FoldResult, Targets, encode_targets


@dataclass(eq=False, repr=False, kw_only=True)
class Head(BaseHead):
    """A scikit-learn classifier or regressor of variable-length sequences.

    A subclass implements `_fit`, `_logits`, `_state`, `_restore` and, for ONNX export, `module`.
    Its settings are described in `BaseHead`.

    Args:
        task: "classification" or "regression": how `fit` reads `y`.

    Example:
        >>> vidrift.make_head("motion").fit(clips, labels).save("head.safetensors")
        >>> Head.load("head.safetensors").predict_proba(clips[:2]).shape
        (2, 4)
    """

    task: str = CLASSIFICATION

    constraints: ClassVar[Constraints] = {"task": (CLASSIFICATION, REGRESSION)}
    required_methods: ClassVar[tuple[str, ...]] = ("_fit", "_logits")

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit the head, and return it.

        Args:
            X: `cache.sequences()`, or a list of (steps, channels[, h, w]) arrays.
            y: One label or number per clip, or a (clips, classes) 0/1 matrix for multi-label data.
            groups: Each clip's group. Internal validation never splits a group.

        Raises:
            VidriftError: If a setting is invalid, or `y` does not match `X`.
        """
        if y is None:
            raise VidriftError("fit requires y to be passed, but the target y is None.")
        clips = as_sequences(X)
        classes, targets = encode_targets(y, groups, len(clips), self.task)
        self.fit_targets(clips, targets)
        self.classes_ = classes
        return self

    def fit_targets(self, clips: Sequences, targets: Targets) -> Self:
        """Like `fit`, for encoded labels. The classes are the column indices of the matrix."""
        self.check_settings()
        self.check_target_type(targets.type)
        self._set_schema(np.arange(targets.matrix.shape[1]), targets.type, clips.step_shape)
        self._fit(clips, targets)
        return self

    def fit_rows(self, clips: Sequences, targets: Targets, rows: np.ndarray) -> Self:
        return self.fit_targets(clips[rows], targets.take(rows))

    def predict_split(self, clips: Sequences, targets: Targets, split: Split) -> FoldResult:
        return FoldResult(self.compute_logits(clips[split[1]]), getattr(self, "loss_curve_", None))

    def compute_logits(self, X: Any) -> np.ndarray:
        """Return the (clips, classes) scores before the softmax or sigmoid. `X` is as in `fit`."""
        check_is_fitted(self)
        logits = self._logits(self._validate_clips(X))
        if not np.isfinite(logits).all():
            raise VidriftError(
                "The head's logits are not finite: its weights or the features are corrupt. Run "
                "`vidrift cache verify`, or train again."
            )
        return logits

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the logits, or for two exclusive classes the (clips,) log-odds of the second."""
        logits = self.compute_logits(X)
        is_binary = logits.shape[1] == 2 and self.target_type_ == CLASSES
        return logits[:, 1] - logits[:, 0] if is_binary else logits

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return (clips, classes) probabilities, in the order of `classes_`."""
        logits = self.compute_logits(X)
        return self.target_type_.apply_activation(logits)

    def predict(self, X: Any) -> np.ndarray:
        """Return each clip's class or number, or for label sets a (clips, classes) 0/1 matrix."""
        logits = self.compute_logits(X)
        return self.target_type_.decode(logits, self.classes_)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy, or for regression R², as scikit-learn's estimators do."""
        from sklearn.metrics import accuracy_score, r2_score  # slow, and `train` does not need it

        compute_score = r2_score if self.task == REGRESSION else accuracy_score
        return float(compute_score(y, self.predict(X), sample_weight=sample_weight))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        tags.target_tags.required = True
        if self.task == REGRESSION:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        else:
            tags.estimator_type, tags.classifier_tags = (
                "classifier",
                ClassifierTags(multi_label=True),
            )
        return tags

    def _check_restored_shapes(self) -> None:
        logits = self.compute_logits([np.zeros((1, *self.step_shape_), np.float32)])
        if logits.shape != (1, len(self.classes_)):
            raise ValueError(f"its logits do not have {len(self.classes_)} classes")

    def _validate_clips(self, X: Any) -> Sequences:
        clips = as_sequences(X)
        if clips.step_shape != self.step_shape_:
            raise VidriftError(
                f"X has {math.prod(clips.step_shape)} features, but {type(self).__name__} is "
                f"expecting {self.n_features_in_} features as input: steps of shape "
                f"{self.step_shape_}, not {clips.step_shape}. Use the same backbone and grid."
            )
        return clips

    def _fit(self, clips: Sequences, targets: Targets) -> None:
        """Fit to `targets.matrix`, (clips, classes) of 0 and 1, or (clips, 1) numbers."""
        raise NotImplementedError

    def _logits(self, clips: Sequences) -> np.ndarray:
        """Return (clips, classes) logits, or (clips, 1) numbers."""
        raise NotImplementedError


class NetworkHead(Head):
    """A head whose fitted state is one torch module."""

    network_: Any

    def module(self) -> torch.nn.Module:
        check_is_fitted(self)
        return copy.deepcopy(self.network_).cpu()

    def _state(self) -> State:
        return storage.serialize_module(self.network_)
