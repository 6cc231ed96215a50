"""Estimates the duration of an extraction."""

import logging
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from vidrift.extraction.planning import estimate_steps
from vidrift.extraction.recipes import PRESETS
from vidrift.recipe import Recipe, Sampling
from vidrift.video import DecodeJob, VideoInfo

if TYPE_CHECKING:
    from vidrift.backbones.optimization.workers import BackboneRunner

logger = logging.getLogger(__name__)

MIN_SECONDS = 120.0  # a shorter extraction is not announced
MIN_FRAME_COUNT = 500  # below it, timing a batch would add noticeably to the extraction
DECODE_SECONDS_PER_PIXEL = 4e-9  # H.264 on one core


def log_time_estimate(
    runner: "BackboneRunner",
    recipe: Recipe,
    jobs: Sequence[DecodeJob],
    infos: Mapping[str, VideoInfo],
    decoder_count: int,
) -> None:
    """Time the backbone on this machine."""
    frame_count = count_frames(jobs, infos, recipe.sampling)
    if frame_count < MIN_FRAME_COUNT:
        return
    decode_seconds = _estimate_decode_seconds(jobs, infos, recipe.sampling) / decoder_count
    backbone_seconds = frame_count * _measure_seconds_per_frame(runner)
    if backbone_seconds + decode_seconds >= MIN_SECONDS:  # the first call includes a warm-up
        backbone_seconds = frame_count * _measure_seconds_per_frame(runner)
    seconds = backbone_seconds + decode_seconds
    if seconds >= MIN_SECONDS:
        is_fastest = recipe.backbone == PRESETS["fast"]["backbone"]
        advice = "" if is_fastest else " The fastest preset is `preset='fast'`."
        logger.info(f"Estimated time: about {format_duration(seconds)}.{advice}")


def count_frames(
    jobs: Sequence[DecodeJob], infos: Mapping[str, VideoInfo], sampling: Sampling
) -> int:
    """Return how many frames pass through the backbone, if no frame repeats."""
    step_counts = (estimate_steps(job, infos[job.path], sampling) for job in jobs)
    return sum(-(-count // sampling.segment_steps) for count in step_counts) * sampling.length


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
