"""Times search over a synthetic cache of 100 hours, with X-CLIP's step shape and rate.

python -m benchmarks.search [--hours 100]
"""

import argparse
import time
import tracemalloc
from collections.abc import Callable
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

import vidrift
from vidrift.cache import CacheDirectory
from vidrift.cache.shard import TrackChunk
from vidrift.cache.writer import ShardWriter
from vidrift.datasets import Clip, Manifest
from vidrift.extraction import make_recipe

CHANNEL_COUNT, EMBEDDING_WIDTH, CHUNK_SECONDS = 1024, 512, 600
EVENT_START, EVENT_SECONDS = 100, 4  # in the first and in the last recording


def write_cache(parent: str, hours: int) -> np.ndarray:
    """Write one recording per hour, and return the feature that the event adds."""
    recipe, rng = make_recipe(backbone="xclip"), np.random.default_rng(0)
    fps, paths = int(recipe.sampling.amount), [f"{hour}.mp4" for hour in range(hours)]
    directory = CacheDirectory.from_recipe(parent, "long", recipe)
    manifest = Manifest("long", [Clip(path, f"/{path}") for path in paths])
    directory.write_contents(recipe, manifest, {f"/{path}": path for path in paths})
    noise = rng.standard_normal((fps * CHUNK_SECONDS, CHANNEL_COUNT)).astype(np.float16)
    event = rng.standard_normal(CHANNEL_COUNT).astype(np.float16)
    with ShardWriter(directory, "fp32") as writer:
        for path in paths:
            for start in range(0, 3600, CHUNK_SECONDS):
                steps = np.roll(noise, rng.integers(CHANNEL_COUNT), axis=1)
                if start == 0 and path in (paths[0], paths[-1]):
                    steps[fps * EVENT_START : fps * (EVENT_START + EVENT_SECONDS)] += event
                times, end = start + np.arange(len(steps)) / fps, start + CHUNK_SECONDS
                bounds = (np.inf, 3600.0) if end == 3600 else (end, None)
                writer.add(TrackChunk(path, times, times, *bounds), steps)
    return event.astype(np.float32)


def print_timing(title: str, function: Callable[[], object]) -> None:
    start_time, start_cpu = time.perf_counter(), time.process_time()
    function()
    seconds, cpu_seconds = time.perf_counter() - start_time, time.process_time() - start_cpu
    print(f"  {title:<38}{seconds:7.2f} s ({cpu_seconds:.2f} CPU s)", flush=True)


def measure_queries(parent: str, hours: int, query: dict[str, str]) -> None:
    print(query)
    print_timing("first query, which builds the index", lambda: vidrift.search(parent, **query))
    print_timing("query that opens the cache", lambda: vidrift.search(parent, **query))
    vidrift.search(cache := vidrift.open_cache(parent), **query)
    print_timing("query on an open cache", lambda: vidrift.search(cache, **query))
    tracemalloc.start()
    results = vidrift.search(parent, **query)
    print(f"  peak memory of a query: {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")
    tracemalloc.stop()
    assert {(r.video, r.start) for r in results[:2]} == {
        (f"{hour}.mp4", EVENT_START) for hour in (0, hours - 1)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=int, default=100)
    hours = parser.parse_args().hours
    with TemporaryDirectory() as parent:
        embedding = write_cache(parent, hours)[None, -EMBEDDING_WIDTH:]
        example = f"0.mp4@{EVENT_START}-{EVENT_START + EVENT_SECONDS}"
        measure_queries(parent, hours, {"example": example})
        # The text encoder's time does not depend on the cache, and is left out.
        with patch("vidrift.retrieval.index.embed_texts", return_value=embedding):
            measure_queries(parent, hours, {"text": "the event"})


if __name__ == "__main__":
    main()
