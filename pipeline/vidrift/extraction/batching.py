"""Batches decoded chunks across clips, and skips repeated frames."""

import math
import time
from collections import OrderedDict, deque
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vidrift.cache.shard import TrackChunk
from vidrift.extraction.feature_extractor import FeatureExtractor
from vidrift.video import Chunk
from vidrift.video.subject import prepend_geometry

MAX_RECENT_BYTES = 32 * 2**20
FLUSH_TIMEOUT_SECONDS = 5.0  # then a partial batch runs, so that slow decoding is still saved


@dataclass(slots=True)
class _FeatureSlot:
    """Holds the feature of one backbone input, once it is computed."""

    feature: np.ndarray | None = None


class _PendingChunk(NamedTuple):
    enqueued_at: float
    header: TrackChunk
    slots: list[_FeatureSlot]
    output_indices: np.ndarray | None
    geometry: np.ndarray | None


class FeatureBatcher:
    """Applies an `extractor`, whose backbone is a started `BackboneRunner`, asynchronously."""

    def __init__(self, extractor: FeatureExtractor) -> None:
        self.extractor, self.runner = extractor, extractor.backbone
        self.frame_count = 0  # frames that passed through the backbone
        self._recent: OrderedDict[bytes, _FeatureSlot] = OrderedDict()  # LRU, by pixel digest
        self._max_recent = max(MAX_RECENT_BYTES // (4 * math.prod(self.runner.step_shape)), 16)
        self._pending: deque[_PendingChunk] = deque()
        self._running: deque[tuple[Future[np.ndarray], tuple[_FeatureSlot, ...]]] = deque()
        self._max_running = 2 * len(self.runner.workers)
        self._batch: list[tuple[np.ndarray, _FeatureSlot]] = []

    def push(self, chunk: Chunk) -> Iterator[tuple[TrackChunk, np.ndarray]]:
        """Enqueue `chunk`, and yield the completed chunks in order, with their features."""
        header = TrackChunk(
            chunk.key, chunk.positions, chunk.times, chunk.until, chunk.duration, chunk.cut_short
        )
        slots = self._assign_slots(chunk)
        self._pending.append(
            _PendingChunk(time.monotonic(), header, slots, chunk.output_indices, chunk.geometry)
        )
        self._collect_results(self._max_running)
        yield from self._iter_completed()
        if self._pending and time.monotonic() - self._pending[0][0] > FLUSH_TIMEOUT_SECONDS:
            self._submit_batch()

    def flush(self) -> Iterator[tuple[TrackChunk, np.ndarray]]:
        """Wait for all remaining chunks, and yield them with their features."""
        self._submit_batch()
        self._collect_results(max_running=0)
        yield from self._iter_completed()

    def _assign_slots(self, chunk: Chunk) -> list[_FeatureSlot]:
        """Return a slot for each input of `chunk`, and batch those that are not recent."""
        slots, new_inputs = [], []
        for frame_indices in self.extractor.split_steps(chunk.frame_indices):
            digest = chunk.digests[frame_indices].tobytes()
            if digest not in self._recent:
                self._recent[digest] = _FeatureSlot()
                new_inputs.append((frame_indices, self._recent[digest]))
            self._recent.move_to_end(digest)
            slots.append(self._recent[digest])
        while len(self._recent) > self._max_recent:
            self._recent.popitem(last=False)
        # A view retains its entire chunk, which would accumulate for nearly static video.
        should_copy = 2 * len(new_inputs) < len(chunk.frames)
        for frame_indices, slot in new_inputs:
            pixels = chunk.frames[frame_indices]  # a view of a frame, or a copy of a segment
            self._batch.append(
                (pixels.copy() if should_copy and pixels.ndim == 3 else pixels, slot)
            )
            self.frame_count += frame_indices.size
            if len(self._batch) == self.runner.batch_size:
                self._submit_batch()
        return slots

    def _submit_batch(self) -> None:
        if self._batch:
            inputs, slots = zip(*self._batch, strict=True)
            self._running.append((self.runner.submit(inputs), slots))
            self._batch = []
            self._collect_results(self._max_running)

    def _collect_results(self, max_running: int) -> None:
        while self._running and (len(self._running) > max_running or self._running[0][0].done()):
            future, slots = self._running.popleft()
            # Copied, because long-lived arrays in a worker thread's heap would fragment it.
            for slot, feature in zip(slots, future.result().copy(), strict=True):
                slot.feature = feature

    def _iter_completed(self) -> Iterator[tuple[TrackChunk, np.ndarray]]:
        while self._pending:
            _, header, slots, output_indices, geometry = self._pending[0]
            features = [slot.feature for slot in slots if slot.feature is not None]
            if len(features) < len(slots):
                return
            self._pending.popleft()
            if output_indices is not None:
                features = [f[index] for f, index in zip(features, output_indices, strict=True)]
            merged = self.extractor.merge_features(np.stack(features), len(header.times))
            yield header, merged if geometry is None else prepend_geometry(merged, geometry)
