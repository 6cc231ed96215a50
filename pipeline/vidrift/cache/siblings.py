"""Reuse of features from other caches of an equivalent recipe."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np

from vidrift.cache.directory import METADATA_FILE, CacheDirectory
from vidrift.cache.index import ShardIndex
from vidrift.cache.shard import Shard, TrackChunk
from vidrift.cache.track import Track
from vidrift.cache.writer import copy_chunks
from vidrift.errors import VidriftError
from vidrift.recipe import Recipe

SIBLING_PATTERNS = (f"*/{METADATA_FILE}", f"predicted/*/{METADATA_FILE}")

SiblingChunks = dict[Shard, list[tuple[TrackChunk, int]]]  # with each chunk's row offset


def find_siblings(directory: CacheDirectory, recipe: Recipe) -> list[CacheDirectory]:
    """Return the other caches in the same parent directory whose recipe is equivalent."""
    siblings = []
    for pattern in SIBLING_PATTERNS:
        for file in sorted(directory.path.parent.glob(pattern)):
            sibling = CacheDirectory(file.parent)
            with suppress(VidriftError):  # an unreadable sibling's videos are decoded again
                if sibling != directory and sibling.read_recipe().is_equivalent(recipe):
                    siblings.append(sibling)
    return siblings


def index_sibling_tracks(
    index: ShardIndex, keys: Collection[str], siblings: Sequence[CacheDirectory]
) -> SiblingChunks:
    """Add to `index`, in memory, the siblings' chunks of these tracks that it lacks."""
    reusable: SiblingChunks = defaultdict(list)
    for sibling in siblings if keys else ():
        with suppress(VidriftError, OSError):
            for key, track in ShardIndex(sibling).tracks.items():
                for chunk, shard, offset in track.chunks if key in keys else ():
                    if index.find_missing(key, (float(chunk.positions[0]), chunk.until)):
                        shard.check_digest()
                        index.tracks.setdefault(key, Track()).add(chunk, shard, offset)
                        reusable[shard].append((chunk, offset))
    return reusable


def copy_tracks(reusable: SiblingChunks, index: ShardIndex) -> None:
    """Store the siblings' chunks in the cache of `index`, so that it never depends on a sibling."""
    copies = []
    for shard, chunks in reusable.items():
        if sum(len(chunk.times) for chunk, _ in chunks) == shard.shape[0]:
            with suppress(OSError):  # some file systems have no hard links
                index.directory.shards.mkdir(exist_ok=True)
                os.link(shard.path, link := index.directory.shards / shard.path.name)
                index.digests.record_digest(link, shard.path.stem)
                continue
        copies += [(chunk, shard, offset + np.arange(len(chunk.times))) for chunk, offset in chunks]
    copy_chunks(copies, index)
    # A new link updates a shard's change time, which invalidates its entry in the sibling's memo.
    for path in {shard.path.parents[1] for shard in reusable}:
        with suppress(VidriftError):
            ShardIndex(CacheDirectory(path)).digests.save()
