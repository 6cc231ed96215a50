"""Estimates the duration of an extraction, and names the presets that would be faster."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from vidrift.backbones import load_backbone
from vidrift.backbones.assets import BackboneAssets
from vidrift.extraction.planning import estimate_steps
from vidrift.extraction.recipes import make_recipe
from vidrift.recipe import Recipe, Sampling
from vidrift.video import DecodeJob, VideoInfo

if TYPE_CHECKING:
    from vidrift.backbones.optimization.workers import BackboneRunner

logger = logging.getLogger(__name__)

MIN_SECONDS = 120.0  # a shorter extraction is not announced
MIN_FRAME_COUNT = 500  # below it, timing a batch would add noticeably to the extraction
MAX_TIME_RATIO = 0.7  # of a preset that counts as faster
PRESET_FLOPS_PER_FRAME = {"fast": 3.6e9, "balanced": 7.0e9, "accurate": 12.7e9}
DECODE_SECONDS_PER_PIXEL = 4e-9  # H.264 on one core


def log_time_estimate(
    runner: "BackboneRunner",
    recipe: Recipe,
    assets: BackboneAssets,
    jobs: Sequence[DecodeJob],
    infos: Mapping[str, VideoInfo],
    decoder_count: int,
) -> None:
    """Time the backbone on this machine. A preset's time is scaled by its operation count."""
    frame_count = count_frames(jobs, infos, recipe.sampling)
    if frame_count < MIN_FRAME_COUNT:
        return
    decode_seconds = _estimate_decode_seconds(jobs, infos, recipe.sampling) / decoder_count
    backbone_seconds = frame_count * _measure_seconds_per_frame(runner)
    if backbone_seconds + decode_seconds >= MIN_SECONDS:  # the first call includes a warm-up
        backbone_seconds = frame_count * _measure_seconds_per_frame(runner)
    if (seconds := backbone_seconds + decode_seconds) < MIN_SECONDS:
        return
    seconds_per_flop = backbone_seconds / (frame_count * measure_flops_per_frame(recipe, assets))
    faster = []
    for preset, flops in PRESET_FLOPS_PER_FRAME.items():
        preset_frames = count_frames(jobs, infos, make_recipe(preset=preset).sampling)
        preset_seconds = preset_frames * flops * seconds_per_flop + decode_seconds
        if recipe.sampling.is_on_grid and preset_seconds < MAX_TIME_RATIO * seconds:
            faster.append(f"`preset={preset!r}` about {format_duration(preset_seconds)}")
    alternatives = f" Faster: {', '.join(faster)}." if faster else ""
    logger.info(f"Estimated time: about {format_duration(seconds)}.{alternatives}")


def count_frames(
    jobs: Sequence[DecodeJob], infos: Mapping[str, VideoInfo], sampling: Sampling
) -> int:
    """Return how many frames pass through the backbone, if no frame repeats."""
    step_counts = (estimate_steps(job, infos[job.path], sampling) for job in jobs)
    return sum(-(-count // sampling.segment_steps) for count in step_counts) * sampling.length


def measure_flops_per_frame(recipe: Recipe, assets: BackboneAssets) -> float:
    for preset, flops in PRESET_FLOPS_PER_FRAME.items():  # saves loading the backbone again
        if replace(make_recipe(preset=preset), sampling=recipe.sampling) == recipe:
            return flops
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    backbone = load_backbone(recipe, assets.weights_file)
    pixels = torch.zeros(1, *backbone.input_shape, dtype=torch.uint8)
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        backbone.requires_grad_(False)(pixels)
    return max(counter.get_total_flops(), 1) / pixels.shape[:-3].numel()


def format_duration(seconds: float) -> str:
    minutes = max(round(seconds / 60), 1)
    return f"{minutes} min" if minutes < 100 else f"{seconds / 3600:,.1f} h"


def _measure_seconds_per_frame(runner: "BackboneRunner") -> float:
    inputs = np.zeros((runner.batch_size * len(runner.workers), *runner.input_shape), np.uint8)
    with runner:
        start_time = time.perf_counter()
        runner(inputs)
        return (time.perf_counter() - start_time) / inputs[..., 0, 0, 0].size


def _estimate_decode_seconds(
    jobs: Sequence[DecodeJob], infos: Mapping[str, VideoInfo], sampling: Sampling
) -> float:
    """On a time grid, every frame of the requested spans is decoded."""
    decoded = Sampling("every", 1) if sampling.is_on_grid else sampling
    return DECODE_SECONDS_PER_PIXEL * sum(
        estimate_steps(job, info := infos[job.path], decoded) * info.width * info.height
        for job in jobs
    )
