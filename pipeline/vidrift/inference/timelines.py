"""Labels full recordings with a per-step head or a sliding window."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from vidrift.cache.provenance import read_provenance
from vidrift.cache.track import merge_spans
from vidrift.errors import VidriftError, check_number
from vidrift.inference.features import CachedClip, make_sequences
from vidrift.inference.predictor import Predictor
from vidrift.inference.sources import InputClip
from vidrift.progress import track_progress
from vidrift.segmentation.shots import find_cuts
from vidrift.segmentation.timeline import (
    MAX_HOPS_PER_WINDOW,
    MAX_SECONDS,
    MIN_SECONDS,
    TIME_DIGITS,
    Timeline,
    Windowing,
    compute_time_bins,
    make_intervals,
    rescale_events,
)
from vidrift.segmentation.windows import check_on_grid, get_full_recording

HOPS_PER_WINDOW = 4  # for a model that was trained on plain clips
WINDOW_BATCH_SIZE = 2048
BACKGROUND_NAMES = {"background", "idle", "none", "nothing", "other"}
MIN_MARKED_FRACTION = 0.9  # of the labelled recordings, for a model without such a class


def check_background(model: Predictor) -> None:
    """Reject a model that was trained only on events: it would label idle time as events."""
    manifest, spans = model.run.manifest, defaultdict(list)
    for clip in manifest.clips:
        if (
            model.is_per_step
            or not clip.labels
            or BACKGROUND_NAMES.intersection(label.casefold() for label in clip.labels)
        ):
            return
        if clip.end is not None:
            spans[clip.path].append((clip.start or 0.0, clip.end))
    merged = [np.array(merge_spans(intervals)) for intervals in spans.values()]
    marked_seconds, seconds = sum(np.diff(m).sum() for m in merged), sum(m.max() for m in merged)
    if model.run.options.get("window") or marked_seconds >= MIN_MARKED_FRACTION * seconds:
        return
    source = manifest.origin.path if manifest.origin else manifest.name
    cache = str(model.provider.saved.caches[0])
    raise VidriftError(
        f"{model.run.path} was trained only on marked events and has no background class, so it "
        "would count idle time as events. Train on the full recordings, and use that run:\n"
        f"  `vidrift.extract({source!r}, whole=True, cache={cache!r})`\n"
        f"  `vidrift.train(cache={cache!r}, task='segmentation')`\n"
        "If every moment does show one of its classes, pass `closed_set=True`."
    )


def select_windowing(model: Predictor, window: float | None, hop: float | None) -> Windowing:
    """The defaults are the training windows, or else the length of a typical training clip."""
    options = model.run.options
    if window is None:
        window = options.get("window") or model.clip_seconds
        hop = options.get("hop") if hop is None else hop
    check_number("`window`", window, MIN_SECONDS, MAX_SECONDS)
    if hop is None:
        sampling = model.recipes[0].sampling
        step = 1 / sampling.amount if sampling.mode == "fps" else 0
        hop = min(max(window / HOPS_PER_WINDOW, step), window)
    return Windowing(window, hop)


def make_timelines(
    model: Predictor,
    inputs: list[InputClip],
    window: float | None,
    hop: float | None,
    smooth: float | None,
    closed_set: bool,
) -> list[Timeline]:
    """Return one timeline per recording, however many of its intervals the sources list."""
    check_on_grid(model.recipes[0].sampling, "A timeline")
    if model.is_per_step:
        from vidrift.inference.segmentation import segment_recording

        reject_window_options(window=window, hop=hop, smooth=smooth)
        windowing, label_recording = None, partial(segment_recording, closed_set=closed_set)
    else:
        windowing = select_windowing(model, window, hop)
        if smooth is not None:
            check_number("`smooth`", smooth, 0, MAX_HOPS_PER_WINDOW * windowing.hop)
        label_recording = partial(
            _make_timeline, windowing=windowing, smooth=smooth, closed_set=closed_set
        )
    with model.provider.open_clips(_get_full_recordings(inputs)) as results:
        cached = [item for item in results if isinstance(item, CachedClip)]
        if windowing:
            windowing.check_count(sum(item.duration for item in cached))
        provenance = read_provenance(cache.path for item in cached for cache in item.caches)
        fitted, timelines = model.run.training_record.fingerprints, []
        for item in results:
            if isinstance(item, CachedClip):
                is_fitted = provenance.get_excerpt(item.clip.path, None).fingerprint in fitted
                timelines.append(replace(label_recording(model, item), trained_on=is_fitted))
            else:
                timelines.append(Timeline(item.input.name, model.classes, error=item.reason))
        return timelines


def reject_window_options(**options: float | None) -> None:
    if names := [name for name, value in options.items() if value is not None]:
        raise VidriftError(
            f"`{names[0]}` does not apply to a segmentation run, whose time scales come from its "
            "training events. Omit it."
        )


def _get_full_recordings(inputs: list[InputClip]) -> list[InputClip]:
    recordings: dict[object, InputClip] = {}
    for item in inputs:
        clip = get_full_recording(item.clip)
        name = item.name.removesuffix(item.clip.id) + clip.id if item.clip.interval else item.name
        recordings.setdefault((clip.path, clip.crop), InputClip(name, clip, item.cache))
    return list(recordings.values())


def _make_timeline(
    model: Predictor,
    recording: CachedClip,
    windowing: Windowing,
    smooth: float | None,
    closed_set: bool,
) -> Timeline:
    # A head that was trained on windows was also trained on any cuts in its recordings.
    training_window, calibration = model.run.options.get("window"), model.calibration
    cuts = [] if training_window else _find_cut_times(recording)
    shots = [windowing.make_spans(*shot) for shot in pairwise([0.0, *cuts, recording.duration])]
    spans, parts = np.concatenate(shots), []
    with track_progress("Labelling", len(spans), "windows") as advance:
        for batch in np.array_split(spans, len(spans) // WINDOW_BATCH_SIZE + 1):
            windows = [recording.slice_interval(start, end) for start, end in batch.tolist()]
            clips = make_sequences(windows)
            novelty = np.zeros(len(clips)) if closed_set else model.score_novelty(clips)
            parts.append(np.column_stack([model.probabilities(clips), novelty]))
            advance(len(windows))
    by_shot = np.split(np.concatenate(parts), np.cumsum(list(map(len, shots)))[:-1])
    smoothed = np.concatenate([windowing.smooth(values, smooth) for values in by_shot])
    probabilities, is_unfamiliar = smoothed[:, :-1], smoothed[:, -1] > 1
    bins = np.concatenate(list(map(compute_time_bins, shots)))
    scales = calibration.duration_scales if windowing.window == training_window else None
    selected = calibration.select_labels(probabilities)
    fine_bins, selected, rows = rescale_events(bins, selected, scales, model.classes)
    intervals = make_intervals(
        fine_bins, probabilities[rows], selected, model.classes, is_unfamiliar[rows]
    )
    return Timeline(recording.input.name, model.classes, intervals, bins, probabilities)


def _find_cut_times(recording: CachedClip) -> list[float]:
    """Return the time of each cut, halfway between its two adjacent steps."""
    steps = find_cuts(make_sequences([recording]))
    positions = recording.caches[0].get_track(recording.clip).positions
    return ((positions[steps - 1] + positions[steps]) / 2).round(TIME_DIGITS).tolist()
