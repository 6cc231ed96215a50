"""The second step of training: fits the selected heads on all training clips."""

from dataclasses import dataclass, replace
from typing import Any

from sklearn.base import clone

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
        references: The near-duplicate index and novelty detector, by index of the feature set.
        keep_all: Whether every head was requested.

    Example:
        >>> fitted = fit(cross_validate("features", "mean"))
        >>> fitted.heads["mean"].compute_logits(fitted.dataset.features)
    """

    validation: CrossValidationResult
    heads: dict[str, Any]
    dataset: Dataset
    references: dict[int, TrainingReference]
    keep_all: bool


def fit(validation: CrossValidationResult, *, keep_all: bool = False) -> FitResult:
    """Fit the best head on all clips except the test clips of a fixed split. No run is written.

    Args:
        validation: The result of `cross_validate`.
        keep_all: Fit every head, not only the best.

    Returns:
        The fitted heads.

    Example:
        >>> fitted = vidrift.training.fit(vidrift.training.cross_validate("features"))
    """
    data, plan, rows = validation.data, validation.plan, validation.plan.fit_rows
    dataset = data.dataset.take(rows) if plan.is_fixed else data.dataset
    targets, heads, references = plan.targets.take(rows), {}, {}
    relations = targets.relations or plan.relations.take(rows)
    quantile = WINDOW_QUANTILE if data.windows or data.steps else CLIP_QUANTILE
    for candidate in validation.candidates:
        label, head, index = candidate
        if not keep_all and label != validation.evaluation.best_head:
            continue
        clips = data.features[index].clips[rows]
        if label in validation.fitted_heads:
            heads[label] = validation.fitted_heads[label]
        elif data.steps:
            from vidrift.training.segmentation import StepTrainer

            heads[label] = StepTrainer(data, data.steps, plan).fit_head(candidate, rows)
        else:
            heads[label] = clone(head).fit_targets(clips, targets)
        if index not in references:
            duplicates = (replace(dataset, features=clips) if index else dataset).near_duplicates
            detector = fit_novelty_detector(clips, targets.matrix, relations, quantile)
            references[index] = TrainingReference(duplicates.search_index, detector)
    return FitResult(validation, heads, dataset, references, bool(keep_all))
