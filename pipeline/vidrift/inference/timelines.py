"""Labels every step of full recordings, with a step head or a sliding clip head."""

from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vidrift.cache.provenance import read_provenance
from vidrift.errors import VidriftError, check_number
from vidrift.inference.features import CachedClip, make_sequences
from vidrift.inference.predictor import Predictor
from vidrift.inference.sources import InputClip
from vidrift.model_selection.target_types import NUMBERS, Calibration
from vidrift.progress import track_progress
from vidrift.segmentation.recordings import check_on_grid, get_full_recording
from vidrift.segmentation.sections import RecordingView
from vidrift.segmentation.shots import find_cuts
from vidrift.segmentation.steps import get_step_edges, measure_step_seconds
from vidrift.segmentation.timeline import (
    MAX_HOPS_PER_WINDOW,
    MAX_SECONDS,
    MIN_SECONDS,
    TIME_DIGITS,
    Timeline,
    Windowing,
    make_intervals,
    warn_of_unscored_time,
)
from vidrift.segmentation.windows import WindowSlider, view_windows

if TYPE_CHECKING:
    from vidrift.segmentation.heads import StepHead

HOPS_PER_WINDOW = 4  # for a model that was trained on plain clips


def check_background(model: Predictor) -> None:
    """Reject a model that was trained only on events: it would label idle time as events."""
    if model.head.is_per_step or model.training.window or not model.training.has_only_events:
        return
    remedy = "Train on the full recordings, with `task='segmentation'`, and export that run."
    if model.has_run:
        manifest = model.run.manifest
        source = manifest.origin.path if manifest.origin else manifest.name
        cache = str(model.provider.saved.caches[0])
        remedy = (
            "Train on the full recordings, and use that run:\n"
            f"  `vidrift.extract({source!r}, whole=True, cache={cache!r})`\n"
            f"  `vidrift.train(cache={cache!r}, task='segmentation')`"
        )
    raise VidriftError(
        f"{model.path} was trained only on marked events and has no background class, so it "
        f"would count idle time as events. {remedy}\n"
        "If every moment does show one of its classes, pass `closed_set=True`."
    )


def select_windowing(model: Predictor, window: float | None, hop: float | None) -> Windowing:
    """The defaults are the training windows, or else the length of a typical training clip."""
    if window is None:
        window = model.training.window or model.clip_seconds
        hop = model.training.hop if hop is None else hop
    check_number("`window`", window, MIN_SECONDS, MAX_SECONDS)
    if hop is None:
        sampling = model.recipes[0].sampling
        step = 1 / sampling.amount if sampling.mode == "fps" else 0
        hop = min(max(window / HOPS_PER_WINDOW, step), window)
    return Windowing(window, hop)


def make_slider(
    model: Predictor, window: float | None, hop: float | None, smooth: float | None
) -> WindowSlider | None:
    """Return the windows on which a clip head runs, or None for a step head."""
    if model.head.is_per_step:
        reject_window_options(window=window, hop=hop, smooth=smooth)
        return None
    if model.calibration.target_type == NUMBERS:
        raise VidriftError("Timelines cannot predict numbers. Apply this model to clips instead.")
    windowing = select_windowing(model, window, hop)
    if smooth is not None:
        check_number("`smooth`", smooth, 0, MAX_HOPS_PER_WINDOW * windowing.hop)
    return WindowSlider(windowing, smooth)


def get_step_head(model: Predictor) -> "StepHead":
    """Return a run's head, or one that slides it over a recording with the default windows."""
    from vidrift.segmentation.heads.window import WindowHead  # imports torch

    if (slider := make_slider(model, None, None, None)) is None:
        return model.head
    head = WindowHead(window=slider.windowing.window, hop=slider.windowing.hop)
    return head.set_fitted_head(model.head, _select_calibration(model, slider), model.classes)


def _select_calibration(model: Predictor, slider: WindowSlider) -> Calibration:
    """The scales of events' durations hold only for the training window."""
    if slider.windowing.window == model.training.window:
        return model.calibration
    return replace(model.calibration, duration_scales=None)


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
    slider = make_slider(model, window, hop, smooth)
    timelines = []
    with (
        model.provider.open_clips(_get_full_recordings(inputs)) as results,
        track_progress("Labelling", len(results), "recordings") as advance,
    ):
        cached = [item for item in results if isinstance(item, CachedClip)]
        if slider:
            slider.windowing.check_count(sum(item.duration for item in cached))
        provenance = read_provenance(cache.path for item in cached for cache in item.caches)
        for item in results:
            if isinstance(item, CachedClip):
                fingerprint = provenance.get_excerpt(item.clip.path, None).fingerprint
                is_fitted = fingerprint in model.training.fingerprints
                timeline = _make_timeline(model, slider, item, closed_set)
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
    model: Predictor, slider: WindowSlider | None, item: CachedClip, closed_set: bool
) -> Timeline:
    """Unless `closed_set`, unfamiliar time is labelled as such."""
    edges, clips = get_step_edges(item.caches[0], item.clip), make_sequences([item])
    recording = RecordingView(clips, 0, step_seconds=measure_step_seconds(edges))
    novelty = np.zeros(len(recording))
    if slider is None:
        probabilities, labels, *_ = model.head.predict(recording)
        if not closed_set:
            novelty = _score_step_novelty(model, recording)
    else:
        # A head that was trained on recordings was also trained on any cuts in them.
        cuts = [] if model.training.window else find_cuts(clips).tolist()
        calibration = _select_calibration(model, slider)
        decoded = []
        for start, stop in pairwise([0, *cuts, len(recording)]):
            shot = slice(start, stop)
            windows, logits = slider.apply_to_windows(recording, shot, model.head.compute_logits)
            decoded.append(slider.decode_logits(windows, logits, calibration, model.classes))
            if not closed_set:
                novelty[shot] = slider.compute_step_values(recording, shot, model.score_novelty)
        probabilities, labels = map(np.concatenate, zip(*decoded, strict=True))
    edges = edges.round(TIME_DIGITS)
    cells = np.column_stack([edges[:-1], edges[1:]])
    intervals = make_intervals(cells, probabilities, labels, model.classes, novelty > 1)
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
