"""`vidrift.finetune`."""

import json
import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from vidrift.backbones.registry import find_backbone, load_backbone, resolve_backbone_name
from vidrift.backbones.weights import write_weights
from vidrift.cache.hashing import hash_bytes
from vidrift.datasets import Manifest
from vidrift.datasets.overrides import Columns
from vidrift.errors import VidriftError
from vidrift.extraction.planning import check_disk_space
from vidrift.extraction.recipes import make_recipe, open_snapshot
from vidrift.files import PathLike, to_json_value
from vidrift.finetuning.batches import (
    PixelBatches,
    build_augmentation,
    decode_frames,
    encode_labels,
)
from vidrift.finetuning.blocks import set_trainable_blocks
from vidrift.finetuning.selection import select_training_clips
from vidrift.finetuning.training import FineTuneConfig, make_differentiable_head, train_backbone
from vidrift.hardware import select_device
from vidrift.labels import LabelSource, read_manifest
from vidrift.model_selection.target_types import get_target_type
from vidrift.nn.training import set_temporary_seed
from vidrift.recipe import Box, Recipe
from vidrift.video import DecodePool

logger = logging.getLogger(__name__)

# The output file and two checkpoints, each of which also has the optimizer's two moments.
WEIGHT_COPIES_ON_DISK = 7


@dataclass(frozen=True)
class FineTuneResult:
    """The result of `finetune`. It is path-like, and stands for the weights file.

    Attributes:
        path: The weights file.
        recipe: The recipe of the initial weights, with the size and segments of the training.
        fitted: The ids of the training clips.
        held_out: The ids of the clips that were set aside for testing.
        failed: The reason by clip id, for training clips that could not be read.
        losses: The training loss of each epoch.

    Example:
        >>> weights = vidrift.finetune("videos/").path  # doctest: +SKIP
    """

    path: Path
    recipe: Recipe
    fitted: list[str]
    held_out: list[str]
    failed: dict[str, str]
    losses: list[float]

    def __fspath__(self) -> str:
        return str(self.path)


