"""The file format of a fitted head: safetensors arrays, a JSON description and a checksum."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from vidrift.errors import VidriftError, check_number
from vidrift.files import write_atomically
from vidrift.heads.registry import FORMAT_2_STEP_HEAD
from vidrift.model_selection.target_types import get_target_type

MAX_MAGNITUDE = 1e30  # far above any fitted value; random bytes read as floats often exceed it
# Run format 2 has these fitted values of a step head in its description, instead of as arrays.
STEP_KEYS = {"time_scales", "centers_recordings", "decoder_weights"}

State = dict[str, np.ndarray]


def serialize_module(module: torch.nn.Module, prefix: str = "") -> State:
    """Return a module's tensors. Their `state_dict` keys are part of the file format."""
    return {prefix + key: value.cpu().numpy() for key, value in module.state_dict().items()}


def select_tensors(state: State, prefix: str = "") -> dict[str, torch.Tensor]:
    """Invert `serialize_module`: return the arrays under `prefix` as a `state_dict`."""
    return {key: torch.tensor(array) for key, array in select_arrays(state, prefix).items()}


def select_arrays(state: State, prefix: str) -> State:
    return {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}


def encode_json(document: object) -> np.ndarray:
    return np.frombuffer(json.dumps(document).encode(), np.uint8)


def read_description(state: State) -> dict[str, Any]:
    """Return a head's description. One of run format 1 or 2 is migrated, with `state` in place."""
    description = json.loads(state["description"].tobytes())
    if isinstance(description, dict) and isinstance(description.get("multi_label"), bool):
        description["target"] = get_target_type(description["multi_label"]).name
        description["per_step"] = "time_scales" in description
        state |= {key: np.array(description[key]) for key in STEP_KEYS & description.keys()}
        if description["per_step"]:
            stored = {f"stored_{key}": description.get(key) for key in ("head", "settings")}
            description |= {"head": FORMAT_2_STEP_HEAD, "settings": stored}
    match description:
        case {
            "head": str(),
            "settings": dict(),
            "classes": [_, *_] as classes,
            "target": str(),
            "per_step": bool(),
            "step_shape": [_, *_] as step_shape,
        } if all(isinstance(name, str | int | float) for name in classes):
            for size in step_shape:
                check_number("each size in step_shape", size, 1, integer=True)
            return description
    raise ValueError(
        "its description must be an object with head (string), settings (object), classes (list "
        "of names), target (string), per_step (boolean) and step_shape (list of integers)"
    )


def write_state(path: Path, state: State) -> None:
    arrays = {key: np.asarray(array, order="C") for key, array in state.items()}
    for key, array in arrays.items():
        if array.dtype.kind not in "biuf":
            raise VidriftError(f'_state must return numeric arrays, but "{key}" is {array.dtype}.')
    write_atomically(path, save(arrays, {"checksum": _compute_checksum(arrays)}))


def read_state(path: Path) -> tuple[State, bool]:
    """Return a file's arrays, and whether a checksum verified them. Format 1 has none."""
    with safe_open(path, "numpy") as file:
        checksum = (file.metadata() or {}).get("checksum")
        state = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    if checksum is None:
        for key, array in state.items():
            if not (magnitude := float(np.abs(array).max(initial=0))) < MAX_MAGNITUDE:
                raise ValueError(f'the array "{key}" contains the value {magnitude:g}')
    elif checksum != _compute_checksum(state):
        raise ValueError("its checksum does not match its contents")
    return state, checksum is not None


@contextmanager
def translate_load_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except (OSError, SafetensorError, LookupError, ValueError, TypeError, RuntimeError) as error:
        cause = f"it has no entry {error}" if isinstance(error, KeyError) else str(error)
        raise VidriftError(
            f"{path} is not a saved head, is damaged, or does not match its head's class "
            f"({' '.join(cause.split())}). Restore it from a backup, or train again."
        ) from error


def _compute_checksum(state: State) -> str:
    hasher = xxhash.xxh3_128()
    for key, array in sorted(state.items()):
        hasher.update(json.dumps([key, array.dtype.name, array.shape]).encode())
        hasher.update(array.ravel().data)
    return hasher.hexdigest()
