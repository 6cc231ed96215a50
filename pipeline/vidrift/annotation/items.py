"""The items of a session: full recordings for segmentation, and clips for classification."""

import math
import os
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import NamedTuple

from vidrift.annotation.intervals import TIME_DECIMALS
from vidrift.cache import Cache
from vidrift.datasets import Clip, Manifest, make_clip_id
from vidrift.datasets.matching import get_relative_path
from vidrift.datasets.values import parse_clip_id
from vidrift.errors import VidriftError, format_list
from vidrift.model_selection.target_types import CLASSIFICATION, SEGMENTATION

# The median duration from which videos are recordings. Directory names suggest labelled clips.
MIN_RECORDING_SECONDS, MIN_LABELLED_RECORDING_SECONDS = 20.0, 120.0


class Item(NamedTuple):
    key: str  # like `clip.id`, but relative to the label file
    clip: Clip
    start: float
    end: float
    video_duration: float  # infinite if the video is only partly cached


def has_intervals(manifest: Manifest) -> bool:
    return any(clip.interval for clip in manifest.clips)


def detect_task(cache: Cache, labels: Manifest | None) -> str:
    """Return the task that existing labels imply, or else the one that the durations suggest."""
    if has_intervals(labels or cache.manifest):
        return SEGMENTATION
    is_labelled = bool(cache.manifest.classes)
    if labels is not None or (is_labelled and cache.manifest.form != "folder"):
        return CLASSIFICATION
    durations = [cache.get_track(clip).duration or 0 for clip in cache.clips.values()]
    threshold = MIN_LABELLED_RECORDING_SECONDS if is_labelled else MIN_RECORDING_SECONDS
    is_long = median(durations or [0]) >= threshold
    return SEGMENTATION if is_long and cache.recipe.sampling.is_on_grid else CLASSIFICATION


def get_recording(clip: Clip) -> Clip:
    """Return the unlabelled clip of the full video that contains `clip`."""
    clip_id = make_clip_id(get_relative_path(clip), crop=clip.crop)
    return clip._replace(id=clip_id, labels=(), start=None, end=None, source=None)


def get_individual(clip: Clip) -> str | None:
    """Return the individual if it distinguishes `clip` from other clips of the same video."""
    return parse_clip_id(clip.id)[4]


def make_item_key(clip: Clip, label_directory: Path) -> str:
    relative_path = Path(os.path.relpath(clip.path, label_directory)).as_posix()
    return make_clip_id(relative_path, clip.start, clip.end, clip.crop, get_individual(clip))


def list_items(cache: Cache, task: str, label_directory: Path) -> tuple[Cache, list[Item]]:
    """Return a view of `cache` with one clip per item, and the items that have features."""
    if task == SEGMENTATION:
        recordings = {clip.id: clip for clip in map(get_recording, cache.manifest.clips)}
        cache = cache.with_manifest(replace(cache.manifest, clips=list(recordings.values())))
    if not cache:
        reasons = format_list([f"{name}: {reason}" for name, reason in cache.failed.items()], 3)
        raise VidriftError(f"No video of {cache.manifest.name} could be read. {reasons}")
    items = []
    for clip in cache.clips.values():
        duration = cache.get_track(clip).duration or math.inf
        start, end = clip.interval or (0.0, math.inf)
        end = min(end, duration)
        end = round(float(cache.times(clip.id)[-1]) + 1 if math.isinf(end) else end, TIME_DECIMALS)
        items.append(Item(make_item_key(clip, label_directory), clip, start, end, duration))
    return cache, items
