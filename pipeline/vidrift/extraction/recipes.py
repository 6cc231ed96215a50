"""Builds a recipe from the options of `extract`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from vidrift.backbones.registry import BUILTIN_SPECS, find_backbone
from vidrift.backbones.weights import RECORDED_OPTIONS, hash_weights, read_metadata
from vidrift.errors import VidriftError, check_choice
from vidrift.recipe import PREPROCESSING_VERSION, SAMPLING_MODES, InputTransform, Recipe, Sampling

DEFAULT_BACKBONE = "resnet50"
DEFAULT_RESIZE = "squash"  # keeps the full frame

PRESETS: dict[str, dict[str, Any]] = {
    "fast": {"backbone": "resnet18", "fps": 2},
    "balanced": {"backbone": "xclip-dinov2", "size": 160, "fps": 2},
    "accurate": {"backbone": "xclip-dinov2"},
}
# The recipes that these names identify in a cache of format 1.
FORMAT_1_PRESETS: dict[str, dict[str, Any]] = PRESETS | {
    "balanced": {"backbone": "dinov2-small", "size": 140},
    "accurate": {"backbone": "dinov2-small"},
}


def make_recipe(
    *,
    preset: str | None = None,
    weights: Path | None = None,
    int8: bool = False,
    format_1: bool = False,
    **given: Any,
) -> Recipe:
    """Return a recipe. Options that are None come from `weights`, `preset` or the backbone.

    With `format_1`, return the recipe that these options identify in a cache of format 1. A custom
    backbone's recipe must be completed by `open_snapshot`.
    """
    options = {name: value for name, value in given.items() if value is not None}
    metadata = read_metadata(weights)
    recorded = {key: metadata[key] for key in RECORDED_OPTIONS if key in metadata}
    # Weights that were trained on single frames do not determine the segment options.
    if format_1 or 1 in (recorded.get("segment_length"), options.get("segment_length")):
        recorded = {key: value for key, value in recorded.items() if not key.startswith("segment")}
    options = recorded | options
    if preset is not None:
        check_choice("`preset`", preset, PRESETS)
        overridden = SAMPLING_MODES if options.keys() & SAMPLING_MODES else ()
        preset_options = (FORMAT_1_PRESETS if format_1 else PRESETS)[preset]
        options = {k: v for k, v in preset_options.items() if k not in overridden} | options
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
    if format_1:
        defaults = {"size": spec.size if name in BUILTIN_SPECS else 224, "resize": "crop"}
    elif metadata.get("backbone") == name:  # fine-tuned weights keep their training constants
        stored = metadata.get("transform")
        defaults["transform"] = (
            InputTransform.from_json(stored) if stored else spec.format_1_transform
        )
    options = defaults | options | {"mirror": bool(options.get("mirror"))}
    options["preprocessing"] = 1 if format_1 else PREPROCESSING_VERSION
    return Recipe(name, weights_name, sampling=sampling, int8=int8, **options)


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
