"""The results of an evaluation: one Result per head, all on the same splits."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from vidrift.datasets import Clip
from vidrift.errors import VidriftError
from vidrift.model_selection.clip_metrics import KAPPA, MAE, RANK_CORRELATION
from vidrift.model_selection.target_types import TargetType
from vidrift.schema import check_list, check_type, get_field

# The values of `metric`, and the titles under which their scores are stored and shown.
TIMELINE_METRICS = {
    "accuracy": "accuracy",
    "edit": "edit",
    "f1@10": "F1@10",
    "f1@25": "F1@25",
    "f1@50": "F1@50",
    "map": "mAP",
    "f1_per_second": "F1 per second",
    "f1_per_event": "F1 per event",
    "accuracy_per_second": "accuracy per second",
}
METRIC_TITLES = {
    "balanced_accuracy": "balanced accuracy",
    "f1": "F1",
    "mae": MAE,
    "rank_correlation": RANK_CORRELATION,
    "kappa": KAPPA,
    **TIMELINE_METRICS,
}
# A Result's JSON keys, which must never change: (attribute, type, may be null or absent).
RESULT_FIELDS = {
    "head": ("head", str, False),
    "metric": ("metric", str, False),
    "mean": ("mean", float, False),
    "std": ("std", float, False),
    "low": ("low", float, False),
    "high": ("high", float, False),
    "chance": ("chance", float, False),
    "balanced_accuracy": ("balanced_accuracy", float, True),
    "per_class": ("per_class", list, False),
    "name": ("name", str, False),
    "settings": ("settings", dict, False),
    "cache": ("cache", str, False),
    "without_lookalikes": ("without_near_duplicates", float, True),
    "tied_with_best": ("is_tied_with_best", bool, False),
    "best_mean_test_accuracy": ("best_mean_test_accuracy", float, True),
    "extra": ("extra", dict, False),
    "extra_intervals": ("extra_intervals", dict, True),
    "above_chance": ("is_above_chance", bool, True),
}


@dataclass
class Result:
    """One head's scores over all test predictions: fractions, or errors in the labels' unit."""

    head: str  # its name, with its swept settings and its cache if there are several
    metric: str
    mean: float
    std: float  # between the splits
    low: float  # the 95% interval
    high: float
    chance: float
    per_class: list[float | None]  # recall, or average precision; None without test clips
    balanced_accuracy: float | None = None
    name: str = ""  # in the registry
    settings: dict[str, Any] = field(default_factory=dict)
    cache: str = ""
    without_near_duplicates: float | None = None
    is_tied_with_best: bool = False
    # The CDN paper's figure. It selects the epoch on the test clips, so it is optimistic.
    best_mean_test_accuracy: float | None = None
    extra: dict[str, float] = field(default_factory=dict)  # additional scores, by column title
    extra_intervals: dict[str, list[float]] = field(default_factory=dict)  # 95%, of some `extra`
    is_above_chance: bool = True
    # Each of these three has a row for each entry of `Evaluation.tested`. For regression, the last
    # two are the predicted values and the bounds of their intervals.
    logits: np.ndarray = field(default_factory=lambda: np.empty(0), repr=False)
    probabilities: np.ndarray = field(default_factory=lambda: np.empty(0), repr=False)
    predicted: np.ndarray = field(default_factory=lambda: np.empty(0, bool), repr=False)
    loss_by_epoch: np.ndarray | None = field(default=None, repr=False)  # the splits' mean
    test_accuracy_by_epoch: np.ndarray | None = field(default=None, repr=False)

    def get_score(self, metric: str) -> float:
        """Return the score under a key of METRIC_TITLES, or 0. An error is negated."""
        scores = {self.metric: self.mean, "balanced accuracy": self.balanced_accuracy, **self.extra}
        score = scores.get(METRIC_TITLES[metric]) or 0.0
        return -score if metric == MAE else score

    @property
    def unit(self) -> str:
        """That of the main score, as `format_score` writes it."""
        return "" if self.metric == MAE else "%"

    def format_score(self, score: float | None, title: str | None = None) -> str:
        """Format a value of the score with this title, by default the main one."""
        title = title or self.metric
        if score is None:
            return ""
        if title == MAE:
            return np.format_float_positional(score, 3, fractional=False, trim="-")
        return f"{score:.2f}" if title in (RANK_CORRELATION, KAPPA) else f"{100 * score:.1f}"

    def to_json(self) -> dict[str, Any]:
        return {key: getattr(self, attribute) for key, (attribute, *_) in RESULT_FIELDS.items()}

    @classmethod
    def from_json(cls, stored: Any, class_count: int) -> Self:
        values = {
            attribute: value
            for key, (attribute, json_type, optional) in RESULT_FIELDS.items()
            if (value := get_field(stored, key, json_type, optional=optional)) is not None
        }
        if (count := len(values["per_class"])) != class_count:
            raise VidriftError(f'"per_class" must have {class_count} items, not {count}.')
        defined = [score for score in values["per_class"] if score is not None]
        for score in (*defined, *values["extra"].values()):
            check_type('A score in "per_class" or "extra"', score, float)
        for interval in values.get("extra_intervals", {}).values():
            check_list('An interval in "extra_intervals"', interval, float, 2)
        return cls(**values)


@dataclass(frozen=True)
class HeldOutTimelines:
    """The test recordings of a run that labels every step.

    Each array has a row per interval: its index in `videos`, start, end and class index.
    """

    videos: list[str]
    scored: np.ndarray  # the time that was scored
    true: np.ndarray
    predicted: dict[str, np.ndarray]  # by head

    def compute_totals(self, head: str, class_count: int) -> np.ndarray:
        """Return (videos, classes, 4): true and predicted seconds, true and predicted bouts."""
        totals = np.zeros((len(self.videos), class_count, 4))
        for column, intervals in enumerate((self.true, self.predicted[head])):
            videos, starts, ends, classes = intervals.T
            indices = (videos.astype(int), classes.astype(int))
            np.add.at(totals, (*indices, column), ends - starts)
            np.add.at(totals, (*indices, 2 + column), 1)
        return totals


@dataclass
class Evaluation:
    """Held-out results of one or more heads. `best` is the selected head's."""

    classes: list[str]
    target_type: TargetType
    clips: Sequence[Clip]
    tested: np.ndarray  # each test prediction's index in `clips`
    split_numbers: np.ndarray  # each test prediction's split
    description: str  # how the clips were split
    notes: list[str]
    results: list[Result]
    best_head: str  # the head that was selected
    selection_metric: str  # a key of METRIC_TITLES
    timelines: HeldOutTimelines | None = None  # if steps were predicted
    caveat: str | None = None  # a limit of the scores, which is shown before them

    @property
    def best(self) -> Result:
        return next(result for result in self.results if result.head == self.best_head)
