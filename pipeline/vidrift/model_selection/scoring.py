"""Turns held-out logits into an Evaluation: calibration, scoring and model selection."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from vidrift.errors import VidriftError, check_choice
from vidrift.model_selection.calibration import Calibration
from vidrift.model_selection.dataset import Dataset
from vidrift.model_selection.folds import Split
from vidrift.model_selection.metrics import Metrics, compute_macro_f1
from vidrift.model_selection.results import TIMELINE_METRICS, Evaluation, Result
from vidrift.model_selection.splits import SplitPlan
from vidrift.model_selection.targets import FoldResult

MIN_UNRELATED_CLIPS = 5
MAX_BALANCED_RATIO = 3  # of the largest class to the smallest, for which accuracy is the default


class Predictions(NamedTuple):
    """A head's logits for test clips, over one split or several."""

    rows: np.ndarray  # each prediction's index in the data set
    split_numbers: np.ndarray
    logits: np.ndarray

    def take(self, mask: np.ndarray) -> "Predictions":
        return Predictions(self.rows[mask], self.split_numbers[mask], self.logits[mask])


class TimelineScorer(Protocol):
    def fit_durations(self, predictions: Predictions, calibration: Calibration) -> Calibration: ...

    def score(
        self, predictions: Predictions, calibrations: Mapping[int, Calibration]
    ) -> dict[str, float]: ...


def resolve_metric(name: str | None, default: str, choices: Collection[str]) -> str:
    """Return the key in `choices` for the user's spelling of a metric."""
    metric = (default if name is None else name).lower().replace("-", "_").replace(" ", "_")
    check_choice("`metric`", metric, choices)
    return metric


def get_scored_mask(y_true: np.ndarray, label_format: str) -> np.ndarray:
    """Return a mask of the rows to score. Charades' official rule excludes unlabelled videos."""
    return (y_true.sum(1) > 0) | (label_format != "charades")


def score_predictions(
    head: str,
    predictions: Predictions,
    calibrations: Mapping[int, Calibration],
    y_true: np.ndarray,
    units: np.ndarray,
) -> tuple[Result, Metrics]:
    """Score `predictions` under the calibration that is given for each split index."""
    rows, split_numbers, logits = predictions
    probabilities, predicted = np.empty_like(logits), np.empty(logits.shape, bool)
    for index, calibration in calibrations.items():
        mask = split_numbers == index
        probabilities[mask] = split_probabilities = calibration.predict_proba(logits[mask])
        predicted[mask] = calibration.select_labels(split_probabilities)
    multi_label = calibration.thresholds is not None
    metrics = Metrics(y_true[rows], logits if multi_label else predicted, units[rows], multi_label)
    if np.isnan(mean := metrics.score()):
        raise VidriftError("No test clip has a label. Label the test clips, or change the split.")
    by_split = [metrics.score(split_numbers == index) for index in np.unique(split_numbers)]
    low, high = metrics.compute_interval()
    result = Result(
        head=head,
        metric=metrics.name,
        mean=mean,
        std=float(np.nanstd(by_split)),
        low=low,
        high=high,
        chance=metrics.chance,
        balanced_accuracy=metrics.balanced_accuracy,
        per_class=[None if np.isnan(v) else v for v in metrics.score_per_class().tolist()],
        is_above_chance=metrics.is_above_chance(),
    )
    result.logits, result.probabilities, result.predicted = logits, probabilities, predicted
    return result, metrics


