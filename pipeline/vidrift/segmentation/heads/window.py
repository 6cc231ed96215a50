"""The step head that slides a clip head over a recording."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self, cast

import numpy as np
from sklearn.base import clone

from vidrift.cache import Sequences
from vidrift.heads import Head, make_head, storage
from vidrift.heads.contract import deserialize_head, serialize_head
from vidrift.heads.storage import State
from vidrift.model_selection.folds import Split
from vidrift.model_selection.relations import factorize
from vidrift.model_selection.target_types import Calibration
from vidrift.model_selection.targets import FoldResult, Targets
from vidrift.segmentation.heads.base import (
    RecordingSpan,
    StepHead,
    StepPrediction,
    make_fold_result,
)
from vidrift.segmentation.sections import SectionLabels, StepArray
from vidrift.segmentation.step_targets import as_step_targets
from vidrift.segmentation.steps import Section
from vidrift.segmentation.timeline import Windowing, find_runs
from vidrift.segmentation.windows import Windows, WindowSlider, view_windows

MAX_DURATION_SCALE, DURATION_TOLERANCE = 1.5, 0.05


class TestedWindows(NamedTuple):
    windows: Windows
    logits: np.ndarray  # of a head that was not fitted on them


@dataclass(eq=False, repr=False, kw_only=True)
class WindowHead(StepHead):
    """Gives each step the smoothed probabilities of the window whose midpoint is nearest.

    Args:
        head: The clip head that classifies the windows.
        window: A window's length in seconds.
        hop: Seconds from one window to the next. By default half of `window`.
        smooth: The radius of the smoothing in seconds. By default one window.
    """

    head: Head = field(default_factory=partial(make_head, "mean"))
    window: float = 2.0
    hop: float | None = None
    smooth: float | None = None

    @property
    def windowing(self) -> Windowing:
        return cast(Windowing, Windowing.from_options(self.window, self.hop))

    @property
    def slider(self) -> WindowSlider:
        return WindowSlider(self.windowing, self.smooth)

    def check_settings(self) -> None:
        super().check_settings()
        self.head.check_settings()
        Windowing.from_options(self.window, self.hop)

    def get_inner_head(self) -> Head:
        return cast(Head, getattr(self, "head_", self.head))

    def set_fitted_head(self, head: Head, calibration: Calibration, classes: list[str]) -> Self:
        """Use a clip head that is already fitted, instead of calling `fit`."""
        self._set_schema(classes, head.target_type_, head.step_shape_)
        self.head_ = head
        self.calibration_ = calibration
        return self

    def shares_work_across_folds(self, clips: Sequences) -> bool:
        return True

    def cross_validate(
        self, clips: Sequences, targets: Targets, splits: Sequence[Split]
    ) -> Iterator[FoldResult]:
        """Each split is calibrated on other splits' predictions for its training steps."""
        if len(splits) == 1:
            yield from super().cross_validate(clips, targets, splits)
            return
        targets = as_step_targets(targets)
        labelled = targets.steps.recordings
        sections = (Section(index, 0, len(item.labels)) for index, item in enumerate(labelled))
        recordings = [targets.view_section(clips, section) for section in sections]
        clip_indices = np.concatenate([item.clip_indices for item in labelled])
        masks = [
            (np.isin(clip_indices, train), np.isin(clip_indices, test)) for train, test in splits
        ]
        matrices = [item.labels for item in labelled]
        labels = SectionLabels(matrices, [item.is_watched for item in labelled], masks)
        head = clone(self)
        head._set_schema(targets.steps.classes, targets.type, clips.step_shape)
        folds = head._test_windows(recordings, labels, targets.groups[clip_indices])
        offsets = np.cumsum([0, *map(len, recordings)])
        for (is_trained, is_tested), fold in zip(masks, folds, strict=True):
            validation = []
            for item in (item for other in folds for item in other):
                steps = offsets[item.windows.recording] + np.r_[item.windows.steps]
                if is_trained[steps].any() and not is_tested[steps].any():
                    validation.append(item)
            calibration = head._calibrate(validation, labels)
            yield make_fold_result([head._decode(*item, calibration) for item in fold])

    def _fit(self, recordings: Sequence[StepArray], labels: SectionLabels) -> None:
        groups = np.zeros(sum(map(len, recordings)), int)
        for index, (_, is_tested) in enumerate(labels.splits):
            groups[is_tested] = index
        folds = self._test_windows(recordings, labels, groups)
        self.calibration_ = self._calibrate([item for fold in folds for item in fold], labels)
        windows = self._cover_mask(recordings, np.concatenate(labels.masks))
        clips, targets, _ = self._make_clips(recordings, labels, groups, windows)
        self.head_ = clone(self.head).fit_targets(clips, targets)

    def _cover_mask(self, recordings: Sequence[StepArray], mask: np.ndarray) -> list[Windows]:
        """Return the windows of each run in a mask over the concatenated recordings."""
        masks = np.split(mask, np.cumsum(list(map(len, recordings)))[:-1])
        return [
            Windows.cover_steps(recordings, index, slice(start, stop), self.windowing)
            for index, part in enumerate(masks)
            for start, stop in find_runs(part).tolist()
        ]

    def _label_windows(self, windows: Windows, labels: SectionLabels) -> np.ndarray:
        matrix = labels.matrices[windows.recording]
        return windows.compute_labels(matrix, self.is_event, self.target_type_)

    def _make_clips(
        self,
        recordings: Sequence[StepArray],
        labels: SectionLabels,
        groups: np.ndarray,
        runs: Sequence[Windows],
    ) -> tuple[Sequences, Targets, list[np.ndarray]]:
        """Return the distinct windows as clips with targets, and each run's indices into them."""
        windows = np.concatenate([run.table for run in runs])
        table, first_rows, indices = np.unique(windows, True, True, axis=0)
        matrix = np.concatenate([self._label_windows(run, labels) for run in runs])[first_rows]
        offsets = np.cumsum([0, *map(len, recordings)])
        recording_indices, starts, _ = table.T
        window_groups = factorize(groups.take(offsets.take(recording_indices) + starts).tolist())
        targets = Targets(matrix.astype(np.float32), window_groups, self.target_type_)
        by_run = np.split(indices, np.cumsum([len(run.ranges) for run in runs])[:-1])
        return view_windows(recordings, table), targets, by_run

    def _test_windows(
        self, recordings: Sequence[StepArray], labels: SectionLabels, groups: np.ndarray
    ) -> list[list[TestedWindows]]:
        """Cross-validate the clip head on `labels.splits`. No window crosses a split's border."""
        is_labelled = np.concatenate(labels.masks)
        masks = [(train & is_labelled, test) for train, test in labels.splits]
        runs = [self._cover_mask(recordings, mask) for pair in masks for mask in pair]
        if not runs:
            return []
        all_runs = [run for items in runs for run in items]
        clips, targets, by_run = self._make_clips(recordings, labels, groups, all_runs)
        remaining = iter(by_run)
        rows = [np.concatenate([next(remaining) for _ in items]) for items in runs]
        splits = list(zip(map(np.unique, rows[::2]), rows[1::2], strict=True))
        folds = []
        for tested, fold in zip(
            runs[1::2], self.head.cross_validate(clips, targets, splits), strict=True
        ):
            logits = np.split(fold.logits, np.cumsum([len(run.ranges) for run in tested])[:-1])
            folds.append(list(map(TestedWindows, tested, logits)))
        return folds

    def _calibrate(self, tested: Sequence[TestedWindows], labels: SectionLabels) -> Calibration:
        """Fit the probabilities, and how windows and smoothing change the durations of events."""
        if not tested:
            return self.target_type_.make_identity_calibration()
        logits, y_true = [], []
        for windows, values in tested:
            unlabelled_counts = np.append(0, np.cumsum(~labels.masks[windows.recording]))
            is_labelled = np.diff(unlabelled_counts[windows.ranges])[:, 0] == 0
            logits.append(values[is_labelled])
            y_true.append(self._label_windows(windows, labels)[is_labelled])
        matrix = np.concatenate(y_true, dtype=np.float32)
        calibration = self.target_type_.calibrate(np.concatenate(logits), matrix)
        if self.target_type_.is_exclusive and self.is_event.all():
            return calibration  # no event can grow or shrink
        true_steps, predicted_steps = np.full((2, len(self.classes_)), 1e-9)
        for windows, values in tested:
            true = labels.matrices[windows.recording][windows.steps] & self.is_event
            predicted = self._decode(windows, values, calibration).labels
            predicted &= labels.masks[windows.recording][windows.steps, None]
            for column in np.flatnonzero(true.any(0)):
                true_steps[column] += _measure_matched_runs(true[:, column], predicted[:, column])
                predicted_steps[column] += _measure_matched_runs(
                    predicted[:, column], true[:, column]
                )
        scales = np.minimum(true_steps / predicted_steps, MAX_DURATION_SCALE)
        scales[abs(scales - 1) < DURATION_TOLERANCE] = 1
        return replace(calibration, duration_scales=scales.tolist())

    def _decode(
        self, windows: Windows, logits: np.ndarray, calibration: Calibration
    ) -> StepPrediction:
        decoded = self.slider.decode_logits(windows, logits, calibration, self.classes_)
        return StepPrediction(*decoded, self.classes_)

    def _logits(self, recording: StepArray) -> np.ndarray:
        steps = slice(0, len(recording))
        return self.slider.compute_step_values(recording, steps, self.head_.compute_logits)

    def _predict_spans(self, spans: Sequence[RecordingSpan]) -> list[StepPrediction]:
        tested = (
            self.slider.apply_to_windows(recording, slice(start, stop), self.head_.compute_logits)
            for recording, start, stop in spans
        )
        return [self._decode(windows, logits, self.calibration_) for windows, logits in tested]

    def _get_stored_settings(self) -> dict[str, Any]:
        return {key: value for key, value in self.get_params(deep=False).items() if key != "head"}

    def _state(self) -> State:
        state = {f"head/{key}": array for key, array in serialize_head(self.head_).items()}
        return state | {"calibration": storage.encode_json(self.calibration_.to_json())}

    def _restore(self, state: State) -> None:
        self.head_ = cast(
            Head, deserialize_head(storage.select_arrays(state, "head/"), self.device)
        )
        self.head = clone(self.head_)
        stored = json.loads(state["calibration"].tobytes())
        self.calibration_ = Calibration.from_json(stored, self.target_type_, len(self.classes_))


def _measure_matched_runs(mask: np.ndarray, other: np.ndarray) -> int:
    """Return the total length of the runs in `mask` that overlap `other`."""
    runs = find_runs(mask)
    overlaps = np.diff(np.append(0, other.cumsum())[runs])
    return int(np.diff(runs)[overlaps > 0].sum())
