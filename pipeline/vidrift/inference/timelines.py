"""Labels every step of full recordings, with a step head or a sliding clip head."""

from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from typing import cast

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vidrift.cache.provenance import read_provenance
from vidrift.cache.track import merge_spans
from vidrift.errors import VidriftError, check_number
from vidrift.heads import Head
from vidrift.inference.features import CachedClip, make_sequences
from vidrift.inference.predictor import Predictor
from vidrift.inference.sources import InputClip
from vidrift.progress import track_progress
from vidrift.segmentation.heads import RecordingView, StepHead, StepPrediction
from vidrift.segmentation.heads.window import WindowHead
from vidrift.segmentation.recordings import check_on_grid, get_full_recording
from vidrift.segmentation.shots import find_cuts
from vidrift.segmentation.steps import get_step_edges, measure_step_seconds
from vidrift.segmentation.timeline import (
    MAX_HOPS_PER_WINDOW,
    MAX_SECONDS,
    MIN_SECONDS,
    TIME_DIGITS,
    Timeline,
    Windowing,
    warn_of_unscored_time,
)
from vidrift.segmentation.windows import view_windows

HOPS_PER_WINDOW = 4  # for a model that was trained on plain clips
BACKGROUND_NAMES = {"background", "idle", "none", "nothing", "other"}
MIN_MARKED_FRACTION = 0.9  # of the labelled recordings, for a model without such a class


def check_background(model: Predictor) -> None:
    """Reject a model that was trained only on events: it would label idle time as events."""
    manifest, spans = model.run.manifest, defaultdict(list)
    for clip in manifest.clips:
        if (
            model.head.is_per_step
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


def get_step_head(
    model: Predictor,
    window: float | None = None,
    hop: float | None = None,
    smooth: float | None = None,
) -> StepHead:
    """Return the model's head, or one that slides it over a recording."""
    if isinstance(model.head, StepHead):
        reject_window_options(window=window, hop=hop, smooth=smooth)
        return model.head
    windowing, calibration = select_windowing(model, window, hop), model.calibration
    if smooth is not None:
        check_number("`smooth`", smooth, 0, MAX_HOPS_PER_WINDOW * windowing.hop)
    if windowing.window != model.run.options.get("window"):
        calibration = replace(calibration, duration_scales=None)
    head = WindowHead(window=windowing.window, hop=windowing.hop, smooth=smooth)
    head.check_target_type(calibration.target_type)
    return head.set_fitted_head(cast(Head, model.head), calibration, model.classes)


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
    head, timelines = get_step_head(model, window, hop, smooth), []
    with (
        model.provider.open_clips(_get_full_recordings(inputs)) as results,
        track_progress("Labelling", len(results), "recordings") as advance,
    ):
        cached = [item for item in results if isinstance(item, CachedClip)]
        if isinstance(head, WindowHead):
            head.windowing.check_count(sum(item.duration for item in cached))
        provenance = read_provenance(cache.path for item in cached for cache in item.caches)
        for item in results:
            if isinstance(item, CachedClip):
                fingerprint = provenance.get_excerpt(item.clip.path, None).fingerprint
                is_fitted = fingerprint in model.run.training_record.fingerprints
                timeline = _make_timeline(model, head, item, closed_set)
                timelines.append(replace(timeline, trained_on=is_fitted))
            else:
                timelines.append(Timeline(item.input.name, model.classes, error=item.reason))
            advance()
    warn_of_unscored_time(timelines)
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
    model: Predictor, head: StepHead, item: CachedClip, closed_set: bool
) -> Timeline:
    """Unless `closed_set`, unfamiliar time is labelled as such."""
    edges, clips = get_step_edges(item.caches[0], item.clip), make_sequences([item])
    recording = RecordingView(clips, 0, step_seconds=measure_step_seconds(edges))
    # A head that was trained on recordings was also trained on any cuts in them.
    has_seen_cuts = model.head.is_per_step or model.run.options.get("window")
    cuts = [] if has_seen_cuts else find_cuts(clips).tolist()
    spans = [(recording, start, stop) for start, stop in pairwise([0, *cuts, len(recording)])]
    parts = head.predict_all(spans)
    probabilities = np.concatenate([part.probabilities for part in parts])
    prediction = StepPrediction(
        probabilities, np.concatenate([p.labels for p in parts]), model.classes
    )
    if closed_set:
        novelty = np.zeros(len(recording))
    elif isinstance(head, WindowHead):
        novelty = np.concatenate([head.map_windows(span, model.score_novelty) for span in spans])
    else:
        novelty = _score_step_novelty(model, recording)
    edges = edges.round(TIME_DIGITS)
    intervals = prediction.to_intervals(edges, novelty > 1)
    cells = np.column_stack([edges[:-1], edges[1:]])
    return Timeline(
        item.input.name, model.classes, intervals, cells, probabilities, clip=item.input.clip
    )


def _score_step_novelty(model: Predictor, recording: RecordingView) -> np.ndarray:
    """Score clips of the training clips' length. One novel clip among familiar ones is ignored."""
    step_count, size = len(recording), model.clip_step_count
    starts = np.arange(0, step_count, size).clip(max=max(step_count - size, 0))
    table = np.column_stack([0 * starts, starts, (starts + size).clip(max=step_count)])
    novelty = model.score_novelty(view_windows([recording], table))
    medians = np.median(sliding_window_view(np.pad(novelty, 2, "reflect"), 5), 1)
    return np.repeat(medians, size)[:step_count]
