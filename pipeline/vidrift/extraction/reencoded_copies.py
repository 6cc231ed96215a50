"""Detects re-encoded copies of the videos that a backbone was fine-tuned on.

A fine-tuned backbone's features depend on the sampling and size that are chosen later, so its
weights file records thumbnails of its training videos instead.
"""

import base64
from collections.abc import Iterable, Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from vidrift.cache.provenance import Provenance, TrainingRecord
from vidrift.recipe import Framing, Sampling
from vidrift.schema import get_list
from vidrift.video import Chunk, DecodeJob, DecodePool, TrackRequest

FRAME_COUNT, FRAME_SIZE = 4, 6
THUMBNAIL_BYTES = FRAME_COUNT * FRAME_SIZE * FRAME_SIZE * 3
# A copy is at most this far from its original, relative to the distance between training videos.
MAX_RELATIVE_DISTANCE = 0.5


def merge_thumbnails(pool: DecodePool, paths: Iterable[str], metadata: dict[str, Any]) -> list[str]:
    """Return the serialized thumbnails of `paths`, and those that are already in `metadata`."""
    thumbnails = [*_compute_thumbnails(pool, paths).values(), *_deserialize_thumbnails(metadata)]
    return sorted({base64.b64encode(data).decode() for data in thumbnails})


def record_copies(
    pool: DecodePool, cache_path: Path, fingerprints: dict[str, str], metadata: dict[str, Any]
) -> None:
    """Record in a cache which of its videos are copies of the training videos in `metadata`."""
    record = TrainingRecord.from_json(metadata.get("fitted_on", {}))
    known, references = record.fingerprints | record.held_out, _deserialize_thumbnails(metadata)
    paths = [path for path, fingerprint in fingerprints.items() if fingerprint not in known]
    if len(references) < 2 or not paths or not (thumbnails := _compute_thumbnails(pool, paths)):
        return
    from sklearn.neighbors import NearestNeighbors  # slow to import

    neighbors = NearestNeighbors(n_neighbors=1).fit(_to_vectors(references))
    spacing = neighbors.kneighbors()[0][:, 0]
    radii = MAX_RELATIVE_DISTANCE * np.maximum(spacing, np.median(spacing))
    distances, nearest = neighbors.kneighbors(_to_vectors(list(thumbnails.values())))
    copies = compress(thumbnails, distances[:, 0] <= radii[nearest[:, 0]])
    Provenance({}, TrainingRecord(frozenset(fingerprints[p] for p in copies))).merge_into(
        cache_path
    )


def _compute_thumbnails(pool: DecodePool, paths: Iterable[str]) -> dict[str, bytes]:
    """Return the pixels of evenly spaced, downscaled frames for each path that can be decoded."""
    thumbnails = dict.fromkeys(paths, b"")
    jobs = [DecodeJob(path, (TrackRequest(path),)) for path in thumbnails]
    for event in pool.decode(jobs, Sampling("frames", FRAME_COUNT), Framing(FRAME_SIZE, "squash")):
        if isinstance(event, Chunk):
            thumbnails[event.key] += event.frames[event.frame_indices].tobytes()
    return {path: data for path, data in thumbnails.items() if len(data) == THUMBNAIL_BYTES}


def _deserialize_thumbnails(metadata: dict[str, Any]) -> list[bytes]:
    stored = get_list(metadata, "thumbnails", str, optional=True) or ()
    return [data for data in map(base64.b64decode, stored) if len(data) == THUMBNAIL_BYTES]


def _to_vectors(thumbnails: Sequence[bytes]) -> np.ndarray:
    return np.array([np.frombuffer(data, np.uint8) for data in thumbnails], np.float32)
