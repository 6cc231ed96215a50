"""What a step head is fitted on: sections of recordings as lazy arrays, and their labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from vidrift.cache import Sequences
from vidrift.model_selection.folds import make_folds
from vidrift.model_selection.relations import ClipRelations

INNER_FOLDS = 4
TIME_BLOCKS = 12

# Masks of the training steps and of the validation steps, over the concatenated recordings.
StepSplit = tuple[np.ndarray, np.ndarray]


class StepArray(Protocol):
    """An array of (steps, channels) or (steps, channels, h, w), which may be read lazily."""

    def __len__(self) -> int: ...
    def __getitem__(self, key: Any, /) -> np.ndarray: ...


@dataclass(frozen=True)
class RecordingView:
    """One clip of a `Sequences` as an array whose steps are read only when they are indexed.

    Args:
        clips: For example, the result of `Cache.sequences`.
        index: The clip's index in `clips`.
        steps: A part of the clip. By default, all steps.
        step_seconds: The time between two steps.

    Example:
        >>> RecordingView(cache.sequences(), 0)[2:7].shape
        (5, 512)
    """

    clips: Sequences
    index: int
    steps: range | None = None
    step_seconds: float = 1.0

    def __len__(self) -> int:
        return int(self.clips[[self.index]].lengths[0]) if self.steps is None else len(self.steps)

    def __getitem__(self, key: slice | np.ndarray) -> np.ndarray:
        indices = np.arange(*key.indices(len(self))) if isinstance(key, slice) else key
        return self.clips.read(self.index, indices + (self.steps.start if self.steps else 0))


class SectionLabels(NamedTuple):
    """The labels that a step head is fitted to. The lists have an item for each recording.

    Attributes:
        matrices: (steps, classes) masks, which are False at unlabelled steps.
        masks: (steps,) masks of the labelled steps.
        splits: Folds for internal validation, which keep related steps together.
    """

    matrices: Sequence[np.ndarray]
    masks: Sequence[np.ndarray]
    splits: Sequence[StepSplit]


def make_inner_splits(
    labels: Sequence[np.ndarray], masks: Sequence[np.ndarray], seed: int
) -> list[StepSplit]:
    """Return folds by recording or, if few recordings are labelled, by block of time."""
    mask = np.concatenate(masks)
    units = np.repeat(np.arange(len(masks)), [item.sum() for item in masks])
    if len(np.unique(units)) < INNER_FOLDS:
        units = units + np.arange(len(units)) * TIME_BLOCKS // len(units)
    starts = np.flatnonzero(np.diff(units, prepend=-1))
    presence = np.logical_or.reduceat(np.concatenate(labels)[mask], starts).astype(np.float32)
    relations = ClipRelations.from_groups(np.arange(len(starts)))
    codes = np.full(len(mask), -1)
    codes[mask] = np.unique(units, return_inverse=True)[1]
    folds = make_folds(presence, relations, INNER_FOLDS, seed).splits
    return [(np.isin(codes, train), np.isin(codes, test)) for train, test in folds]
