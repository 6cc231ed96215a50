"""The spans that can be suggested, and the fixed random order in which spans are audited."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import xxhash

from vidrift.annotation.intervals import TIME_DECIMALS, Interval, Labels
from vidrift.annotation.items import Item
from vidrift.datasets import UNWATCHED

WINDOW_SECONDS, MIN_WINDOW_STEPS, MAX_WINDOW_COUNT = 2.0, 3, 20_000
WINDOWS_PER_AUDIT = 3
# The first audit spans are never suggested, or the audit would be left with the easy ones.
RESERVED_FRACTION, MAX_RESERVED_COUNT = 0.2, 1000


class ItemSpan(NamedTuple):
    item_index: int
    start: float
    end: float


@dataclass(frozen=True)
class Candidates:
    """Clips, or consecutive windows of recordings. Each is a row of the embeddings."""

    items: Sequence[Item]
    spans: np.ndarray  # (rows, 2) seconds
    offsets: np.ndarray  # each item's first row, followed by the row count

    @classmethod
    def from_clips(cls, items: Sequence[Item]) -> Self:
        spans = np.array([(item.start, item.end) for item in items])
        return cls(items, spans, np.arange(len(items) + 1))

    @classmethod
    def from_recordings(cls, items: Sequence[Item], step_count: int) -> Self:
        total = sum(item.end for item in items)
        window = max(
            WINDOW_SECONDS, MIN_WINDOW_STEPS * total / step_count, total / MAX_WINDOW_COUNT
        )
        window = round(window, 1)
        edges = [
            np.append(np.arange(max(item.end // window, 1)) * window, item.end) for item in items
        ]
        spans = np.array([span for values in edges for span in pairwise(values)])
        offsets = np.cumsum([0, *(len(values) - 1 for values in edges)])
        return cls(items, spans.round(TIME_DECIMALS), offsets)

    @cached_property
    def item_indices(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.items)), np.diff(self.offsets))

    @cached_property
    def midpoints(self) -> np.ndarray:
        return self.spans.mean(1)

    @cached_property
    def audit_order(self) -> list[range]:
        """Runs of rows: one of each item in turn, in the order of their hashes.

        The order depends on neither labels nor predictions.
        """
        runs = []
        for item, (first, stop) in zip(self.items, pairwise(self.offsets.tolist()), strict=True):
            starts = range(first, stop, WINDOWS_PER_AUDIT)
            shuffled = sorted((_hash_text(f"{item.key} {row - first}"), row) for row in starts)
            for rank, (_, row) in enumerate(shuffled):
                rows = range(row, min(row + WINDOWS_PER_AUDIT, stop))
                runs.append((rank, _hash_text(f"{rank} {item.key}"), rows))
        runs.sort(key=lambda run: run[:2])
        return [rows for *_, rows in runs]

    @cached_property
    def is_reserved(self) -> np.ndarray:
        count = min(int(RESERVED_FRACTION * len(self.audit_order)), MAX_RESERVED_COUNT)
        mask = np.zeros(len(self.spans), bool)
        mask[[row for rows in self.audit_order[:count] for row in rows]] = True
        return mask

    def get_span(self, rows: range) -> ItemSpan:
        start, end = float(self.spans[rows[0], 0]), float(self.spans[rows[-1], 1])
        return ItemSpan(int(self.item_indices[rows[0]]), start, end)

    def find_rows(self, item_index: int, start: float, end: float) -> slice:
        """Return the rows with a midpoint in [start, end), or else the row around that span's."""
        first, stop = self.offsets[item_index : item_index + 2].tolist()
        low, high = self.midpoints[first:stop].searchsorted([start, end]).tolist()
        if low == high:
            high = max(int(self.spans[first:stop, 0].searchsorted((start + end) / 2, "right")), 1)
            low = high - 1
        return slice(first + low, first + high)

    def encode_labels(self, labels: Labels, classes: Sequence[str]) -> np.ndarray:
        """Return the (rows, classes) mask of each row's labels. Unreviewed rows have none."""
        matrix = np.zeros((len(self.spans), len(classes)), bool)
        columns = {name: index for index, name in enumerate(classes)}
        for index, interval in iter_reviewed(self.items, labels):
            rows = self.find_rows(index, interval.start, interval.end)
            matrix[rows, columns[interval.label]] = True
        return matrix


def iter_reviewed(items: Sequence[Item], labels: Labels) -> Iterator[tuple[int, Interval]]:
    """Yield each reviewed interval with its item's index."""
    for index, item in enumerate(items):
        yield from ((index, row) for row in labels[item.key] if row.label != UNWATCHED)


def _hash_text(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode(errors="replace"))
