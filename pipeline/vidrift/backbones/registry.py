"""Backbones by name: built-in, custom, from timm or from the Hugging Face Hub."""

import pkgutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vidrift.backbones.hub import Repository
from vidrift.backbones.spec import BackboneSpec
from vidrift.backbones.weights import SIGNATURE_KEY, read_metadata
from vidrift.errors import VidriftError, check_number
from vidrift.plugins import Registry, import_plugin
from vidrift.recipe import IMPORTED, WEIGHTS_FILE_PREFIX, InputTransform, Recipe

if TYPE_CHECKING:
    from torch import nn

    from vidrift.backbones.backbone import Backbone

# Copied from the models' libraries, so that a recipe imports none and is stable across upgrades.
# Format-1 recipes use them too: never change a value.
IMAGENET = InputTransform()
DINOV2 = InputTransform(crop_fraction=1.0, interpolation="bicubic")
I3D = InputTransform(mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5))
R3D = InputTransform(mean=(0.43216, 0.394666, 0.37645), std=(0.22803, 0.22145, 0.216989))
MVIT = InputTransform(mean=(0.45, 0.45, 0.45), std=(0.225, 0.225, 0.225))
XCLIP = InputTransform(crop_fraction=1.0, crop_mode="center-floor")
VJEPA2 = InputTransform(crop_fraction=256 / 292, crop_mode="center-floor")
SIGLIP2 = InputTransform((0.5, 0.5, 0.5), (0.5, 0.5, 0.5), crop_fraction=1.0, crop_mode="squash")

TRANSFORMERS = "transformers_models:load_trunk"
TIMM, RESNET_3D = "timm_models:load_trunk", "segment_models:load_resnet"
KINETICS = BackboneSpec("torchvision_models:load_trunk", "KINETICS400_V1", True, segment_length=16)
XCLIP_SPEC = BackboneSpec(
    TRANSFORMERS, "microsoft/xclip-base-patch32@a2e27a78a2b5d802e894b8a1ef14f3a8ce490963",
    takes_segments=True, transform=XCLIP, frames_per_step=1, fps=4, has_text_encoder=True,
)  # fmt: skip
BUILTIN_SPECS = {
    "resnet18": BackboneSpec(TIMM, "resnet18.tv_in1k"),
    "resnet50": BackboneSpec(TIMM, "resnet50.tv_in1k"),
    "vgg16": BackboneSpec(TIMM, "vgg16.tv_in1k"),
    "dinov2-small": BackboneSpec(TIMM, "vit_small_patch14_dinov2.lvd142m", transform=DINOV2),
    "dinov2-base": BackboneSpec(TIMM, "vit_base_patch14_dinov2.lvd142m", transform=DINOV2),
    "i3d": BackboneSpec("segment_models:load_i3d", None, takes_segments=True, transform=I3D),
    "resnet50-3d": BackboneSpec(RESNET_3D, "resnet50.tv_in1k", takes_segments=True),
    "resnet50-nl": BackboneSpec(RESNET_3D, "resnet50.tv_in1k", takes_segments=True),
    "resnet101-3d": BackboneSpec(RESNET_3D, "resnet101.tv_in1k", takes_segments=True),
    "resnet101-nl": BackboneSpec(RESNET_3D, "resnet101.tv_in1k", takes_segments=True),
    "r3d_18": KINETICS._replace(size=112, transform=R3D),
    "mc3_18": KINETICS._replace(size=112, transform=R3D),
    "r2plus1d_18": KINETICS._replace(size=112, transform=R3D),
    "s3d": KINETICS._replace(transform=R3D),
    "mvit_v1_b": KINETICS._replace(transform=MVIT),
    "mvit_v2_s": KINETICS._replace(transform=MVIT),
    "swin3d_t": KINETICS._replace(segment_length=32),
    "swin3d_s": KINETICS._replace(segment_length=32),
    "swin3d_b": KINETICS._replace(segment_length=32),
    "xclip": XCLIP_SPEC,
    "xclip-dinov2": XCLIP_SPEC._replace(
        loader="xclip_dinov2:load_trunk",
        second_weights="vit_small_patch14_dinov2.lvd142m@4610ca143709d58a633b6397a74412c2c3842454",
    ),
    "vjepa2": BackboneSpec(
        TRANSFORMERS,
        "facebook/vjepa2-vitl-fpc64-256@b3c1679b7c34d3255ef3547f27c7b226aefab26f",
        takes_segments=True,
        size=256,
        segment_length=16,
        transform=VJEPA2,
        frames_per_step=2,
        fps=4,
        has_fixed_size=True,
    ),
    "siglip2": BackboneSpec(
        TRANSFORMERS,
        "google/siglip2-base-patch16-224@75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
        transform=SIGLIP2,
        has_text_encoder=True,
    ),
}
BACKBONES = Registry("backbone", BUILTIN_SPECS)
# A recipe's `weights` become the digest of a snapshot once the module is built.
CUSTOM = BackboneSpec("custom_models:load_trunk", WEIGHTS_FILE_PREFIX)
HUB_PREFIXES = ("hf:", "hf-hub:")  # reserved: these never name a Python module


