"""Adapters that make heads of users' torch modules and scikit-learn-style classifiers."""

import inspect
from functools import cache
from typing import Any

from torch import nn

from vidrift.errors import VidriftError
from vidrift.heads.adapters.estimator import EstimatorHead
from vidrift.heads.adapters.module import ModuleHead
from vidrift.heads.base import Head
from vidrift.heads.summary import SummaryHead
from vidrift.heads.trained import TrainedHead

__all__ = ["EstimatorHead", "ModuleHead", "resolve_head_class"]

REQUIRED_METHODS = {
    Head: ("_fit", "_logits", "_state", "_restore"),
    SummaryHead: ("make_summary",),
    TrainedHead: ("_layers",),
}


def resolve_head_class(cls: Any) -> type[Head]:
    """Return the `Head` subclass that implements `cls`, or raise VidriftError if none can."""
    if not inspect.isclass(cls):
        raise VidriftError(f"A head must be a class, not an instance of {type(cls).__name__}.")
    if not issubclass(cls, Head):
        return _make_adapter_class(cls)  # type: ignore[arg-type]
    for base, names in REQUIRED_METHODS.items():
        if missing := [name for name in names if getattr(cls, name, None) is vars(base)[name]]:
            raise VidriftError(f"The head {cls.__name__} must implement {', '.join(missing)}.")
    return cls


@cache
def _make_adapter_class(cls: type) -> type[Head]:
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


def _create_adapter(cls: type) -> Head:
    return resolve_head_class(cls)()
