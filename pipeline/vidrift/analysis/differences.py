"""Each measure's mean in each condition, and its differences, with the individual as the unit."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations, compress
from typing import NamedTuple

import numpy as np

from vidrift.analysis.budget import MEASURES, compute_budget, make_bins
from vidrift.analysis.correction import (
    correct_totals,
    count_missing_spans,
    make_audit_sample,
    pool_moments,
)
from vidrift.analysis.intervals import Sample, estimate_difference
from vidrift.analysis.recording import Recording
from vidrift.analysis.sessions import Session, join_sessions
from vidrift.segmentation.spans import sum_seconds

CORRECTABLE_MEASURES = ("seconds", "fraction")
# Totals are scaled up if the scored fraction is below this part of the best-scored individual's.
MIN_RELATIVE_COMPLETENESS = 0.9


class Difference(NamedTuple):
    """The mean of a measure in the second of two conditions, minus its mean in the first.

    Attributes:
        label: The class.
        measure: "seconds", "fraction", "bouts", "mean_bout_seconds" or "latency".
        conditions: The first and the second condition.
        estimate: The difference, or None if a condition has no value.
        low: The lower limit of its 95% interval, or None with under two individuals a condition.
        high: The upper limit.
        p_value: Two-sided, and not adjusted for multiple comparisons.
        is_corrected: Whether the estimate and its interval account for the model's errors.
        individual_counts: The number of individuals with a value in each condition.
        correction: The status of the correction, in words.
    """

    label: str
    measure: str
    conditions: tuple[str, str]
    estimate: float | None
    low: float | None
    high: float | None
    p_value: float | None
    is_corrected: bool
    individual_counts: tuple[int, int]
    correction: str


class Condition:
    """The individuals of one condition, and each one's value of every measure.

    Attributes:
        measured: A sample for each (label, measure), from labels and predictions as they are.
        corrected: The same for CORRECTABLE_MEASURES, or None if the audit is too small.
        scaled_individuals: Those whose seconds and bouts were scaled up for unscored time.
        missing_span_count: The number of audit spans that should be added.
    """

    def __init__(
        self,
        name: str,
        recordings: dict[str, Recording],
        classes: Sequence[str],
        best_completeness: float,
    ) -> None:
        self.name = name
        self.recordings = recordings
        self.audits = [make_audit_sample(recording, classes) for recording in recordings.values()]
        self.has_audit = any(len(recording.audit) for recording in recordings.values())
        self.has_predictions = any(audit.population_seconds for audit in self.audits)
        self.missing_span_count = count_missing_spans(self.audits)
        completeness = np.array([_compute_completeness(item) for item in recordings.values()])
        is_incomplete = completeness < MIN_RELATIVE_COMPLETENESS * best_completeness
        self.scaled_individuals = list(compress(recordings, is_incomplete))
        self._scales = np.where(is_incomplete, best_completeness / completeness, 1)
        self._classes = classes
        self.measured = {
            (label, measure): sample
            for label in classes
            for measure, sample in self._measure(label)
        }
        self.corrected: dict[tuple[str, str], Sample] | None = None

    def apply_correction(self, pooled_moments: np.ndarray) -> None:
        """Set `corrected`, if enough individuals have an audit."""
        if not self.audits or (totals := correct_totals(self.audits, pooled_moments)) is None:
            return
        scored_seconds = np.array([item.scored_seconds for item in self.recordings.values()])
        self.corrected = {
            (label, measure): Sample(
                dict(zip(self.recordings, factors * totals.seconds[:, column], strict=True)),
                totals.degrees_of_freedom,
                totals.unseen_variance[column] * np.mean(factors**2),
            )
            for column, label in enumerate(self._classes)
            for measure, factors in (("seconds", self._scales), ("fraction", 1 / scored_seconds))
        }

    def _measure(self, label: str) -> Iterator[tuple[str, Sample]]:
        """An individual that never shows the class has its recording's length as its latency."""
        values: dict[str, dict[str, float]] = {measure: {} for measure in MEASURES}
        for (name, recording), scale in zip(self.recordings.items(), self._scales, strict=True):
            budget = compute_budget(recording, label, make_bins(recording, None))
            budget = budget._replace(
                seconds=scale * budget.seconds,
                bouts=scale * budget.bouts,
                latency=np.nan_to_num(budget.latency, nan=recording.end),
            )
            for measure, (value,) in budget._asdict().items():
                if not np.isnan(value):
                    values[measure][name] = float(value)
        return ((measure, Sample(items, len(items) - 1)) for measure, items in values.items())


def _compute_completeness(recording: Recording) -> float:
    return recording.scored_seconds / sum_seconds(recording.extent)


def make_conditions(sessions: Sequence[Session], classes: Sequence[str]) -> list[Condition]:
    """Return the conditions in the design's order, without individuals that have no scored time."""
    groups: dict[str, dict[str, list[Session]]] = {s.condition: defaultdict(list) for s in sessions}
    for session in sessions:
        groups[session.condition][session.individual].append(session)
    recordings = {
        condition: {
            individual: joined
            for individual, items in by_individual.items()
            if (joined := join_sessions(items)).scored_seconds
        }
        for condition, by_individual in groups.items()
    }
    best_completeness = max(
        (_compute_completeness(item) for items in recordings.values() for item in items.values()),
        default=1.0,
    )
    conditions = [Condition(*item, classes, best_completeness) for item in recordings.items()]
    moments = pool_moments(audit for condition in conditions for audit in condition.audits)
    for condition in conditions:
        condition.apply_correction(moments)
    return conditions


def _describe_correction(pair: Sequence[Condition], measure: str) -> str:
    if not any(condition.has_predictions for condition in pair):
        return "uncorrected: read as human labels"
    if measure not in CORRECTABLE_MEASURES:
        return "uncorrected: an audit cannot correct this measure"
    if all(condition.corrected for condition in pair):
        return "corrected"
    return f"uncorrected: label {sum(item.missing_span_count for item in pair):,} audit spans"


def compare_conditions(conditions: Sequence[Condition], classes: Sequence[str]) -> list[Difference]:
    """Return the differences of every pair of conditions."""
    differences = []
    for first, second in combinations(conditions, 2):
        for key in ((label, measure) for label in classes for measure in MEASURES):
            samples = first.measured[key], second.measured[key]
            is_corrected = False
            if first.corrected and second.corrected and key in first.corrected:
                samples = first.corrected[key], second.corrected[key]
                is_corrected = first.has_audit or second.has_audit
            differences.append(
                Difference(
                    *key,
                    (first.name, second.name),
                    *estimate_difference(*samples),
                    is_corrected=is_corrected,
                    individual_counts=(len(samples[0].values), len(samples[1].values)),
                    correction=_describe_correction((first, second), key[1]),
                )
            )
    return differences
