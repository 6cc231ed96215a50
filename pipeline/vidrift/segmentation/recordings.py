"""The label rows of full recordings: their events, and the time that was watched."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from vidrift.cache import Cache
from vidrift.cache.track import FULL_SPAN, merge_spans
from vidrift.datasets import BACKGROUND, UNWATCHED, Clip, Manifest, make_clip_id
from vidrift.datasets.matching import get_relative_path
from vidrift.errors import VidriftError, check_choice, format_list
from vidrift.model_selection.splits import ACCEPTED
from vidrift.recipe import Box, Sampling, Span
from vidrift.segmentation.overlaps import MIN_OVERLAP_RATIO, compute_overlap_ratio, find_overlapping
from vidrift.segmentation.timeline import TIME_DIGITS
from vidrift.segmentation.unmarked_ends import (
    EXHAUSTIVE_FORMATS,
    find_ambiguous_ends,
    find_longest_pause,
    list_unmarked_ends,
)

# If a smaller fraction of events overlaps another class, the overlaps are labelling errors.
MULTI_LABEL_FRACTION = 0.1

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

    def list_bouts(self) -> dict[tuple[str, str | None], list[Span]]:
        """Return the spans by class and individual. Adjacent or overlapping ones are merged."""
        spans = defaultdict(list)
        for row in self.rows:
            start, end = row.interval or FULL_SPAN
            for label in row.labels if UNWATCHED not in row.labels else ():
                if label.casefold() != BACKGROUND and start < self.duration:
                    spans[label, row.individual].append((start, min(end, self.duration)))
        return {key: merge_spans(items) for key, items in spans.items()}

    def get_events(self) -> dict[str, list[Span]]:
        """Return the spans in which any individual shows each class."""
        spans: dict[str, list[Span]] = defaultdict(list)
        for (label, _), bouts in self.list_bouts().items():
            spans[label] += bouts
        return {label: merge_spans(items) for label, items in spans.items()}

    def get_marked_spans(self) -> np.ndarray:
        """Return the (spans, 2) time that has a row of any kind."""
        spans = [*(row.interval or FULL_SPAN for row in self.rows), *self.unwatched]
        return np.array(merge_spans(spans)).clip(max=self.duration)

    def get_watched_spans(self) -> list[Span]:
        edges = np.clip([0, *np.ravel(merge_spans(self.unwatched)), math.inf], 0, self.duration)
        return [(low, high) for low, high in edges.round(TIME_DIGITS).reshape(-1, 2) if low < high]

    def get_accepted_spans(self) -> list[Span]:
        """Return the time whose labels are uncorrected predictions of a model."""
        return merge_spans(row.interval or FULL_SPAN for row in self.rows if row.source == ACCEPTED)

    def find_nearest_rows(self, times: np.ndarray) -> tuple[list[Clip], np.ndarray]:
        """Return the rows, and the index of the one nearest to each time.

        Unlabelled time inherits that row's group and split.
        """
        rows = sorted(self.rows, key=lambda row: row.interval or FULL_SPAN)
        starts, ends = np.array([row.interval or FULL_SPAN for row in rows]).T
        boundaries = (np.minimum(np.maximum.accumulate(ends)[:-1], starts[1:]) + starts[1:]) / 2
        return rows, boundaries.searchsorted(times)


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
        Recording(get_full_recording(clips[0]), clips, unwatched[key] + unwatched[key[0], None])
        for key, clips in rows.items()
    ]


def resolve_unmarked_ends(
    recordings: Sequence[Recording], label_format: str, unmarked_ends: str | None
) -> list[Recording]:
    """Decide whether the time before each recording's first row and after its last was watched.

    Raises:
        VidriftError: If `unmarked_ends` is None, and one such span is too long to be a pause.
    """
    if unmarked_ends is not None:
        check_choice("`unmarked_ends`", unmarked_ends, (BACKGROUND, UNWATCHED))
    if unmarked_ends == BACKGROUND or label_format in EXHAUSTIVE_FORMATS:
        return list(recordings)
    marked = [recording.get_marked_spans() for recording in recordings]
    pairs = list(zip(recordings, marked, strict=True))
    if unmarked_ends == UNWATCHED:
        return [
            replace(
                item,
                unwatched=[
                    *item.unwatched,
                    *map(tuple, list_unmarked_ends(spans, item.duration).tolist()),
                ],
            )
            for item, spans in pairs
        ]
    longest_pause = find_longest_pause(marked)
    ambiguous = [
        f"{item.full_clip.id} from {start:g} to {end:g} s"
        for item, spans in pairs
        for start, end in find_ambiguous_ends(spans, item.duration, longest_pause)
    ]
    if ambiguous:
        raise VidriftError(
            f"The labels have no row for {format_list(ambiguous, 3)}, though the longest pause "
            f"between two rows is {longest_pause:.3g} s. If nothing happened then, pass "
            f"`unmarked_ends={BACKGROUND!r}`. If that time was not labelled, pass "
            f'`unmarked_ends={UNWATCHED!r}`. Or add a "{BACKGROUND}" or "{UNWATCHED}" row for it.'
        )
    return list(recordings)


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
    caches: Sequence[Cache], partial: bool
) -> tuple[list[Recording], list[str]]:
    """Return the first cache's recordings that every cache has in full, and notes on the rest."""
    recordings, notes = collect_recordings(caches[0].manifest), []
    for cache in reversed(caches):  # the durations are those of the first
        check_on_grid(cache.recipe.sampling, "Labelling every step")
        view = cache.with_manifest(Manifest("full", [r.full_clip for r in recordings]))
        if view.pending and not (partial and len(view)):
            raise VidriftError(
                f"Labelling every step requires full recordings, but {cache.path.name} lacks steps "
                f"of {format_list(view.pending, 3)}. Extract the same source again with "
                "`whole=True`: only the missing steps are computed."
            )
        if excluded := [*view.pending, *view.failed]:
            notes.append(f"Excluded as not fully extracted: {format_list(excluded, 3)}.")
        recordings = [
            replace(recording, duration=view.get_track(recording.full_clip).duration or 0.0)
            for recording in recordings
            if recording.full_clip.id in view
        ]
    return recordings, notes
