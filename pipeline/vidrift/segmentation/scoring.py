"""Scores the labels of every step on held-out recordings."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from vidrift.datasets import BACKGROUND
from vidrift.model_selection.clip_metrics import LabelSetMetrics
from vidrift.model_selection.metrics import MAX_BUCKETS, Metrics, average_defined
from vidrift.model_selection.results import TIMELINE_METRICS
from vidrift.model_selection.targets import HeldOut
from vidrift.segmentation.metrics import count_true_positives, find_events, score_recording
from vidrift.segmentation.spans import intersect_spans
from vidrift.segmentation.steps import StepLabels
from vidrift.segmentation.timeline import find_runs

MAX_RANKED_VALUES = 2**21  # above this many steps times classes, mAP uses evenly spaced steps
RECORDING_TITLES = ("accuracy", "edit", "F1@10", "F1@25", "F1@50")  # of `score_recording`

# A recording's RECORDING_TITLES; its correct and its scored seconds; and for seconds and events,
# each event class's true positives and its sum of true and predicted positives.
RecordingScores = tuple[np.ndarray, np.ndarray, np.ndarray]


class TimelineMetrics(Metrics):
    """A prediction is one test clip of `steps`.

    The scores in RECORDING_TITLES are means over the recordings. The others pool the recordings,
    and are means over the event classes.
    """

    name = "accuracy"
    extra_titles = tuple(TIMELINE_METRICS.values())[1:]

    def __init__(self, steps: StepLabels, held_out: HeldOut, units: np.ndarray) -> None:
        super().__init__(units[held_out.rows])
        self.steps = steps
        self.rows = held_out.rows
        self.is_event = np.array(steps.classes) != BACKGROUND
        self.repeats = np.zeros(len(self.rows), int)  # how often each clip was tested before
        self.predicted: dict[tuple[int, int], np.ndarray] = {}  # masks, by repeat and recording
        self._scores: dict[tuple[int, int, bytes], RecordingScores] = {}
        self._scores_by_mask: dict[bytes, dict[str, float]] = {}
        samples = list(self._collect_predictions(held_out))
        y_true, logits, decoded, self._sample_indices = map(
            np.concatenate, zip(*samples, strict=True)
        )
        sample_groups = self.groups[self._sample_indices]
        events = (y_true & self.is_event).astype(np.float32)
        self._ranking = LabelSetMetrics(events, logits, decoded, sample_groups)
        if len(np.unique(sample_groups)) == 1:  # the test against chance requires several
            sample_groups = np.arange(len(y_true)) * MAX_BUCKETS // len(y_true)
        metrics_class = steps.target_type.metrics_class
        self._decisions = metrics_class(y_true.astype(np.float32), logits, decoded, sample_groups)

    def _collect_predictions(self, held_out: HeldOut) -> Iterator[tuple[np.ndarray, ...]]:
        """Fill `predicted`. Yield a sample of steps: labels, logits, decisions and clip indices."""
        class_count = len(self.steps.classes)
        stride = len(self.rows) * self.steps.clip_steps * class_count // MAX_RANKED_VALUES + 1
        test_counts, indices = np.zeros((2, len(self.steps.manifest)), int)
        for number, (test, fold) in enumerate(zip(held_out.tests, held_out.folds, strict=True)):
            assert fold.decoded is not None
            indices[test] = np.flatnonzero(held_out.split_numbers == number)
            self.repeats[indices[test]] = test_counts[test]
            # A head that was trained without background lacks that last class.
            padding = ((0, 0), (0, class_count - fold.decoded.shape[1]))
            offset = 0
            for index, start, stop in self.steps.iter_sections(test):
                recording = self.steps.recordings[index]
                decoded = np.pad(fold.decoded[offset : offset + stop - start], padding)
                clips = recording.clip_indices[start:stop]
                for repeat in np.unique(test_counts[clips]).tolist():
                    mask = self.predicted.setdefault(
                        (repeat, index), np.zeros_like(recording.labels)
                    )
                    is_repeat = test_counts[clips] == repeat
                    mask[start:stop][is_repeat] = decoded[is_repeat]
                sample = np.flatnonzero(recording.is_watched[start:stop])[::stride]
                logits = np.pad(fold.logits[offset + sample], padding)
                yield (
                    recording.labels[start + sample],
                    logits,
                    decoded[sample],
                    indices[clips[sample]],
                )
                offset += stop - start
            test_counts[test] += 1

    @cached_property
    def masks(self) -> dict[int, np.ndarray]:
        """The scored steps of each test recording."""
        return self._find_steps(self.rows)

    def _find_steps(self, rows: np.ndarray) -> dict[int, np.ndarray]:
        """Return the mask of the watched steps in these clips, for each recording that has any."""
        masks: dict[int, np.ndarray] = {}
        for index, start, stop in self.steps.iter_sections(rows):
            is_watched = self.steps.recordings[index].is_watched
            masks.setdefault(index, np.zeros_like(is_watched))[start:stop] = is_watched[start:stop]
        return masks

    def _score_recording(self, repeat: int, index: int, mask: np.ndarray) -> RecordingScores:
        if (key := (repeat, index, np.packbits(mask).tobytes())) in self._scores:
            return self._scores[key]
        recording, predicted = self.steps.recordings[index], self.predicted[repeat, index]
        durations = np.diff(recording.edges) * mask
        seconds = [durations @ (recording.labels == predicted).all(1), durations.sum()]
        counts = np.zeros((2, 2, len(self.is_event)))
        is_present = (recording.labels | predicted)[mask].any(0)
        for column in np.flatnonzero(is_present & self.is_event):
            true, found = recording.labels[:, column] & mask, predicted[:, column] & mask
            true_events, found_events = find_events(true[:, None]), find_events(found[:, None])
            match_count = count_true_positives(true_events, found_events)[-1]
            counts[0, :, column] = durations @ (true & found), durations @ true + durations @ found
            counts[1, :, column] = match_count, len(true_events) + len(found_events)
        scores = score_recording(recording.labels, predicted, self.is_event, mask)
        self._scores[key] = (scores, np.array(seconds), counts)
        return self._scores[key]

    def _compute_scores(self, mask: np.ndarray) -> dict[str, float]:
        by_recording = [
            self._score_recording(repeat, index, steps)
            for repeat in np.unique(self.repeats[mask]).tolist()
            for index, steps in self._find_steps(self.rows[mask & (self.repeats == repeat)]).items()
        ]
        if not by_recording:
            return {}
        scores, seconds, counts = map(np.array, zip(*by_recording, strict=True))
        true_positives, positives = counts.sum(0).swapaxes(0, 1)
        f1_per_second, f1_per_event = 2 * true_positives / np.where(positives, positives, np.nan)
        return {
            **dict(zip(RECORDING_TITLES, map(average_defined, scores.T), strict=True)),
            "F1 per second": average_defined(f1_per_second),
            "F1 per event": average_defined(f1_per_event),
            "accuracy per second": float(seconds[:, 0].sum() / seconds[:, 1].sum()),
        }

    def _compute_score(self, title: str, mask: np.ndarray) -> float:
        if title == "mAP":
            return average_defined(self.score_per_class(mask))
        if (key := mask.tobytes()) not in self._scores_by_mask:
            self._scores_by_mask[key] = self._compute_scores(mask)
        return self._scores_by_mask[key].get(title, np.nan)

    def score_per_class(self, mask: np.ndarray | None = None) -> np.ndarray:
        """Return each event class's average precision."""
        return self._ranking.score_per_class(self._resolve_mask(mask)[self._sample_indices])

    @cached_property
    def observation_count(self) -> int:
        return len(self.list_true_intervals())

    @property
    def chance(self) -> float:
        """The accuracy of always predicting the most frequent set of labels."""
        label_sets = np.packbits(self._decisions.y_true > 0, 1)
        return float(np.unique(label_sets, axis=0, return_counts=True)[1].max() / len(label_sets))

    def is_above_chance(self) -> bool:
        return self.score(title="F1@10") > 0 and self._decisions.is_above_chance()

    def list_scored_spans(self) -> np.ndarray:
        return self._stack([self._to_seconds(i, mask[:, None]) for i, mask in self.masks.items()])

    def list_predicted_intervals(self) -> np.ndarray:
        """Return the intervals of each clip's first test."""
        masks = ((i, self.predicted[0, i] & mask[:, None]) for i, mask in self.masks.items())
        return self._stack([self._to_seconds(index, mask) for index, mask in masks])

    def list_true_intervals(self) -> np.ndarray:
        """Return the scored part of each bout as it was labelled, and the background's steps."""
        parts = []
        for index, mask in self.masks.items():
            recording = self.steps.recordings[index]
            scored = recording.edges[find_runs(mask)]
            intervals = [self._to_seconds(index, recording.labels & ~self.is_event & mask[:, None])]
            for name, spans in recording.bouts:
                if name in self.steps.classes:  # otherwise it occurs only in unwatched time
                    bouts = intersect_spans(spans, scored)
                    intervals.append(np.insert(bouts, 2, self.steps.classes.index(name), axis=1))
            parts.append(np.vstack(intervals))
        return self._stack(parts)

    def _to_seconds(self, index: int, mask: np.ndarray) -> np.ndarray:
        """Return the start, end and class of each run in a recording's (steps, classes) mask."""
        starts, stops, classes = find_events(mask).T
        edges = self.steps.recordings[index].edges
        return np.column_stack([edges.take(starts), edges.take(stops), classes])

    @staticmethod
    def _stack(parts: list[np.ndarray]) -> np.ndarray:
        """Concatenate the recordings' intervals, with the recording's index as the first column."""
        numbers = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        return np.column_stack([numbers, np.concatenate(parts)])
