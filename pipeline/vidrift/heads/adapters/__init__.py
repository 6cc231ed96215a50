"""Adapters that make heads of users' torch modules and scikit-learn-style classifiers."""

import inspect
from functools import cache
from typing import Any

from torch import nn

from vidrift.errors import VidriftError
from vidrift.heads.adapters.estimator import EstimatorHead
from vidrift.heads.adapters.module import ModuleHead
from vidrift.heads.contract import BaseHead

__all__ = ["EstimatorHead", "ModuleHead", "resolve_head_class"]


def resolve_head_class(cls: Any) -> type[BaseHead]:
    """Return the `BaseHead` subclass that implements `cls`, or raise VidriftError if none can."""
    if not inspect.isclass(cls):
        raise VidriftError(f"A head must be a class, not an instance of {type(cls).__name__}.")
    if not issubclass(cls, BaseHead):
        return _make_adapter_class(cls)  # type: ignore[arg-type]
    missing = [
        name
        for base in cls.__mro__
        for name in vars(base).get("required_methods", ())
        if getattr(cls, name) is vars(base)[name]
    ]
    if missing:
        raise VidriftError(f"The head {cls.__name__} must implement {', '.join(missing)}.")
    return cls


@cache
def _make_adapter_class(cls: type) -> type[BaseHead]:
    adapter_class: Any
    if issubclass(cls, nn.Module):
        adapter_class = ModuleHead.make_subclass(cls)
    elif hasattr(cls, "fit"):
        adapter_class = EstimatorHead.make_subclass(cls)
    else:
        raise VidriftError(
            f"{cls.__name__} cannot be a head. Subclass torch.nn.Module or vidrift.heads.Head, or "
            "implement fit and predict_proba as in scikit-learn."
        )
    # pickle cannot find a generated class by name, so an instance is rebuilt from the user's class.
    adapter_class.__reduce__ = lambda head: (_create_adapter, (cls,), vars(head))
    return adapter_class


def _create_adapter(cls: type) -> BaseHead:
    return resolve_head_class(cls)()
