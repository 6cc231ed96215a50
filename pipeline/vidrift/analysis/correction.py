"""Corrects predicted totals with audit spans, by a regression estimator.

This is prediction-powered inference (Angelopoulos et al., 2023). An individual's seconds of a class
are `w P + U (Y - w p) / L`, where `P` is the predicted seconds in the `U` seconds that the model
scored, `p` the predicted seconds in the `L` audited seconds, and `Y` the true seconds there. The
estimate is unbiased for any slope `w` that does not depend on the individual's own audit, so `w` is
fitted on all the other individuals.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vidrift.analysis.recording import Ethogram, Recording
from vidrift.segmentation.spans import (
    EMPTY,
    Spans,
    intersect_spans,
    measure_overlaps,
    subtract_spans,
    sum_seconds,
)

# Shorter human labels may have been made because of what they show, and the audit also represents
# their time. Counting them exactly would correct the same errors twice.
MIN_EXACT_SECONDS = 60.0
AUDIT_SPAN_SECONDS = 6.0
MIN_SPANS_PER_CONDITION = 100
MIN_SPANS_PER_INDIVIDUAL = 5


@dataclass(frozen=True)
class AuditSample:
    """One individual's totals and audit spans. The last axis of each array is the class."""

    exact_totals: np.ndarray  # in the time that needs no correction
    predicted_totals: np.ndarray  # in the other time, of which the audit is a sample
    population_seconds: float  # the length of that time
    covariate_totals: np.ndarray  # `predicted_totals` without files that the model was fitted on
    lengths: np.ndarray  # (spans,)
    covariates: np.ndarray  # (spans, classes) predicted seconds, without those files
    true: np.ndarray  # (spans, classes) seconds

    def compute_moments(self) -> np.ndarray:
        """Return (2, classes): the centred sums of x * x and x * y, for covariates x and true y."""
        rates = self.covariates.sum(0) / (self.lengths.sum() or 1)
        x = self.covariates - np.outer(self.lengths, rates)
        return np.stack([(x * x).sum(0), (x * self.true).sum(0)])

    def estimate_errors(self, pooled_moments: np.ndarray) -> np.ndarray:
        """Return the estimate of the true totals minus `predicted_totals`."""
        squares, products = pooled_moments - self.compute_moments()
        slopes = products / squares
        residuals = (self.true - slopes * self.covariates).sum(0)
        expansion = self.population_seconds / self.lengths.sum()
        return slopes * self.covariate_totals + expansion * residuals - self.predicted_totals


class CorrectedTotals(NamedTuple):
    """The totals of one condition. The spread of `seconds` includes the audit's sampling error."""

    seconds: np.ndarray  # (individuals, classes)
    unseen_variance: np.ndarray  # (classes,): of the mean, for errors that the audit did not see
    degrees_of_freedom: int


def _measure_classes(ethogram: Ethogram, classes: Sequence[str], windows: Spans) -> np.ndarray:
    """Return the (windows, classes) seconds."""
    columns = [measure_overlaps(ethogram.get_bouts(label), windows) for label in classes]
    return np.column_stack(columns)


def find_population(recording: Recording) -> Spans:
    """Return the time whose totals depend on the model: all but long hand-labelled stretches."""
    if not len(subtract_spans(recording.model.scored, recording.human)):
        return EMPTY
    manual_seconds = measure_overlaps(
        subtract_spans(recording.human, recording.audit), recording.human
    )
    exact = recording.human[manual_seconds >= MIN_EXACT_SECONDS]
    return subtract_spans(recording.model.scored, exact)


def make_audit_sample(recording: Recording, classes: Sequence[str]) -> AuditSample:
    population = find_population(recording)
    audit = intersect_spans(recording.audit, population)
    exact = subtract_spans(recording.labels.scored, population)
    held_out = recording.model.exclude_time(recording.fitted)
    return AuditSample(
        exact_totals=_measure_classes(recording.labels, classes, exact).sum(0),
        predicted_totals=_measure_classes(recording.model, classes, population).sum(0),
        population_seconds=sum_seconds(population),
        covariate_totals=_measure_classes(held_out, classes, population).sum(0),
        lengths=np.diff(audit)[:, 0],
        covariates=_measure_classes(held_out, classes, audit),
        true=_measure_classes(recording.labels, classes, audit),
    )