def find_backbone(name: str, weights: str | None = None) -> BackboneSpec:
    """Return the spec of `name`. It may come from a stored recipe, so it is never imported.

    A recipe's `weights` select the revision of a model from the hub.
    """
    if name.startswith(HUB_PREFIXES):
        prefix, _, reference = name.partition(":")
        is_pinned = weights and not weights.startswith(WEIGHTS_FILE_PREFIX)
        repository = Repository.parse(str(weights)) if is_pinned else Repository.resolve(reference)
        finder = "transformers_models:find_spec" if prefix == "hf" else "timm_models:find_hub_spec"
        return pkgutil.resolve_name(f"vidrift.backbones.{finder}")(repository)
    if name == IMPORTED:
        raise VidriftError(
            "These features were imported, so vidrift cannot compute them for a video. "
            "Import the features of the new clips too, and pass that cache."
        )
    if (entry := BACKBONES.find(name)) is None:
        from vidrift.backbones.timm_models import find_spec, suggest_name  # slow to import

        try:
            entry = find_spec(name) or BACKBONES.require(name)
        except VidriftError as error:
            raise VidriftError(f"{error} {suggest_name(name)}") from None
    if isinstance(entry, BackboneSpec):
        return entry
    # An entry point or MODULE:FACTORY, whose module may have registered its preprocessing.
    specs = (spec for spec in BACKBONES.values() if getattr(spec, "build_module", None) is entry)
    return next(specs, CUSTOM._replace(build_module=entry))


def load_backbone(recipe: Recipe, weights_file: Path | None = None) -> "Backbone":
    """Return the recipe's pretrained network in eval mode, never one with uninitialized weights."""
    from vidrift.backbones.backbone import Backbone

    if SIGNATURE_KEY in read_metadata(weights_file):
        BACKBONES.require(recipe.backbone)  # a custom backbone, even if timm has the same name
    spec = find_backbone(recipe.backbone, recipe.weights)
    if not weights_file and (not spec.weights or recipe.weights.startswith(WEIGHTS_FILE_PREFIX)):
        raise VidriftError(f"`backbone={recipe.backbone!r}` requires a file in `weights`.")
    trunk = pkgutil.resolve_name(f"vidrift.backbones.{spec.loader}")(spec, recipe, weights_file)
    return Backbone(trunk, spec.resolve_transform(recipe), spec.takes_segments).eval()


def register_backbone(
    name: str,
    build_module: Callable[[], "nn.Module"],
    *,
    size: int = 224,
    mean: Sequence[float] = IMAGENET.mean,
    std: Sequence[float] = IMAGENET.std,
    interpolation: str = "bilinear",
    crop_fraction: float = 0.875,
    takes_segments: bool = False,
    segment_length: int = 8,
) -> None:
    """Make a torch module available as `backbone=name` in this process.

    The module receives normalized RGB batches of shape (batch, 3, size, size), and returns vectors
    (batch, channels) or feature maps (batch, channels, height, width), which are average-pooled to
    `grid`. Caches and runs store its weights but not its code, so a process that predicts on new
    videos must register it again.

    Args:
        name: The backbone's name. A custom backbone of the same name is replaced.
        build_module: Returns the `nn.Module`. It is called without arguments.
        size: The default side of the input, in pixels.
        mean: The RGB means to subtract from pixels in 0..1. The default is ImageNet's.
        std: The RGB standard deviations to divide by. The default is ImageNet's.
        interpolation: The resize filter: nearest, box, bilinear, hamming, bicubic or lanczos.
        crop_fraction: The fraction of the short side that `resize="crop"` keeps.
        takes_segments: Whether inputs are segments, of shape (batch, 3, frames, size, size). The
            output may then have a time axis, (batch, channels, time, height, width).
        segment_length: The default number of frames in a segment, if `takes_segments`.

    Raises:
        VidriftError: If `name` is a built-in backbone's, or an argument is invalid.

    Example:
        >>> def build_module():
        ...     return nn.Sequential(nn.Conv2d(3, 16, 5, stride=2), nn.ReLU())
        >>> vidrift.register_backbone("shallow", build_module, size=64)
        >>> cache = vidrift.extract("videos/", backbone="shallow")
    """
    if not isinstance(name, str) or not name:
        raise VidriftError(f"`name` must be a non-empty string, not {name!r}.")
    if name in (*BUILTIN_SPECS, IMPORTED) or name.startswith(HUB_PREFIXES):
        raise VidriftError(f'The backbone name "{name}" is reserved. Choose another `name`.')
    if not callable(build_module):
        raise VidriftError(f"`build_module` must return an nn.Module, but is {build_module!r}.")
    for key, values in {"mean": mean, "std": std}.items():
        if not hasattr(values, "__len__") or len(values) != 3:
            raise VidriftError(f"`{key}` must have 3 values, for R, G and B, not {values!r}.")
    check_number("`size`", size, 32, 1024, integer=True)
    check_number("`segment_length`", segment_length, 1, 256, integer=True)
    mean, std = tuple(map(float, mean)), tuple(map(float, std))
    BACKBONES[name] = CUSTOM._replace(
        build_module=build_module,
        size=size,
        transform=InputTransform(mean, std, crop_fraction, interpolation),
        takes_segments=takes_segments,
        segment_length=segment_length,
    )


def resolve_backbone_name(backbone: Any) -> str | None:
    """Return the name of a caller's `backbone`. Imports MODULE:FACTORY, and registers a module."""
    if backbone is None or isinstance(backbone, str):
        is_reference = backbone and ":" in backbone and not backbone.startswith(HUB_PREFIXES)
        if is_reference and backbone not in BACKBONES:
            import_plugin(str(backbone))
        return backbone
    from vidrift.backbones.custom_models import copy_module, make_module_name

    module = copy_module(backbone)
    register_backbone(name := make_module_name(module), module)
    return name
