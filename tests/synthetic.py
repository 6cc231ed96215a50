"""Small synthetic inputs and helpers that many tests share."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np

from vidrift.cache import Cache, CacheDirectory
from vidrift.cache.hashing import hash_file
from vidrift.cache.shard import TrackChunk
from vidrift.cache.writer import ShardWriter
from vidrift.datasets import Clip, Manifest
from vidrift.extraction import make_recipe
from vidrift.recipe import Recipe
from vidrift.video import write_video

RECIPE = Recipe("resnet18", "resnet18.tv_in1k")
SMALL_BACKBONE_OPTIONS = {"backbone": "resnet18", "size": 64}
SMALL_BACKBONE_FLAGS = ("--backbone", "resnet18", "--size", "64")


def write_cache(parent, arrays, clips=None, multi_label=False, recipe=RECIPE, label_format="table"):
    """Write `arrays`, keyed by path, at 5 steps per second. Paths serve as fingerprints."""
    clips = clips or [Clip(path, path) for path in arrays]
    directory = CacheDirectory.from_recipe(parent, "made", recipe)
    directory.write_contents(
        recipe, Manifest("made", clips, multi_label, label_format), {p: p for p in arrays}
    )
    with ShardWriter(directory, "fp32") as writer:
        for path, steps in arrays.items():
            times = (np.arange(len(steps)) / 5).round(6)
            writer.add(TrackChunk(path, times, times, duration=len(steps) / 5), steps)
    return Cache(directory)


def make_format_1_recipe(**options):
    return replace(make_recipe(**{"resize": "crop"} | options), transform=None, preprocessing=1)


def write_format_1_cache(parent, manifest, **options):
    """Write a format 1 cache for the `extract` options, with random features."""
    recipe = make_format_1_recipe(**options)
    directory = CacheDirectory.from_recipe(parent, manifest.name, recipe)
    fingerprints = {clip.path: hash_file(clip.path) for clip in manifest.clips}
    directory.write_contents(recipe, manifest, fingerprints)
    shutil.rmtree(directory.path / "history", ignore_errors=True)  # format 1 has none
    with ShardWriter(directory, "fp32") as writer:
        for fingerprint in fingerprints.values():
            features = np.random.default_rng(int(fingerprint, 16)).random((1, 512))
            writer.add(TrackChunk(fingerprint, np.zeros(1), np.zeros(1), duration=0.2), features)
    return Cache(directory)


def make_labelled_sequences(count=60, classes=3, shape=(16,), signal=1.0, seed=0):
    """Return non-negative clips of 3 to 12 steps, and labels. Each class scales other channels."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % classes
    clips = [rng.random((rng.integers(3, 13), *shape), np.float32) for _ in labels]
    for clip, label in zip(clips, labels, strict=True):
        clip[:, label::classes] *= 1 + 2 * signal
    return clips, labels


def write_labelled_cache(parent, count=45, **columns):
    """Write a labelled cache. Each of `columns` maps a clip's index to its group or split."""
    arrays, labels = make_labelled_sequences(count)
    clips = [
        Clip(
            f"c{y}/{n}.mp4", f"/v/c{y}/{n}.mp4", (f"c{y}",), **{k: f(n) for k, f in columns.items()}
        )
        for n, y in enumerate(labels)
    ]
    return write_cache(parent, {c.path: a for c, a in zip(clips, arrays, strict=True)}, clips)


def write_noise_video(path, seed, frames=20, fps=10, size=64):
    """Write a video of 4x4 blocks with random colours in every frame."""
    blocks = np.random.default_rng(seed).integers(0, 256, (frames, 4, 4, 3), np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_video(path, (b.repeat(size // 4, 0).repeat(size // 4, 1) for b in blocks), fps)
    return path


def build_command(*arguments):
    return [sys.executable, "-m", "vidrift", *map(str, arguments)]


def run_cli(*arguments, status=0, cwd=None):
    """Run the CLI in a subprocess. With --json, the result's `json` is the parsed output."""
    result = subprocess.run(
        build_command(*arguments), capture_output=True, text=True, cwd=cwd, check=False
    )
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    if "--json" in arguments and status != 2:
        result.json = json.loads(result.stdout)
    return result


def compute_cosines(first, second):
    first, second = (np.asarray(a, float).reshape(len(a), -1) for a in (first, second))
    return (first * second).sum(1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)


def assert_same_features(cache, other):
    assert list(cache) == list(other)
    for clip_id in cache:
        np.testing.assert_array_equal(cache[clip_id], other[clip_id])
        np.testing.assert_array_equal(cache.times(clip_id), other.times(clip_id))
