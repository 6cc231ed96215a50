"""Users' torch modules as backbones.

A recipe names a custom backbone's snapshot by digest. The snapshot is a weights file with every
tensor of the module, its structure, and a signature of its output on a fixed input. The signature
covers the code of `forward`, which is not stored: loading fails if it no longer matches.
"""

import copy
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vidrift.backbones.spec import BackboneSpec
from vidrift.backbones.weights import (
    SIGNATURE_KEY,
    load_state,
    read_metadata,
    read_weights,
    write_weights,
)
from vidrift.cache.hashing import hash_bytes
from vidrift.errors import VidriftError
from vidrift.recipe import Recipe

SIGNATURE_SCALE = 1000  # the signature's resolution is 1 / 1000, far above float32 rounding errors
SIGNATURE_TOLERANCE = 3  # in units of that resolution


class CustomTrunk(nn.Module):
    """Passes contiguous inputs to a user's module, which may call `Tensor.view`."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.custom_module = module

    def forward(self, inputs: Tensor) -> Tensor:
        return self.custom_module(inputs.contiguous())


def copy_module(module: Any) -> nn.Module:
    """Return a float32 CPU copy in eval mode, so that the caller's module is never modified."""
    if not isinstance(module, nn.Module):
        raise VidriftError(
            f"A backbone must be a torch nn.Module, not {type(module).__name__}. Pass a name, "
            "MODULE:FACTORY or a module as `backbone`, and return a module from a factory."
        )
    with _translate_errors(f"The module {type(module).__name__} cannot be copied"):
        return copy.deepcopy(module).to("cpu", torch.float32).eval()


def make_module_name(module: nn.Module) -> str:
    """Return a backbone name that depends on the structure of `module`, but not on its weights."""
    return f"{type(module).__name__}-{_hash_structure(module)[:8]}"


def write_snapshot(
    spec: BackboneSpec, recipe: Recipe, weights_file: Path | None, path: Path
) -> None:
    """Build the module, load `weights_file` if there is one, and write the snapshot to `path`."""
    trunk = _build_trunk(spec, recipe, weights_file)
    metadata = read_metadata(weights_file) | {
        "structure": _hash_structure(trunk),
        SIGNATURE_KEY: _compute_signature(trunk, spec, recipe),
    }
    write_weights(path, trunk.state_dict(), metadata)


def load_trunk(spec: BackboneSpec, recipe: Recipe, weights_file: Path | None) -> nn.Module:
    """Return the module with the weights of a snapshot, if it reproduces the signature."""
    trunk = _build_trunk(spec, recipe, weights_file)
    stored = read_metadata(weights_file).get(SIGNATURE_KEY)
    signature = _compute_signature(trunk, spec, recipe)
    if stored is None or not np.allclose(signature, stored, rtol=0, atol=SIGNATURE_TOLERANCE):
        raise VidriftError(
            f'The module registered as "{recipe.backbone}" does not compute the features that '
            "were extracted under that name. Register the original code, which must be "
            "deterministic in eval mode, or extract and train again."
        )
    return trunk


def _build_trunk(spec: BackboneSpec, recipe: Recipe, weights_file: Path | None) -> CustomTrunk:
    if recipe.layer is not None:
        raise VidriftError(
            f'The custom backbone "{recipe.backbone}" takes no `layer`. Register a module that '
            "returns the output of that layer."
        )
    factory: Any = spec.build_module
    with _translate_errors(f'The factory of the backbone "{recipe.backbone}" failed'):
        built = factory if isinstance(factory, nn.Module) else factory()
    trunk = CustomTrunk(module := copy_module(built)).eval()
    added = _register_tensors(module)
    _run_probe(trunk, spec, recipe, batch_size=2)  # also initializes lazy modules
    if weights_file:
        state = {k.removeprefix("custom_module."): v for k, v in read_weights(weights_file).items()}
        load_state(module, added | state, weights_file, recipe.backbone)
    return trunk


def _register_tensors(module: nn.Module) -> dict[str, Tensor]:
    """Add tensor attributes and non-persistent buffers to the state dict, and return them."""
    keys = set(module.state_dict())
    added: dict[str, Tensor] = {}
    for prefix, layer in module.named_modules():
        for name, value in [*vars(layer).items(), *layer.named_buffers(recurse=False)]:
            if isinstance(value, Tensor) and (key := f"{prefix}.{name}".lstrip(".")) not in keys:
                delattr(layer, name)
                layer.register_buffer(name, added.setdefault(key, value))
    return added


def _run_probe(trunk: nn.Module, spec: BackboneSpec, recipe: Recipe, batch_size: int) -> Tensor:
    """Return the validated output for a fixed input. NumPy never changes RandomState's stream."""
    frame_axis = (recipe.sampling.length,) if spec.takes_segments else ()
    shape = (batch_size, 3, *frame_axis, recipe.size, recipe.size)
    description = f'For an input of shape {shape}, the backbone "{recipe.backbone}"'
    with _translate_errors(f"{description} failed"), torch.no_grad():
        output = trunk(torch.from_numpy(np.random.RandomState(0).randn(*shape)).float())
    is_tensor = isinstance(output, Tensor)
    if not is_tensor or output.ndim not in (2, 4, 5) or len(output) != batch_size:
        actual = f"shape {tuple(output.shape)}" if is_tensor else type(output).__name__
        raise VidriftError(
            f"{description} returns {actual}. It must return one tensor of shape "
            "(batch, channels) or (batch, channels, [time,] height, width)."
        )
    return output


def _compute_signature(trunk: nn.Module, spec: BackboneSpec, recipe: Recipe) -> list[int]:
    """Return the output's log norm and three random projections of its direction, quantized."""
    output = _run_probe(trunk, spec, recipe, batch_size=1).double().flatten().numpy()
    if not np.isfinite(output).all():
        raise VidriftError(
            f'The backbone "{recipe.backbone}" returns NaN or infinity. Check its weights.'
        )
    norm = max(np.linalg.norm(output), 1e-12)
    projections = np.random.RandomState(1).randn(3, len(output)) @ output / norm
    return [round(SIGNATURE_SCALE * value) for value in (np.log(norm), *projections)]


def _hash_structure(module: nn.Module) -> str:
    """Hash the layers and their arguments, without the memory addresses that a repr may have."""
    return hash_bytes(re.sub(r"0x[0-9a-fA-F]+", "", ascii(module)).encode())


@contextmanager
def _translate_errors(description: str) -> Iterator[None]:
    """Run a user's code without advancing torch's generator, and raise errors as VidriftError."""
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    except Exception as error:
        raise VidriftError(f"{description}: {type(error).__name__}: {error}") from error
