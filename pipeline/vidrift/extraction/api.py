"""`vidrift.extract`."""

import logging
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vidrift.backbones.assets import BackboneAssets
from vidrift.backbones.registry import resolve_backbone_name
from vidrift.cache import Cache, CacheDirectory
from vidrift.cache.directory import Partition
from vidrift.cache.siblings import find_siblings
from vidrift.cache.source import SourceOptions
from vidrift.cache.track import merge_spans
from vidrift.datasets import UNWATCHED, Manifest
from vidrift.datasets.formats import get_format
from vidrift.datasets.overrides import Columns
from vidrift.errors import VidriftError, format_list
from vidrift.extraction.cache_populator import CachePopulator
from vidrift.extraction.class_names import store_class_embeddings
from vidrift.extraction.recipes import make_recipe, open_snapshot
from vidrift.extraction.targets import TargetResolver
from vidrift.files import PathLike
from vidrift.labels import LabelSource
from vidrift.recipe import Box, ReadOptions, Span

if TYPE_CHECKING:
    from torch import nn

logger = logging.getLogger(__name__)


def extract(
    source: LabelSource | Manifest,
    cache: PathLike = "features",
    backbone: "str | nn.Module | None" = None,
    *,
    preset: str | None = None,
    weights: PathLike | None = None,
    layer: str | None = None,
    fps: float | None = None,
    every: int | None = None,
    frames: int | None = None,
    segments: int | None = None,
    segment_length: int | None = None,
    segment_stride: int | None = None,
    size: int | None = None,
    resize: str | None = None,
    crop: Box | str | None = None,
    focus: str | None = None,
    grid: int | None = None,
    mirror: bool | None = None,
    frame_rate: float | None = None,
    image_pattern: str | None = None,
    intensity_range: Span | None = None,
    whole: bool | None = None,
    videos: PathLike | None = None,
    group_by: str | None = None,
    split: str | None = None,
    columns: Columns | None = None,
    precision: str = "auto",
    device: str = "auto",
    workers: int | None = None,
    shard: str | None = None,
    scheduler: str | None = None,
    reset: bool = False,
) -> Cache:
    """Decode the clips of a source and cache their features. Only missing steps are computed.

    Without any option from `backbone` to `mirror`, other than `crop`, the options of the source's
    previous extraction apply. A clip that fails does not stop the others.

    Args:
        source: A directory of videos, a video, one or more label files, or a `Manifest`.
        cache: The parent directory of the caches, or one cache.
        backbone: A built-in, registered or timm name, "hf:ORG/NAME", "MODULE:FACTORY", or an
            `nn.Module` as described in `register_backbone`. The default is "resnet50".
        preset: "fast", "balanced" or "accurate": defaults for the backbone, sampling and focus.
        weights: A safetensors file or a state dict that replaces the published weights.
        layer: The name of an earlier stage to take features from.
        fps: Sample this many steps per second. The default is 5, or 1 for a segment backbone.
        every: Sample one step every this many frames.
        frames: Sample this many evenly spaced frames per clip.
        segments: Sample this many evenly spaced segments per clip.
        segment_length: The number of frames in a step.
        segment_stride: The distance between those frames.
        size: The side of the backbone's input, in pixels.
        resize: "squash" (the default), "pad" or "crop".
        crop: A box (x, y, width, height) to use instead of the full frame.
        focus: "motion" crops each frame to its moving subject, and adds channels for the subject's
            position and shape. It is the default of the presets "balanced" and "accurate".
        grid: Keep a `grid` x `grid` feature map for each step.
        mirror: Average each feature with that of the horizontally flipped input.
        frame_rate: Frames per second of raw streams, TIFF stacks and image directories.
        image_pattern: A glob that selects the frames in directories with several image series.
        intensity_range: The (low, high) values of high-depth input that become 0 and 255.
        whole: Also extract the time between labelled intervals. By default, this is done for a
            table that gives some video several events. Event formats always include it.
        videos: The directory that contains a label file's videos.
        group_by: A regular expression that finds each clip's group in its path.
        split: The published split to use, for data sets that have several.
        columns: The roles of a label file's columns, as in `read_manifest`. They are remembered.
        precision: "auto", "fp32", "bf16", "fp16" or "int8".
        device: "auto", "cpu", "cuda:N", a comma-separated list of GPUs, or "all".
        workers: The number of decoder processes. The default is one per core.
        shard: "I/N" to process only partition I of N, counted from 0.
        scheduler: The address of a Dask scheduler.
        reset: Use the defaults instead of the source's previous options.

    Returns:
        The cache. Its `extraction` attribute has the counts and the failures of this call.

    Raises:
        VidriftError: If the source or an option is invalid. Nothing is written then.

    Example:
        >>> cache = vidrift.extract("videos/", preset="fast")
        >>> cache.extraction.failed
        {}
    """
    weights = Path(weights).expanduser().resolve() if weights else None
    recipe_options: dict[str, Any] = {
        "backbone": resolve_backbone_name(backbone), "preset": preset, "weights": weights,
        "layer": layer, "fps": fps, "every": every, "frames": frames, "segments": segments,
        "segment_length": segment_length, "segment_stride": segment_stride, "size": size,
        "resize": resize, "focus": focus, "grid": grid, "mirror": mirror,
    }  # fmt: skip
    reading = ReadOptions(frame_rate, image_pattern, intensity_range)
    partition = Partition.parse(shard) if shard else None
    requested = make_recipe(**recipe_options, int8=precision == "int8")
    with open_snapshot(requested, weights) as (requested, weights):
        has_recipe_options = any(value is not None for value in recipe_options.values())
        resolver = TargetResolver(
            source, cache, requested, has_recipe_options, precision, partition, reset, reading
        )
        options = SourceOptions.from_arguments(videos, group_by, crop, split, whole, columns)
        directory, manifest, record, weights = resolver.resolve(options, weights)
        recipe = record.recipe
        if whole and not recipe.sampling.is_on_grid:
            raise VidriftError(f"`whole` requires `fps` or `every`, not `{recipe.sampling.mode}`.")
        assets = BackboneAssets(directory.backbone, weights)
        siblings = find_siblings(directory, recipe)
        if recipe.int8:
            assets, siblings = _match_calibration(assets, siblings)
        result = CachePopulator(
            recipe, assets, precision, device, workers, scheduler=scheduler
        ).populate_cache(
            directory,
            manifest,
            whole=_requires_full_recordings(manifest, record.options.whole),
            partition=partition,
            siblings=siblings,
            record=record,
            hashes=resolver.hashes,
        )
    store_class_embeddings(result, manifest.classes)
    for clip_id, reason in result.failed.items():
        logger.warning(f"Failed: {clip_id}: {reason}")
    if truncated := result.cut_short:
        logger.warning(f"Truncated, and cached up to that point: {format_list(truncated, 20)}.")
    return result


