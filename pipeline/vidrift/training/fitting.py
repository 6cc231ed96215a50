"""The second step of training: fits the selected heads on all training clips."""

from dataclasses import dataclass, replace

from sklearn.base import clone

from vidrift.cache.joining import JoinScaling, apply_join_scaling
from vidrift.heads import BaseHead
from vidrift.model_selection.dataset import Dataset
from vidrift.model_selection.novelty import CLIP_QUANTILE, WINDOW_QUANTILE, fit_novelty_detector
from vidrift.runs.serialization import TrainingReference
from vidrift.training.validation import CrossValidationResult


@dataclass(frozen=True, repr=False)
class FitResult:
    """What `fit` returns, and `save_run` takes.

    Attributes:
        validation: The cross-validation that selected the heads.
        heads: The fitted heads by label. Their outputs are uncalibrated, with a column for each
            of `validation.evaluation.classes`.
        dataset: The clips that they were fitted on.
        references: The near-duplicate index and novelty detector, by label.
        join_scalings: The scaling of joined caches, by label.
        keep_all: Whether every head was requested.

    Example:
        >>> fitted = fit(vidrift.training.cross_validate("features", "mean"))
        >>> fitted.heads["mean"].compute_logits(fitted.dataset.features)
    """

    validation: CrossValidationResult
    heads: dict[str, BaseHead]
    dataset: Dataset
    references: dict[str, TrainingReference]
    join_scalings: dict[str, JoinScaling | None]
    keep_all: bool


def fit(validation: CrossValidationResult, *, keep_all: bool = False) -> FitResult:
    """Fit the best head on all clips except the test clips of a fixed split. No run is written.

    Args:
        validation: The result of `cross_validate`.
        keep_all: Fit every head, not only the best.

    Returns:
        The fitted heads.

    Example:
        >>> fitted = vidrift.training.fit(vidrift.training.cross_validate("features", "mean"))
    """
    data, plan, rows = validation.data, validation.plan, validation.plan.fit_rows
    dataset = data.dataset.take(rows) if plan.is_fixed else data.dataset
    relations = plan.targets.take(rows).relations or plan.relations.take(rows)
    quantile = WINDOW_QUANTILE if data.steps else CLIP_QUANTILE
    fitted = FitResult(validation, {}, dataset, {}, {}, bool(keep_all))
    references: dict[tuple[int, bool], TrainingReference] = {}
    for label, head, index in validation.candidates:
        if not keep_all and label != validation.evaluation.best_head:
            continue
        features = data.features[index]
        inputs, scaling = features.scale_inputs(head, rows)
        tested_head = validation.fitted_heads.get(label)
        fitted.heads[label] = tested_head or clone(head).fit_rows(inputs, plan.targets, rows)
        if (key := (index, scaling is None)) not in references:
            clips = apply_join_scaling(features.clips[rows], scaling)
            duplicates = (
                replace(dataset, features=clips) if index or scaling else dataset
            ).near_duplicates
            detector = fit_novelty_detector(clips, dataset.strata, relations, quantile)
            references[key] = TrainingReference(duplicates.search_index, detector)
        fitted.references[label] = references[key]
        fitted.join_scalings[label] = scaling
    return fitted
