"""A track is all cached steps of one video with one crop box, across shards."""

import math
from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from vidrift.cache.shard import Shard, TrackChunk
from vidrift.datasets import Clip
from vidrift.recipe import Sampling, Span

FULL_SPAN: Span = (0.0, math.inf)


def get_track_key(fingerprint: str, clip: Clip, sampling: Sampling) -> str:
    """On a time grid, all intervals of a video use one track. Otherwise each has a separate one."""
    key = fingerprint
    if clip.crop is not None:
        key += " crop=" + ",".join(map(str, clip.crop))
    if not sampling.is_on_grid and clip.interval not in (None, FULL_SPAN):
        key += " interval={:.6f}-{:.6f}".format(*clip.interval or FULL_SPAN)
    return key


def get_fingerprint(key: str) -> str:
    """Return the fingerprint of the video that a track key belongs to."""
    return key.partition(" crop=")[0].partition(" interval=")[0]


def get_required_span(clip: Clip, sampling: Sampling) -> Span:
    """Return the span of track positions that a clip requires."""
    if not sampling.is_on_grid or clip.interval is None:
        return FULL_SPAN
    low, high = (round(bound, 6) for bound in clip.interval)
    return low, max(high, low + 1e-6)


def merge_spans(spans: Iterable[Span]) -> list[Span]:
    """Return the union of `spans` as sorted, disjoint spans."""
    merged: list[Span] = []
    for low, high in sorted(spans):
        if merged and low <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        else:
            merged.append((low, high))
    return merged


class Track:
    """Chunks may overlap after concurrent extractions. A duplicate position is read only once."""

    def __init__(self) -> None:
        self.chunks: list[tuple[TrackChunk, Shard, int]] = []  # with the chunk's row offset
        self.duration: float | None = None
        self.cut_short = False

    def add(self, chunk: TrackChunk, shard: Shard, offset: int) -> None:
        self.chunks.append((chunk, shard, offset))
        for name in ("covered_spans", "_step_table"):  # invalidate the cached properties
            vars(self).pop(name, None)
        self.cut_short |= chunk.cut_short
        if chunk.duration is not None:
            self.duration = chunk.duration

    @property
    def shards(self) -> set[Shard]:
        return {shard for _, shard, _ in self.chunks}

    @cached_property
    def covered_spans(self) -> list[Span]:
        return merge_spans((float(chunk.positions[0]), chunk.until) for chunk, _, _ in self.chunks)

    def find_missing(self, span: Span) -> list[Span]:
        """Return the subspans of `span` that no chunk covers."""
        gaps, (low, high), covered = [], span, self.covered_spans
        for index in range(max(bisect_right(covered, (low, math.inf)) - 1, 0), len(covered)):
            start, end = covered[index]
            if start >= high:
                break
            if start > low:
                gaps.append((low, start))
            low = max(low, end)
        return [*gaps, (low, high)] if low < high else gaps

    @cached_property
    def _step_table(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """For each step in order: its position, time, chunk index and row in that chunk's shard."""
        chunks = [chunk for chunk, _, _ in self.chunks]
        rows = [offset + np.arange(len(chunk.times)) for chunk, _, offset in self.chunks]
        if len(chunks) == 1:
            return chunks[0].positions, chunks[0].times, np.zeros(len(rows[0]), np.int32), rows[0]
        positions, unique = np.unique(np.concatenate([c.positions for c in chunks]), True)
        times = np.concatenate([chunk.times for chunk in chunks])
        chunk_indices = np.repeat(np.arange(len(chunks)), [len(chunk.times) for chunk in chunks])
        return positions, times[unique], chunk_indices[unique], np.concatenate(rows)[unique]

    @property
    def positions(self) -> np.ndarray:
        return self._step_table[0]

    @property
    def times(self) -> np.ndarray:
        return self._step_table[1]

    def get_step_range(self, span: Span, *, by_time: bool = False) -> range:
        """Return the steps inside a covered span or, if it contains none, the preceding step."""
        low, high = (self.times if by_time else self.positions).searchsorted(span).tolist()
        return range(low, high) if low < high else range(max(low - 1, 0), max(low, 1))

    def read(self, steps: np.ndarray) -> np.ndarray:
        chunk_indices, rows = (column[steps] for column in self._step_table[2:])
        first_shard = self.chunks[0][1]
        if len(self.chunks) == 1:
            return first_shard.read(rows)
        features = np.empty((len(steps), *first_shard.shape[1:]), np.float16)
        for run in np.split(np.arange(len(steps)), np.flatnonzero(np.diff(chunk_indices)) + 1):
            features[run] = self.chunks[chunk_indices[run[0]]][1].read(rows[run])
        return features
