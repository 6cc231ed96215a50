"""What prediction needs to know about a model's training clips. It has no name or path of one."""

from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from vidrift.cache.track import merge_spans
from vidrift.datasets import Manifest
from vidrift.recipe import Box
from vidrift.schema import check_list, get_field, get_list

if TYPE_CHECKING:
    from vidrift.runs import Run

BACKGROUND_NAMES = {"background", "idle", "none", "nothing", "other"}
MIN_MARKED_FRACTION = 0.9  # of the labelled recordings, for a model without such a class


@dataclass(frozen=True)
class TrainingSummary:
    task: str
    classes: list[str]
    clip_seconds: float  # of a typical clip
    clip_step_count: int
    window: float | None  # in seconds, if the head was trained on sliding windows
    hop: float | None
    crops: set[Box | None]
    fingerprints: frozenset[str]  # digests of the videos' content
    has_only_events: bool  # the clips omit the idle time of their recordings

    @classmethod
    def from_run(cls, run: "Run") -> Self:
        typical = run.description["typical_clip"]
        return cls(
            task=run.task,
            classes=run.classes,
            clip_seconds=float(typical["seconds"]),
            clip_step_count=int(typical["steps"]),
            window=run.options.get("window"),
            hop=run.options.get("hop"),
            crops={clip.crop for clip in run.manifest.clips},
            fingerprints=frozenset(run.training_record.fingerprints),
            has_only_events=_has_only_events(run.manifest),
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "task": self.task,
            "classes": self.classes,
            "clip_seconds": self.clip_seconds,
            "clip_steps": self.clip_step_count,
            "window": self.window,
            "hop": self.hop,
            "crops": sorted(self.crops, key=str),
            "fingerprints": sorted(self.fingerprints),
            "has_only_events": self.has_only_events,
        }

    @classmethod
    def from_json(cls, stored: Any) -> Self:
        crops = get_field(stored, "crops", list)
        return cls(
            task=get_field(stored, "task", str),
            classes=list(get_list(stored, "classes", str)),
            clip_seconds=get_field(stored, "clip_seconds", float),
            clip_step_count=get_field(stored, "clip_steps", int),
            window=get_field(stored, "window", float, optional=True),
            hop=get_field(stored, "hop", float, optional=True),
            crops={crop and check_list("a crop", crop, int, 4) for crop in crops},
            fingerprints=frozenset(get_list(stored, "fingerprints", str)),
            has_only_events=get_field(stored, "has_only_events", bool),
        )


def _has_only_events(manifest: Manifest) -> bool:
    spans = defaultdict(list)
    for clip in manifest.clips:
        if not clip.labels or BACKGROUND_NAMES.intersection(map(str.casefold, clip.labels)):
            return False
        if clip.end is not None:
            spans[clip.path].append((clip.start or 0.0, clip.end))
    merged = [np.array(merge_spans(intervals)) for intervals in spans.values()]
    marked_seconds = sum(np.diff(intervals).sum() for intervals in merged)
    total_seconds = sum(intervals.max() for intervals in merged)
    return bool(marked_seconds < MIN_MARKED_FRACTION * total_seconds)
