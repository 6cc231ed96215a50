"""Stacks, image series, high-depth input and late starts, from `extract` to the cache."""

import logging
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import vidrift
from tests.synthetic import write_format_1_cache, write_noise_video
from tests.video.corpus import require_ffmpeg
from tests.video.make_videos import run_ffmpeg
from vidrift.datasets import Clip
from vidrift.inference.features import FeatureProvider
from vidrift.inference.sources import InputClip

pytestmark = pytest.mark.usefixtures("mock_backbone")

FAST = {"preset": "fast", "size": 32}
IMAGES = np.random.default_rng(0).integers(0, 256, (10, 32, 32), np.uint8)
IMAGES[:, 0, :2], IMAGES[:, 1, :2] = 0, 255


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "vidrift")


def run_extract(source, **options):
    return vidrift.extract(source, workers=1, **FAST | options)


def write_images(template, images=IMAGES):
    Path(template).parent.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(images):
        Image.fromarray(image).save(template.format(index))


def write_late_video(path):
    """Write 2 s of video at 10 fps, which starts 2 s after the audio."""
    require_ffmpeg()
    video = write_noise_video(Path("original.mp4"), seed=0)
    Path(path).parent.mkdir(parents=True)
    inputs = ["-f", "lavfi", "-i", "sine=duration=4", "-itsoffset", "2", "-i", video]
    run_ffmpeg(*inputs, "-c:v", "copy", path)


def test_stacks_series_and_thermal_images_give_the_features_of_plain_images(caplog):
    write_images("clips/a/plain/{}.png")
    write_images("clips/a/thermal/{:03}.tif", IMAGES + np.uint16(7700))
    write_images("clips/a/rawframes/img_{:05}.png")
    for axis in "xy":
        write_images(f"clips/a/rawframes/flow_{axis}_{{:05}}.jpg", IMAGES // 2)
    Path("clips/b").mkdir()
    for count in (9, 10):
        first, *others = map(Image.fromarray, IMAGES[:count])
        first.save(f"clips/b/trial{count}.tif", save_all=True, append_images=others)
    cache = run_extract("clips", every=1)
    assert (len(cache), cache.extraction.steps) == (5, 49)
    for clip_id in cache:
        assert np.array_equal(cache[clip_id][:9], cache["a/plain"][:9]), clip_id
    assert "A frame rate of 25 fps is assumed for 5 source(s)" in caplog.text
    assert "ignored flow_x_*.jpg, flow_y_*.jpg" in caplog.text
    assert "(a/thermal) are scaled to 8 bits by each video's own range" in caplog.text
    assert run_extract("clips/b/trial10.tif", every=1).sequences().lengths.tolist() == [10]


def test_frame_rate_times_frame_numbers_and_persists_across_samplings():
    write_images("take/{}.png")
    Path("labels.csv").write_text("path,label,start_frame,end_frame\ntake,x,4,8\n")
    cache = run_extract("labels.csv", every=1, frame_rate=2)
    assert cache.times(next(iter(cache)))[:4].tolist() == [2, 2.5, 3, 3.5]
    resampled = run_extract("labels.csv", fps=1)
    assert list(resampled) == list(cache)
    assert resampled.times(next(iter(cache)))[:2].tolist() == [2, 3]
    assert run_extract("labels.csv", every=1).path == cache.path
    assert run_extract("labels.csv", every=1, reset=True).recipe.reading.frame_rate is None


@pytest.mark.parametrize("sampling", [{"every": 1}, {"fps": 10}], ids=str)
def test_intervals_of_a_late_video_stream_are_on_the_player_s_time_base(sampling):
    write_late_video("videos/late.mp4")
    rows = "original.mp4,x,0,0.5\nvideos/late.mp4,x,2,2.5\nvideos/late.mp4,y,0,1\n"
    Path("labels.csv").write_text(f"path,label,start,end\n{rows}")
    cache = run_extract("labels.csv", **sampling)
    assert np.array_equal(cache["videos/late.mp4@2-2.5"], cache["original.mp4@0-0.5"])
    assert cache.times("videos/late.mp4@2-2.5").tolist() == [2, 2.1, 2.2, 2.3, 2.4]
    assert set(cache.times("videos/late.mp4@0-1")) == {2}


def test_format_1_run_decodes_a_late_video_again_instead_of_using_its_cached_times(tmp_path):
    write_late_video("videos/late.mp4")
    stored = write_format_1_cache("features", vidrift.read_manifest("videos"), **FAST)
    saved = SimpleNamespace(recipes=[stored.recipe], backbones=[tmp_path], caches=[stored.path])
    inputs = [InputClip("late", Clip("late", str(tmp_path / "videos/late.mp4")))]
    with FeatureProvider(saved).open_clips(inputs) as (item,):
        assert item.duration == 4