@dataclass
class Scorer:
    """Scores heads on one plan. No calibration is applied to a clip that it was fitted on."""

    data: Dataset
    plan: SplitPlan
    label_format: str = "table"
    metric: str | None = None
    timelines: TimelineScorer | None = None
    baselines: Sequence[str] = ()  # heads that use no label: not calibrated, and selected last

    def __post_init__(self) -> None:
        """Resolve `metric` to the one that selects the best head, by default the task's."""
        clip_metrics = ["map"] if self.data.multi_label else ["accuracy", "balanced_accuracy"]
        choices = [*(TIMELINE_METRICS if self.timelines else ()), *clip_metrics, "f1"]
        counts = self.data.matrix[self.plan.fit_rows].sum(0)
        is_unbalanced = counts.max() > MAX_BALANCED_RATIO * counts[counts > 0].min(initial=np.inf)
        default = "f1" if is_unbalanced and choices[0] == "accuracy" else choices[0]
        self.selection_metric = resolve_metric(self.metric, default, choices)

    def score_heads(
        self, folds_by_head: Mapping[str, Sequence[FoldResult]]
    ) -> tuple[Evaluation, dict[str, Calibration]]:
        """Return the evaluation, and each head's calibration for the saved model.

        Each head's folds cover the plan's splits and then, optionally, its validation splits.
        """
        plan, split_count = self.plan, len(self.plan.splits)
        results, metrics, calibrations, selection_scores = {}, {}, {}, {}
        for head, folds in folds_by_head.items():
            folds, validation_folds = folds[:split_count], folds[split_count:]
            tested = self._stack_folds(plan.splits, folds)
            if head in self.baselines:
                calibrations[head] = Calibration.make_identity(self.data.multi_label)
                identities = dict.fromkeys(range(split_count), calibrations[head])
                result, metrics[head] = self._score(head, tested, identities)
                selection_scores[head] = -1.0
            elif plan.is_fixed:
                validated = self._stack_folds(plan.validation_splits or [], validation_folds)
                calibrations[head] = self._calibrate(validated)
                result, metrics[head] = self._score(head, tested, {0: calibrations[head]})
                selection_scores[head] = self._validate(head, validated)
            else:
                calibrations[head] = self._calibrate(tested)
                result, metrics[head] = self._score(head, tested, self._cross_calibrate(tested))
                selection_scores[head] = result.get_score(self.selection_metric)
            result.loss_by_epoch = _average_curves(fold.loss_by_epoch for fold in folds)
            result.test_accuracy_by_epoch = _average_curves(f.test_accuracy_by_epoch for f in folds)
            results[head] = result
        best = max(results, key=lambda head: np.nan_to_num(selection_scores[head]))
        for head in results.keys() - {best}:
            results[head].is_tied_with_best = not metrics[head].is_different_from(metrics[best])
        notes = plan.notes + (self._score_unrelated(results, metrics) if plan.may_leak else [])
        evaluation = Evaluation(
            self.data.classes, self.data.multi_label, self.data.clips, tested.rows,
            tested.split_numbers, plan.description, notes, list(results.values()), best,
            self.selection_metric,
        )  # fmt: skip
        return evaluation, calibrations

    def _score(
        self, head: str, predictions: Predictions, calibrations: Mapping[int, Calibration]
    ) -> tuple[Result, Metrics]:
        y_true, units = self.data.matrix, self.plan.units
        result, metrics = score_predictions(head, predictions, calibrations, y_true, units)
        if self.selection_metric == "f1":
            result.extra["F1"] = compute_macro_f1(metrics.y_true, result.predicted)
        if self.timelines is not None:
            result.extra |= self.timelines.score(predictions, calibrations)
        return result, metrics

    def _stack_folds(self, splits: list[Split], folds: Sequence[FoldResult]) -> Predictions:
        if not folds:
            return Predictions(np.empty(0, int), np.empty(0, int), self.data.matrix[:0])
        rows = np.concatenate([test for _, test in splits])
        split_numbers = np.repeat(np.arange(len(splits)), [len(test) for _, test in splits])
        logits = np.concatenate([fold.logits for fold in folds], dtype=np.float32)
        is_scored = get_scored_mask(self.data.matrix[rows], self.label_format)
        return Predictions(rows, split_numbers, logits).take(is_scored)

    def _calibrate(self, predictions: Predictions) -> Calibration:
        y_true = self.data.matrix[predictions.rows]
        calibration = Calibration.fit(predictions.logits, y_true, self.data.multi_label)
        if self.timelines is None:
            return calibration
        return self.timelines.fit_durations(predictions, calibration)

    def _cross_calibrate(self, predictions: Predictions) -> dict[int, Calibration]:
        """Calibrate each split on the predictions for the clips that it does not test."""
        rows, splits, _ = predictions
        indices = np.unique(splits).tolist()
        if self.plan.is_published:
            return dict.fromkeys(indices, Calibration.make_identity(self.data.multi_label))
        masks = ((index, ~np.isin(rows, rows[splits == index])) for index in indices)
        return {index: self._calibrate(predictions.take(mask)) for index, mask in masks}

    def _validate(self, head: str, predictions: Predictions) -> float:
        if not self.data.matrix[predictions.rows].any():
            return 0.0
        result, _ = self._score(head, predictions, self._cross_calibrate(predictions))
        return result.get_score(self.selection_metric)

    def _score_unrelated(
        self, results: dict[str, Result], metrics: dict[str, Metrics]
    ) -> list[str]:
        """Also score the test clips that are unrelated to the training clips; return a note."""
        splits = self.plan.splits
        rows = np.concatenate([test for _, test in splits])
        is_scored = get_scored_mask(self.data.matrix[rows], self.label_format)
        rows, is_leaked = rows[is_scored], find_leaked(self.plan)[is_scored]
        if not is_leaked.any():
            return []
        is_scorable = len(np.unique(rows[~is_leaked])) >= MIN_UNRELATED_CLIPS
        for head, result in results.items():
            if is_scorable and not np.isnan(score := metrics[head].score(~is_leaked)):
                result.without_near_duplicates = score
        return [format_leak_note(is_leaked, len(splits), is_scorable)]


def find_leaked(plan: SplitPlan) -> np.ndarray:
    """Return a mask over all splits' test clips: those related to one of its training clips."""
    return np.concatenate([plan.relations.find_related(test, train) for train, test in plan.splits])


def format_leak_note(is_leaked: np.ndarray, split_count: int, is_scorable: bool) -> str:
    counts = f"{is_leaked.sum() / split_count:,.0f} of {len(is_leaked) / split_count:,.0f}"
    remainder = "The table also scores the rest" if is_scorable else "Too few remain to score"
    return (
        f"{'On average ' * (split_count > 1)}{counts} test clips have a near duplicate, or their "
        f"recording or group, in the training set. {remainder}."
    )


def _average_curves(curves: Iterable[np.ndarray | None]) -> np.ndarray | None:
    recorded = [curve for curve in curves if curve is not None]
    epoch_count = min(map(len, recorded), default=0)
    return np.mean([curve[:epoch_count] for curve in recorded], axis=0) if recorded else None
