"""The contract of every head, of clips or of steps: settings, cross-validation and storage."""

import inspect
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from vidrift.cache import Sequences
from vidrift.errors import VidriftError, check_choice, format_suggestion
from vidrift.files import PathLike, to_json_value
from vidrift.hardware import select_device
from vidrift.heads import storage
from vidrift.heads.constraints import Constraints, Integer
from vidrift.heads.registry import get_head_class, get_head_name
from vidrift.heads.storage import State
from vidrift.model_selection.folds import Split
from vidrift.model_selection.target_types import LABEL_SETS, TARGET_TYPES, Calibration, TargetType
from vidrift.model_selection.targets import FoldResult, Targets
from vidrift.recipe import Sampling


@dataclass(eq=False, repr=False, kw_only=True)
class BaseHead(BaseEstimator):
    """What `train`, a sweep and a run require of a head. Subclass `Head` or `StepHead`.

    Settings are dataclass fields or constructor parameters. The `constraints` table, which extends
    those of the base classes, gives their valid values.

    Args:
        seed: Seeds all randomness in `fit`.
        device: "auto", "cpu", "cuda" or "cuda:N".
    """

    seed: int = 0
    device: str = "auto"

    constraints: ClassVar[Constraints] = {"seed": Integer(0, 2**32 - 1)}
    target_types: ClassVar[tuple[TargetType, ...]] = tuple(TARGET_TYPES.values())
    is_per_step: ClassVar[bool] = False
    required_methods: ClassVar[tuple[str, ...]] = ("_state", "_restore")  # of a user's subclass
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

    @property
    def multi_label_(self) -> bool:
        """Whether the head was fitted to sets of labels."""
        return self.target_type_ == LABEL_SETS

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

    def check_target_type(self, target_type: TargetType) -> None:
        if target_type not in self.target_types:
            raise VidriftError(
                f"The head {get_head_name(self)} cannot predict {target_type.name}. Choose another "
                "`head`, or another `task`."
            )

    def fit_rows(self, clips: Sequences, targets: Targets, rows: np.ndarray) -> Self:
        """Fit to the clips of `targets` with the indices `rows`, and return the head."""
        raise NotImplementedError

    def predict_split(self, clips: Sequences, targets: Targets, split: Split) -> FoldResult:
        """Return the outputs for the split's test clips. No label of theirs is read."""
        raise NotImplementedError

    def cross_validate(
        self, clips: Sequences, targets: Targets, splits: Sequence[Split]
    ) -> Iterator[FoldResult]:
        """For each split, yield the test outputs of a clone fitted on its training clips."""
        return (self._evaluate_split(clips, targets, split) for split in splits)

    def shares_work_across_folds(self, clips: Sequences) -> bool:
        """Return whether one `cross_validate` call on all splits is faster than one call each."""
        return type(self).cross_validate is not BaseHead.cross_validate

    def _evaluate_split(self, clips: Sequences, targets: Targets, split: Split) -> FoldResult:
        return clone(self).fit_rows(clips, targets, split[0]).predict_split(clips, targets, split)

    def get_calibration(self) -> Calibration | None:
        """Return the calibration of `module`'s logits, if the head fitted one itself."""
        return None

    def get_inner_head(self) -> "BaseHead":
        """Return the head that the user named: this one, or the clip head that it slides."""
        return self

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
    def load(path: PathLike, device: str = "auto") -> "BaseHead":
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
            description = storage.read_description(state)
        get_head_class(
            description["head"], description["per_step"]
        )  # an unregistered head is not a corrupt file
        with storage.translate_load_errors(path):
            head = deserialize_head(state, device)
            if not is_verified:
                head._check_restored_shapes()
        return head

    def __sklearn_clone__(self) -> Self:
        settings = self.get_params(deep=False)
        if settings.keys() <= inspect.signature(type(self)).parameters.keys():
            return super().__sklearn_clone__()
        return self.from_settings(clone(settings, safe=False))

    def _set_schema(self, classes: Any, target_type: TargetType, step_shape: Sequence[int]) -> None:
        """Record what the head predicts, and from steps of which shape."""
        self.classes_ = classes
        self.target_type_ = target_type
        self.step_shape_ = tuple(step_shape)

    def _get_stored_settings(self) -> dict[str, Any]:
        return self.get_params(deep=False)

    def _check_restored_shapes(self) -> None:
        """Raise ValueError if the arrays of a file without a checksum do not fit together."""
        raise ValueError("it has no checksum")

    def _state(self) -> State:
        """Return the fitted parameters as numeric arrays, by stored key."""
        raise NotImplementedError

    def _restore(self, state: State) -> None:
        """Invert `_state`. The settings, `classes_`, `target_type_` and `step_shape_` are set."""
        raise NotImplementedError


def serialize_head(head: BaseHead) -> State:
    description = {
        "head": get_head_name(head),
        "settings": _select_json_settings(head),
        "classes": head.classes_,
        "target": head.target_type_.name,
        "per_step": head.is_per_step,
        "step_shape": head.step_shape_,
    }
    return {**head._state(), "description": storage.encode_json(to_json_value(description))}


def deserialize_head(state: State, device: str) -> BaseHead:
    description = storage.read_description(state)
    del state["description"]
    head_class = get_head_class(description["head"], description["per_step"])
    settings = description["settings"]
    for name, parameter in inspect.signature(head_class).parameters.items():
        if isinstance(parameter.default, tuple) and isinstance(settings.get(name), list):
            settings[name] = tuple(settings[name])  # JSON has no tuples
    head = head_class.from_settings(settings | {"device": device})
    head.check_settings()
    target_type = TARGET_TYPES[description["target"]]
    head._set_schema(np.array(description["classes"]), target_type, description["step_shape"])
    head._restore(state)
    return head


def is_json_setting(value: object) -> bool:
    """Return whether a setting's value can be stored as JSON."""
    if isinstance(value, list | tuple | dict):
        return all(map(is_json_setting, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str | int | float | Path | np.generic | np.ndarray | None)


def _select_json_settings(head: BaseHead) -> dict[str, Any]:
    """Return the settings to store. Loading restores any other object from its default."""
    settings = head._get_stored_settings()
    parameters = inspect.signature(type(head)).parameters
    for name in [name for name, value in settings.items() if not is_json_setting(value)]:
        value = settings.pop(name)
        if name not in parameters or repr(value) != repr(parameters[name].default):
            raise VidriftError(
                f"The setting {name}={value!r} cannot be saved without pickle. Make it the "
                f"default of {type(head).__name__}, or select it by a string or a number."
            )
    return settings
