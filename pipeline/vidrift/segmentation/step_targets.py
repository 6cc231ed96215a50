"""Targets for every step. They are split, like any others, as the short clips of `StepLabels`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self, cast

import numpy as np

from vidrift.cache import Sequences
from vidrift.errors import VidriftError
from vidrift.model_selection.folds import Split
from vidrift.model_selection.metrics import Metrics
from vidrift.model_selection.results import TIMELINE_METRICS, HeldOutTimelines
from vidrift.model_selection.target_types import Calibration
from vidrift.model_selection.targets import HeldOut, Targets
from vidrift.segmentation.scoring import TimelineMetrics
from vidrift.segmentation.sections import (
    INNER_FOLDS,
    RecordingView,
    SectionLabels,
    make_inner_splits,
)
from vidrift.segmentation.steps import Section, StepLabels
from vidrift.segmentation.timeline import find_runs


@dataclass(frozen=True, kw_only=True)
class StepTargets(Targets):
    """`matrix` stratifies the clips. The heads' input is the features of the full recordings."""

    steps: StepLabels
    default_metric: str = "f1@50"

    @classmethod
    def from_clips(cls, clips: Targets, steps: StepLabels, default_metric: str = "f1@50") -> Self:
        arguments = (clips.matrix, clips.groups, clips.type, clips.relations)
        return cls(*arguments, steps=steps, default_metric=default_metric)

    @property
    def metric_names(self) -> Sequence[str]:
        return list(TIMELINE_METRICS)

    def select_metric(self, rows: np.ndarray) -> str:
        return self.default_metric

    def list_arrays(self) -> list[np.ndarray]:
        labels = [np.packbits(recording.labels) for recording in self.steps.recordings]
        return [*super().list_arrays(), *labels]

    def calibrate(self, held_out: HeldOut, mask: np.ndarray | slice = slice(None)) -> Calibration:
        """A step head calibrates itself, because its decoder needs probabilities."""
        return self.type.make_identity_calibration()

    def make_metrics(
        self, held_out: HeldOut, calibrations: Sequence[Calibration], units: np.ndarray
    ) -> tuple[Metrics, dict[str, np.ndarray]]:
        return TimelineMetrics(self.steps, held_out, units), {}

    def collect_timelines(self, metrics: Mapping[str, Metrics]) -> HeldOutTimelines:
        by_head = cast(Mapping[str, TimelineMetrics], metrics)
        first = next(iter(by_head.values()))
        return HeldOutTimelines(
            [self.steps.recordings[index].clip.id for index in first.masks],
            first.list_scored_spans(),
            first.list_true_intervals(),
            {head: item.list_predicted_intervals() for head, item in by_head.items()},
        )

    def view_section(self, recordings: Sequences, section: Section) -> RecordingView:
        step_seconds = self.steps.recordings[section.recording].step_seconds
        steps = range(section.start, section.stop)
        return RecordingView(recordings, section.recording, steps, step_seconds)

    def select_sections(
        self, recordings: Sequences, rows: np.ndarray, seed: int
    ) -> tuple[list[RecordingView], SectionLabels]:
        """Return the steps of the clips `rows`, so that no other step is even a fit's context."""
        sections = list(self.steps.iter_sections(rows))
        parts = [
            (self.steps.recordings[index], slice(start, stop)) for index, start, stop in sections
        ]
        matrices = [recording.labels[steps] for recording, steps in parts]
        masks = [recording.is_watched[steps] for recording, steps in parts]
        clip_indices = np.concatenate([recording.clip_indices[steps] for recording, steps in parts])
        splits = [
            (np.isin(clip_indices, rows[train]), np.isin(clip_indices, rows[test]))
            for train, test in self.take(rows).make_folds(INNER_FOLDS, seed)
        ]
        splits = splits or make_inner_splits(matrices, masks, seed)
        views = [self.view_section(recordings, section) for section in sections]
        return views, SectionLabels(matrices, masks, splits)

    def select_test_spans(
        self, recordings: Sequences, split: Split
    ) -> tuple[list[tuple[RecordingView, int, int]], list[np.ndarray]]:
        """Return the spans that cover the test clips, and the mask of those clips' steps in each.

        A span lies in a view of all the adjacent steps that are not trained on.
        """
        is_trained, is_tested = np.zeros((2, len(self.matrix)), bool)
        is_trained[split[0]] = is_tested[split[1]] = True
        spans, masks = [], []
        for index, recording in enumerate(self.steps.recordings):
            for start, stop in find_runs(~is_trained[recording.clip_indices]).tolist():
                mask = is_tested[recording.clip_indices[start:stop]]
                if mask.any():
                    first, last = np.flatnonzero(mask)[[0, -1]].tolist()
                    view = self.view_section(recordings, Section(index, start, stop))
                    spans.append((view, first, last + 1))
                    masks.append(mask[first : last + 1])
        return spans, masks


def as_step_targets(targets: Targets) -> StepTargets:
    if not isinstance(targets, StepTargets):
        raise VidriftError("A head that labels every step requires `task='segmentation'`.")
    return targets
