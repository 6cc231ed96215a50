"""What the predictors of clips and of recordings share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vidrift.annotation.candidates import Candidates, ItemSpan
from vidrift.annotation.intervals import AUDIT, Labels
from vidrift.model_selection.targets import Targets
from vidrift.retrieval.embeddings import ClipEmbeddings
from vidrift.runs import Run


class PredictedSpan(NamedTuple):
    start: float
    end: float
    label: str
    confidence: float | None  # a segmentation run stores none


class LabelledSamples(NamedTuple):
    """Labelled spans other than audited ones, for the detection of label errors."""

    spans: list[ItemSpan]
    embeddings: ClipEmbeddings
    rows: np.ndarray  # of each span in `embeddings`
    classes: list[str]
    targets: Targets


class Predictor(ABC):
    """One thread calls `compute_embeddings`, then `update`. Others read the results at any time.

    Attributes:
        head_name: The head that is fitted, here and for a saved run.
        candidates: The spans that can be suggested.
        embeddings: Their embeddings, or None until `compute_embeddings` has returned.
        uncertainty: Their uncertainty from 0 to 1, or None without a model.
        status: Why there is no model, or an empty string.
        progress: The fraction of the footage that the current model has predicted.
    """

    head_name: str
    candidates: Candidates
    embeddings: ClipEmbeddings | None = None
    uncertainty: np.ndarray | None = None
    status = ""
    progress = 0.0
    focus = ItemSpan(0, 0, 0)  # the span on display, which is predicted first
    playhead = 0.0  # in seconds; within `focus`, prediction starts here

    @abstractmethod
    def compute_embeddings(self) -> Iterator[None]:
        """Set `embeddings`. It yields at the points where it may be abandoned."""

    @abstractmethod
    def select_training_labels(self, labels: Labels) -> Labels:
        """Return `labels`, with the blind checks and the footage related to them as unreviewed."""

    @abstractmethod
    def predict_with_run(self, run: Run) -> list[list[PredictedSpan]]:
        """Return the predictions of a saved run's model for each item."""

    @abstractmethod
    def update(self, labels: Labels) -> Iterator[None]:
        """Refit, and yield whenever new predictions are readable. It may be abandoned then."""

    @abstractmethod
    def get_predictions(self, item_index: int) -> list[PredictedSpan]: ...

    @abstractmethod
    def get_labelled_samples(self, labels: Labels) -> LabelledSamples | None: ...

    def get_confidence(self, item_index: int) -> np.ndarray:
        """Return the confidence at evenly spaced times of the item, or 0 where it is unknown."""
        return np.zeros(0)

    @abstractmethod
    def get_revision(self, item_index: int) -> int:
        """Return a number that changes when the item's predictions do."""


def describe_missing_labels(requirement: str, labels: Labels) -> str:
    has_audit = any(row.source == AUDIT for rows in labels.values() for row in rows)
    reason = " Blind checks and footage like them are not trained on." if has_audit else ""
    return f"Label {requirement} to get predictions.{reason}"
