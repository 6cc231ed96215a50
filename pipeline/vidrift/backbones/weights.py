"""Weights files: safetensors, or PyTorch checkpoints that are read without running their code."""

import argparse
import hashlib
import json
import logging
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors import SafetensorError, safe_open

from vidrift.errors import VidriftError, format_list
from vidrift.files import write_atomically
from vidrift.recipe import WEIGHTS_FILE_PREFIX, InputTransform
from vidrift.schema import check_type, get_field, get_list, locate_errors

if TYPE_CHECKING:
    from torch import Tensor, nn

logger = logging.getLogger(__name__)

# The keys under which training scripts store the state dict, in order of preference.
WRAPPER_KEYS = ("state_dict", "model_state_dict", "model_state", "model")
# DataParallel adds "module." and torch.compile adds "_orig_mod.", also to compiled submodules.
_WRAPPER_PREFIXES = re.compile(r"^(module\.|_orig_mod\.)+|(?<=\.)_orig_mod\.")
CLASSIFIER_PREFIXES = ("logits.", "fc.", "classifier.", "head.", "head_dist.", "pre_logits.fc2.")
# The options of `extract` that `finetune` records, with their types.
RECORDED_OPTIONS = {
    "backbone": str, "size": int, "resize": str, "segment_length": int, "segment_stride": int,
}  # fmt: skip
SIGNATURE_KEY = "signature"  # only in the metadata of a custom backbone's snapshot


def hash_weights(path: Path) -> str:
    """Return the name of a weights file in a recipe."""
    try:
        with path.open("rb") as file:
            return WEIGHTS_FILE_PREFIX + hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise VidriftError(f"Cannot read `weights={str(path)!r}`: {error.strerror}.") from error


def read_metadata(path: Path | None) -> dict[str, Any]:
    """Return what vidrift recorded in a weights file, which is nothing for other files."""
    if path is None:
        return {}
    try:
        with safe_open(path, "numpy") as file:
            metadata = json.loads((file.metadata() or {}).get("vidrift", "{}"))
    except (OSError, SafetensorError):
        return {}
    except ValueError as error:
        raise VidriftError(f"The metadata of {path} is not JSON. Restore the file.") from error
    with locate_errors(path, "Restore the file."):
        return check_metadata(metadata)


def check_metadata(metadata: Any) -> dict[str, Any]:
    """Return `metadata` if the fields that vidrift reads have the expected types."""
    check_type("The metadata", metadata, dict)
    for key in RECORDED_OPTIONS.keys() & metadata.keys():
        get_field(metadata, key, RECORDED_OPTIONS[key])
    if "transform" in metadata:
        InputTransform.from_json(metadata["transform"])
    for key in ("fingerprints", "groups") if "fitted_on" in metadata else ():
        get_list(metadata["fitted_on"], key, str)
    get_list(metadata, SIGNATURE_KEY, int, 4, optional=True)
    return metadata


def read_weights(path: Path) -> dict[str, "Tensor"]:
    """Return a file's state dict, without the wrappers that training scripts add."""
    import torch
    from safetensors.torch import load_file

    from vidrift.backbones.legacy_checkpoints import read_legacy_checkpoint

    state: Any
    try:
        try:
            state = load_file(path)
        except SafetensorError:
            if zipfile.is_zipfile(path):
                with torch.serialization.safe_globals(_list_plain_types()):
                    state = torch.load(path, map_location="cpu", weights_only=True)
            else:
                state = read_legacy_checkpoint(path)
    except Exception as error:  # the unpickler raises many types
        raise VidriftError(
            f"The weights file {path} is neither a safetensors file nor a PyTorch checkpoint of "
            "plain tensors. Save only the model's state_dict()."
        ) from error
    return {_WRAPPER_PREFIXES.sub("", k): v for k, v in _unwrap_state(state, path).items()}


