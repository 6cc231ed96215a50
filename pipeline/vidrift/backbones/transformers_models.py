"""Loads image and video encoders from transformers, with their processors' constants."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F
from transformers import MODEL_MAPPING, AutoConfig, AutoImageProcessor, AutoVideoProcessor
from transformers.utils import logging as transformers_logging

from vidrift.backbones.hub import TEXT_MODEL_TYPES, Repository, get_first_line
from vidrift.backbones.processors import measure_processor
from vidrift.backbones.spec import BackboneSpec
from vidrift.backbones.transformers_trunks import VIDEO_TRUNKS, ImageTrunk
from vidrift.backbones.weights import load_state, read_weights
from vidrift.errors import VidriftError, format_list
from vidrift.recipe import WEIGHTS_FILE_PREFIX, Recipe, Sampling

# A checkpoint of a classifier lacks these tensors, and the trunks do not need them.
OPTIONAL_TENSORS = ("pooler.", "mask_token", "num_batches_tracked")
MAX_FORWARD_ERROR = 1e-3  # between unit vectors
PROBE_SIZE = 64  # in pixels, for the video encoders that accept any size
VIDEO_FPS = 4.0
VJEPA2_SEGMENT_LENGTH = 16  # as in its pre-training; it accepts any even length


@cache
def find_spec(repository: Repository) -> BackboneSpec:
    """Return the spec of a repository, from its configuration and its processor."""
    directory = repository.download_config()
    config = _read_config(repository, directory)
    vision_config = getattr(config, "vision_config", config)
    has_video_processor = (directory / "video_preprocessor_config.json").exists()
    loader: Any = AutoVideoProcessor if has_video_processor else AutoImageProcessor
    with translate_loading_errors(repository):
        processor = loader.from_pretrained(directory, trust_remote_code=False)
        size, transform, error = measure_processor(processor, has_video_processor)
    spec = BackboneSpec(
        "transformers_models:load_trunk",
        str(repository),
        size=size,
        transform=transform,
        has_text_encoder=config.model_type in TEXT_MODEL_TYPES,
        has_fixed_size=config.model_type == "vjepa2",
        processor_error=error,
    )
    if config.model_type not in VIDEO_TRUNKS:
        return spec
    tubelet_size = getattr(vision_config, "tubelet_size", 1)
    return spec._replace(
        takes_segments=True,
        segment_length=getattr(vision_config, "num_frames", VJEPA2_SEGMENT_LENGTH),
        frames_per_step=tubelet_size if isinstance(tubelet_size, int) else tubelet_size[0],
        fps=VIDEO_FPS,
    )


def load_trunk(spec: BackboneSpec, recipe: Recipe, weights_file: Path | None) -> nn.Module:
    trunk = load_pretrained_trunk(spec, recipe)
    if weights_file:
        load_state(trunk, read_weights(weights_file), weights_file, recipe.backbone)
    return trunk


def load_pretrained_trunk(spec: BackboneSpec, recipe: Recipe) -> nn.Module:
    if recipe.layer is not None:
        raise VidriftError(f"`backbone={recipe.backbone!r}` takes no `layer`. Omit it.")
    is_fine_tuned = recipe.weights.startswith(WEIGHTS_FILE_PREFIX)
    model = load_model(Repository.parse(str(spec.weights) if is_fine_tuned else recipe.weights))
    model_type, length = model.config.model_type, recipe.sampling.length
    if spec.takes_segments and model_type != "vjepa2" and length != spec.segment_length:
        raise VidriftError(
            f"`backbone={recipe.backbone!r}` requires `segment_length={spec.segment_length}`, "
            f"not {length}. Use `fps` to change the time that a segment spans."
        )
    trunk = VIDEO_TRUNKS.get(model_type, ImageTrunk)(model, recipe, spec).eval()
    _check_forward_pass(model, recipe, spec)
    if recipe.backbone.startswith("hf:") and (recipe.size != spec.size or recipe.grid > 1):
        _check_trunk(trunk, recipe, spec)
    return trunk


def load_model(repository: Repository) -> Any:
    """Return the pretrained model in float32. It never has untrained tensors that are used."""
    directory = repository.download_model()
    config = _read_config(repository, directory)
    with translate_loading_errors(repository):
        # A configuration could name an attention kernel on the hub, so the choice is explicit.
        model_class: Any = MODEL_MAPPING[type(config)]
        model, loading_info = model_class.from_pretrained(
            directory,
            config=config,
            dtype=torch.float32,
            attn_implementation="sdpa" if model_class._supports_sdpa else "eager",
            use_kernels=False,
            output_loading_info=True,
        )
    missing = sorted(loading_info["missing_keys"])
    if required := [key for key in missing if not any(part in key for part in OPTIONAL_TENSORS)]:
        raise VidriftError(
            f"The checkpoint of {repository.name} lacks the tensors {format_list(required, 3)}. "
            "Choose another `backbone`."
        )
    if any(key.startswith("pooler.") for key in missing):
        model.pooler = None
    return model.eval()


@contextmanager
def translate_loading_errors(repository: Repository) -> Iterator[None]:
    """Silence transformers' progress bars and reports, and raise its errors as VidriftError."""
    verbosity = transformers_logging.get_verbosity()
    had_progress_bar = transformers_logging.is_progress_bar_enabled()
    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
    try:
        yield
    except VidriftError:
        raise
    except Exception as error:  # transformers raises many types
        raise VidriftError(
            f"Cannot load {repository.name}: {get_first_line(error)} `backbone` must be an image "
            "or video encoder that transformers implements. Code from a repository is never run."
        ) from error
    finally:
        transformers_logging.set_verbosity(verbosity)
        if had_progress_bar:
            transformers_logging.enable_progress_bar()


