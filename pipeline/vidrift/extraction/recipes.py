"""Builds a recipe from the options of `extract`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from vidrift.backbones.registry import find_backbone
from vidrift.backbones.spec import BackboneSpec
from vidrift.backbones.weights import RECORDED_OPTIONS, hash_weights, read_metadata
from vidrift.errors import VidriftError, check_choice
from vidrift.recipe import (
    INT8_LEVELS,
    PREPROCESSING_VERSION,
    SAMPLING_MODES,
    WEIGHTS_FILE_PREFIX,
    InputTransform,
    Recipe,
    Sampling,
)

DEFAULT_BACKBONE = "resnet50"
DEFAULT_RESIZE = "squash"  # keeps the full frame

PRESETS: dict[str, dict[str, Any]] = {
    "fast": {"backbone": "resnet18", "fps": 2},
    "balanced": {"backbone": "xclip-dinov2", "size": 160, "fps": 2, "focus": "motion"},
    "accurate": {"backbone": "xclip-dinov2", "focus": "motion"},
}
MAX_PROCESSOR_ERROR = 2.0  # the mean difference of a hub model's pixels, in 8-bit levels


def make_recipe(
    *,
    preset: str | None = None,
    weights: Path | None = None,
    int8: bool = False,
    **given: Any,
) -> Recipe:
    """Return a recipe. Options that are None come from `weights`, `preset` or the backbone.

    A custom backbone's recipe must be completed by `open_snapshot`.
    """
    options = {name: value for name, value in given.items() if value is not None}
    metadata = read_metadata(weights)
    recorded = {key: metadata[key] for key in RECORDED_OPTIONS if key in metadata}
    # Weights that were trained on single frames do not determine the segment options.
    if 1 in (recorded.get("segment_length"), options.get("segment_length")):
        recorded = {key: value for key, value in recorded.items() if not key.startswith("segment")}
    options = recorded | options
    if preset is not None:
        check_choice("`preset`", preset, PRESETS)
        overridden = SAMPLING_MODES if options.keys() & SAMPLING_MODES else ()
        options = {k: v for k, v in PRESETS[preset].items() if k not in overridden} | options
    spec = find_backbone(name := options.pop("backbone", DEFAULT_BACKBONE))
    weights_name = hash_weights(weights) if weights else spec.weights
    if weights_name is None:
        raise VidriftError(f"`backbone={name!r}` has no published weights. Pass `weights`.")
    # An explicit `segment_stride` asks for a spacing in frames, and so for one segment per step.
    shares_segments = spec.frames_per_step and "segment_stride" not in options
    if spec.takes_segments:
        options.setdefault("segment_length", spec.segment_length)
        if not options.keys() & SAMPLING_MODES:
            options["fps"] = spec.fps if shares_segments else 1
    sampling_keys = options.keys() & {*SAMPLING_MODES, "segment_length", "segment_stride"}
    sampling = Sampling.from_options(**{key: options.pop(key) for key in sampling_keys})
    if spec.frames_per_step and sampling.length % spec.frames_per_step:
        raise VidriftError(
            f"`segment_length` of {name} must be a multiple of {spec.frames_per_step}, "
            f"not {sampling.length}."
        )
    if spec.frames_per_step and shares_segments:
        sampling = replace(sampling, segment_steps=sampling.length // spec.frames_per_step)
    defaults: dict = {"size": spec.size, "resize": DEFAULT_RESIZE, "transform": spec.transform}
    if metadata.get("backbone") == name:  # fine-tuned weights keep their training constants
        stored = metadata.get("transform")
        defaults["transform"] = (
            InputTransform.from_json(stored) if stored else spec.format_1_transform
        )
    options = defaults | options | {"mirror": bool(options.get("mirror"))}
    return _complete_recipe(
        Recipe(name, weights_name, sampling=sampling, int8=int8, **options), spec
    )


def update_recipe(recipe: Recipe) -> Recipe:
    """Return the recipe with which a cache's options are extracted today.

    It differs from `recipe` if that has an earlier preprocessing version, does not record its int8
    levels, or has other constants than its hub model's processor.
    """
    has_processor = recipe.backbone.startswith("hf:")
    is_current = recipe.preprocessing == PREPROCESSING_VERSION and recipe.transform is not None
    if is_current and not has_processor and recipe.int8 == bool(recipe.int8_levels):
        return recipe  # without finding the spec, which may import timm
    spec = find_backbone(recipe.backbone, recipe.weights)
    if has_processor and not recipe.weights.startswith(WEIGHTS_FILE_PREFIX):
        recipe = replace(recipe, transform=spec.transform)
    return _complete_recipe(spec.resolve_transform(recipe), spec)


def _complete_recipe(recipe: Recipe, spec: BackboneSpec) -> Recipe:
    """Add what no option sets, and refuse a recipe whose features would not be the model's."""
    if not spec.processor_error <= MAX_PROCESSOR_ERROR:
        raise VidriftError(
            f"vidrift does not reproduce the processor of `backbone={recipe.backbone!r}`: the "
            f"pixels differ by {spec.processor_error:.1f} of 255 levels on average. Register the "
            "model with its preprocessing as a custom backbone."
        )
    if spec.has_fixed_size and recipe.size != spec.size:
        raise VidriftError(
            f"`backbone={recipe.backbone!r}` requires `size={spec.size}`, not {recipe.size}, "
            "because it derives its token positions from that size. Omit `size`."
        )
    has_published_weights = not recipe.weights.startswith(WEIGHTS_FILE_PREFIX)
    return replace(
        recipe,
        preprocessing=PREPROCESSING_VERSION,
        int8_levels=INT8_LEVELS if recipe.int8 else None,
        second_weights=spec.second_weights if has_published_weights else None,
    )


@contextmanager
def open_snapshot(recipe: Recipe, weights: Path | None) -> Iterator[tuple[Recipe, Path | None]]:
    """Yield the recipe and the weights file to use, which for a custom backbone is temporary."""
    if (spec := find_backbone(recipe.backbone, recipe.weights)).build_module is None:
        yield recipe, weights
        return
    from vidrift.backbones.custom_models import write_snapshot  # imports torch

    with TemporaryDirectory(prefix="vidrift-") as directory:
        write_snapshot(spec, recipe, weights, path := Path(directory, "snapshot.safetensors"))
        yield replace(recipe, weights=hash_weights(path)), path
