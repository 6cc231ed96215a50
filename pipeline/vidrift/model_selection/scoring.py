"""The one path from held-out predictions to results: calibration, scores and model selection."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from vidrift.errors import VidriftError, check_choice
from vidrift.model_selection.dataset import Dataset
from vidrift.model_selection.folds import Split
from vidrift.model_selection.metrics import Metrics
from vidrift.model_selection.results import METRIC_TITLES, Evaluation, Result
from vidrift.model_selection.splits import SplitPlan
from vidrift.model_selection.target_types import Calibration
from vidrift.model_selection.targets import FoldResult, HeldOut

MIN_UNRELATED_CLIPS = 5


def resolve_metric(name: str | None, default: str, choices: Collection[str]) -> str:
    """Return the key in `choices` for the user's spelling of a metric."""
    metric = (default if name is None else name).lower().replace("-", "_").replace(" ", "_")
    check_choice("`metric`", metric, choices)
    return metric


@dataclass
class Scorer:
    """Scores heads on one plan. No calibration is applied to a clip that it was fitted on."""

    data: Dataset
    plan: SplitPlan
    metric: str | None = None
    baselines: Sequence[str] = ()  # heads that use no label: not calibrated, and selected last

    def __post_init__(self) -> None:
        """Resolve `metric` to the one that selects the best head, by default the targets'."""
        self.targets = self.plan.targets
        default = self.targets.select_metric(self.plan.fit_rows)
        self.selection_metric = resolve_metric(self.metric, default, self.targets.metric_names)

    def score_heads(
        self,
        folds_by_head: Mapping[str, Sequence[FoldResult]],
        calibration: Calibration | None = None,
    ) -> tuple[Evaluation, dict[str, Calibration]]:
        """Return the evaluation, and each head's calibration for the saved model.

        Each head's folds cover the plan's splits and then, optionally, its validation splits. A
        given `calibration` is used as it is.
        """
        plan, split_count = self.plan, len(self.plan.splits)
        results, metrics, calibrations, selection_scores = {}, {}, {}, {}
        for head, folds in folds_by_head.items():
            tested = _pair_folds(plan.splits, folds[:split_count])
            validated = _pair_folds(plan.validation_splits or [], folds[split_count:])
            if calibration or head in self.baselines:
                calibrations[head] = calibration or self.targets.type.make_identity_calibration()
                by_split = [calibrations[head]] * split_count
            elif plan.is_fixed:
                calibrations[head] = self.targets.calibrate(validated)
                by_split = [calibrations[head]]
            else:
                calibrations[head] = self.targets.calibrate(tested)
                by_split = self._cross_calibrate(tested)
            results[head], metrics[head] = self._make_result(head, tested, by_split)
            if head in self.baselines:
                selection_scores[head] = -np.inf
            elif plan.is_fixed:
                selection_scores[head] = self._validate(head, validated)
            else:
                selection_scores[head] = results[head].get_score(self.selection_metric)
        best = max(results, key=selection_scores.__getitem__)
        title = METRIC_TITLES[self.selection_metric]
        for head in results.keys() - {best}:
            is_different = metrics[head].is_different_from(metrics[best], title)
            results[head].is_tied_with_best = not is_different
        leak_notes = self._score_unrelated(results, metrics) if plan.may_leak else []
        evaluation = Evaluation(
            classes=self.data.classes,
            target_type=self.targets.type,
            clips=self.data.clips,
            tested=tested.rows,
            split_numbers=tested.split_numbers,
            description=plan.description,
            notes=[*plan.notes, *leak_notes],
            results=list(results.values()),
            best_head=best,
            selection_metric=self.selection_metric,
            timelines=self.targets.collect_timelines(metrics),
            caveat=plan.caveat,
        )
        return evaluation, calibrations

    def _make_result(
        self, head: str, held_out: HeldOut, calibrations: Sequence[Calibration]
    ) -> tuple[Result, Metrics]:
        metrics, arrays = self.targets.make_metrics(held_out, calibrations, self.plan.units)
        if np.isnan(mean := metrics.score()):
            raise VidriftError(
                "No test clip has a label. Label the test clips, or change the split."
            )
        by_split = [metrics.score(held_out.split_numbers == n) for n in range(len(held_out.folds))]
        titles = [*metrics.extra_titles, *(["F1"] if self.selection_metric == "f1" else [])]
        scores = {title: metrics.score(title=title) for title in titles}
        extra = {title: score for title, score in scores.items() if not np.isnan(score)}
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
            extra=extra,
            extra_intervals={title: list(metrics.compute_interval(title)) for title in extra},
            is_above_chance=metrics.is_above_chance(),
            loss_by_epoch=_average_curves(fold.loss_by_epoch for fold in held_out.folds),
            test_accuracy_by_epoch=_average_curves(
                f.test_accuracy_by_epoch for f in held_out.folds
            ),
        )
        return replace(result, **arrays), metrics  # type: ignore[arg-type]

    def _cross_calibrate(self, held_out: HeldOut) -> list[Calibration]:
        """Calibrate each split on the predictions for the clips that it does not test."""
        if self.plan.is_published:
            return [self.targets.type.make_identity_calibration()] * len(held_out.tests)
        masks = (~np.isin(held_out.rows, test) for test in held_out.tests)
        return [self.targets.calibrate(held_out, mask) for mask in masks]

    def _validate(self, head: str, held_out: HeldOut) -> float:
        if not self.data.strata[held_out.rows].any():
            return 0.0
        result, _ = self._make_result(head, held_out, self._cross_calibrate(held_out))
        return result.get_score(self.selection_metric)

    def _score_unrelated(
        self, results: dict[str, Result], metrics: dict[str, Metrics]
    ) -> list[str]:
        """Also score the test clips that are unrelated to the training clips; return a note."""
        splits, relations = self.plan.splits, self.plan.relations
        rows = np.concatenate([test for _, test in splits])
        is_leaked = np.concatenate([relations.find_related(test, train) for train, test in splits])
        if not is_leaked.any():
            return []
        is_scorable = len(np.unique(rows[~is_leaked])) >= MIN_UNRELATED_CLIPS
        for head, result in results.items():
            if is_scorable and not np.isnan(score := metrics[head].score(~is_leaked)):
                result.without_near_duplicates = score
        counts = f"{is_leaked.sum() / len(splits):,.0f} of {len(is_leaked) / len(splits):,.0f}"
        remainder = "The table also scores the rest" if is_scorable else "Too few remain to score"
        return [
            f"{'On average ' * (len(splits) > 1)}{counts} test clips have a near duplicate, or "
            f"their recording or group, in the training set. {remainder}."
        ]


def _pair_folds(splits: Sequence[Split], folds: Sequence[FoldResult]) -> HeldOut:
    return HeldOut([test for _, test in splits[: len(folds)]], folds)


def _average_curves(curves: Iterable[np.ndarray | None]) -> np.ndarray | None:
    recorded = [curve for curve in curves if curve is not None]
    epoch_count = min(map(len, recorded), default=0)
    return np.mean([curve[:epoch_count] for curve in recorded], axis=0) if recorded else None
