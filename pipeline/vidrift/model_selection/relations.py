"""Relations between clips, which determine the training clips that a test set permits."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import scipy  # its subpackages load on first use

TIME_TOLERANCE = 1e-6


def factorize(keys: Sequence[Hashable]) -> np.ndarray:
    """Return consecutive integer codes from 0. Equal keys share a code; each None is unique."""
    codes: dict[Hashable, int] = {}
    return np.array([codes.setdefault(object() if k is None else k, len(codes)) for k in keys], int)


def merge_groupings(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the connected components of clips that share a code in either grouping."""
    size = first.max() + second.max() + 2
    links = scipy.sparse.coo_array(
        (np.ones(len(first)), (first, second + first.max() + 1)), (size, size)
    )
    _, components = scipy.sparse.csgraph.connected_components(links, directed=False)
    return np.unique(components[first], return_inverse=True)[1]


def sum_by_group(matrix: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the (groups, columns) sums of the rows of `matrix`, for the codes 0, 1, 2, ..."""
    rows = np.arange(len(groups))
    return scipy.sparse.csr_array((np.ones(len(groups), np.float32), (groups, rows))) @ matrix


def average_by_group(matrix: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return sum_by_group(matrix, groups) / np.bincount(groups)[:, None].astype(np.float32)


def normalize_rows(rows: np.ndarray) -> np.ndarray:
    """Scale each row to unit length, unless it is zero. scikit-learn's imports scipy.stats."""
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(norms < 10 * np.finfo(norms.dtype).eps, 1, norms)


@dataclass(frozen=True)
class ClipRelations:
    """Two clips are related if they share a group or a source, or are under `gap` seconds apart.

    A code that all clips share relates none of them, since no split could respect it.
    """

    groups: np.ndarray  # codes of the given groups
    sources: np.ndarray  # codes of recordings with their near duplicates, or of time blocks
    spans: np.ndarray | None = None  # (clips, 2) seconds, with the recordings concatenated
    gap: float = 0.0
    recordings: np.ndarray | None = None  # codes of the videos, if `sources` are sets of those

    @classmethod
    def from_groups(cls, groups: np.ndarray) -> Self:
        return cls(np.arange(len(groups)), groups)

    def take(self, rows: np.ndarray) -> "ClipRelations":
        spans = None if self.spans is None else self.spans[rows]
        recordings = None if self.recordings is None else self.recordings[rows]
        return ClipRelations(self.groups[rows], self.sources[rows], spans, self.gap, recordings)

    @cached_property
    def groupings(self) -> list[np.ndarray]:
        """`sources` and `groups`, except one that is constant or unique for each clip."""
        codes = (np.unique(keys, return_inverse=True)[1] for keys in (self.sources, self.groups))
        return [keys for keys in codes if 0 < keys.max(initial=0) < len(keys) - 1]

    @cached_property
    def components(self) -> np.ndarray:
        """Codes of the smallest sets of clips that share no group or source with another set."""
        if len(self.groupings) == 2:
            return merge_groupings(*self.groupings)
        return self.groupings[0] if self.groupings else np.arange(len(self.groups))

    @property
    def partition(self) -> np.ndarray | None:
        """Codes that clips share exactly if they are related, or None if none exist."""
        is_nested = not self.groupings or any(
            keys.max() == self.components.max() for keys in self.groupings
        )
        return self.components if is_nested and not self.gap else None

    def find_overlapping(self, rows: np.ndarray, others: np.ndarray, gap: float) -> np.ndarray:
        """Return a mask of the `rows` that are under `gap` seconds from one of the `others`."""
        if self.spans is None:
            return np.zeros(len(rows), bool)
        starts, ends = self.spans.T
        others = others[np.argsort(starts[others])]
        latest_ends = np.concatenate([[-np.inf], np.maximum.accumulate(ends[others])])
        started_count = starts[others].searchsorted(ends[rows] + gap - TIME_TOLERANCE)
        return latest_ends[started_count] > starts[rows] - gap + TIME_TOLERANCE

    def find_related(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Return a mask of the `rows` that are related to one of the `others`."""
        is_related = self.find_overlapping(rows, others, self.gap)
        for keys in self.groupings:
            is_related |= np.isin(keys[rows], keys[others])
        return is_related

    def select_training_clips(self, test: np.ndarray) -> np.ndarray:
        """Return the indices of all clips that may be trained on when `test` is tested."""
        rows = np.setdiff1d(np.arange(len(self.groups)), test)
        return rows[~self.find_related(rows, test)]
