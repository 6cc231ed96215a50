"""Train PIC on a cache several times larger than the memory that the process may use (Linux).

python -m benchmarks.streaming ../shared/data/annotations/charades/Charades_v1_train.csv

The labels are from Charades and the features are simulated. RLIMIT_DATA is set to the process's
data size before it opens the cache, plus --cap-mb. The kernel's page cache is exempt from that
limit, so the shards are evicted from it before each timed pass.
"""

import argparse
import os
import resource
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice, repeat
from pathlib import Path

import numpy as np
import psutil
import torch
from sklearn.metrics import average_precision_score
from sklearn.preprocessing import MultiLabelBinarizer

import vidrift
from benchmarks.measure import measure_interleaved, measure_seconds
from vidrift.cache import CacheDirectory
from vidrift.cache.shard import TrackChunk
from vidrift.cache.writer import ShardWriter
from vidrift.datasets import Manifest
from vidrift.labels import read_manifest
from vidrift.model_selection.targets import encode_targets
from vidrift.nn.batching import ClipBatches
from vidrift.nn.training import Batch, make_batch_loss, train_network
from vidrift.recipe import Recipe, Sampling

MB = 2**20


class RepeatedBatch:
    """Repeats one in-memory batch for an epoch, to time training without I/O."""

    def __init__(self, batches: ClipBatches) -> None:
        self.batch, self.count = next(batches.iter_epoch(np.random.default_rng(0))), len(batches)

    def __len__(self) -> int:
        return self.count

    def iter_epoch(self, rng: np.random.Generator) -> Iterator[Batch]:
        return repeat(self.batch, self.count)


def write_multi_label_cache(
    parent: str, manifest: Manifest, labels: np.ndarray, shape: Sequence[int]
) -> Path:
    """Write random features, to which each action adds its pattern in half of the steps."""
    steps, channels, grid = shape
    recipe = Recipe("simulated", "none", sampling=Sampling("segments", steps, 8), grid=grid)
    directory = CacheDirectory.from_recipe(parent, manifest.name, recipe)
    rng = np.random.default_rng(0)
    patterns = torch.from_numpy(rng.standard_normal((labels.shape[1], channels))).half()
    noise, positions = torch.randn(16 * steps, channels, grid, grid).half(), np.arange(float(steps))
    with ShardWriter(directory, "fp16") as writer:
        for clip, label_row in zip(manifest.clips, labels, strict=True):
            features = noise[rng.integers(len(noise), size=steps)]
            for pattern in patterns[label_row > 0]:
                start = rng.integers(steps // 2 + 1)
                features[start : start + steps // 2] += pattern[:, None, None]
            writer.add(TrackChunk(clip.id, positions, positions, duration=steps), features.numpy())
    directory.write_contents(recipe, manifest, {clip.path: clip.id for clip in manifest.clips})
    return directory.path


def measure_with_cold_cache(cache: Path, function: Callable[[], object]) -> float:
    for shard in CacheDirectory(cache).shards.iterdir():
        with shard.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return measure_seconds(function)


def run_training_benchmark(path: Path, labels: np.ndarray, options: argparse.Namespace) -> None:
    clips, test_count = vidrift.open_cache(path).sequences(), len(labels) // 10
    train = clips[test_count:]
    targets = encode_targets(labels[test_count:], None, len(train))[1]
    head = vidrift.make_head("pic", epochs=1, device="cpu", precision=options.precision)
    head.set_params(preset=options.preset, batch_size=options.batch_size)
    seconds = measure_with_cold_cache(path, lambda: head.fit_targets(train, targets))
    has_positives = labels[:test_count].any(0)
    y_true = labels[:test_count, has_positives]
    scores = head.compute_logits(clips[:test_count])[:, has_positives]
    print(f"One epoch on {len(train):,} clips, including shard verification: {seconds:.1f} s")
    print(f"mAP {average_precision_score(y_true, scores):.3f}, where chance is {y_true.mean():.3f}")

    subset = np.arange(0, len(train), options.every)
    batches = ClipBatches(
        train[subset],
        targets.matrix[subset],
        np.ones(len(train[subset])),
        head.batch_size,
        head.setting("steps"),
    )
    network, device, repeated_batch = head.module(), torch.device("cpu"), RepeatedBatch(batches)
    training_options = {
        "compute_loss": make_batch_loss(targets.type.compute_losses),
        "device": device,
        "precision": head.get_training_dtype(train, device),
    }
    variants = {
        "training only": lambda: train_network(
            network, repeated_batch, head.make_training_config(1), **training_options
        ),
        "reading only": lambda: sum(1 for _ in batches.iter_epoch(np.random.default_rng(0))),
        "both": lambda: train_network(
            network, batches, head.make_training_config(1), **training_options
        ),
    }
    medians = measure_interleaved(
        {name: partial(measure_with_cold_cache, path, run) for name, run in variants.items()}
    )
    for name, median in medians.items():
        ratio = median / medians["training only"]
        print(f"  {name:<16}{len(subset) / median:9,.0f} clips/s{ratio:7.2f}x the time")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", help="Charades_v1_train.csv")
    parser.add_argument("--clips", type=int, help="the maximum number of clips")
    parser.add_argument("--shape", type=int, nargs=3, default=[32, 1024, 3], help="steps, C, grid")
    parser.add_argument("--cap-mb", type=int, default=1024)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--every", type=int, default=6, help="the timed passes take every nth clip")
    parser.add_argument("--preset")
    parser.add_argument("--precision", default="auto")
    parser.add_argument(
        "--scratch", default=".", help="a directory on a physical disk, for the cache"
    )
    options = parser.parse_args(arguments)

    full_manifest = read_manifest(options.csv, check_files=False)
    labelled = (clip for clip in full_manifest.clips if clip.labels)
    manifest = Manifest(full_manifest.name, list(islice(labelled, options.clips)), multi_label=True)
    labels = MultiLabelBinarizer().fit_transform([clip.labels for clip in manifest.clips])
    with tempfile.TemporaryDirectory(dir=options.scratch) as parent:
        path = write_multi_label_cache(parent, manifest, labels, options.shape)
        size = sum(shard.stat().st_size for shard in CacheDirectory(path).shards.iterdir()) / MB
        initial_bytes = psutil.Process().memory_info().data
        limits = resource.getrlimit(resource.RLIMIT_DATA)
        print(
            f"A cache of {size:,.0f} MB: {size / options.cap_mb:.1f}x the cap of "
            f"{options.cap_mb:,} MB, in addition to the initial {initial_bytes / MB:,.0f} MB"
        )
        resource.setrlimit(resource.RLIMIT_DATA, (initial_bytes + options.cap_mb * MB, limits[1]))
        try:
            run_training_benchmark(path, labels, options)
        finally:
            resource.setrlimit(resource.RLIMIT_DATA, limits)
    print(
        f"Peak resident memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:,.0f} MB"
    )


if __name__ == "__main__":
    main()
