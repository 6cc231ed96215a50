"""Reads timelines, label files and a run's held-out predictions as one recording per file."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from vidrift.analysis.keys import RecordingKey, RecordingSet
from vidrift.analysis.recording import Ethogram, Recording
from vidrift.datasets import BACKGROUND, UNWATCHED, Clip, Manifest
from vidrift.datasets.class_names import fold_name
from vidrift.datasets.formats.predictions import UNFAMILIAR
from vidrift.datasets.label_file import LabelFile
from vidrift.datasets.matching import get_relative_path
from vidrift.datasets.scan import is_video
from vidrift.datasets.values import parse_clip_id, quote_text
from vidrift.errors import VideoError, VidriftError
from vidrift.files import PathLike
from vidrift.labels import CacheContext, LabelSource, list_sources, read_manifest
from vidrift.model_selection.results import HeldOutTimelines
from vidrift.segmentation.spans import EMPTY, Spans, intersect_spans, merge_spans, subtract_spans
from vidrift.segmentation.unmarked_ends import EXHAUSTIVE_FORMATS

if TYPE_CHECKING:
    from vidrift.runs import Run

ACCEPTED, AUDIT = "accepted", "audit"
ALL_TIME = (0.0, math.inf)
FALSE_CELLS = ("", "0", "0.0", "false")


class SourceReader:
    """Reads several sources, and spells each class as the first source that has it does.

    Attributes:
        run: The run whose held-out predictions were read, if any.
    """

    def __init__(self) -> None:
        self.run: Run | None = None
        self._spellings = {BACKGROUND: BACKGROUND, UNFAMILIAR: UNWATCHED}

    @property
    def classes(self) -> list[str]:
        return sorted(set(self._spellings.values()) - {BACKGROUND, UNWATCHED})

    def read_recordings(
        self, source: LabelSource, *, is_model: bool = False, **options: Any
    ) -> RecordingSet:
        """With `is_model`, rows without a `source` are predictions. `options` go to the reader."""
        paths = [_find_events_file(Path(path).expanduser()) for path in list_sources(source)]
        name = str(paths[0])
        if len(paths) == 1 and (run := _find_run(paths[0])):
            self.run = run
            if (timelines := run.evaluation.timelines) is None:
                raise VidriftError(
                    f"{run.path} labels clips, and has no held-out timelines. Pass a run that was "
                    "trained with `task='segmentation'`, or the events.csv of `vidrift.predict`."
                )
            intervals = timelines.predicted[run.evaluation.best_head]
            return self.read_held_out(name, timelines, intervals, run.evaluation.classes)
        manifest = read_manifest(paths, check_files=False, **options)
        if not any(clip.interval for clip in manifest.clips):
            raise VidriftError(
                f'{name} has no times. Pass a timeline, or labels with "start" and "end" columns.'
            )
        has_background = any(map(_is_background, manifest.clips))
        recordings = RecordingSet(name, {
            key: self._make_recording(clips, is_model, has_background)
            for key, clips in _group_clips(manifest).items()
        })  # fmt: skip
        if manifest.form in EXHAUSTIVE_FORMATS:
            recordings.update({key: replace(r, marked=EMPTY) for key, r in recordings.items()})
        for video in {video for path in paths for video in _list_fitted_videos(path)}:
            for key in recordings.find_keys(parse_clip_id(video)[0]):
                recordings[key] = replace(recordings[key], fitted=merge_spans([ALL_TIME]))
        return recordings

    def _get_class(self, label: str) -> str:
        return self._spellings.setdefault(fold_name(label), label)

    def _make_recording(self, clips: list[Clip], is_model: bool, has_background: bool) -> Recording:
        spans_by_label, spans_by_source = defaultdict(list), defaultdict(list)
        for clip in clips:
            for label in map(self._get_class, clip.labels or [BACKGROUND]):
                spans_by_label[label].append(clip.interval or ALL_TIME)
                if label != UNWATCHED:
                    source = clip.source or (ACCEPTED if is_model else None)
                    spans_by_source[source].append(clip.interval or ALL_TIME)
        bouts = {label: merge_spans(spans) for label, spans in spans_by_label.items()}
        unwatched = bouts.pop(UNWATCHED, EMPTY)
        background = bouts.pop(BACKGROUND, EMPTY)
        rows = merge_spans(background, *bouts.values())
        audit = merge_spans(spans_by_source.pop(AUDIT, []))
        is_prediction = bool(spans_by_source.pop(ACCEPTED, None)) or is_model
        manual = merge_spans(*spans_by_source.values())
        if len(audit) and not has_background and len(unwatched) and not len(manual):
            audit = subtract_spans(merge_spans([ALL_TIME]), unwatched)
        # Sources that write their background list all the time that they scored.
        is_complete = len(audit) or any(clip.source and _is_background(clip) for clip in clips)
        scored = merge_spans(rows, audit) if is_complete else merge_spans([ALL_TIME])
        scored = subtract_spans(scored, unwatched)
        human = merge_spans(manual, audit) if is_prediction else scored
        labels = Ethogram(bouts, scored).restrict_to(scored)
        end, has_known_end = _find_end(clips, merge_spans(background, unwatched))
        has_known_end |= len(background) > 0 and len(merge_spans(rows, unwatched)) == 1
        return Recording(
            labels=labels,
            model=labels.exclude_time(human),
            human=intersect_spans(human, scored),
            audit=intersect_spans(audit, scored),
            fitted=EMPTY,
            extent=merge_spans([(0, end)]),
            has_known_end=has_known_end,
            marked=EMPTY if is_complete or is_prediction else merge_spans(rows, unwatched),
        )

    def read_held_out(
        self, name: str, timelines: HeldOutTimelines, intervals: np.ndarray, classes: Sequence[str]
    ) -> RecordingSet:
        """Read `intervals`, which is `timelines.true` or one of `timelines.predicted`."""
        recordings = {}
        for index, video in enumerate(timelines.videos):
            scored = merge_spans(timelines.scored[timelines.scored[:, 0] == index, 1:3])
            rows = intervals[intervals[:, 0] == index]
            bouts = {
                self._get_class(label): merge_spans(rows[rows[:, 3] == column, 1:3])
                for column, label in enumerate(classes)
                if label != BACKGROUND
            }
            model = Ethogram(bouts, scored)
            extent = merge_spans([(0, scored.max())])
            path, _, _, crop, individual = parse_clip_id(video)
            key = RecordingKey(path, crop, individual)
            recordings[key] = Recording(model, model, EMPTY, EMPTY, EMPTY, extent)
        return RecordingSet(name, recordings)


def _is_background(clip: Clip) -> bool:
    return all(label.casefold() == BACKGROUND for label in clip.labels)


def _get_file_names(manifest: Manifest) -> dict[str, str]:
    """Name each path relative to the source or, if outside it, to the working directory."""
    clips = {clip.path: clip for clip in manifest.clips}
    names = {path: get_relative_path(clip) for path, clip in clips.items()}
    directory = Path.cwd().resolve()
    local_names = {
        path: Path(path).relative_to(directory).as_posix()
        for path, name in names.items()
        if name.startswith("../") and Path(path).is_relative_to(directory)
    }
    return names | local_names if set(names.values()).isdisjoint(local_names.values()) else names


def _group_clips(manifest: Manifest) -> dict[RecordingKey, list[Clip]]:
    """An `unwatched` row without a crop box or an individual applies to all of its video's."""
    by_path: dict[str, dict[RecordingKey, list[Clip]]] = defaultdict(lambda: defaultdict(list))
    names, unwatched = _get_file_names(manifest), []
    for clip in manifest.clips:
        key = RecordingKey(names[clip.path], clip.crop, clip.individual)
        if UNWATCHED in clip.labels or not (clip.labels or manifest.multi_label):
            unwatched.append((key, clip._replace(labels=(UNWATCHED,))))
        else:
            by_path[clip.path][key].append(clip)
    for key, clip in unwatched:
        clips_by_key = by_path[clip.path]
        matches = [
            other
            for other in clips_by_key
            if key.crop in (None, other.crop) and key.individual in (None, other.individual)
        ]
        for match in matches or [key]:
            clips_by_key[match].append(clip)
    return {key: clips for groups in by_path.values() for key, clips in groups.items()}


