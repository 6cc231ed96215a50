"""A model's prediction for a clip, and tables of predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from vidrift.model_selection.target_types import NUMBERS

MAX_ALTERNATIVES = 2


@dataclass(frozen=True)
class Prediction:
    """The labels and class probabilities of one clip, or its number.

    Attributes:
        video: The clip's name.
        labels: One label, or any number for a multi-label model, the most probable first.
        scores: The calibrated probability of each class, the most probable first.
        multi_label: Whether the model is multi-label.
        error: Why the clip could not be read. It then has no labels or scores.
        unfamiliar: Whether the clip is unlike every training clip, so its scores are unreliable.
        value: For regression, the predicted number.
        low: The lower bound of its 90% prediction interval.
        high: The upper bound.

    Example:
        >>> prediction = model.predict("new.mp4")
        >>> prediction.scores[prediction.label] == max(prediction.scores.values())
        True
    """

    video: str
    labels: list[str]
    scores: dict[str, float] = field(repr=False)
    multi_label: bool = field(default=False, repr=False)
    error: str | None = None
    unfamiliar: bool = False
    value: float | None = None
    low: float | None = None
    high: float | None = None

    @property
    def label(self) -> str | None:
        """The most probable of `labels`, or None."""
        return self.labels[0] if self.labels else None

    def to_json(self) -> dict[str, Any]:
        if self.value is not None:
            numbers = {"value": self.value, "low": self.low, "high": self.high}
            return {"video": self.video, **numbers, "unfamiliar": self.unfamiliar}
        labels = {"labels": self.labels} if self.multi_label else {"label": self.label}
        row = {"video": self.video, **labels, "scores": self.scores, "unfamiliar": self.unfamiliar}
        return row | ({"error": self.error} if self.error else {})

    def __str__(self) -> str:
        text = self.error or self.format_scores(self.labels) or "(none)"
        if self.value is not None:
            text = f"{self.value:.4g} (90%: {self.low:.4g} to {self.high:.4g})"
        return f"unfamiliar (nearest: {text})" if self.unfamiliar else text

    def format_scores(self, classes: Sequence[str]) -> str:
        return ", ".join(f"{name} {self.scores[name]:.0%}" for name in classes)


def format_summary_rows(predictions: Sequence[Prediction]) -> list[list[str]]:
    """Return a table of each clip's labels and the next most probable classes."""
    if any(item.value is not None for item in predictions):
        return [
            ["video", "value"],
            *([p.video, "(failed)" if p.error else str(p)] for p in predictions),
        ]
    rows = [["video", "labels" if predictions[0].multi_label else "label", "next"]]
    for item in predictions:
        top_classes = list(item.scores)[: len(item.labels) + MAX_ALTERNATIVES]
        alternatives = item.format_scores([c for c in top_classes if c not in item.labels])
        rows.append([item.video, "(failed)" if item.error else str(item), alternatives])
    return rows


def format_probability_rows(
    predictions: Sequence[Prediction], classes: Sequence[str]
) -> list[list[Any]]:
    """Return a table with a column for the probability of each class, or for each number."""
    if classes == NUMBERS.list_classes([]):
        header = ["video", "value", "low", "high", "error", "unfamiliar"]
        return [
            header,
            *(
                [
                    p.video,
                    *("" if n is None else f"{n:.7g}" for n in (p.value, p.low, p.high)),
                    p.error or "",
                    int(p.unfamiliar),
                ]
                for p in predictions
            ),
        ]
    rows: list = [["video", "label", *(f"p({name})" for name in classes), "error", "unfamiliar"]]
    for item in predictions:
        scores = (round(item.scores[name], 6) if item.scores else "" for name in classes)
        label = ";".join(item.labels)
        rows.append([item.video, label, *scores, item.error or "", int(item.unfamiliar)])
    return rows