def _requires_full_recordings(manifest: Manifest, whole: bool | None) -> bool:
    """Return whether to extract the time between the intervals, which segmentation requires."""
    intervals = defaultdict(list)
    for clip in manifest.clips:
        if clip.interval:
            intervals[clip.path, clip.labels].append(clip.interval)
    if UNWATCHED in manifest.classes or (intervals and get_format(manifest.form).has_events):
        return True
    if whole is not None:
        return whole
    event_count = sum(len(merge_spans(spans)) for spans in intervals.values())
    return manifest.form == "table" and event_count > len({path for path, _ in intervals})


def _match_calibration(
    assets: BackboneAssets, siblings: list[CacheDirectory]
) -> tuple[BackboneAssets, list[CacheDirectory]]:
    """Keep the siblings with this cache's int8 ranges. A new cache adopts the first sibling's."""
    ranges, compatible = assets.read_int8_ranges(), []
    for sibling in siblings:
        with suppress(VidriftError):
            sibling_assets = BackboneAssets(sibling.backbone, assets.weights_file)
            if (sibling_ranges := sibling_assets.read_int8_ranges()) and ranges is None:
                assets, ranges = sibling_assets, sibling_ranges
            if ranges and ranges == sibling_ranges:
                compatible.append(sibling)
    return assets, compatible
