"""Expands heads and swept settings into the candidates that are compared."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from vidrift.errors import VidriftError, format_suggestion
from vidrift.heads import HEADS, Head, get_head_name, make_head

MAX_CANDIDATES = 1000
STEP_ONLY_HEADS = ("reservoir", "ms-tcn")

HeadLike = str | Head | dict[str, Any]  # a dict is the result of `serialize_head`


class Candidate(NamedTuple):
    label: str
    head: Any  # a Head, or for segmentation a StepHead
    feature_index: int = 0  # of the feature set that it is fitted on


def get_candidate_name(head: Any) -> str:
    return get_head_name(head) if isinstance(head, Head) else head.name


def serialize_head(head: Any) -> str | dict[str, Any]:
    """Return a head as a run's options store it: an instance as its name and settings."""
    if isinstance(head, str | dict):
        return head
    return {**head.get_params(deep=False), "name": get_candidate_name(head)}


def make_candidates(
    heads: Sequence[Any],
    settings: Mapping[str, Any],
    seed: int,
    device: str,
    per_step: bool = False,
) -> list[Candidate]:
    """Apply a setting to every head that has it, or `HEAD.KEY` to one. A list is swept."""
    candidates: dict[str, Candidate] = {}
    valid_keys: set[str] = set()
    for base in (_resolve_head(head, seed, device, per_step) for head in heads):
        name, defaults = get_candidate_name(base), base.get_params(deep=False)
        valid_keys |= {*defaults, *(f"{name}.{key}" for key in defaults)}
        grid = {key: settings[key] for key in settings if key in defaults}
        grid |= {key: settings[f"{name}.{key}"] for key in defaults if f"{name}.{key}" in settings}
        for key, value in grid.items():
            if isinstance(defaults[key], tuple | list) and np.ndim(value) == 1:
                grid[key] = tuple(value)  # JSON turns a tuple into a list, which is not a sweep
        axes = [value if isinstance(value, list) else [value] for value in grid.values()]
        for values in itertools.islice(itertools.product(*axes), MAX_CANDIDATES + 1):
            params = dict(zip(grid, values, strict=True))
            head = clone(base).set_params(**params)
            head.check_settings()
            swept = (f"{key}={params[key]}" for key in params if isinstance(grid[key], list))
            label = " ".join([name, *swept])
            if label in candidates and candidates[label].head.get_params() != head.get_params():
                label += f" #{len(candidates) + 1}"
            candidates[label] = Candidate(label, head)
    for key in settings.keys() - valid_keys:
        names = ", ".join(sorted(name for name in valid_keys if "." not in name)) or "none"
        raise VidriftError(
            f'No selected head has the setting "{key}".{format_suggestion(key, valid_keys)} '
            f"Their settings: {names}."
        )
    if not 0 < len(candidates) <= MAX_CANDIDATES:
        raise VidriftError(f"`head` and `settings` must give 1 to {MAX_CANDIDATES:,} combinations.")
    return list(candidates.values())


def _resolve_head(head: Any, seed: int, device: str, per_step: bool) -> Any:
    """Instantiate a name or a serialized head, with `seed` and `device` if it accepts them."""
    factory = make_head
    if per_step:
        from vidrift.segmentation.heads import StepHead, make_step_head

        if isinstance(head, StepHead):
            return head
        head, factory = get_head_name(head) if isinstance(head, Head) else head, make_step_head
    elif isinstance(head, Head):
        return head
    elif head in STEP_ONLY_HEADS and head not in HEADS:
        raise VidriftError(f"The head \"{head}\" labels every step. Add `task='segmentation'`.")
    if not isinstance(head, str | dict):
        raise VidriftError(
            f"`head` must be a name or a Head, not {head!r}. Register a custom class with "
            "vidrift.register_head, and pass its name."
        )
    instance = factory(head) if isinstance(head, str) else factory(**head)
    common = {"seed": seed, "device": device} if isinstance(head, str) else {"device": device}
    return instance.set_params(**{k: common[k] for k in common.keys() & instance.get_params()})
