"""Labelled sliding windows over full recordings, and the scores of their timelines."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from vidrift.cache import Cache
from vidrift.cache.track import FULL_SPAN, merge_spans
from vidrift.datasets import BACKGROUND, UNWATCHED, Clip, Manifest, make_clip_id
from vidrift.datasets.matching import get_relative_path
from vidrift.errors import VidriftError, format_list
from vidrift.model_selection.calibration import Calibration
from vidrift.model_selection.relations import factorize
from vidrift.model_selection.scoring import Predictions
from vidrift.model_selection.splits import ACCEPTED
from vidrift.recipe import Box, Sampling, Span
from vidrift.segmentation.events import (
    MIN_OVERLAP_RATIO,
    Events,
    TimelineScores,
    compute_overlap_ratio,
    find_overlapping,
)
from vidrift.segmentation.timeline import (
    TIME_DIGITS,
    Windowing,
    compute_time_bins,
    find_runs,
    rescale_events,
)

# If a smaller fraction of events overlaps another class, the overlaps are labelling errors.
MULTI_LABEL_FRACTION = 0.1
EXHAUSTIVE_FORMATS = ("frame-table", "frame-list", "cvat")
MAX_DURATION_SCALE, DURATION_TOLERANCE = 1.5, 0.05
# Labelling is assumed to have stopped if at least MIN_EVENTS_BEFORE_TAIL events are followed by
# MAX_TAIL_PERIODS mean periods without one. A Poisson process does so in 5% of recordings.
MIN_EVENTS_BEFORE_TAIL, MAX_TAIL_PERIODS = 3, 3

RecordingKey = tuple[str, Box | None]


def get_full_recording(clip: Clip) -> Clip:
    """Return the full recording that contains `clip`, with the same crop."""
    row_crop = clip.crop if clip.id.endswith(make_clip_id("", crop=clip.crop)) else None
    return Clip(make_clip_id(get_relative_path(clip), crop=row_crop), clip.path, crop=clip.crop)


def check_on_grid(sampling: Sampling, option: str) -> None:
    if not sampling.is_on_grid:
        raise VidriftError(
            f"{option} requires a constant step rate, but the features were made with {sampling}. "
            "Extract with `fps` or `every` (and `segment_length` for segments), and train again."
        )


@dataclass
class Recording:
    full_clip: Clip
    rows: list[Clip]
    unwatched: list[Span]
    duration: float = math.inf
    is_exhaustive: bool = False  # its format marks all time that was not watched

    def get_events(self) -> dict[str, list[Span]]:
        """Return the spans by class. Adjacent or overlapping rows of one class are merged."""
        spans = defaultdict(list)
        for row in self.rows:
            start, end = row.interval or FULL_SPAN
            for label in row.labels if UNWATCHED not in row.labels else ():
                if label.casefold() != BACKGROUND and start < self.duration:
                    spans[label].append((start, min(end, self.duration)))
        return {label: merge_spans(items) for label, items in spans.items()}

    def find_unlabelled_tail(self) -> Span | None:
        """Return the time after the last row, if its length suggests that labelling stopped."""
        count = len(merge_spans(span for spans in self.get_events().values() for span in spans))
        spans = [*(row.interval or FULL_SPAN for row in self.rows), *self.unwatched]
        end = max(high for _, high in spans)
        is_long = not self.is_exhaustive and count * (self.duration - end) > MAX_TAIL_PERIODS * end
        return (end, self.duration) if count >= MIN_EVENTS_BEFORE_TAIL and is_long else None

    def get_watched_spans(self) -> list[Span]:
        end = tail[0] if (tail := self.find_unlabelled_tail()) else self.duration
        edges = np.clip([0, *np.ravel(merge_spans(self.unwatched)), math.inf], 0, end)
        return [(low, high) for low, high in edges.round(TIME_DIGITS).reshape(-1, 2) if low < high]

    def get_accepted_spans(self) -> list[Span]:
        """Return the time whose labels are uncorrected predictions of a model."""
        return merge_spans(row.interval or FULL_SPAN for row in self.rows if row.source == ACCEPTED)

    def find_nearest_rows(self, times: np.ndarray) -> list[Clip]:
        """Return the row nearest to each time, whose group and split unlabelled time inherits."""
        rows = sorted(self.rows, key=lambda row: row.interval or FULL_SPAN)
        starts, ends = np.array([row.interval or FULL_SPAN for row in rows]).T
        boundaries = (np.minimum(np.maximum.accumulate(ends)[:-1], starts[1:]) + starts[1:]) / 2
        return [rows[index] for index in boundaries.searchsorted(times)]


def collect_recordings(manifest: Manifest) -> list[Recording]:
    """Return the labelled recordings. In single-label data, an unlabelled interval is unwatched."""
    rows: dict[RecordingKey, list[Clip]] = defaultdict(list)
    unwatched: dict[RecordingKey, list[Span]] = defaultdict(list)
    cropped = {clip.path for clip in manifest.clips if clip.crop is not None}
    for clip in manifest.clips:
        key, is_known = (clip.path, clip.crop), bool(clip.labels or manifest.multi_label)
        if UNWATCHED in clip.labels or (not is_known and clip.interval):
            unwatched[key].append(clip.interval or FULL_SPAN)
        is_for_all_crops = UNWATCHED in clip.labels and clip.crop is None and clip.path in cropped
        if is_known and not is_for_all_crops:
            rows[key].append(clip)
    return [
        Recording(
            get_full_recording(clips[0]),
            clips,
            unwatched[key] + unwatched[key[0], None],
            is_exhaustive=manifest.form in EXHAUSTIVE_FORMATS,
        )
        for key, clips in rows.items()
    ]


def describe_unlabelled_time(manifest: Manifest) -> str:
    return "Unlabelled time " + ("has no label" if manifest.multi_label else f'is "{BACKGROUND}"')


def make_tail_notes(recordings: Iterable[Recording]) -> list[str]:
    tails = [
        make_clip_id(r.full_clip.id, *t) for r in recordings if (t := r.find_unlabelled_tail())
    ]
    note = (
        f"Labelling seems to stop early, so this time is unused: {format_list(tails, 3)}. "
        f'If it is idle, mark it with a "{BACKGROUND}" row.'
    )
    return [note] if tails else []


class Windows:
    """A window has an event's label if their overlap is at least half of the shorter span."""

    def __init__(
        self,
        recordings: Sequence[Recording],
        windowing: Windowing,
        source: Manifest,
        multi_label: bool | None = None,
    ) -> None:
        windowing.check_count(sum(recording.duration for recording in recordings))
        self.windowing, self.notes = windowing, make_tail_notes(recordings)
        self.events = {(r.full_clip.path, r.full_clip.crop): r.get_events() for r in recordings}
        if multi_label is None:
            multi_label = source.multi_label or has_frequent_overlaps(self.events.values())
        self.manifest = Manifest(source.name, [], multi_label)
        self.bins: dict[str, np.ndarray] = {}
        missed = [event for recording in recordings for event in self._add_windows(recording)]
        if not self.bins:
            raise VidriftError(f"{source.name} has no labelled, watched time. Label some events.")
        if missed:
            self.notes.append(f"{len(missed):,} event(s) have no window: {format_list(missed, 3)}.")

    def _add_windows(self, recording: Recording) -> list[str]:
        """Add the windows of `recording`, and return the ids of the events that label none."""
        by_range = [self.windowing.make_spans(*span) for span in recording.get_watched_spans()]
        if not by_range:
            return []
        spans, bins = (
            np.concatenate(by_range),
            np.concatenate(list(map(compute_time_bins, by_range))),
        )
        video, multi_label = recording.full_clip, self.manifest.multi_label
        by_class = self.events[video.path, video.crop]
        events = [(label, span) for label in by_class for span in by_class[label]]
        matches: list[list[tuple[float, float, int]]] = [[] for _ in spans]
        for index, (_, (start, end)) in enumerate(events):
            nearby = find_overlapping(spans, (start, end))
            ratios = compute_overlap_ratio(spans[nearby], np.array([start, end])).round(6)
            for offset in np.flatnonzero(ratios >= MIN_OVERLAP_RATIO):
                # In a tie the shorter event has priority, because it has fewer windows.
                matches[nearby.start + offset].append((-ratios[offset], end - start, index))
        name, rows = get_relative_path(video), recording.find_nearest_rows(spans.mean(1))
        accepted = np.reshape(recording.get_accepted_spans(), (-1, 2))
        default_labels, assigned = [] if multi_label else [BACKGROUND], set()
        for window, (start, end) in enumerate(spans.tolist()):
            indices = [index for *_, index in sorted(matches[window])[: None if multi_label else 1]]
            assigned.update(indices)
            labels = tuple(sorted({events[index][0] for index in indices}) or default_labels)
            clip_id = make_clip_id(name, start, end, video.crop if video.id != name else None)
            group, split, self.bins[clip_id] = rows[window].group, rows[window].split, bins[window]
            clip = Clip(clip_id, video.path, labels, start, end, video.crop, group, split)
            nearby = find_overlapping(accepted, (start, end))
            source = ACCEPTED if nearby.start < nearby.stop else rows[window].source
            self.manifest.clips.append(clip._replace(source=source))
        return [
            make_clip_id(name, *span) for i, (_, span) in enumerate(events) if i not in assigned
        ]

    @property
    def description(self) -> str:
        return (
            f"Each clip is a window of {self.windowing.window:g} s, one every "
            f"{self.windowing.hop:g} s. {describe_unlabelled_time(self.manifest)}."
        )


