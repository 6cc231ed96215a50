"""The PIC paper's Figures 7 and 8: each concept's top frames, and its activation along a video."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from vidrift.datasets import Clip

MAX_CONCEPTS, TOP_FRAMES = 32, 4
HEATMAP_COUNT, HEATMAP_FRAMES, MAX_COLUMNS = 2, 8, 96


class ThumbnailSource(Protocol):
    """Provides JPEG thumbnails, or none for a video that is unavailable."""

    def read_evenly_spaced(self, clip: Clip, count: int) -> list[bytes]: ...

    def read_at(self, clip: Clip, seconds: float) -> bytes | None: ...

    def get_notes(self) -> list[str]:
        """Return notes on the videos that were skipped."""


class Activations(NamedTuple):
    clip: Clip
    times: np.ndarray  # (steps,) in seconds
    values: np.ndarray  # (steps, concepts)


class ConceptFrame(NamedTuple):
    clip: Clip
    seconds: float
    image: bytes | None


class ConceptHeatmap(NamedTuple):
    clip: Clip
    frames: list[ConceptFrame]
    levels: np.ndarray  # (selected concepts, columns), from 0 to 1


@dataclass(frozen=True)
class Concepts:
    head: str
    total: int
    top: dict[int, list[ConceptFrame]]  # by the concept's number, from 1
    heatmaps: list[ConceptHeatmap]


def describe_concepts(head: str, clips: Sequence[Activations], source: ThumbnailSource) -> Concepts:
    """Select the MAX_CONCEPTS concepts that vary most, with their top frames and heatmaps."""
    values = np.concatenate([item.values for item in clips])
    selected = np.sort(np.argsort(-values.std(0), kind="stable")[:MAX_CONCEPTS])
    top = {int(index) + 1: _find_top_frames(clips, index, source) for index in selected}
    low, high = np.percentile(values[:, selected], [50, 99], axis=0)
    heatmaps = []
    for item in _select_by_variance(clips):
        levels = np.clip((item.values[:, selected] - low) / np.maximum(high - low, 1e-9), 0, 1)
        columns = np.array_split(levels, min(MAX_COLUMNS, len(levels)))
        pooled = np.column_stack([part.max(0) for part in columns])
        count = min(HEATMAP_FRAMES, len(levels))
        steps = (2 * np.arange(count) + 1) * len(levels) // (2 * count)
        frames = [_read_frame(item, step, source) for step in steps.tolist()]
        heatmaps.append(ConceptHeatmap(item.clip, frames, pooled))
    return Concepts(head, values.shape[1], top, heatmaps)


def _find_top_frames(
    clips: Sequence[Activations], concept: int, source: ThumbnailSource
) -> list[ConceptFrame]:
    """Return peaks from different groups or videos, since adjacent frames are redundant."""
    ranked = sorted(clips, key=lambda item: -item.values[:, concept].max())
    best: dict[str, Activations] = {}
    for item in ranked:
        best.setdefault(item.clip.group or item.clip.path, item)
    top = (list(best.values()) if len(best) >= TOP_FRAMES else ranked)[:TOP_FRAMES]
    return [_read_frame(item, int(item.values[:, concept].argmax()), source) for item in top]


def _select_by_variance(clips: Sequence[Activations]) -> list[Activations]:
    by_label: dict[tuple[str, ...], Activations] = {}
    for item in sorted(clips, key=lambda item: -item.values.std(0).mean()):
        by_label.setdefault(item.clip.labels, item)
    return list(by_label.values())[:HEATMAP_COUNT]


def _read_frame(item: Activations, step: int, source: ThumbnailSource) -> ConceptFrame:
    seconds = float(item.times[step])
    return ConceptFrame(item.clip, seconds, source.read_at(item.clip, seconds))