def _read_config(repository: Repository, directory: Path) -> Any:
    with translate_loading_errors(repository):
        config = AutoConfig.from_pretrained(directory, trust_remote_code=False)
    if getattr(config, "quantization_config", None):  # quantizers load kernels from the hub
        raise VidriftError(f"{repository.name} is quantized. Use its original as `backbone`.")
    if config.model_type == "vit_mae":
        raise VidriftError(
            f"{repository.name} masks random patches. Use timm's version as `backbone`, such as "
            "vit_base_patch16_224.mae."
        )
    return config


@torch.no_grad()
def _check_forward_pass(model: Any, recipe: Recipe, spec: BackboneSpec) -> None:
    """Compare the trunk with the model's own forward pass, on a small random input."""
    model_type = model.config.model_type
    length = (spec.frames_per_step or 1) if model_type == "vjepa2" else spec.segment_length
    size = min(spec.size, PROBE_SIZE) if model_type in ("xclip", "vjepa2") else spec.size
    probe_recipe = replace(recipe, size=size, grid=1, sampling=Sampling(length=length))
    frame_axis = (length,) if spec.takes_segments else ()
    generator = torch.Generator().manual_seed(0)
    pixels = torch.randn(1, 3, *frame_axis, size, size, generator=generator)
    try:
        trunk = VIDEO_TRUNKS.get(model_type, ImageTrunk)(model, probe_recipe, spec).eval()
        actual, expected = map(F.normalize, trunk.compute_both_embeddings(model, pixels))
        error = float((actual - expected).norm())
    except (AttributeError, TypeError, ValueError, RuntimeError) as cause:
        raise VidriftError(
            f"`backbone={recipe.backbone!r}` cannot encode frames: {get_first_line(cause)} Choose "
            "an image or video encoder."
        ) from cause
    if not error <= MAX_FORWARD_ERROR:
        raise VidriftError(
            f"vidrift does not reproduce the forward pass of `backbone={recipe.backbone!r}`: the "
            f"features differ by {error:.1%}. Register the model as a custom backbone."
        )


@torch.no_grad()
def _check_trunk(trunk: nn.Module, recipe: Recipe, spec: BackboneSpec) -> None:
    frame_axis = (recipe.sampling.length,) if spec.takes_segments else ()
    try:
        trunk(torch.zeros(1, 3, *frame_axis, recipe.size, recipe.size))
    except (AttributeError, TypeError, ValueError, RuntimeError) as error:
        raise VidriftError(
            f"`backbone={recipe.backbone!r}` cannot encode frames with `size={recipe.size}, "
            f"grid={recipe.grid}`: {get_first_line(error)} Omit `size` and `grid`, or choose an "
            "image or video encoder."
        ) from error
