import os
import shutil
import subprocess
import sys
from collections import namedtuple

import numpy as np
import pytest

import vidrift
from tests.synthetic import (
    SMALL_BACKBONE_OPTIONS,
    assert_same_features,
    compute_cosines,
    write_noise_video,
)
from tests.video.corpus import video_corpus  # noqa: F401
from vidrift import VidriftError
from vidrift.extraction import cache_populator
from vidrift.video import write_video


def get_counts(cache):
    return cache.extraction.extracted, cache.extraction.reused, cache.extraction.steps


def assert_no_extraction(monkeypatch):
    def raise_assertion(*_):
        raise AssertionError("nothing should be loaded or decoded")

    monkeypatch.setattr("vidrift.backbones.optimization.workers.create_runner", raise_assertion)
    monkeypatch.setattr(cache_populator.DecodePool, "decode", raise_assertion)


def test_only_new_or_edited_videos_are_extracted(videos, tmp_path, monkeypatch):
    first = vidrift.extract(videos, tmp_path / "f", **SMALL_BACKBONE_OPTIONS)
    assert get_counts(first) == (6, 0, 60)
    np.testing.assert_allclose(first.times("a/0.mp4"), np.arange(10) / 5)
    expected_features = first["a/0.mp4"]

    write_noise_video(videos / "a/2.mp4", seed=100)
    write_noise_video(videos / "b/new.mp4", seed=101)
    assert get_counts(vidrift.extract(videos, tmp_path / "f", **SMALL_BACKBONE_OPTIONS)) == (
        2,
        5,
        20,
    )

    assert_no_extraction(monkeypatch)
    moved = shutil.copytree(videos, tmp_path / "elsewhere" / "videos")
    (moved / "a/0.mp4").rename(moved / "b/renamed.mp4")
    rerun = vidrift.extract(moved, tmp_path / "f", **SMALL_BACKBONE_OPTIONS)
    assert get_counts(rerun) == (0, 7, 0)
    np.testing.assert_array_equal(rerun["b/renamed.mp4"], expected_features)


def test_an_unreadable_file_is_reported_and_the_others_are_extracted(videos, tmp_path, monkeypatch):
    (videos / "a/broken.mp4").write_text("not a video")
    cache = vidrift.extract(videos, tmp_path / "f", **SMALL_BACKBONE_OPTIONS)
    assert (len(cache), list(cache.failed)) == (6, ["a/broken.mp4"])
    assert vidrift.open_cache(tmp_path / "f").failed == cache.failed
    assert_no_extraction(monkeypatch)
    assert list(vidrift.extract(videos, tmp_path / "f", **SMALL_BACKBONE_OPTIONS).failed) == [
        "a/broken.mp4"
    ]


def test_intervals_are_slices_and_only_missing_steps_are_extracted(tmp_path, monkeypatch):
    video, label_file = (
        write_noise_video(tmp_path / "long.mp4", 0, frames=100),
        tmp_path / "events.csv",
    )
    full = vidrift.extract(video, tmp_path / "full", **SMALL_BACKBONE_OPTIONS)["long.mp4"]

    def extract_intervals(*intervals):
        label_file.write_text(
            "path,label,start,end\n" + "".join(f"long.mp4,x,{i}\n" for i in intervals)
        )
        return vidrift.extract(label_file, tmp_path / "f", **SMALL_BACKBONE_OPTIONS)

    assert get_counts(extract_intervals("1,3", "3,5")) == (2, 0, 20)
    longer = extract_intervals("1,3", "3,6")
    assert get_counts(longer) == (1, 1, 5)
    np.testing.assert_array_equal(longer["long.mp4@3-6"], full[15:30])
    with pytest.raises(VidriftError, match="ends at 10 s"):
        extract_intervals("1,3", "60,70")
    assert_no_extraction(monkeypatch)
    np.testing.assert_array_equal(
        extract_intervals("1.5,4.1", "4.1,5")["long.mp4@1.5-4.1"], full[8:21]
    )


@pytest.mark.parametrize(
    ("rows", "whole", "step_count"),
    [("x,1,2 x,3,4", None, 25), ("x,1,2 y,2,3", None, 25), ("x,1,2 x,3,4", False, 10)],
)
def test_a_video_with_several_events_is_extracted_in_full(tmp_path, rows, whole, step_count):
    write_noise_video(tmp_path / "long.mp4", 0, frames=50)
    label_file = tmp_path / "events.csv"
    label_file.write_text("path,label,start,end" + "".join(f"\nlong.mp4,{r}" for r in rows.split()))
    cache = vidrift.extract(label_file, tmp_path / "f", whole=whole, **SMALL_BACKBONE_OPTIONS)
    assert cache.extraction.steps == step_count
    assert vidrift.extract(label_file, tmp_path / "f").extraction.steps == 0


