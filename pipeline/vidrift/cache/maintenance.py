"""Verification, pruning and compaction. Each is safe during concurrent reads and extractions."""

import math
import time
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import numpy as np
from filelock import FileLock

from vidrift.cache.cache import Cache
from vidrift.cache.directory import CacheDirectory
from vidrift.cache.index import QUARANTINE_SUFFIX, ShardIndex
from vidrift.cache.shard import Shard, TrackChunk
from vidrift.cache.track import Track, get_fingerprint
from vidrift.cache.writer import SHARD_BYTES, ChunkCopy, copy_chunks
from vidrift.errors import VidriftError
from vidrift.files import TEMPORARY_SUFFIX

LOCK_FILE = ".lock"  # held to delete shards; reading and adding shards need no lock
STALE_FILE_SECONDS = 3600  # a newer temporary file may belong to a running extraction


def verify_cache(directory: CacheDirectory) -> list[Path]:
    """Rehash every shard and return the corrupt ones, which the next `extract` replaces."""
    index = ShardIndex(directory, rehash=True)
    index.digests.save()
    return index.corrupt_paths


def count_unused_steps(cache: Cache, *, all_unlisted: bool = False) -> dict[str, int]:
    """Return the step count of each track that `prune` would delete, by key."""
    tracks = cache.index.tracks
    return {key: len(tracks[key].times) for key in _find_unused_keys(cache, tracks, all_unlisted)}


def _find_unused_keys(cache: Cache, keys: Iterable[str], all_unlisted: bool) -> set[str]:
    """Return the unlisted tracks that this cache's source is known to have dropped or replaced.

    Any other may belong to a second source. A listed video that failed or is pending keeps its
    earlier tracks, because its file may be only temporarily unreadable or incomplete.
    """
    unlisted = set(keys) - {cache.get_key(clip) for clip in cache.manifest.clips}
    if all_unlisted:
        return unlisted
    history = cache.directory.read_history()
    for path, fingerprint in cache.fingerprints.items():
        history.setdefault(path, set()).add(fingerprint)
    incomplete = {clip.path for clip in cache.manifest.clips if clip.id not in cache}
    protected = {fingerprint for path in incomplete for fingerprint in history.get(path, ())}
    deletable = set().union(*history.values()) - protected
    return {key for key in unlisted if get_fingerprint(key) in deletable}


def prune_cache(directory: CacheDirectory, *, all_unlisted: bool = False) -> None:
    """Delete unused tracks, quarantined shards and stale temporary files."""
    with FileLock(directory.path / LOCK_FILE):
        # Shards are listed before the manifest is read: an extraction writes in the reverse order.
        index, cache = ShardIndex(directory), Cache(directory)
        if any(clip.path not in cache.fingerprints for clip in cache.manifest.clips):
            raise VidriftError(f"{directory.path}: a `shard` has not started. Extract it first.")
        unused = _find_unused_keys(cache, index.tracks, all_unlisted)
        shards = {shard for key in unused for shard in index.tracks[key].shards}
        _rewrite_shards(index, shards, dropped_keys=unused)
        for file in directory.shards.glob(f"*{QUARANTINE_SUFFIX}"):
            file.unlink()
        for file in directory.path.rglob(f".*{TEMPORARY_SUFFIX}"):
            if time.time() - file.stat().st_mtime > STALE_FILE_SECONDS:
                file.unlink()


def compact_cache(directory: CacheDirectory) -> None:
    """Merge small shards, and drop duplicate steps."""
    with FileLock(directory.path / LOCK_FILE):
        index = ShardIndex(directory)
        shards = {shard for shard in index.shards if shard.path.stat().st_size < SHARD_BYTES // 2}
        for track in index.tracks.values():
            if sum(len(chunk.times) for chunk, _, _ in track.chunks) > len(track.times):
                shards |= track.shards
        _rewrite_shards(index, shards, dropped_keys=())


def _rewrite_shards(index: ShardIndex, shards: set[Shard], dropped_keys: Collection[str]) -> None:
    """Copy the retained tracks out of `shards`, and only then delete those shards."""
    tracks = [t for key, t in index.tracks.items() if key not in dropped_keys and t.shards & shards]
    copies = (copy for track in tracks for copy in _iter_unique_chunks(track, shards))
    written_paths = copy_chunks(copies, index)
    for path in {shard.path for shard in shards} - written_paths:
        path.unlink()
    index.digests.save()


def _iter_unique_chunks(track: Track, shards: set[Shard]) -> Iterator[ChunkCopy]:
    """Yield the contiguous runs of steps in `shards` that no earlier chunk of the track has."""
    covered: set[float] = set()
    for chunk, shard, offset in track.chunks:
        positions = chunk.positions.tolist()
        new_indices = np.flatnonzero([position not in covered for position in positions])
        covered.update(positions)
        if shard in shards and len(new_indices):
            ends = [*positions[1:], chunk.until]
            for run in np.split(new_indices, np.flatnonzero(np.diff(new_indices) > 1) + 1):
                until = ends[run[-1]]
                duration = chunk.duration if until == math.inf else None
                steps = chunk.positions[run], chunk.times[run]
                unique = TrackChunk(chunk.key, *steps, until, duration, track.cut_short)
                yield unique, shard, offset + run
