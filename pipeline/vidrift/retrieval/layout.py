"""Divides the cached steps into the rows of a search index."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vidrift.cache.index import ShardIndex
from vidrift.cache.track import Track
from vidrift.recipe import Sampling

TARGET_ROW_COUNT = 400_000  # above it, consecutive steps are averaged into one row
MAX_ROW_SECONDS = 2.0
MAX_READ_VALUES = 2**22


class Extent(NamedTuple):
    """A maximal sequence of consecutive cached steps of one track."""

    key: str
    steps: range  # in the track
    rows: range  # in the index
    end: float  # the position at which the last step ends


class RowLayout:
    """The extents of all tracks. It depends on the shards alone, and not on the labels."""

    def __init__(self, shards: ShardIndex, sampling: Sampling) -> None:
        self.tracks = shards.tracks
        spans = [
            (key, track.get_step_range(span), span[1])
            for key, track in sorted(self.tracks.items())
            for span in track.covered_spans
        ]
        self.step_count = sum(len(steps) for _, steps, _ in spans)
        self.steps_per_row = max(math.ceil(self.step_count / TARGET_ROW_COUNT), 1)
        if sampling.mode == "fps":
            max_steps = max(int(MAX_ROW_SECONDS * sampling.amount), 1)
            self.steps_per_row = min(self.steps_per_row, max_steps)
        self.extents: list[Extent] = []
        self.row_count = 0
        for key, steps, end in spans:
            rows = range(self.row_count, self.row_count - (-len(steps) // self.steps_per_row))
            duration = self.tracks[key].duration or math.inf
            self.extents.append(Extent(key, steps, rows, min(end, duration)))
            self.row_count = rows.stop

    def get_row_starts(self, extent: Extent) -> np.ndarray:
        """Return the position of each row's first step."""
        steps = extent.steps
        return self.tracks[extent.key].positions[steps.start : steps.stop : self.steps_per_row]

    def iter_rows(self, channels: slice) -> Iterator[np.ndarray]:
        """Yield all rows in order, in blocks: each row is the mean of its steps' unit vectors."""
        for key, steps, _, _ in self.extents:
            for block in iter_unit_steps(self.tracks[key], steps, channels, self.steps_per_row):
                starts = np.arange(0, len(block), self.steps_per_row)
                counts = np.diff(starts, append=len(block)).astype(np.float32)
                yield np.add.reduceat(block, starts) / counts[:, None]

    def sample_steps(self, count: int, channels: slice) -> np.ndarray:
        """Return the unit vectors of at most `count` evenly spaced steps."""
        stride, offset = math.ceil(self.step_count / count), 0
        blocks: list[np.ndarray] = []
        for key, steps, _, _ in self.extents:
            blocks += iter_unit_steps(self.tracks[key], steps[offset::stride], channels)
            offset = (offset - len(steps)) % stride
        return np.concatenate(blocks)


def iter_unit_steps(
    track: Track, steps: range, channels: slice, multiple: int = 1
) -> Iterator[np.ndarray]:
    """Yield steps as unit vectors, in blocks of a `multiple` of steps. A grid is averaged."""
    step_size = math.prod(track.chunks[0][1].shape[1:])
    block_size = max(MAX_READ_VALUES // (step_size * multiple), 1) * multiple
    for start in range(0, len(steps), block_size):
        indices = steps[start : start + block_size]
        block = track.read(np.arange(indices.start, indices.stop, indices.step))
        block = block[:, channels].astype(np.float32)
        yield normalize_rows(block.mean((2, 3)) if block.ndim == 4 else block)


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)