@dataclass
class WindowScorer:
    """Scores the timelines of test windows, smoothed as in `Model.timeline`."""

    windows: Windows
    clips: Sequence[Clip]
    classes: Sequence[str]

    def fit_durations(self, predictions: Predictions, calibration: Calibration) -> Calibration:
        """Measure how windowing and smoothing change the durations of detected events."""
        if not (self.windows.manifest.multi_label or BACKGROUND in self.classes):
            return calibration
        true_seconds, predicted_seconds = np.zeros((2, len(self.classes)))
        for events, runs in self._split_timelines(predictions):
            for run in runs:
                bins, selected = self._classify_bins(run, calibration)
                for column, name in enumerate(self.classes):
                    true_spans = np.reshape(events.get(name, ()), (-1, 2)).clip(*bins.flat[[0, -1]])
                    is_detected = np.zeros(len(true_spans), bool)
                    for start, stop in find_runs(selected[:, column]) if len(true_spans) else ():
                        nearby = find_overlapping(true_spans, (bins[start, 0], bins[stop - 1, 1]))
                        is_detected[nearby] = True
                        if nearby.start < nearby.stop:
                            predicted_seconds[column] += bins[stop - 1, 1] - bins[start, 0]
                    true_seconds[column] += np.diff(true_spans[is_detected]).sum()
        scales = np.minimum((true_seconds + 1e-9) / (predicted_seconds + 1e-9), MAX_DURATION_SCALE)
        scales[abs(scales - 1) < DURATION_TOLERANCE] = 1
        return replace(calibration, duration_scales=scales.tolist())

    def score(
        self, predictions: Predictions, calibrations: Mapping[int, Calibration]
    ) -> dict[str, float]:
        scores = TimelineScores(self.classes, self.windows.manifest.multi_label)
        for events, runs in self._split_timelines(predictions):
            labelled = [
                self._classify_bins(run, calibrations[run.split_numbers[0]]) for run in runs
            ]
            scores.add(events, *map(np.concatenate, zip(*labelled, strict=True)))
        return scores.compute_scores()

    @cached_property
    def _bins(self) -> np.ndarray:
        return np.array([self.windows.bins[clip.id] for clip in self.clips])

    @cached_property
    def _recordings(self) -> np.ndarray:
        return factorize([(clip.path, clip.crop) for clip in self.clips])

    def _classify_bins(self, run: Predictions, calibration: Calibration) -> tuple[np.ndarray, ...]:
        smoothed = self.windows.windowing.smooth(calibration.predict_proba(run.logits))
        selected, scales = calibration.select_labels(smoothed), calibration.duration_scales
        return rescale_events(self._bins[run.rows], selected, scales, self.classes)[:2]

    def _split_timelines(
        self, predictions: Predictions
    ) -> Iterator[tuple[Events, list[Predictions]]]:
        """Yield the events of each recording and repeat, and its contiguous runs of predictions.

        A run comes from one split, since the head of the next split was trained on its windows.
        """
        rows, splits, _ = predictions
        if not len(rows):
            return
        by_row = np.argsort(rows, kind="stable")
        repeats = np.empty(len(rows), int)
        repeats[by_row] = np.arange(len(rows)) - rows[by_row].searchsorted(rows[by_row])
        keys = repeats * len(self.clips) + self._recordings[rows]
        order = np.lexsort((rows, keys))
        for indices in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            bins, clip = self._bins[rows[indices]], self.clips[rows[indices[0]]]
            is_break = (bins[1:, 0] != bins[:-1, 1]) | (np.diff(splits[indices]) != 0)
            runs = np.split(indices, np.flatnonzero(is_break) + 1)
            yield self.windows.events[clip.path, clip.crop], list(map(predictions.take, runs))


