"""The summary of a cache that `info` and `cache list` print."""

from collections import Counter
from typing import Any

from vidrift.cache.cache import Cache


def describe_cache(cache: Cache) -> dict[str, Any]:
    clips = cache.manifest.clips
    byte_count = sum(file.stat().st_size for file in cache.path.rglob("*") if file.is_file())
    return {
        "cache": str(cache.path),
        "made_with": str(cache.recipe),
        "recipe": cache.recipe.to_json(),
        "precision": sorted({shard.precision for shard in cache.index.shards}),
        "clips": len(cache),
        "steps": int(cache.sequences().lengths.sum()),
        "step_shape": list(cache.step_shape),
        "classes": dict(sorted(Counter(label for clip in clips for label in clip.labels).items())),
        "groups": len({clip.group for clip in clips} - {None}),
        "splits": dict(Counter(clip.split for clip in clips if clip.split)),
        "shards": len(cache.index.shards),
        "megabytes": round(byte_count / 1e6, 1),
        "not_extracted": cache.pending,
        "failed": cache.failed,
        "cut_short": cache.cut_short,
        "damaged": [str(path) for path in cache.index.corrupt_paths],
    }
