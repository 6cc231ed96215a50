import json
import math
import os
import pickle
import shutil
from dataclasses import replace

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import train_test_split

from tests.synthetic import RECIPE, assert_same_features, write_cache, write_labelled_cache
from vidrift import VidriftError, open_cache
from vidrift.cache import Cache, CacheDirectory, maintenance
from vidrift.cache.hashing import FileHashCache
from vidrift.cache.index import ShardIndex
from vidrift.cache.shard import TrackChunk
from vidrift.cache.writer import ShardWriter, UnstorableError
from vidrift.datasets import Clip, Manifest

STEP_COUNT = 30
FEATURES = np.arange(STEP_COUNT * 2, dtype=np.float32).reshape(STEP_COUNT, 2)
step_range_strategy = st.tuples(st.integers(0, STEP_COUNT - 1), st.integers(1, STEP_COUNT)).map(
    lambda pair: range(pair[0], min(sum(pair), STEP_COUNT))
)


def write_shards(parent, step_ranges, clips):
    """Write one shard for each range of steps of the video "v"."""
    directory = CacheDirectory.from_recipe(parent, "made", RECIPE)
    directory.write_contents(RECIPE, Manifest("made", clips), {"v": "v"})
    for step_range in step_ranges:
        times, is_last = np.array(step_range) / 5, step_range.stop == STEP_COUNT
        chunk = TrackChunk(
            "v", times, times, *((math.inf, STEP_COUNT / 5) if is_last else (step_range.stop / 5,))
        )
        with ShardWriter(directory, "fp32") as writer:
            writer.add(chunk, FEATURES[step_range])
    return directory


@given(st.lists(step_range_strategy, max_size=6), step_range_strategy, st.booleans())
def test_a_clip_is_complete_exactly_when_all_its_steps_are_stored(
    tmp_path_factory, step_ranges, requested, should_compact
):
    clip = Clip("clip", "v", start=requested.start / 5, end=requested.stop / 5)
    directory = write_shards(tmp_path_factory.mktemp("c"), step_ranges, [clip])
    if should_compact:
        maintenance.compact_cache(directory)
    cache, stored = Cache(directory), {step for step_range in step_ranges for step in step_range}
    gaps = cache.index.find_missing("v", clip.interval)
    missing = {step for step in requested if any(low <= step / 5 < high for low, high in gaps)}
    assert missing == set(requested) - stored
    assert ("clip" in cache) == (not missing)
    if not missing:
        np.testing.assert_array_equal(cache["clip"], FEATURES[requested])
        np.testing.assert_array_equal(cache.times("clip"), np.array(requested) / 5)
    if should_compact:
        assert sum(shard.shape[0] for shard in cache.index.shards) == len(stored)


def test_an_interval_between_two_steps_gets_the_preceding_step(tmp_path):
    clips = [Clip("short", "v", start=1.05, end=1.1), Clip("late", "v", start=9.0, end=10.0)]
    cache = Cache(write_shards(tmp_path, [range(STEP_COUNT)], clips))
    np.testing.assert_array_equal(cache["short"], FEATURES[5:6])
    assert "ends at 6 s" in cache.failed["late"]


def test_h5py_reads_a_shard_as_one_contiguous_float16_array(tmp_path):
    cache = write_cache(tmp_path, {"a": FEATURES[:4], "b": FEATURES[4:]})
    with h5py.File(next(cache.directory.shards.iterdir())) as file:
        assert (file["features"].dtype, file["features"].chunks) == (np.float16, None)
        start, end = file["offsets"][list(file["ids"]).index(b"b") :][:2]
        np.testing.assert_array_equal(file["features"][start:end], FEATURES[4:])


@pytest.mark.parametrize("value", [70_000.0, math.nan])
def test_values_outside_the_float16_range_are_rejected(tmp_path, value):
    with pytest.raises(UnstorableError):
        write_cache(tmp_path, {"a": np.full((2, 2), value)})


