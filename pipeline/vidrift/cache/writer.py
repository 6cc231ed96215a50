"""Buffered writing of new steps to shards, flushed often enough that a kill loses little work."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np

from vidrift.cache.directory import CacheDirectory
from vidrift.cache.hashing import FileHashCache, hash_bytes
from vidrift.cache.index import ShardIndex
from vidrift.cache.shard import Shard, TrackChunk, encode_shard
from vidrift.files import write_atomically

SHARD_BYTES = 64 * 2**20
FLUSH_INTERVAL_SECONDS = 15.0

ChunkCopy = tuple[TrackChunk, Shard, np.ndarray]  # with the shard rows that have its features


class UnstorableError(ValueError):
    """Features are not finite in float16."""


def to_float16(features: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        stored = features.astype("<f2", copy=False)
    if not np.isfinite(stored).all():
        raise UnstorableError("its features contain NaN or exceed float16's limit of 65,504")
    return stored


class ShardWriter:
    """A context manager that flushes its buffer on exit, also after a KeyboardInterrupt.

    Before a shard is written, the steps of each track key that fails `is_valid` are discarded.
    """

    def __init__(
        self,
        directory: CacheDirectory,
        precision: str,
        digests: FileHashCache | None = None,
        flush_interval: float = FLUSH_INTERVAL_SECONDS,
        is_valid: Callable[[str], bool] = lambda _: True,
    ) -> None:
        self.directory, self.precision, self.flush_interval = directory, precision, flush_interval
        self.digests, self.is_valid = digests or FileHashCache(), is_valid
        self.discarded: Counter[str] = Counter()  # step counts by track key
        self.written_paths: list[Path] = []
        self._buffer: list[tuple[TrackChunk, np.ndarray]] = []
        self._byte_count, self._deadline = 0, time.monotonic() + flush_interval

    def add(self, chunk: TrackChunk, features: np.ndarray) -> None:
        self._buffer.append((chunk, stored := to_float16(features)))
        self._byte_count += stored.nbytes
        if self._byte_count >= SHARD_BYTES or time.monotonic() >= self._deadline:
            self.flush()

    def flush(self) -> None:
        self._deadline = time.monotonic() + self.flush_interval
        invalid = {key for key in {c.key for c, _ in self._buffer} if not self.is_valid(key)}
        for chunk, features in self._buffer:
            if chunk.key in invalid:
                self.discarded[chunk.key] += len(features)
        self._buffer = [item for item in self._buffer if item[0].key not in invalid]
        if ordered := sorted(self._buffer, key=lambda item: (item[0].key, item[0].positions[0])):
            chunks, arrays = zip(*ordered, strict=True)
            data = encode_shard(_merge_adjacent(chunks), np.concatenate(arrays), self.precision)
            write_atomically(path := self.directory.shards / f"{hash_bytes(data)}.h5", data)
            self.digests.record_digest(path, path.stem)
            self.written_paths.append(path)
        self._buffer, self._byte_count = [], 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.flush()


def copy_chunks(copies: Iterable[ChunkCopy], index: ShardIndex) -> set[Path]:
    """Write chunks to new shards of their precision in the cache of `index`. Return the paths."""
    writers: dict[str, ShardWriter] = {}
    for chunk, shard, rows in copies:
        if (precision := shard.precision) not in writers:
            writers[precision] = ShardWriter(index.directory, precision, index.digests, math.inf)
        writers[precision].add(chunk, shard.read(rows))
    for writer in writers.values():
        writer.flush()
    return {path for writer in writers.values() for path in writer.written_paths}


def _merge_adjacent(chunks: Iterable[TrackChunk]) -> list[TrackChunk]:
    """Merge each run of sorted chunks of one track that has no gap."""
    runs: list[list[TrackChunk]] = []
    for chunk in chunks:
        if not runs or (runs[-1][-1].key, runs[-1][-1].until) != (chunk.key, chunk.positions[0]):
            runs.append([])
        runs[-1].append(chunk)
    return [
        replace(
            run[-1],
            positions=np.concatenate([chunk.positions for chunk in run]),
            times=np.concatenate([chunk.times for chunk in run]),
            cut_short=any(chunk.cut_short for chunk in run),
        )
        for run in runs
    ]
