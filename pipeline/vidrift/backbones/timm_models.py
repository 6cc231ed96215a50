"""Image backbones from timm, each with the preprocessing that its weights were trained with."""

import inspect
from collections import OrderedDict
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from timm.layers import resample_abs_pos_embed
from torch import Tensor, nn

from vidrift.backbones.hub import REMEDY, Repository, configure_hub_client, get_first_line
from vidrift.backbones.spec import BackboneSpec
from vidrift.backbones.weights import load_state, read_weights
from vidrift.errors import VidriftError, check_choice, format_suggestion
from vidrift.files import read_json
from vidrift.recipe import InputTransform, Recipe

WEIGHTS_NAME = "model.safetensors"


class TimmTrunk(nn.Module):
    """A timm model up to its pooled features, or up to the feature map of one stage."""

    def __init__(self, model: Any, stage_index: int | None) -> None:
        super().__init__()
        self.model, self.stage_index = model, stage_index

    def forward(self, pixels: Tensor) -> Tensor:
        """(batch, 3, size, size) -> (batch, C) or (batch, C, h, w)."""
        if self.stage_index is None:
            return self.model(pixels)
        return self.model.forward_intermediates(
            pixels, indices=[self.stage_index], norm=True, stop_early=True, intermediates_only=True
        )[0]


def suggest_name(name: str) -> str:
    """Return a sentence for the error about an unknown backbone, with the closest timm name."""
    return f"Any timm model name also works.{format_suggestion(name, timm.list_models())}"


def find_spec(name: str) -> BackboneSpec | None:
    """Return the spec of a timm model, whose `weights` are pinned as "architecture.tag"."""
    architecture, _, tag = name.partition(".")
    if not timm.is_model(architecture):
        return None
    if tag:
        check_choice("`backbone`", name, timm.list_pretrained(f"{architecture}.*"))
    config = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    weights = f"{architecture}.{config.tag}" if config.tag else architecture
    return _make_spec(config, weights if config.has_weights else None)


def find_hub_spec(repository: Repository) -> BackboneSpec:
    """Return the spec of a repository in timm's format."""
    return _make_spec(_read_hub_config(repository), str(repository))


def _read_hub_config(repository: Repository) -> Any:
    path = repository.download_config(has_processor=False) / "config.json"
    stored = read_json(path, REMEDY)
    if not isinstance(stored, dict) or "architecture" not in stored:
        name = f"hf:{repository.name}"
        raise VidriftError(f"{repository.name} is not a timm model. Try `backbone={name!r}`.")
    fields, names = stored.get("pretrained_cfg", stored), timm.models.PretrainedCfg.__annotations__
    return timm.models.PretrainedCfg(**{key: fields[key] for key in names if key in fields})


def _make_spec(config: Any, weights: str | None) -> BackboneSpec:
    transform = InputTransform(
        tuple(config.mean),
        tuple(config.std),
        config.crop_pct or 0.875,
        config.interpolation or "bicubic",
        config.crop_mode or "center",
    )
    size = max(config.input_size[1:])
    return BackboneSpec("timm_models:load_trunk", weights, size=size, transform=transform)


def create_model(name: str, pretrained: bool, size: int = 224) -> Any:
    """Return a timm model without its classifier.

    `name` is "ARCHITECTURE.TAG", "ARCHITECTURE.TAG@REVISION" or "ORG/NAME@REVISION".
    """
    configure_hub_client()
    source, _, revision = name.partition("@")
    if "/" in name or "\\" in name:
        repository = Repository.parse(name)
        config = _read_hub_config(repository)
        config.hf_hub_id = None
        source = f"local-dir:{repository.download_model()}"
    else:
        config = timm.get_pretrained_cfg(source)
    options: dict[str, Any] = {"img_size": size} if config and config.fixed_input_size else {}
    try:
        if pretrained and config and config.hf_hub_id:
            # Weights that are already downloaded are loaded without a network request.
            if revision:
                path: Any = hf_hub_download(config.hf_hub_id, WEIGHTS_NAME, revision=revision)
            else:
                path = try_to_load_from_cache(config.hf_hub_id, WEIGHTS_NAME)
            if isinstance(path, str):
                options["pretrained_cfg_overlay"] = {"file": path, "custom_load": False}
        return timm.create_model(source, pretrained=pretrained, num_classes=0, **options)
    except Exception as error:  # the hub client, its HTTP library and timm raise different types
        cause = get_first_line(error)
        raise VidriftError(
            f"Cannot load the backbone {name} with `size={size}`: {cause} Its weights are "
            "downloaded once from huggingface.co. Check the connection, or pass a file as "
            "`weights`."
        ) from error


def load_trunk(spec: BackboneSpec, recipe: Recipe, weights_file: Path | None) -> nn.Module:
    name = (spec.weights or recipe.backbone) if weights_file else recipe.weights
    model = create_model(name, weights_file is None, recipe.size)
    if isinstance(model, timm.models.VGG):
        # The CDN paper uses the first dense layer, which timm implements as a 7x7 convolution.
        layers = OrderedDict(pool=nn.AdaptiveAvgPool2d(7), fc1=model.pre_logits.fc1, act=nn.ReLU())
        model.add_module("pre_logits", nn.Sequential(layers))
    if weights_file:
        state = {k.removeprefix("model."): v for k, v in read_weights(weights_file).items()}
        if "pos_embed" in state and isinstance(model, timm.models.VisionTransformer):
            state["pos_embed"] = resample_abs_pos_embed(
                state["pos_embed"],
                list(model.patch_embed.grid_size),
                num_prefix_tokens=0 if model.no_embed_class else model.num_prefix_tokens,
            )
        load_state(model, state, weights_file, recipe.backbone)
    return TimmTrunk(model, _find_stage_index(model, recipe))


def _find_stage_index(model: Any, recipe: Recipe) -> int | None:
    if recipe.layer is None and recipe.grid == 1:
        return None
    method = getattr(model, "forward_intermediates", None)
    if method is None or "intermediates_only" not in inspect.signature(method).parameters:
        raise VidriftError(
            f"{recipe.backbone} returns one vector per frame, so it takes no `grid` or `layer`. "
            "Use another `backbone`, such as resnet50."
        )
    stages = [stage["module"] for stage in model.feature_info]
    if recipe.layer is None:
        return len(stages) - 1
    check_choice(f"`layer` of {recipe.backbone}", recipe.layer, stages)
    return stages.index(recipe.layer)