def pool_moments(samples: Iterable[AuditSample]) -> np.ndarray:
    """Sum the moments of all conditions, and those of one correctly predicted half of a span.

    The latter makes the slope 1 for a class that the audit says nothing about.
    """
    prior = np.array((AUDIT_SPAN_SECONDS / 2) ** 2)
    return sum((sample.compute_moments() for sample in samples), prior)


def correct_totals(samples: Sequence[AuditSample], moments: np.ndarray) -> CorrectedTotals | None:
    """Correct the individuals of one condition. Return None if too few of them have an audit.

    Individuals without an audit get the mean error rate of the others. The others' deviations from
    that rate are inflated to match, as in two-phase sampling, which leaves the mean unchanged.
    """
    seconds = np.array([sample.exact_totals + sample.predicted_totals for sample in samples])
    durations = np.array([sample.population_seconds for sample in samples])
    is_audited = np.array([len(sample.lengths) > 0 for sample in samples])
    predicted_count, audited_count = int((durations > 0).sum()), int(is_audited.sum())
    if not predicted_count:
        return CorrectedTotals(seconds, np.zeros(seconds.shape[1]), len(samples) - 1)
    if audited_count < min(predicted_count, 2):
        return None
    audited = [sample for sample in samples if len(sample.lengths)]
    errors = np.array([sample.estimate_errors(moments) for sample in audited])
    error_rates = errors.sum(0) / durations[is_audited].sum()
    seconds += np.outer(durations, error_rates)
    deviations = errors - np.outer(durations[is_audited], error_rates)
    degrees_of_freedom = len(samples) - 1
    if audited_count < predicted_count:
        bessel_ratio = (1 - 1 / predicted_count) / (1 - 1 / audited_count)
        deviations *= durations.sum() / durations[is_audited].sum() * np.sqrt(bessel_ratio)
        degrees_of_freedom = audited_count - 1
    seconds[is_audited] += deviations
    unseen_variance = _compute_unseen_variance(audited, durations.sum()) / len(samples) ** 2
    return CorrectedTotals(seconds, unseen_variance, degrees_of_freedom)


def _compute_unseen_variance(
    samples: Sequence[AuditSample], population_seconds: float
) -> np.ndarray:
    """Return the variance that one more missed event in the audit would add to the summed totals.

    An audit may contain no example of a rare class, and then shows no variance. As in the interval
    of Agresti and Caffo (2000), a pseudo-observation prevents that. Its size is the length-weighted
    mean of the class's seconds per span, counting one full span.
    """
    span_seconds = float(np.median(np.concatenate([sample.lengths for sample in samples])))
    true = np.concatenate([sample.true for sample in samples]).clip(max=span_seconds)
    event_seconds = ((true**2).sum(0) + span_seconds**2) / (true.sum(0) + span_seconds)
    expansion = population_seconds / sum(sample.lengths.sum() for sample in samples)
    return event_seconds**2 * expansion * (expansion - 1)


def count_missing_spans(samples: Sequence[AuditSample]) -> int:
    """Return how many more spans of AUDIT_SPAN_SECONDS one condition should have."""
    durations = [sample.population_seconds for sample in samples if sample.population_seconds]
    target = max(MIN_SPANS_PER_CONDITION, MIN_SPANS_PER_INDIVIDUAL * len(durations))
    target_seconds = min(target * AUDIT_SPAN_SECONDS, sum(durations))
    missing_seconds = target_seconds - sum(sample.lengths.sum() for sample in samples)
    return max(int(np.ceil(missing_seconds / AUDIT_SPAN_SECONDS)), 0)