def has_frequent_overlaps(recordings: Iterable[Mapping[str, Sequence[Span]]]) -> bool:
    """Return whether too many events overlap another class to be labelling errors."""
    is_overlapping = []
    for events in recordings:
        arrays = [np.array(spans) for spans in events.values()]
        for spans in arrays:
            for event in spans:
                nearby = (s[find_overlapping(s, event)] for s in arrays if s is not spans)
                ratios = (compute_overlap_ratio(others, event) for others in nearby)
                is_overlapping.append(any((r >= MIN_OVERLAP_RATIO).any() for r in ratios))
    return sum(is_overlapping) > max(MULTI_LABEL_FRACTION * len(is_overlapping), 2)


def collect_cached_recordings(
    caches: Sequence[Cache], option: str, partial: bool
) -> tuple[list[Recording], list[str]]:
    """Return the first cache's recordings that every cache has in full, and notes on the rest."""
    recordings, notes = collect_recordings(caches[0].manifest), []
    for cache in caches:
        check_on_grid(cache.recipe.sampling, option)
        view = cache.with_manifest(Manifest("full", [r.full_clip for r in recordings]))
        if view.pending and not (partial and len(view)):
            raise VidriftError(
                f"{option} requires full recordings, but {cache.path.name} lacks steps of "
                f"{format_list(view.pending, 3)}. Extract the same source again with `whole=True`: "
                "only the missing steps are computed."
            )
        if excluded := [*view.pending, *view.failed]:
            notes.append(f"Excluded as not fully extracted: {format_list(excluded, 3)}.")
        recordings = [
            replace(recording, duration=view.get_track(recording.full_clip).duration or 0.0)
            for recording in recordings
            if recording.full_clip.id in view
        ]
    return recordings, notes


def make_windows(caches: Sequence[Cache], windowing: Windowing, partial: bool) -> Windows:
    recordings, notes = collect_cached_recordings(caches, "`window`", partial)
    windows = Windows(recordings, windowing, caches[0].manifest)
    windows.notes += notes
    return windows
