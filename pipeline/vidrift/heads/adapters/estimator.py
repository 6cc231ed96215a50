"""A user's scikit-learn-style classifier as a head, saved without pickle."""

import json
from functools import cache
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.utils.discovery import all_estimators
from sklearn.utils.validation import has_fit_parameter

from vidrift.cache import Sequences
from vidrift.errors import VidriftError
from vidrift.heads.adapters.settings import list_parameters, make_adapter_class
from vidrift.heads.base import Head
from vidrift.heads.storage import State, encode_json
from vidrift.model_selection.target_types import CLASSES, NUMBERS
from vidrift.model_selection.targets import Targets


class EstimatorHead(Head):
    """The head that `register_head` makes of a scikit-learn-style classifier class.

    Its `fit(X, y)` receives a list of float32 (steps, channels[, h, w]) arrays and class indices,
    numbers or a 0/1 matrix of labels, and `groups` if it has that parameter. Scores come from
    `predict_proba`, `decision_function` or `predict`, in that order of preference. A
    `random_state` of None is replaced by the head's `seed`.

    The attributes that `fit` sets must be numbers, strings, NumPy arrays, scikit-learn's own
    estimators with such attributes (linear models, SVMs, scalers, pipelines, but not trees), or
    lists, tuples and dictionaries of these. The head cannot be exported to ONNX.

    Example:
        >>> head = vidrift.make_head("my_heads:MeanLogistic", alpha=0.1)  # doctest: +SKIP
    """

    adapted_settings: ClassVar[tuple[str, ...]]

    @classmethod
    def make_subclass(cls, estimator_class: Any) -> type["EstimatorHead"]:
        name = estimator_class.__name__
        if estimator_class.__module__.startswith("sklearn."):
            raise VidriftError(
                f"{name} classifies vectors, but a head receives a list of (steps, channels) "
                f"arrays. Write a class whose fit and predict pool each array and call {name}."
            )
        if not {"predict_proba", "decision_function", "predict"} & set(dir(estimator_class)):
            raise VidriftError(f"The head {name} must implement predict_proba or predict.")
        parameters = list_parameters(estimator_class.__init__)
        return make_adapter_class(cls, estimator_class, parameters, {})

    def _make_estimator(self) -> Any:
        settings = {name: getattr(self, name) for name in self.adapted_settings}
        if settings.get("random_state", 0) is None:
            settings["random_state"] = self.seed
        return self.adapted_class(**settings)

    def _fit(self, clips: Sequences, targets: Targets) -> None:
        y, self.columns_ = targets.type.decode(targets.matrix, self.classes_), self.classes_
        if targets.type == CLASSES:  # a class that a split lacks has no column in the scores
            self.columns_, y = np.unique(y, return_inverse=True)
        self.estimator_ = self._make_estimator()
        groups = {"groups": targets.groups} if has_fit_parameter(self.estimator_, "groups") else {}
        self.estimator_.fit(list(clips), y, **groups)
        self._state()  # an estimator that cannot be saved fails on the first fold, not the last

    def _logits(self, clips: Sequences) -> np.ndarray:
        arrays, estimator, column_count = list(clips), self.estimator_, len(self.columns_)
        if self.target_type_ == NUMBERS:
            scores = np.reshape(estimator.predict(arrays), (-1, 1))
        elif hasattr(estimator, "predict_proba"):
            scores = estimator.predict_proba(arrays)
            if isinstance(scores, list) and np.ndim(scores[0]) == 2:  # one array per label
                scores = np.stack([label_scores[:, -1] for label_scores in scores], 1)
            scores = self.target_type_.invert_activation(torch.tensor(np.asarray(scores))).numpy()
        elif hasattr(estimator, "decision_function"):
            scores = np.asarray(estimator.decision_function(arrays))
            scores = np.stack([-scores, scores], 1) / 2 if scores.ndim == 1 else scores
        else:
            labels = np.asarray(estimator.predict(arrays))
            scores = 2.0 * (labels if labels.ndim == 2 else np.eye(column_count)[labels]) - 1
        if scores.shape != (len(clips), column_count):
            raise VidriftError(
                f"{type(estimator).__name__} must return scores of shape (clips, classes) = "
                f"{(len(clips), column_count)}, not {scores.shape}."
            )
        logits = np.repeat(scores.min(1, keepdims=True) - 1, len(self.classes_), 1)
        logits[:, self.columns_] = scores
        return logits.astype(np.float32)

    def _state(self) -> State:
        arrays: State = {"columns": self.columns_}
        initial, name = vars(self._make_estimator()), type(self.estimator_).__name__
        attributes = {
            key: _encode_value(value, f"{name}.{key}", arrays)
            for key, value in vars(self.estimator_).items()
            if key not in initial or value is not initial[key]
        }
        return arrays | {"attributes": encode_json(attributes)}

    def _restore(self, state: State) -> None:
        self.estimator_, self.columns_ = self._make_estimator(), state["columns"]
        for key, encoded in json.loads(state["attributes"].tobytes()).items():
            vars(self.estimator_)[key] = _decode_value(encoded, state)


@cache
def _list_sklearn_classes() -> dict[str, type]:
    """Return the only classes that a file can name."""
    return dict(all_estimators())


def _encode_value(value: Any, path: str, arrays: State) -> Any:
    """Return `value` as JSON, and add its numeric arrays to `arrays`. `path` locates errors."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        arrays[key := f"arrays.{len(arrays)}"] = np.asarray(value)
        return {"array": key}
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind == "U":
        return {"strings": value.tolist()}
    if type(value) in (list, tuple):
        return {type(value).__name__: [_encode_value(item, path, arrays) for item in value]}
    if type(value) is dict:
        return {"dict": [_encode_value(item, path, arrays) for item in value.items()]}
    if _list_sklearn_classes().get(name := type(value).__name__) is type(value):
        attributes = {k: _encode_value(v, f"{path}.{k}", arrays) for k, v in vars(value).items()}
        return {"estimator": name, "attributes": attributes}
    raise VidriftError(
        f"{path} contains a {name}, which cannot be saved without pickle, and vidrift never loads "
        "a pickle. Keep the fitted state in NumPy arrays, numbers and strings, or subclass "
        "vidrift.heads.Head and implement _state and _restore."
    )


def _decode_value(encoded: Any, arrays: State) -> Any:
    match encoded:
        case {"array": key}:
            return arrays[key][()]  # a scalar if it has no axes
        case {"strings": strings}:
            return np.array(strings, str)
        case {"list": items}:
            return [_decode_value(item, arrays) for item in items]
        case {"tuple": items}:
            return tuple(_decode_value(item, arrays) for item in items)
        case {"dict": items}:
            return dict(_decode_value(item, arrays) for item in items)
        case {"estimator": name, "attributes": attributes}:
            estimator: Any = object.__new__(_list_sklearn_classes()[name])
            vars(estimator).update({k: _decode_value(v, arrays) for k, v in attributes.items()})
            return estimator
    return encoded
