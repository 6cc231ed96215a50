"""The base class of all metrics, whose confidence intervals treat a group as one observation."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import scipy  # its subpackages load on first use

CONFIDENCE = 0.95
MAX_CHANCE_QUANTILE = 3.0
# For the jackknife, groups are pooled at random into buckets. A mean is cheap enough for many.
MAX_BUCKETS, MAX_BUCKETS_OF_MEAN = 20, 500


class Metrics(ABC):
    """The scores of one head's test predictions. A `mask` selects some of the predictions."""

    name: str  # the title of the main score
    extra_titles: tuple[str, ...] = ()  # further scores that are reported, with their intervals
    main_bucket_count = MAX_BUCKETS

    def __init__(self, groups: np.ndarray) -> None:
        self.groups = groups  # for each prediction, the code of its independent set of clips
        self._replicates: dict[str, np.ndarray] = {}

    @abstractmethod
    def _compute_score(self, title: str, mask: np.ndarray) -> float: ...

    @abstractmethod
    def score_per_class(self, mask: np.ndarray | None = None) -> np.ndarray:
        """Return each class's score, or NaN where it is undefined."""

    @property
    @abstractmethod
    def chance(self) -> float:
        """The main score of the best model that ignores its input."""

    @abstractmethod
    def is_above_chance(self) -> bool: ...

    @property
    def observation_count(self) -> int:
        """The upper bound of a confidence interval's effective sample size."""
        return len(self.groups)

    @property
    def balanced_accuracy(self) -> float | None:
        return None

    def score(self, mask: np.ndarray | None = None, title: str | None = None) -> float:
        """Return a score, by default the main one, or NaN if it is undefined."""
        return self._compute_score(title or self.name, self._resolve_mask(mask))

    def compute_interval(self, title: str | None = None) -> tuple[float, float]:
        """Return the Wilson interval, with the effective sample size from the jackknife.

        That size is bounded, because a few groups can have nearly equal scores by chance.
        """
        score = self.score(title=title)
        error, quantile = estimate_error(self.get_replicates(title))
        if not np.isfinite(error):
            return 0.0, 1.0
        size = score * (1 - score) / error**2 if error > 1e-9 else len(np.unique(self.groups))
        ratio = quantile**2 / max(min(size, self.observation_count), 1e-9)
        center = score + ratio / 2
        radius = math.sqrt(ratio * score * (1 - score) + ratio**2 / 4)
        return max((center - radius) / (1 + ratio), 0), min((center + radius) / (1 + ratio), 1)

    def is_different_from(self, other: "Metrics", title: str | None = None) -> bool:
        """Run a paired test against other predictions for the same clips."""
        difference = self.score(title=title) - other.score(title=title)
        error, quantile = estimate_error(self.get_replicates(title) - other.get_replicates(title))
        return bool(abs(difference) > quantile * error + 1e-12)

    def get_replicates(self, title: str | None) -> np.ndarray:
        title = title or self.name
        if title not in self._replicates:
            limit = self.main_bucket_count if title == self.name else MAX_BUCKETS
            self._replicates[title] = self._run_jackknife(lambda m: self.score(m, title), limit)
        return self._replicates[title]

    def _resolve_mask(self, mask: np.ndarray | None) -> np.ndarray:
        return np.ones(len(self.groups), bool) if mask is None else mask

    def _run_jackknife(self, statistic: Callable[[np.ndarray], float], limit: int) -> np.ndarray:
        """Return `statistic` of the mask without each of at most `limit` buckets of groups."""
        groups = np.unique(self.groups, return_inverse=True)[1]
        count = min(int(groups.max()) + 1, limit)
        buckets = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % count
        return np.array([statistic(buckets != bucket) for bucket in range(count)])

    def _is_positive(self, compute_margin: Callable[[np.ndarray], float]) -> bool:
        """Test whether a statistic of the predictions is significantly above 0."""
        error, quantile = estimate_error(self._run_jackknife(compute_margin, MAX_BUCKETS))
        # With two or three groups, Student's quantile would reject nearly perfect models.
        threshold = min(quantile, MAX_CHANCE_QUANTILE) * error if np.isfinite(error) else 0.0
        return bool(compute_margin(self._resolve_mask(None)) > threshold + 1e-9)


def average_defined(values: np.ndarray) -> float:
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else math.nan


def estimate_error(replicates: np.ndarray) -> tuple[float, float]:
    """Return the jackknife standard error, and Student's quantile for CONFIDENCE."""
    defined = replicates[~np.isnan(replicates)]
    if (dof := len(defined) - 1) < 1:
        return math.inf, 1.0
    return math.sqrt(dof * defined.var()), float(scipy.special.stdtrit(dof, (1 + CONFIDENCE) / 2))