def finetune(
    source: LabelSource | Manifest,
    out: PathLike = "finetuned.safetensors",
    backbone: str | nn.Module | None = None,
    *,
    weights: PathLike | None = None,
    blocks: int | str = 2,
    head: str | None = None,
    head_settings: Mapping[str, Any] | None = None,
    epochs: int = 10,
    batch_size: int = 8,
    learning_rate: float = 1e-4,
    samples: int | None = None,
    steps: int | None = None,
    segment_length: int | None = None,
    segment_stride: int | None = None,
    size: int | None = None,
    resize: str | None = None,
    crop: Box | str | None = None,
    mirror: bool = False,
    videos: PathLike | None = None,
    group_by: str | None = None,
    split: str | None = None,
    columns: Columns | None = None,
    precision: str = "auto",
    device: str = "auto",
    workers: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> FineTuneResult:
    """Train a backbone on a source's training clips, and write weights for `extract`.

    Without a split in the source, a quarter of its groups is held out. The weights file records
    the training recordings, so `train` never tests on them. An interrupted call resumes when it is
    repeated. Arguments that are not listed here are those of `extract`.

    Args:
        source: A labelled directory, one or more label files, or a `Manifest`.
        out: The safetensors file to write.
        backbone: As in `extract`. A module is copied, and not modified.
        weights: The initial weights, instead of the published ones.
        blocks: How many of the last blocks to train, or "all".
        head: A differentiable head to train through, instead of a linear layer.
        head_settings: The parameters of that head.
        epochs: The number of passes over the training clips.
        batch_size: The number of clips in an update.
        learning_rate: The peak learning rate of AdamW.
        samples: How many frames or segments of each clip to decode.
        steps: How many of those samples each epoch draws.
        mirror: Whether to augment with horizontal flips.
        precision: "auto", "fp32", "bf16" or "fp16".
        seed: The seed of the split, the initialization and the augmentation.
        overwrite: Whether to replace an existing `out`.

    Returns:
        The path of the weights, the clips that were used, and the losses.

    Raises:
        VidriftError: If an argument is invalid, or there are too few labelled recordings.

    Example:
        >>> tuned = vidrift.finetune("videos/", backbone="resnet18", size=32, epochs=1)
        >>> cache = vidrift.extract("videos/", weights=tuned, frames=2)
    """
    out, weights = Path(out).expanduser(), Path(weights).expanduser() if weights else None
    if out.is_dir():
        raise VidriftError(f"`out` {out} is a directory. Name a file, such as tuned.safetensors.")
    if out.exists() and not overwrite:
        raise VidriftError(f"`out` {out} exists. Choose another name, or pass `overwrite=True`.")
    recipe = make_recipe(
        backbone=resolve_backbone_name(backbone), weights=weights, frames=1, size=size,
        segment_length=segment_length, segment_stride=segment_stride, resize=resize,
    )  # fmt: skip
    takes_segments = find_backbone(recipe.backbone).takes_segments
    if steps is None:  # a temporal head needs a sequence; a linear one gains from more updates
        steps = min(8 if head else 1 if takes_segments else 2, samples or 8)
    if samples is None:
        samples = max(4 if takes_segments else 8, 2 * steps)
    config = FineTuneConfig(
        blocks=blocks, head=head, head_settings=dict(head_settings or {}), epochs=epochs,
        batch_size=batch_size, learning_rate=learning_rate, samples=samples, steps=steps,
        mirror=mirror, precision=precision, seed=seed,
    )  # fmt: skip
    if not isinstance(source, Manifest):
        source = read_manifest(
            source, videos=videos, group_by=group_by, crop=crop, split=split, columns=columns
        )
    recipe = replace(recipe, sampling=replace(recipe.sampling, mode="segments", amount=samples))
    with (
        DecodePool(workers, reuse_workers=True) as pool,
        open_snapshot(recipe, weights) as (recipe, weights),
    ):
        return _run_finetuning(source, recipe, weights, config, out, device, pool)


def _run_finetuning(
    manifest: Manifest,
    recipe: Recipe,
    weights: Path | None,
    config: FineTuneConfig,
    out: Path,
    device: str,
    pool: DecodePool,
) -> FineTuneResult:
    torch_device, head = select_device(device), make_differentiable_head(config, device)
    with set_temporary_seed(config.seed):  # new non-local blocks have random weights
        backbone = load_backbone(recipe, weights)
    set_trainable_blocks(backbone.trunk, config.blocks)
    clips, held_out, record = select_training_clips(
        manifest, recipe, weights, config.seed, device, pool
    )

    # Frames keep the margin that extraction crops, so that random crops can move within it.
    framing, sampling = backbone.framing, recipe.sampling
    if framing.resize == "crop":
        framing = replace(framing, size=math.floor(framing.size / framing.crop_share), crop_share=1)
    byte_count = len(clips) * config.samples * sampling.length * framing.size**2 * 3
    byte_count += WEIGHT_COPIES_ON_DISK * sum(weight.nbytes for weight in backbone.parameters())
    remedy = "put `out` on another disk, or use fewer `samples` or a smaller `size`"
    check_disk_space(out.absolute().parent, byte_count, remedy)
    logger.info(f"Fine-tuning {recipe.backbone} on {len(clips):,} of {len(manifest):,} clips.")

    pixels, frame_indices, failed = decode_frames(pool, clips, sampling, framing, out.parent)
    pool.close()  # frees the decoders' memory for training
    for clip_id, reason in failed.items():
        logger.warning(f"Failed: {clip_id}: {reason}")
    fitted = [clip for clip in clips if clip.id in frame_indices]
    batches = PixelBatches(
        pixels,
        np.array([frame_indices[clip.id] for clip in fitted]),
        encode_labels(fitted, get_target_type(manifest.multi_label)),
        build_augmentation(recipe.size, config.mirror, recipe.resize),
        config.batch_size,
        config.steps,
    )
    metadata = {
        "backbone": recipe.backbone,
        "started_from": recipe.weights,
        "size": recipe.size,
        "resize": recipe.resize,
        "segment_length": sampling.length,
        "segment_stride": sampling.stride,
        **config.to_json(),
        "transform": backbone.transform.to_json(),
    }
    metadata = to_json_value(metadata | record)
    digest = hash_bytes(json.dumps([metadata, fitted]).encode())[:16]
    if (checkpoint_path := out.with_name(f"{out.name}.{digest}.resume")).exists():
        logger.info(f"Resuming from {checkpoint_path}.")
    losses = train_backbone(backbone, head, batches, config, torch_device, checkpoint_path)
    write_weights(out, backbone.trunk.state_dict(), metadata | {"losses": losses})
    checkpoint_path.unlink()
    fitted_ids, held_out_ids = ([clip.id for clip in part] for part in (fitted, held_out))
    return FineTuneResult(out, recipe, fitted_ids, held_out_ids, failed, losses)
