"""The one conversion from label rows to the labels of every step of full recordings.

For splitting, the watched time is cut into short clips, so that the rules for clips (groups,
recordings, copies and blocks of time) apply unchanged.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from vidrift.cache import Cache
from vidrift.datasets import BACKGROUND, Clip, Manifest, make_clip_id
from vidrift.datasets.matching import get_relative_path
from vidrift.errors import VidriftError
from vidrift.model_selection.relations import factorize
from vidrift.model_selection.splits import ACCEPTED
from vidrift.model_selection.target_types import TargetType, get_target_type
from vidrift.segmentation.recordings import Recording, has_frequent_overlaps
from vidrift.segmentation.timeline import find_runs

MIN_CLIP_STEPS, MAX_CLIP_COUNT = 10, 8000
TIME_TOLERANCE = 6e-4  # label files round times to milliseconds
RARE_FRACTION = 0.1  # of a recording's steps


class Section(NamedTuple):
    """The steps from `start` to `stop` of the recording with this index."""

    recording: int
    start: int
    stop: int


@dataclass(frozen=True)
class LabelledRecording:
    clip: Clip  # of the full recording
    edges: np.ndarray  # step i lasts from edges[i] to edges[i + 1] seconds
    labels: np.ndarray  # (steps, classes) bool, False where unwatched
    is_watched: np.ndarray
    clip_indices: np.ndarray  # for each step, the clip that contains it or is nearest to it
    bouts: list[tuple[str, np.ndarray]]  # the exact spans of each class and individual

    @property
    def step_seconds(self) -> float:
        return measure_step_seconds(self.edges)


def get_step_edges(cache: Cache, recording: Clip) -> np.ndarray:
    """Return the start of each step of a full recording, and then its end, in seconds."""
    track = cache.get_track(recording)
    return np.append(track.positions, max(track.duration or 0, track.positions[-1] + 1e-3))


def measure_step_seconds(edges: np.ndarray) -> float:
    """Return the time between two steps. The last step of a recording may be shorter."""
    return float(np.median(np.diff(edges[:-1] if len(edges) > 2 else edges)))


def find_steps(edges: np.ndarray, spans: Sequence[Sequence[float]]) -> np.ndarray:
    """Return the (spans, 2) index ranges of the steps that start inside each span of seconds."""
    return edges[:-1].searchsorted(np.reshape(spans, (-1, 2)) - TIME_TOLERANCE)


class StepLabels:
    """The labels of every step. `manifest` has the clips into which the watched time is cut.

    `classes` and `target_type` are derived from the labels unless they are given. The clips have
    `clip_steps` steps or, by default, last at least `clip_seconds`.
    """

    def __init__(
        self,
        recordings: Sequence[Recording],
        edges: Sequence[np.ndarray],
        source: Manifest,
        classes: Sequence[str] | None = None,
        target_type: TargetType | None = None,
        clip_steps: int | None = None,
        clip_seconds: float | None = None,
    ) -> None:
        events = [recording.get_events() for recording in recordings]
        self.target_type = target_type or get_target_type(
            source.multi_label or has_frequent_overlaps(events)
        )
        is_exclusive = self.target_type.is_exclusive
        names = {name for by_class in events for name in by_class}
        self.classes = list(classes or sorted(names))
        if is_exclusive and BACKGROUND not in self.classes:
            self.classes.append(BACKGROUND)
        min_steps = MIN_CLIP_STEPS
        if clip_seconds and edges:
            min_steps = max(round(clip_seconds / measure_step_seconds(edges[0])), 1)
        self.clip_steps = clip_steps or max(min_steps, sum(map(len, edges)) // MAX_CLIP_COUNT)
        self.manifest = Manifest(source.name, [], not is_exclusive)
        self.recordings: list[LabelledRecording] = []
        self._short_event_count = 0
        for recording, times in zip(recordings, edges, strict=True):
            self._add_recording(recording, times)
        is_present = np.any([item.labels.any(0) for item in self.recordings], 0)
        if not self.recordings or not (classes or is_present[: len(names)].any()):
            raise VidriftError(
                f"{source.name} has no labelled, watched events. Pass a label file as `labels`, "
                "such as the labels.csv that annotation writes."
            )
        if classes is None and not is_present.all():
            self.classes = np.array(self.classes)[is_present].tolist()
            self.recordings = [replace(r, labels=r.labels[:, is_present]) for r in self.recordings]
        self.notes = self._make_notes(recordings)

    def _make_notes(self, recordings: Sequence[Recording]) -> list[str]:
        meaning = f'is "{BACKGROUND}"' if self.target_type.is_exclusive else "has no label"
        notes = [
            f"Unlabelled time {meaning}, unless it is marked unwatched. For splitting, the "
            f"recordings are cut into clips of {self.clip_steps} steps."
        ]
        if self._short_event_count:
            notes.append(
                f"{self._short_event_count:,} event(s) lie between two steps, and are assigned to "
                "the nearest. To resolve them in video, extract with a higher `fps`."
            )
        individuals = ({name for _, name in item.list_bouts()} for item in recordings)
        if shared_count := sum(len(names) > 1 for names in individuals):
            notes.append(
                f"{shared_count:,} recording(s) show several individuals. True totals count each "
                "one's bouts, but the model predicts only whether any shows a behaviour. For a "
                "timeline of each individual, give its rows a crop."
            )
        return notes

    def iter_sections(self, rows: np.ndarray) -> Iterator[Section]:
        """Yield the maximal runs of steps that belong to the clips with the indices `rows`."""
        is_selected = np.zeros(len(self.manifest), bool)
        is_selected[rows] = True
        for index, recording in enumerate(self.recordings):
            for start, stop in find_runs(is_selected[recording.clip_indices]).tolist():
                yield Section(index, start, stop)

    def _make_label_mask(self, recording: Recording, edges: np.ndarray) -> np.ndarray:
        labels = np.zeros((len(edges) - 1, len(self.classes)), bool)
        events = [
            (start - end, start, end, self.classes.index(name))
            for name, spans in recording.get_events().items()
            for start, end in spans
        ]
        events.sort()  # in single-label data, a shorter event overwrites a longer one
        ranges = find_steps(edges, [event[1:3] for event in events]).tolist()
        for (_, start, end, column), (low, high) in zip(events, ranges, strict=True):
            if low == high:
                is_nearer = low < len(labels) and (
                    not low or edges[low] - end < start - edges[low - 1]
                )
                low, high = (low, low + 1) if is_nearer else (low - 1, low)
                self._short_event_count += 1
            labels[low:high] &= not self.target_type.is_exclusive
            labels[low:high, column] = True
        if self.target_type.is_exclusive:
            labels[:, self.classes.index(BACKGROUND)] = ~labels.any(1)
        return labels

    def _add_recording(self, recording: Recording, edges: np.ndarray) -> None:
        is_watched, is_accepted = np.zeros((2, len(edges) - 1), bool)
        for mask, spans in (
            (is_watched, recording.get_watched_spans()),
            (is_accepted, recording.get_accepted_spans()),
        ):
            for low, high in find_steps(edges, spans):
                mask[low:high] = True
        if not is_watched.any():
            return
        labels = self._make_label_mask(recording, edges) & is_watched[:, None]
        rows, row_indices = recording.find_nearest_rows((edges[:-1] + edges[1:]) / 2)
        keys = factorize([(row.group, row.split, row.source) for row in rows])[row_indices]
        keys = np.where(is_watched, 2 * keys + is_accepted, -1)
        bounds = np.flatnonzero(np.diff(keys, prepend=-2, append=-2)).tolist()
        ranges = [
            (start, min(start + self.clip_steps, high))
            for low, high in pairwise(bounds)
            if is_watched[low]
            for start in range(low, high, self.clip_steps)
        ]
        starts, stops = np.array(ranges).T
        nearest = ((starts[1:] + stops[:-1]) // 2).searchsorted(np.arange(len(labels)), "right")
        video, clip_indices = recording.full_clip, len(self.manifest) + nearest
        bouts = [(label, np.array(spans)) for (label, _), spans in recording.list_bouts().items()]
        self.recordings.append(
            LabelledRecording(video, edges, labels, is_watched, clip_indices, bouts)
        )
        name, counts = get_relative_path(video), labels.sum(0)
        is_rare = counts < RARE_FRACTION * is_watched.sum()
        for low, high in ranges:
            # For stratification, a clip has its rare classes, or else those of its middle step.
            columns = np.flatnonzero(labels[low:high].any(0) & is_rare)
            if not len(columns):
                columns = np.flatnonzero(labels[(low + high) // 2])
            elif self.target_type.is_exclusive:
                columns = columns[[counts[columns].argmin()]]
            start, end, row = float(edges[low]), float(edges[high]), rows[row_indices[low]]
            self.manifest.clips.append(
                row._replace(
                    id=make_clip_id(name, start, end, video.crop if video.id != name else None),
                    labels=tuple(self.classes[column] for column in columns),
                    start=start,
                    end=end,
                    individual=None,
                    source=ACCEPTED if is_accepted[low] else row.source,
                )
            )
