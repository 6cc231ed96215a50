"""The results of `analyze` and `agreement`, and their tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from vidrift.analysis.budget import compute_budget, make_bins
from vidrift.analysis.differences import Condition, Difference
from vidrift.analysis.reliability import ClassAgreement, EthogramPair
from vidrift.analysis.sessions import Session
from vidrift.segmentation.spans import DIGITS, measure_overlaps

SESSION_COLUMNS = ("individual", "condition", "path")


@dataclass(frozen=True)
class Agreement:
    """The result of `agreement`.

    Attributes:
        classes: For each class: `label`, `frame_f1`, `kappa`, `event_f1`, `icc`, and each source's
            total as `first_seconds` and `second_seconds`.
        recording_count: The number of recordings that both sources scored.
        seconds: The time that both scored.
        notes: Caveats, which are also logged.
    """

    classes: list[ClassAgreement]
    recording_count: int
    seconds: float
    notes: list[str]

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"classes": [item._asdict() for item in self.classes]}


@dataclass(frozen=True)
class Analysis:
    """The result of `analyze`.

    Attributes:
        classes: The behaviours, without background.
        differences: A `Difference` for each pair of conditions, class and measure.
        budget: A dict for each individual, class and time bin, as in time_budget.csv.
        notes: Caveats, which are also logged.
    """

    classes: list[str]
    differences: list[Difference] = field(repr=False)
    notes: list[str]
    bin_seconds: float | None
    sessions: list[Session] = field(repr=False)
    conditions: list[Condition] = field(repr=False)
    checked: list[EthogramPair] = field(repr=False)  # human labels and held-out predictions

    @cached_property
    def budget(self) -> list[dict[str, Any]]:
        return [
            row
            for session in self.sessions
            for row in _iter_budget_rows(session, self.classes, self.bin_seconds)
        ]

    def to_json(self) -> dict[str, Any]:
        differences = [item._asdict() for item in self.differences]
        return {"differences": differences, "budget": self.budget, "notes": self.notes}


def _iter_budget_rows(
    session: Session, classes: Sequence[str], bin_seconds: float | None
) -> Iterator[dict[str, Any]]:
    recording = session.recording
    bins = make_bins(recording, bin_seconds)
    scored_seconds = measure_overlaps(recording.labels.scored, bins)
    human_seconds = measure_overlaps(recording.human, bins)
    bin_columns = {
        "bin_start": bins[:, 0],
        "bin_end": bins[:, 1],
        "scored_seconds": scored_seconds,
        "human_scored_seconds": human_seconds,
        "model_scored_seconds": (scored_seconds - human_seconds).clip(0),
    }
    for label in classes:
        columns = bin_columns | compute_budget(recording, label, bins)._asdict()
        prefix = {name: getattr(session, name) for name in SESSION_COLUMNS}
        reserved = {"label", *prefix, *columns}
        for heading, value in session.extras.items():
            prefix[f"design_{heading}" if heading in reserved else heading] = value
        table = np.column_stack([*columns.values()]).round(DIGITS)
        for values in np.where(np.isnan(table), np.array(None), table).tolist():
            row = {**prefix, "label": label, **dict(zip(columns, values, strict=True))}
            yield row | {"bouts": None if row["bouts"] is None else int(row["bouts"])}


def make_difference_rows(differences: Sequence[Difference]) -> list[list[object]]:
    """Return the header and rows of differences.csv."""
    header: list[object] = [
        "label", "measure", "first_condition", "second_condition", "estimate", "low", "high",
        "p_value", "is_corrected", "first_count", "second_count", "correction",
    ]  # fmt: skip
    return [header] + [
        [
            item.label,
            item.measure,
            *item.conditions,
            *(value and round(value, DIGITS) for value in (item.estimate, item.low, item.high)),
            item.p_value,
            int(item.is_corrected),
            *item.individual_counts,
            item.correction,
        ]
        for item in differences
    ]


def format_number(value: float | None, digits: int = 1) -> str:
    return "" if value is None else f"{value:z,.{digits}f}"


def format_differences(differences: Sequence[Difference]) -> list[list[str]]:
    """Return a header and rows of text, for the terminal and the page."""
    rows = [["class", "measure", "comparison", "difference", "95% interval", "n", "correction"]]
    for item in differences:
        digits = {"fraction": 3, "mean_bout_seconds": 2}.get(item.measure, 1)
        limits = [format_number(value, digits) for value in (item.low, item.high)]
        rows.append([
            item.label,
            item.measure.replace("_", " "),
            "{1} minus {0}".format(*item.conditions),
            format_number(item.estimate, digits),
            " to ".join(limits) if item.low is not None else "",
            "{1}, {0}".format(*item.individual_counts),
            item.correction,
        ])  # fmt: skip
    return rows


def format_budget(budget: Sequence[dict[str, Any]]) -> list[list[str]]:
    """Return a header and rows of text, with the main columns of the time budget."""
    keys = ("bin_start", "scored_seconds", "seconds", "bouts", "latency")
    return [["individual", "class", *(key.replace("_", " ") for key in keys)]] + [
        [row["individual"], row["label"], *(format_number(row[k], int(k != "bouts")) for k in keys)]
        for row in budget
    ]


def format_agreement(classes: Sequence[ClassAgreement], names: Sequence[str]) -> list[list[str]]:
    """Return a header and rows of text. `names` are the titles of the two sources."""
    header = ["class", "frame F1", "kappa", "event F1", "ICC", *(f"{name}, s" for name in names)]
    return [header] + [
        [
            item.label,
            *(format_number(v, 2) for v in (item.frame_f1, item.kappa, item.event_f1, item.icc)),
            *map(format_number, (item.first_seconds, item.second_seconds)),
        ]
        for item in classes
    ]
