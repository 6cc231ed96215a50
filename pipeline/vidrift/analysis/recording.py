"""The labels of one individual over time, and where each came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from vidrift.segmentation.spans import (
    EMPTY,
    Spans,
    intersect_spans,
    merge_spans,
    subtract_spans,
    sum_seconds,
)


@dataclass(frozen=True)
class Ethogram:
    """The bouts of each class. Time in `scored` without a bout is background."""

    bouts: dict[str, Spans] = field(default_factory=dict)
    scored: Spans = field(default_factory=EMPTY.copy)

    @property
    def has_background(self) -> bool:
        return len(subtract_spans(self.scored, merge_spans(*self.bouts.values()))) > 0

    def get_bouts(self, label: str) -> Spans:
        return self.bouts.get(label, EMPTY)

    def map_spans(self, function: Callable[[Spans], Spans]) -> "Ethogram":
        bouts = {label: function(spans) for label, spans in self.bouts.items()}
        return Ethogram(bouts, function(self.scored))

    def restrict_to(self, time: Spans) -> "Ethogram":
        return self.map_spans(lambda spans: intersect_spans(spans, time))

    def exclude_time(self, time: Spans) -> "Ethogram":
        return self.map_spans(lambda spans: subtract_spans(spans, time))

    def override_with(self, other: "Ethogram") -> "Ethogram":
        """Return `other` where it is scored, and this ethogram elsewhere."""
        return merge_ethograms([self.exclude_time(other.scored), other])


def merge_ethograms(parts: Sequence[Ethogram]) -> Ethogram:
    """Return the union. Adjacent bouts of a class become one."""
    labels = {label for part in parts for label in part.bouts}
    bouts = {label: merge_spans(*(part.get_bouts(label) for part in parts)) for label in labels}
    return Ethogram(bouts, merge_spans(*(part.scored for part in parts)))


@dataclass(frozen=True)
class Recording:
    """One individual in one file, or in several files on one clock.

    Attributes:
        labels: Human labels where they exist, and predictions elsewhere.
        model: The predictions alone.
        human: The time that a person labelled.
        audit: The part of `human` that was drawn at random.
        fitted: The time in files that the model was fitted on.
        extent: The time that was recorded. Other spans may be unbounded until `clip` is called.
        has_known_end: False if `extent` ends with the last event, for lack of other evidence.
        marked: For one file of human labels that omits its background: the time of its rows.
    """

    labels: Ethogram
    model: Ethogram
    human: Spans
    audit: Spans
    fitted: Spans
    extent: Spans
    has_known_end: bool = True
    marked: Spans = field(default_factory=EMPTY.copy)

    @property
    def end(self) -> float:
        return float(self.extent.max(initial=0))

    @property
    def scored_seconds(self) -> float:
        return sum_seconds(self.labels.scored)

    def map_spans(self, function: Callable[[Spans], Spans]) -> Self:
        return replace(
            self,
            labels=self.labels.map_spans(function),
            model=self.model.map_spans(function),
            human=function(self.human),
            audit=function(self.audit),
            fitted=function(self.fitted),
            extent=function(self.extent),
        )

    def clip(self, start: float, end: float) -> Self:
        bounds = merge_spans([(start, end)])
        return self.map_spans(lambda spans: intersect_spans(spans, bounds))

    def shift(self, seconds: float) -> Self:
        return self.map_spans(lambda spans: merge_spans(spans + seconds)) if seconds else self

    def move_end(self, end: float) -> Self:
        """Cut the recording at `end`, or extend whatever lasts until its present end."""
        moved = self.map_spans(lambda spans: merge_spans(np.where(spans == self.end, end, spans)))
        return moved.clip(-np.inf, end)

    def override_with(self, other: "Recording") -> Self:
        """Apply a label file. It lengthens the recording only if the end is not known."""
        extent = self.extent if self.has_known_end else merge_spans(self.extent, other.extent)
        return replace(
            self,
            labels=self.labels.override_with(other.labels),
            human=merge_spans(subtract_spans(self.human, other.labels.scored), other.human),
            audit=merge_spans(self.audit, other.audit),
            extent=extent,
            has_known_end=self.has_known_end or other.has_known_end,
        )


def merge_recordings(parts: Sequence[Recording]) -> Recording:
    """Return the union of recordings that are on the same clock and do not overlap."""
    if len(parts) == 1:
        return parts[0]
    return Recording(
        labels=merge_ethograms([part.labels for part in parts]),
        model=merge_ethograms([part.model for part in parts]),
        human=merge_spans(*(part.human for part in parts)),
        audit=merge_spans(*(part.audit for part in parts)),
        fitted=merge_spans(*(part.fitted for part in parts)),
        extent=merge_spans(*(part.extent for part in parts)),
        has_known_end=all(part.has_known_end for part in parts),
    )