@given(st.floats(0, 0.999), st.booleans())
def test_a_corrupt_shard_is_reported_and_other_shards_stay_readable(
    tmp_path_factory, fraction, should_truncate
):
    clips = [Clip("early", "v", start=0, end=2), Clip("late", "v", start=2, end=6)]
    directory = write_shards(
        tmp_path_factory.mktemp("c"), [range(10), range(10, STEP_COUNT)], clips
    )
    shard = next(s.path for s in ShardIndex(directory).shards if s.shape[0] == 10)
    data = bytearray(shard.read_bytes())
    data[int(fraction * len(data))] ^= 1
    shard.write_bytes(data[: int(fraction * len(data))] if should_truncate else data)
    cache = Cache(directory)
    assert (cache.index.corrupt_paths, cache.pending, list(cache)) == ([shard], ["early"], ["late"])
    assert maintenance.verify_cache(directory) == [shard]


def test_corruption_with_unchanged_timestamps_is_detected_on_read(tmp_path):
    cache = write_cache(tmp_path, {"a": FEATURES})
    shard = cache.index.shards[0].path
    data = shard.read_bytes()
    shard.write_bytes(data.replace(FEATURES.astype("<f2").tobytes(), bytes(FEATURES.size * 2)))
    digests = cache.index.digests
    digests.record_digest(shard, shard.stem)
    digests.save()
    with pytest.raises(VidriftError, match="corrupt"):
        Cache(cache.directory)["a"]
    maintenance.verify_cache(cache.directory)
    assert Cache(cache.directory).pending == ["a"]


def test_an_open_view_stays_readable_after_compaction(tmp_path):
    directory = write_shards(tmp_path, [range(10), range(10, STEP_COUNT)], [Clip("v", "v")])
    view = Cache(directory).sequences()
    maintenance.compact_cache(directory)
    assert len(list(directory.shards.iterdir())) == 1
    np.testing.assert_array_equal(view[0], FEATURES)


def test_prune_deletes_only_unlisted_tracks(tmp_path):
    cache = write_cache(tmp_path, {"a": FEATURES[:4], "b": FEATURES[4:]}, [Clip("b", "b")])
    assert maintenance.count_unused_steps(cache) == {"a": 4}
    maintenance.prune_cache(cache.directory)
    after = Cache(cache.directory)
    assert list(after.index.tracks) == ["b"]
    np.testing.assert_array_equal(after["b"], FEATURES[4:])


def test_an_edit_is_detected_with_size_and_mtime_restored(tmp_path):
    file, digests = tmp_path / "a.mp4", FileHashCache(tmp_path / "memo.json")
    file.write_bytes(b"one")
    status, before = file.stat(), digests.get_digest(str(file))
    digests.save()
    while file.stat().st_ctime_ns == status.st_ctime_ns:
        file.write_bytes(b"two")
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert FileHashCache(digests.memo).get_digest(str(file)) != before


def test_views_stay_lazy_under_scikit_learn_and_are_picklable(tmp_path):
    cache = write_labelled_cache(tmp_path)
    _, view, _, ids = train_test_split(cache.sequences(), list(cache), random_state=0)
    assert type(view) is type(cache.sequences())
    for steps, clip_id in zip(pickle.loads(pickle.dumps(view)), ids, strict=True):
        np.testing.assert_array_equal(steps, cache[clip_id])


def test_open_cache_selects_the_latest_extraction_in_a_copied_directory(tmp_path, caplog):
    write_cache(tmp_path / "a", {"a": FEATURES}, recipe=replace(RECIPE, size=128))
    caplog.set_level("INFO", "vidrift")
    latest = write_cache(tmp_path / "a", {"b": FEATURES[:3]})
    assert_same_features(open_cache(shutil.copytree(tmp_path / "a", tmp_path / "b")), latest)
    assert "latest of 2" in caplog.text


def test_a_missing_cache_and_a_newer_format_are_rejected(tmp_path):
    with pytest.raises(VidriftError, match="There is no cache"):
        open_cache(tmp_path)
    file = write_cache(tmp_path, {"a": FEATURES}).path / "cache.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 99}))
    with pytest.raises(VidriftError, match="Upgrade"):
        open_cache(tmp_path)
