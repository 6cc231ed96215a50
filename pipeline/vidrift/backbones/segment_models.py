"""I3D and the 3D ResNets, and layer selection for all backbones that take segments."""

import logging
from pathlib import Path

from torch import Tensor, nn

from vidrift.backbones.spec import BackboneSpec
from vidrift.backbones.weights import load_state, read_metadata, read_weights, select_submodule
from vidrift.errors import check_choice, check_number
from vidrift.nn.i3d import build_i3d
from vidrift.nn.non_local import NonLocal
from vidrift.nn.resnet3d import build_resnet3d, inflate
from vidrift.recipe import Recipe

logger = logging.getLogger(__name__)


def truncate_at_layer(network: nn.Sequential, recipe: Recipe, stage_prefix: str) -> nn.Module:
    """Return `network` up to `recipe.layer`, a child whose name starts with `stage_prefix`."""
    if recipe.layer is None:
        return network
    names = [name for name, _ in network.named_children()]
    stages = [name for name in names if name.startswith(stage_prefix)]
    check_choice(f"`layer` of {recipe.backbone}", recipe.layer, stages)
    return network[: names.index(recipe.layer) + 1]


def load_i3d(spec: BackboneSpec, recipe: Recipe, weights_file: Path) -> nn.Module:
    network = build_i3d()
    load_state(network, read_weights(weights_file), weights_file, recipe.backbone)
    return truncate_at_layer(network, recipe, "Mixed")


def load_resnet(spec: BackboneSpec, recipe: Recipe, weights_file: Path | None) -> nn.Module:
    """Return a 3D ResNet with 3D weights, or with 2D weights inflated along time."""
    check_number(f"`segment_length` of {recipe.backbone}", recipe.sampling.length, 2, integer=True)
    architecture, _, variant = recipe.backbone.partition("-")
    network = build_resnet3d(int(architecture.removeprefix("resnet")), non_local=variant == "nl")
    trunk = truncate_at_layer(network, recipe, "layer")
    if weights_file is None:
        from vidrift.backbones.timm_models import create_model  # slow to import

        state = create_model(recipe.weights, pretrained=True).state_dict()
    else:
        state = dict(select_submodule(network, read_weights(weights_file), weights_file))
    if not any(".non_local." in key for key in state):
        state |= _initialize_non_local_blocks(network)
    source = weights_file or Path(recipe.weights)
    load_state(network, inflate(state, network), source, recipe.backbone)
    if state["conv1.weight"].ndim == 5 and "backbone" not in read_metadata(weights_file):
        logger.warning(
            f"{source} does not record its strides. {recipe.backbone} assumes a temporal stride of "
            "1 in conv1 and in the first pool, and of 2 only in the pool after layer1. Weights "
            "trained with other strides, such as 2 in conv1, load but give other features: pass "
            "their own network as `backbone='MODULE:FACTORY'`."
        )
    return trunk


def _initialize_non_local_blocks(network: nn.Module) -> dict[str, Tensor]:
    """Make them identities with W_o = 0. A frozen batch norm of scale 0 would block learning."""
    for block in network.modules():
        if isinstance(block, NonLocal):
            nn.init.zeros_(block.out.weight)
            nn.init.ones_(block.norm.weight)
    return {key: value for key, value in network.state_dict().items() if ".non_local." in key}
