"""Exposes the constructor parameters of a user's class as the settings of an adapter."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import field, make_dataclass
from typing import Any

from vidrift.errors import VidriftError
from vidrift.heads.base import Head
from vidrift.heads.constraints import Constraints
from vidrift.heads.contract import is_json_setting

# These keep their defaults: vidrift sets the device and the task, and `name` identifies the head.
RESERVED_NAMES = ("device", "name", "task")


def list_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Return a method's parameters, without `self`, `*args` and `**kwargs`."""
    parameters = list(inspect.signature(function).parameters.values())[1:]
    return [item for item in parameters if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD)]


def is_required(parameter: inspect.Parameter) -> bool:
    return parameter.default is parameter.empty


def make_adapter_class(
    base: type[Head],
    cls: type,
    parameters: Iterable[inspect.Parameter],
    attributes: dict[str, Any],
    free_names: tuple[str, ...] = (),
) -> Any:
    """Return a subclass of `base` that adapts `cls`, with a setting for each of `parameters`.

    A parameter whose default is not JSON, such as a function, keeps that default and is not a
    setting. `free_names` are attributes of `base` that a setting may replace.
    """
    fields: list[tuple[str, Any, Any]] = []
    constraints: Constraints = {}
    for parameter in parameters:
        name, default = parameter.name, parameter.default
        if not is_required(parameter) and (name in RESERVED_NAMES or not is_json_setting(default)):
            continue
        if name in RESERVED_NAMES or (hasattr(base, name) and name not in ("seed", *free_names)):
            raise VidriftError(
                f'The parameter "{name}" of {cls.__name__} has the name of one of vidrift\'s own '
                "settings or methods. Rename it."
            )
        if name == "seed":
            default = 0
        elif is_required(parameter):
            default, constraints[name] = None, _check_given
        else:
            constraints[name] = None
        if isinstance(default, list | dict):
            fields.append((name, Any, field(default_factory=default.copy)))
        else:
            fields.append((name, Any, field(default=default)))
    namespace = {
        **attributes,
        "adapted_class": cls,
        "adapted_settings": tuple(name for name, *_ in fields),
        "constraints": attributes.get("constraints", {}) | constraints,
    }
    options: Any = {"eq": False, "repr": False, "kw_only": True}
    return make_dataclass(cls.__name__, fields, bases=(base,), namespace=namespace, **options)


def _check_given(name: str, value: object) -> None:
    if value is None:
        raise VidriftError(
            f'The head\'s constructor has no default for "{name}". Set it, or give it a default.'
        )
