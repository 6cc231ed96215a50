"""Scores per-step predictions on held-out recordings, with confidence intervals over groups."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from vidrift.datasets import BACKGROUND
from vidrift.model_selection.metrics import (
    Metrics,
    average_defined,
    compute_wilson_interval,
    is_difference_significant,
)
from vidrift.model_selection.results import SEGMENTATION_METRICS, HeldOutTimelines, Result
from vidrift.segmentation.heads import StepPrediction
from vidrift.segmentation.metrics import find_events, score_recording
from vidrift.segmentation.steps import Section, StepLabels

MAX_BUCKETS = 20  # for the jackknife, groups are pooled at random into at most this many
MAX_RANKED_VALUES = 2**21  # above this many steps times classes, mAP uses evenly spaced steps
TITLES = list(SEGMENTATION_METRICS.values())


@dataclass
class StepScorer:
    """Collects one head's predictions. Each metric but mAP is a mean over the recordings."""

    steps: StepLabels
    tested: np.ndarray  # the indices of the test clips
    units: np.ndarray  # for each clip, the code of its independent group
    predicted: dict[int, np.ndarray] = field(default_factory=dict)  # label masks, by recording
    _samples: list[tuple[np.ndarray, ...]] = field(default_factory=list)

    def add(self, sections: Iterable[Section], predictions: Iterable[StepPrediction]) -> None:
        """A prediction may lack the last class: background, for a head trained without it."""
        class_count = len(self.steps.classes)
        value_count = len(self.tested) * self.steps.clip_steps * class_count
        for (index, start, stop), prediction in zip(sections, predictions, strict=True):
            recording, padding = self.steps.recordings[index], class_count - len(prediction.classes)
            labels, probabilities = (
                np.pad(values, ((0, 0), (0, padding)))
                for values in (prediction.labels, prediction.probabilities)
            )
            self.predicted.setdefault(index, np.zeros_like(recording.labels))[start:stop] = labels
            rows = np.flatnonzero(self.masks[index][start:stop])
            rows = rows[:: value_count // MAX_RANKED_VALUES + 1]
            units = self.units[recording.clip_indices[start + rows]]
            self._samples.append(
                (recording.labels[start + rows], probabilities[rows], labels[rows], units)
            )

    @cached_property
    def masks(self) -> dict[int, np.ndarray]:
        return self._find_steps(self.tested)

    @cached_property
    def _is_event(self) -> np.ndarray:
        return np.array(self.steps.classes) != BACKGROUND

    def _find_steps(self, rows: np.ndarray) -> dict[int, np.ndarray]:
        """Return the mask of the watched steps in these clips, for each recording that has any."""
        masks: dict[int, np.ndarray] = {}
        for index, start, stop in self.steps.iter_sections(rows):
            is_watched = self.steps.recordings[index].is_watched
            masks.setdefault(index, np.zeros_like(is_watched))[start:stop] = is_watched[start:stop]
        return masks

    def _score_recording(self, index: int, mask: np.ndarray) -> np.ndarray:
        y_true = self.steps.recordings[index].labels
        return score_recording(y_true, self.predicted[index], self._is_event, mask)

    @cached_property
    def _recording_scores(self) -> dict[int, np.ndarray]:
        return {index: self._score_recording(index, mask) for index, mask in self.masks.items()}

    @cached_property
    def _sampled(self) -> list[np.ndarray]:
        return list(map(np.concatenate, zip(*self._samples, strict=True)))

    @cached_property
    def _ranking(self) -> Metrics:
        y_true, probabilities, _, units = self._sampled
        return Metrics((y_true & self._is_event).astype(np.float32), probabilities, units, True)

    def compute_scores(self, rows: np.ndarray) -> np.ndarray:
        """Return the metrics in TITLES on the test clips `rows`. Those undefined are NaN."""
        by_recording = [
            self._recording_scores[index]
            if np.array_equal(mask, self.masks[index])
            else self._score_recording(index, mask)
            for index, mask in self._find_steps(rows).items()
        ]
        columns = np.reshape(by_recording, (-1, len(TITLES) - 1)).T
        mean_precision = self._ranking.score(np.isin(self._ranking.groups, self.units[rows]))
        return np.array([*map(average_defined, columns), mean_precision])

    @cached_property
    def scores(self) -> np.ndarray:
        return self.compute_scores(self.tested)

    @cached_property
    def replicates(self) -> np.ndarray:
        """(buckets, metrics): the scores without each bucket of groups."""
        codes = np.unique(self.units[self.tested], return_inverse=True)[1]
        buckets = np.random.default_rng(0).permutation(codes.max() + 1)[codes] % MAX_BUCKETS
        return np.array([self.compute_scores(self.tested[buckets != b]) for b in set(buckets)])

    def get_score(self, metric: str) -> float:
        return float(np.nan_to_num(self.scores[list(SEGMENTATION_METRICS).index(metric)]))

    def is_different_from(self, other: "StepScorer", metric: str) -> bool:
        column = list(SEGMENTATION_METRICS).index(metric)
        differences = (self.replicates - other.replicates)[:, column]
        return is_difference_significant(
            self.get_score(metric) - other.get_score(metric), differences
        )

    def make_result(self, head: str, split_numbers: np.ndarray) -> Result:
        """`split_numbers` has the split of each clip in `tested`."""
        unit_count, multi_label = len(set(self.units[self.tested])), self.steps.manifest.multi_label
        scores = {
            t: s for t, s in zip(TITLES, self.scores.tolist(), strict=True) if not np.isnan(s)
        }
        event_count = len(
            self.get_intervals({i: self.steps.recordings[i].labels for i in self.masks})
        )
        intervals = {
            title: list(compute_wilson_interval(scores[title], replicates, unit_count, event_count))
            for title, replicates in zip(TITLES, self.replicates.T, strict=True)
            if title in scores
        }
        by_split = [
            self.compute_scores(self.tested[split_numbers == n])[0] for n in set(split_numbers)
        ]
        y_true, probabilities, predicted, units = self._sampled
        if unit_count == 1:  # the test against chance requires several observations
            units = np.arange(len(units)) * MAX_BUCKETS // len(units)
        y_score = probabilities if multi_label else predicted
        decisions = Metrics(y_true.astype(np.float32), y_score, units, multi_label)
        precisions = self._ranking.score_per_class().tolist()
        # The accuracy of always predicting the most frequent set of labels.
        chance = np.unique(np.packbits(y_true, 1), axis=0, return_counts=True)[1].max() / len(
            y_true
        )
        return Result(
            head=head,
            metric=TITLES[0],
            mean=scores.pop(TITLES[0]),
            std=float(np.std(by_split)),
            low=intervals[TITLES[0]][0],
            high=intervals.pop(TITLES[0])[1],
            chance=float(chance),
            per_class=[None if np.isnan(value) else value for value in precisions],
            extra=scores,
            extra_intervals=intervals,
            is_above_chance=bool(scores.get("F1@10")) and decisions.is_above_chance(),
        )

    def get_intervals(self, labels: Mapping[int, np.ndarray]) -> np.ndarray:
        """Return (intervals, 4): the test recording's index, start, end and class of each run."""
        parts = []
        for number, (index, mask) in enumerate(self.masks.items()):
            events = find_events(labels[index] & mask[:, None])
            rows = np.empty((len(events), 4))
            rows[:, 0], rows[:, 3] = number, events[:, 2]
            rows[:, 1:3] = self.steps.recordings[index].edges[events[:, :2]]
            parts.append(rows)
        return np.concatenate(parts)


def make_held_out_timelines(scorers: Mapping[str, StepScorer]) -> HeldOutTimelines:
    """Return the true and predicted intervals of heads that were tested on the same clips."""
    first = next(iter(scorers.values()))
    recordings = {index: first.steps.recordings[index] for index in first.predicted}
    masks = {index: first.masks[index][:, None] for index in recordings}
    return HeldOutTimelines(
        [recordings[index].clip.id for index in sorted(recordings)],
        first.get_intervals(masks),
        first.get_intervals({index: item.labels for index, item in recordings.items()}),
        {head: scorer.get_intervals(scorer.predicted) for head, scorer in scorers.items()},
    )
