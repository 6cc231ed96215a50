"""The base class of all heads: settings, label encoding, prediction and serialization."""

import copy
import inspect
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from vidrift.cache import Sequences, as_sequences
from vidrift.errors import VidriftError, check_choice, format_suggestion
from vidrift.files import PathLike, to_json_value
from vidrift.hardware import select_device
from vidrift.heads import storage
from vidrift.heads.constraints import Constraints, Integer
from vidrift.heads.registry import get_head_class, get_head_name
from vidrift.heads.storage import State
from vidrift.model_selection.calibration import to_probabilities
from vidrift.model_selection.folds import Split
from vidrift.model_selection.targets import FoldResult, Targets, encode_targets
from vidrift.recipe import Sampling


@dataclass(eq=False, repr=False, kw_only=True)
class Head(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier of variable-length sequences.

    A subclass implements `_fit`, `_logits`, `_state`, `_restore` and, for ONNX export, `module`.
    Its settings are dataclass fields or constructor parameters, and its `constraints` table, which
    extends those of its base classes, gives their valid values.

    Args:
        seed: Seeds all randomness in `fit`.
        device: "auto", "cpu", "cuda" or "cuda:N".

    Example:
        >>> vidrift.make_head("motion").fit(clips, labels).save("head.safetensors")
        >>> probabilities = Head.load("head.safetensors").predict_proba(new_clips)
    """

    seed: int = 0
    device: str = "auto"

    constraints: ClassVar[Constraints] = {"seed": Integer(0, 2**32 - 1)}
    adapted_class: ClassVar[Any] = None  # the user's class, if this head is an adapter

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """Create a head. Inherited settings that the constructor omits are set as attributes."""
        signature = inspect.signature(cls)
        arguments = {name: settings[name] for name in signature.parameters if name in settings}
        try:
            signature.bind(**arguments)
        except TypeError as error:
            raise VidriftError(f"{cls.__name__}: {error}. Give that setting a default.") from error
        head = cls(**arguments)
        names = head.get_params(deep=False)
        for name in settings.keys() - names.keys():
            raise VidriftError(
                f'The head {get_head_name(head)} has no setting "{name}".'
                f"{format_suggestion(name, names)} It has: {', '.join(names)}."
            )
        return head.set_params(**settings)

    @property
    def n_features_in_(self) -> int:
        """The number of values per step that the head was fitted on."""
        return math.prod(self.step_shape_)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the settings by name: constructor parameters and inherited dataclass fields."""
        inherited = {field.name: getattr(self, field.name) for field in fields(self) if field.init}
        return dict(sorted((inherited | super().get_params(deep)).items()))

    def setting(self, name: str) -> Any:
        """Return the value in effect for a setting."""
        return getattr(self, name)

    def check_settings(self) -> None:
        """Raise VidriftError if a setting violates its constraint."""
        tables = (vars(cls).get("constraints", {}) for cls in reversed(type(self).__mro__))
        constraints = {name: entry for table in tables for name, entry in table.items()}
        for name in filter(self.get_params(deep=False).__contains__, constraints):
            if callable(constraint := constraints[name]):
                constraint(name, self.setting(name))
            elif constraint is not None:
                check_choice(name, self.setting(name), constraint)
        select_device(self.device)

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit the head, and return it.

        Args:
            X: `cache.sequences()`, or a list of (steps, channels[, h, w]) arrays.
            y: One label per clip, or a (clips, classes) 0/1 matrix for multi-label data.
            groups: Each clip's group. Internal validation never splits a group.

        Raises:
            VidriftError: If a setting is invalid, or `y` is continuous or does not match `X`.
        """
        if y is None:
            raise VidriftError("fit requires y to be passed, but the target y is None.")
        clips = as_sequences(X)
        classes, targets = encode_targets(y, groups, len(clips))
        self.fit_targets(clips, targets)
        self.classes_ = classes
        return self

    def fit_targets(self, clips: Sequences, targets: Targets) -> Self:
        """Like `fit`, for encoded labels. The classes are the column indices of the matrix."""
        self.check_settings()
        self.classes_ = np.arange(targets.matrix.shape[1])
        self.multi_label_, self.step_shape_ = targets.multi_label, clips.step_shape
        self._fit(clips, targets)
        return self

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
        return (
            logits[:, 1] - logits[:, 0]
            if logits.shape[1] == 2 and not self.multi_label_
            else logits
        )

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return (clips, classes) probabilities, in the order of `classes_`."""
        return to_probabilities(self.compute_logits(X), self.multi_label_)

    def predict(self, X: Any) -> np.ndarray:
        """Return each clip's class, or for multi-label data a (clips, classes) 0/1 matrix."""
        logits = self.compute_logits(X)
        return (logits > 0).astype(int) if self.multi_label_ else self.classes_[logits.argmax(1)]

    def cross_validate(
        self, clips: Sequences, targets: Targets, splits: Sequence[Split]
    ) -> Iterator[FoldResult]:
        """For each split, yield the test logits of a clone fitted on its training clips."""
        return (self._evaluate_split(clips, targets, split) for split in splits)

    def shares_work_across_folds(self, clips: Sequences) -> bool:
        """Return whether one `cross_validate` call on all splits is faster than one call each."""
        return type(self).cross_validate is not Head.cross_validate

    def _evaluate_split(self, clips: Sequences, targets: Targets, split: Split) -> FoldResult:
        train, test = split
        head = clone(self).fit_targets(clips[train], targets.take(train))
        return FoldResult(head.compute_logits(clips[test]), getattr(head, "loss_curve_", None))

    def get_sampling_warning(self, sampling: Sampling) -> str | None:
        """Return a warning if this head reproduces a paper that sampled its frames differently."""
        return None

    def module(self) -> torch.nn.Module:
        """Return the fitted head on the CPU: (batch, time, *step_shape), lengths -> logits."""
        raise VidriftError(
            f"The head {get_head_name(self)} has no torch module, which ONNX export and cost "
            "measurement need. Write it as a torch.nn.Module, or as a Head with a module() method."
        )

    def save(self, path: PathLike) -> None:
        """Write the fitted head to `path` as one safetensors file, which `Head.load` reads."""
        check_is_fitted(self)
        storage.write_state(Path(path), serialize_head(self))

    @staticmethod
    def load(path: PathLike, device: str = "auto") -> "Head":
        """Read a saved head. No module that the file names is imported.

        Args:
            path: A file that `save` wrote.
            device: The device to predict on.

        Raises:
            VidriftError: If the file is corrupt, or its head is not registered.
        """
        select_device(device)
        with storage.translate_load_errors(path := Path(path)):
            state, is_verified = storage.read_state(path)
            name = storage.read_description(state)["head"]
        get_head_class(name)  # an unregistered head is not a corrupt file
        with storage.translate_load_errors(path):
            head = deserialize_head(state, device)
            if not is_verified:  # validate the shapes by one prediction
                logits = head.compute_logits([np.zeros((1, *head.step_shape_), np.float32)])
                if logits.shape != (1, len(head.classes_)):
                    raise ValueError(f"its logits do not have {len(head.classes_)} classes")
        return head

    def __sklearn_clone__(self) -> Self:
        settings = self.get_params(deep=False)
        if settings.keys() <= inspect.signature(type(self)).parameters.keys():
            return super().__sklearn_clone__()
        return self.from_settings(clone(settings, safe=False))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.classifier_tags.multi_label = True
        return tags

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
        """Fit to `targets.matrix`, a (clips, classes) 0/1 matrix."""
        raise NotImplementedError

    def _logits(self, clips: Sequences) -> np.ndarray:
        """Return (clips, classes) logits."""
        raise NotImplementedError

    def _state(self) -> State:
        """Return the fitted parameters as numeric arrays, by stored key."""
        raise NotImplementedError

    def _restore(self, state: State) -> None:
        """Invert `_state`. The settings, `classes_`, `multi_label_` and `step_shape_` are set."""
        raise NotImplementedError


class NetworkHead(Head):
    """A head whose fitted state is one torch module."""

    network_: Any

    def module(self) -> torch.nn.Module:
        check_is_fitted(self)
        return copy.deepcopy(self.network_).cpu()

    def _state(self) -> State:
        return storage.serialize_module(self.network_)


def serialize_head(head: Head) -> State:
    description = {
        "head": get_head_name(head),
        "settings": _select_json_settings(head),
        "classes": head.classes_,
        "multi_label": head.multi_label_,
        "step_shape": head.step_shape_,
    }
    return {**head._state(), "description": storage.encode_json(to_json_value(description))}


def deserialize_head(state: State, device: str) -> Head:
    description = storage.read_description(state)
    del state["description"]
    head_class, settings = get_head_class(description["head"]), description["settings"]
    for name, parameter in inspect.signature(head_class).parameters.items():
        if isinstance(parameter.default, tuple) and isinstance(settings.get(name), list):
            settings[name] = tuple(settings[name])  # JSON has no tuples
    head = head_class.from_settings(settings | {"device": device})
    head.check_settings()
    head.classes_, head.multi_label_ = np.array(description["classes"]), description["multi_label"]
    head.step_shape_ = tuple(description["step_shape"])
    head._restore(state)
    return head


def is_json_setting(value: object) -> bool:
    """Return whether a setting's value can be stored as JSON."""
    if isinstance(value, list | tuple | dict):
        return all(map(is_json_setting, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str | int | float | Path | np.generic | np.ndarray | None)


def _select_json_settings(head: Head) -> dict[str, Any]:
    """Return the settings to store. Loading restores any other object from its default."""
    settings, parameters = head.get_params(deep=False), inspect.signature(type(head)).parameters
    for name in [name for name, value in settings.items() if not is_json_setting(value)]:
        value = settings.pop(name)
        if name not in parameters or repr(value) != repr(parameters[name].default):
            raise VidriftError(
                f"The setting {name}={value!r} cannot be saved without pickle. Make it the "
                f"default of {type(head).__name__}, or select it by a string or a number."
            )
    return settings