def _list_plain_types() -> list[Any]:
    """Return what checkpoints hold besides tensors: command-line arguments and NumPy scores."""
    dtypes = [type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64")]
    return [argparse.Namespace, np.dtype, np.float64().__reduce__()[0], *dtypes]


def _unwrap_state(state: Any, path: Path) -> dict[str, "Tensor"]:
    """Return the tensors of the one state dict in a checkpoint, at any depth."""
    from torch import Tensor

    def get_tensors(value: Any) -> dict[str, Tensor]:
        entries = value.items() if isinstance(value, Mapping) else ()
        return {k: v for k, v in entries if isinstance(k, str) and isinstance(v, Tensor)}

    if not isinstance(state, Mapping):
        raise VidriftError(f"The weights file {path} has no state dict. Save model.state_dict().")
    # A checkpoint's own tensors, such as a loss, are fewer than those of a nested state dict.
    top_level_count = len(get_tensors(state))
    nested = [key for key, value in state.items() if len(get_tensors(value)) > top_level_count]
    known = [key for key in WRAPPER_KEYS if isinstance(state.get(key), Mapping)]
    if not known and len(nested) > 1:
        raise VidriftError(
            f"The weights file {path} has several state dicts: {format_list(nested)}. Save the one "
            "to use in a file of its own."
        )
    if not (keys := known or nested):
        return get_tensors(state)
    if ignored := [key for key in nested if key != keys[0]]:
        logger.info(f'{path}: used "{keys[0]}", and ignored {format_list(ignored)}.')
    return _unwrap_state(state[keys[0]], path)


def select_submodule(
    network: "nn.Module", state: Mapping[str, "Tensor"], path: Path
) -> Mapping[str, "Tensor"]:
    """If `network` was saved as part of a model, under a name such as "backbone", return it."""
    keys = [key for key, _ in network.named_parameters() if ".non_local." not in key]
    if not keys or keys[0] in state:
        return state
    candidates = (key.removesuffix(keys[0]) for key in state if key.endswith(f".{keys[0]}"))
    prefixes = [prefix for prefix in candidates if all(prefix + key in state for key in keys)]
    if len(prefixes) > 1:
        names = format_list([prefix.removesuffix(".") for prefix in prefixes])
        raise VidriftError(
            f"The weights file {path} has several networks: {names}. Save the state_dict() of one."
        )
    if not prefixes:
        return state
    if ignored := [key for key in state if not key.startswith(prefixes[0])]:
        logger.info(f'{path}: used "{prefixes[0]}*", and ignored {format_list(ignored, 3)}.')
    return {k.removeprefix(prefixes[0]): v for k, v in state.items() if k.startswith(prefixes[0])}


def write_weights(path: Path, state: Mapping[str, "Tensor"], metadata: dict[str, Any]) -> None:
    from safetensors.torch import save

    tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in state.items()}
    write_atomically(path, save(tensors, {"vidrift": json.dumps(metadata)}))


def load_state(network: "nn.Module", state: Mapping[str, "Tensor"], path: Path, name: str) -> None:
    """Load every tensor of `network` from `state`, in which only a classifier may be unused."""
    expected, state = network.state_dict(), select_submodule(network, state, path)
    missing = [
        key
        for key, tensor in expected.items()
        if not key.endswith("num_batches_tracked")
        and (key not in state or state[key].shape != tensor.shape)
    ]
    # A deeper network's file has every expected key too, but for other layers.
    unexpected = [k for k in state if k not in expected and not k.startswith(CLASSIFIER_PREFIXES)]
    if missing or unexpected:
        if state and expected.keys().isdisjoint(state):
            raise VidriftError(
                f"The weights file {path} does not match `backbone={name!r}`: its tensors have "
                f"names such as {format_list(list(state), 2)}, not {format_list(missing, 2)}. Use "
                "the backbone that saved it, or pass your own network as MODULE:FACTORY."
            )
        problem = "missing or mismatched" if missing else "unexpected"
        raise VidriftError(
            f"The weights file {path} does not match `backbone={name!r}`. It has {problem} "
            f"tensors: {format_list(missing or unexpected, 3)}. Use the backbone that saved it."
        )
    network.load_state_dict({key: state.get(key, tensor) for key, tensor in expected.items()})
