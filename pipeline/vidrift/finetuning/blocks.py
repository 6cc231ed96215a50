"""Selects the trainable part of a backbone from its structure, whatever its architecture."""

from torch import nn

from vidrift.errors import VidriftError
from vidrift.nn.non_local import NonLocal

CONTAINERS = (nn.Sequential, nn.ModuleList)


def find_blocks(trunk: nn.Module) -> list[nn.Module]:
    """Return the residual, Inception or transformer blocks in order, or else the layers."""
    layers = (nn.Conv2d, nn.Conv3d, nn.Linear)
    return _find_innermost_blocks(trunk) or [m for m in trunk.modules() if isinstance(m, layers)]


def _find_innermost_blocks(parent: nn.Module) -> list[nn.Module]:
    """A block is an item of a container, has several weight tensors, and contains no block."""
    blocks = []
    for child in parent.children():
        is_item = isinstance(parent, CONTAINERS) and not isinstance(child, CONTAINERS)
        is_block = is_item and sum(weight.ndim > 1 for weight in child.parameters()) > 1
        blocks += _find_innermost_blocks(child) or ([child] if is_block else [])
    return blocks


def set_trainable_blocks(trunk: nn.Module, count: int | str) -> None:
    """Enable gradients for the last `count` blocks and the modules after them, or for "all"."""
    trunk.requires_grad_(count == "all")
    if isinstance(count, str):
        return
    if count > len(blocks := find_blocks(trunk)):
        raise VidriftError(
            f"`blocks={count}`: this backbone has {len(blocks)} blocks. Use fewer, or all."
        )
    modules = list(trunk.modules())
    # Non-local blocks are initialized as identities, so they have no effect unless trained.
    non_local = [module for module in modules if isinstance(module, NonLocal)]
    for module in [*modules[modules.index(blocks[-count]) :], *non_local]:
        module.requires_grad_(True)
