"""Student's t intervals for means over individuals, and for their differences."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

CONFIDENCE = 0.95
MIN_PAIR_COUNT = 3  # the correlation of two pairs is always 1 or -1


class Estimate(NamedTuple):
    """A value with its confidence interval. What too few individuals cannot give is None."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    p_value: float | None = None  # for a true value of 0


class Sample(NamedTuple):
    """One measure in one condition."""

    values: Mapping[str, float]  # by individual
    degrees_of_freedom: int
    extra_variance: float = 0.0  # of the mean, beyond what the spread of `values` shows

    def compute_mean(self) -> float:
        return float(np.mean([*self.values.values()]))

    def compute_sampling_variance(self) -> float:
        return float(np.var([*self.values.values()], ddof=1)) / len(self.values)


def _make_estimate(value: float, variance: float, degrees_of_freedom: float) -> Estimate:
    error = math.sqrt(max(variance, 0))
    if error <= 1e-9 * abs(value):  # every individual has the same value
        return Estimate(value, value, value)
    margin = error * float(stdtrit(degrees_of_freedom, (1 + CONFIDENCE) / 2))
    p_value = 2 * float(stdtr(degrees_of_freedom, -abs(value) / error))
    return Estimate(value, value - margin, value + margin, p_value)


def estimate_mean(sample: Sample) -> Estimate:
    if len(sample.values) < 2:
        return Estimate(sample.compute_mean() if sample.values else None)
    variance = sample.compute_sampling_variance() + sample.extra_variance
    return _make_estimate(sample.compute_mean(), variance, sample.degrees_of_freedom)


def estimate_difference(first: Sample, second: Sample) -> Estimate:
    """Return the mean of `second` minus that of `first`.

    This is the test for partially overlapping samples of Derrick, Toher and White (2017). It equals
    Welch's test if no individual is in both samples, and the paired t test if all are.
    """
    samples = (first, second)
    sizes = np.array([len(sample.values) for sample in samples])
    if not sizes.all():
        return Estimate()
    difference = second.compute_mean() - first.compute_mean()
    if sizes.min() < 2:
        return Estimate(difference)
    sampling_variances = np.array([sample.compute_sampling_variance() for sample in samples])
    variances = sampling_variances + [sample.extra_variance for sample in samples]
    if not variances.any():
        return Estimate(difference, difference, difference)
    degrees = np.array([sample.degrees_of_freedom for sample in samples])
    welch_degrees = variances.sum() ** 2 / (variances**2 / degrees).sum()
    pairs = [(v, second.values[name]) for name, v in first.values.items() if name in second.values]
    if len(pairs) < min(MIN_PAIR_COUNT, int(sizes.max())):
        return _make_estimate(difference, variances.sum(), welch_degrees)
    matrix = np.cov(np.transpose(pairs))
    correlation = matrix[0, 1] / math.sqrt(matrix[0, 0] * matrix[1, 1] or math.inf)
    covariance = correlation * len(pairs) * math.sqrt(sampling_variances.prod() / sizes.prod())
    paired_degrees = min(len(pairs) - 1, float(degrees.min()))
    unpaired_fraction = 1 - 2 * len(pairs) / sizes.sum()
    degrees_of_freedom = paired_degrees + unpaired_fraction * (welch_degrees - paired_degrees)
    return _make_estimate(difference, variances.sum() - 2 * covariance, degrees_of_freedom)
