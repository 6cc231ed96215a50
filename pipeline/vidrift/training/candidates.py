"""Expands heads and swept settings into the candidates that are compared."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from vidrift.errors import VidriftError, format_suggestion
from vidrift.heads import BaseHead, Head, get_head_class, get_head_name, make_head
from vidrift.model_selection.target_types import CLASSIFICATION, REGRESSION
from vidrift.runs.options import TrainOptions

MAX_CANDIDATES = 1000

HeadLike = str | BaseHead | dict[str, Any]  # a dict is the result of `describe_head`


class Candidate(NamedTuple):
    label: str
    head: BaseHead
    feature_index: int = 0  # of the feature set that it is fitted on


def describe_head(head: HeadLike) -> str | dict[str, Any]:
    """Return a head as a run's options store it: an instance as its name and settings."""
    if isinstance(head, str | dict):
        return head
    return {**head.get_params(deep=False), "name": get_head_name(head)}


def make_candidates(
    heads: Sequence[HeadLike], settings: Mapping[str, Any], options: TrainOptions
) -> list[Candidate]:
    """Apply a setting to every head that has it, or `HEAD.KEY` to one. A list is swept."""
    candidates: dict[str, Candidate] = {}
    valid_keys: set[str] = set()
    for base in (_resolve_head(head, options) for head in heads):
        name, defaults = get_head_name(base), base.get_params(deep=False)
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
    return [item._replace(head=_wrap_head(item.head, options)) for item in candidates.values()]


def _resolve_head(head: HeadLike, options: TrainOptions) -> BaseHead:
    """Instantiate a name or a description. A clip head becomes its form for steps if it must."""
    needs_step_head = options.is_per_step and not options.window
    if isinstance(head, str):
        instance = make_head(head, needs_step_head, seed=options.seed, device=options.device)
    elif isinstance(head, dict):
        instance = make_head(per_step=needs_step_head, **(head | {"device": options.device}))
    elif isinstance(head, BaseHead):
        instance = head
    else:
        raise VidriftError(
            f"`head` must be a name or a Head, not {head!r}. Register a custom class with "
            "vidrift.register_head, and pass its name."
        )
    name = get_head_name(instance)
    if instance.is_per_step and not needs_step_head:
        remedy = "Omit `window`" if options.window else "Add `task='segmentation'`"
        raise VidriftError(f'The head "{name}" labels every step. {remedy}.')
    if needs_step_head and not instance.is_per_step:
        if not get_head_class(name, per_step=True).is_per_step:
            raise VidriftError(
                f'The head "{name}" labels whole clips. To slide it over the recordings, set '
                "`window`. The heads that label every step are reservoir, ms-tcn and pic."
            )
        defaults = type(instance)().get_params(deep=False)
        settings = instance.get_params(deep=False).items()
        return make_head(name, True, **{key: v for key, v in settings if v != defaults[key]})
    if isinstance(instance, Head):
        task = REGRESSION if options.task == REGRESSION else CLASSIFICATION
        return clone(instance).set_params(task=task)
    return instance


def _wrap_head(head: BaseHead, options: TrainOptions) -> BaseHead:
    if not options.window:
        return head
    return make_head(
        "window", True, head=head, window=options.window, hop=options.hop, seed=head.seed
    )