def _find_end(clips: Sequence[Clip], idle: Spans) -> tuple[float, bool]:
    """Return the recording's end, and whether it is known. `idle` is the time without events."""
    end = max(time or 0.0 for clip in clips for time in (clip.start, clip.end))
    if any(clip.source == ACCEPTED and clip.end == end for clip in clips):
        return end, True
    if is_video(path := clips[0].path) and Path(path).is_file():
        with suppress(VideoError):
            return CacheContext().read_times(path)[-1], True
    return end, bool(idle.max(initial=0) >= end)


def _find_events_file(path: Path) -> Path:
    """Return the timeline in an output directory of `predict`, or else `path`."""
    if not (path / "events.csv").is_file() or (path / "events-2.csv").exists():
        return path
    return path / "events.csv"


def open_saved_run(path: PathLike) -> "Run":
    from vidrift.runs import open_run  # slow to import

    return open_run(path)


def _find_run(path: Path) -> "Run | None":
    """Open a run from its directory, its predictions.csv, or a directory of runs."""
    directory = path.parent if path.name == "predictions.csv" else path
    if (directory / "run.json").is_file() or any(path.glob("*/run.json")):
        return open_saved_run(directory)
    if len(heads := {row["head"] for row in _iter_rows(path, "head", "video", "label")}) > 1:
        raise VidriftError(
            f"{path} has the predictions of several heads, such as {quote_text(min(heads))}. "
            "Pass the run's directory."
        )
    return None


def _iter_rows(path: Path, *columns: str) -> Iterable[dict[str, str]]:
    """Return the rows of a csv file, if it has all `columns`."""
    is_table = path.suffix.lower() in (".csv", ".tsv", ".txt") and path.is_file()
    header = LabelFile(path).find_header(*columns) if is_table else None
    return (row for _, row in header.iter_dicts()) if header else ()


def _list_fitted_videos(path: Path) -> set[str]:
    files = path.glob("*.csv") if path.is_dir() else [path]
    rows = (row for file in files for row in _iter_rows(file, "video", "trainedon"))
    return {row["video"] for row in rows if row["trainedon"].lower() not in FALSE_CELLS}