def test_a_long_video_split_between_workers_has_the_same_steps(tmp_path):
    video = write_noise_video(tmp_path / "long.mp4", 0, frames=330)
    serial, parallel = (
        vidrift.extract(video, tmp_path / str(n), fps=3, workers=n, **SMALL_BACKBONE_OPTIONS)
        for n in (1, 3)
    )
    assert_same_features(serial, parallel)
    assert parallel.extraction.steps == 99


def test_an_image_backbone_averages_a_segment_and_processes_each_frame_once(tmp_path):
    video = write_noise_video(tmp_path / "v.mp4", 0, frames=16)
    frames = vidrift.extract(video, tmp_path, every=1, **SMALL_BACKBONE_OPTIONS)["v.mp4"]
    segments = vidrift.extract(video, tmp_path, segments=2, **SMALL_BACKBONE_OPTIONS)["v.mp4"]
    np.testing.assert_allclose(segments, frames.reshape(2, 8, -1).mean(1), rtol=2e-3, atol=1e-3)
    overlapping = vidrift.extract(video, tmp_path, segments=64, **SMALL_BACKBONE_OPTIONS)
    assert (overlapping.extraction.steps, overlapping.extraction.frames) == (64, 16)


def test_each_crop_of_a_video_is_a_separate_clip(tmp_path):
    halves = (
        np.random.default_rng(0)
        .integers(0, 256, (2, 4, 4, 3), np.uint8)
        .repeat(16, 1)
        .repeat(16, 2)
    )
    write_video(tmp_path / "both.mp4", [np.hstack(halves)] * 2, 5)
    write_video(tmp_path / "right.mp4", [halves[1]] * 2, 5)
    rows = 'path,label,crop\nboth.mp4,l,"0,0,64,64"\nboth.mp4,r,"64,0,64,64"\nright.mp4,r,\n'
    (tmp_path / "t.csv").write_text(rows)
    left, right, uncropped = vidrift.extract(
        tmp_path / "t.csv", tmp_path / "f", **SMALL_BACKBONE_OPTIONS
    ).values()
    assert compute_cosines(right, uncropped).min() > 0.99 > compute_cosines(left, uncropped).max()


def test_only_the_clips_of_a_corrupt_shard_are_extracted_again(videos, tmp_path, caplog):
    first = vidrift.extract(videos, tmp_path / "f", **SMALL_BACKBONE_OPTIONS)
    write_noise_video(videos / "b/new.mp4", seed=101)
    second = vidrift.extract(videos, tmp_path / "f", **SMALL_BACKBONE_OPTIONS)
    expected = second["b/new.mp4"]
    (shard,) = {s.path for s in second.index.shards} - {s.path for s in first.index.shards}
    shard.write_bytes(shard.read_bytes()[:-9])
    with pytest.raises(VidriftError, match=shard.name):
        vidrift.train(tmp_path / "f", "mean", out=tmp_path / "run")
    repaired = vidrift.extract(videos, tmp_path / "f", **SMALL_BACKBONE_OPTIONS)
    assert shard.name in caplog.text
    assert get_counts(repaired) == (1, 6, 10)
    np.testing.assert_array_equal(repaired["b/new.mp4"], expected)


def test_insufficient_disk_space_raises_before_anything_is_written(videos, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(1000))
    with pytest.raises(VidriftError, match="free"):
        vidrift.extract(videos, tmp_path / "f", **SMALL_BACKBONE_OPTIONS)
    assert not (tmp_path / "f").exists()


def test_a_script_needs_no_main_guard_and_no_decord(videos, tmp_path):
    (tmp_path / "decord.py").write_text("raise ImportError('no wheel here')")
    (tmp_path / "script.py").write_text(
        f"import vidrift\nvidrift.extract('videos', 'f', **{SMALL_BACKBONE_OPTIONS})"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, env=environment, check=True)
    assert_same_features(
        vidrift.open_cache(tmp_path / "f"),
        vidrift.extract(videos, tmp_path / "g", workers=1, **SMALL_BACKBONE_OPTIONS),
    )


def test_common_video_formats_are_extracted_with_correct_timestamps(video_corpus, tmp_path):  # noqa: F811
    directory, expected = video_corpus
    cache = vidrift.extract(directory, tmp_path, every=5, **SMALL_BACKBONE_OPTIONS)
    assert set(cache.failed) == {
        name for name, properties in expected.items() if not properties["playable"]
    }
    assert all(reason and "\n" not in reason for reason in cache.failed.values())
    assert (len(cache), cache.cut_short) == (51, ["cut_short.mp4"])
    for name in cache:
        np.testing.assert_allclose(cache.times(name), expected[name]["times"][::5], atol=0.002)
