"""`extract` selects the right cache, reuses previous options, and loses no cached features."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import vidrift
from tests.synthetic import assert_same_features, write_format_1_cache, write_noise_video
from vidrift import VidriftError
from vidrift.backbones.weights import write_weights
from vidrift.cache import CacheDirectory, maintenance
from vidrift.cache.source import SourceOptions
from vidrift.cli import app
from vidrift.extraction import cache_populator, make_recipe
from vidrift.extraction.targets import TargetResolver
from vidrift.video import write_video

pytestmark = pytest.mark.usefixtures("mock_backbone")

FAST = {"preset": "fast", "size": 32}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_source(directory, first_seed=0):
    for index, name in enumerate(["a/p1.mp4", "a/p2.mp4", "b/p1.mp4"]):
        write_noise_video(Path(directory, name), first_seed + index, frames=6)
    return Path(directory)


def run_extract(source, **options):
    return vidrift.extract(source, workers=1, **options)


def run_prune(cache, *flags):
    result = CliRunner().invoke(app, ["cache", "prune", str(cache.path), "--json", *flags])
    return json.loads(result.stdout)["videos"]


def get_groups(cache):
    return [clip.group for clip in cache.manifest.clips]


def test_the_default_resize_keeps_the_edges_of_a_wide_frame():
    for name, columns in {"none": slice(0), "left": slice(8), "right": slice(-8, None)}.items():
        frame = np.zeros((72, 128, 3), np.uint8)
        frame[:, columns] = 255
        write_video(Path(f"videos/{name}.mp4"), [frame], 5)
    cache = run_extract("videos")
    expected = 8 / 128 / np.array([0.229, 0.224, 0.225])  # the stripe's area, normalised
    for name in ("left.mp4", "right.mp4"):
        np.testing.assert_allclose((cache[name] - cache["none.mp4"])[0], expected, atol=0.03)


def test_sources_of_one_name_have_separate_caches():
    first = run_extract(write_source("siteA/videos"), **FAST)
    expected = dict(first)
    shutil.move("siteA", "unplugged")
    second = run_extract(write_source("siteB/videos", 10), **FAST)
    assert run_prune(second) == run_prune(first) == 0
    np.testing.assert_equal(dict(vidrift.open_cache(first.path)), expected)


def test_one_label_file_with_two_video_directories_has_two_caches():
    Path("labels.csv").write_text("path,label\na/p1.mp4,a\n")
    first = run_extract("labels.csv", videos=write_source("siteA"), **FAST)
    second = run_extract("labels.csv", videos=write_source("siteB", 10), **FAST)
    assert first.path != second.path
    assert run_extract("labels.csv").path == second.path


def test_a_moved_source_keeps_its_cache_and_a_copied_source_gets_a_new_one():
    first = run_extract(write_source("old/videos"), group_by=r"p\d", **FAST)
    moved = run_extract(shutil.move("old", "new") + "/videos")
    copied = run_extract(shutil.copytree("new/videos", "copy/videos"))
    assert first.path == moved.path != copied.path
    for cache in (moved, copied):
        assert (cache.extraction.reused, get_groups(cache)) == (3, ["p1", "p2", "p1"])
    assert run_extract(write_source("old/videos", 10), **FAST).path != first.path


@pytest.mark.parametrize("fault", ["dangling link", "empty file"])
def test_prune_keeps_the_features_of_a_video_that_is_unreadable(fault):
    video = write_source("videos") / "a/p1.mp4"
    run_extract("videos", **FAST)
    video.rename("saved")
    video.symlink_to("absent") if fault == "dangling link" else video.touch()
    for _ in range(2):
        cache = run_extract("videos", **FAST)
        assert (list(cache.failed), run_prune(cache)) == (["a/p1.mp4"], 0)
    Path("saved").replace(video)
    assert run_extract("videos", **FAST).extraction.reused == 3


def test_prune_deletes_the_features_of_removed_and_edited_videos():
    run_extract(write_source("videos"), **FAST)
    Path("videos/a/p1.mp4").unlink()
    write_noise_video(Path("videos/a/p2.mp4"), 10, frames=6)
    cache = run_extract("videos", **FAST)
    assert run_prune(cache) == 2
    after = vidrift.open_cache(cache.path)
    assert len(after.index.tracks) == len(after) == 2


@pytest.mark.parametrize("row_count", [2, 3], ids=["part of a shard", "an entire shard"])
def test_a_label_file_reuses_the_features_of_a_directory(row_count):
    expected = dict(first := run_extract(write_source("videos"), **FAST))
    names = list(expected)[:row_count]
    Path("labels.csv").write_text("path,label\n" + "".join(f"videos/{n},x\n" for n in names))
    second = run_extract("labels.csv", **FAST)
    assert (second.extraction.reused, second.extraction.frames) == (row_count, 0)
    shutil.rmtree(first.path)
    second = vidrift.open_cache(second.path)
    np.testing.assert_equal(list(second.values()), [expected[name] for name in names])
    assert len(second.index.tracks) == row_count


def test_only_the_steps_that_no_sibling_has_are_decoded():
    write_noise_video(Path("long.mp4"), 0, frames=40)
    Path("events.csv").write_text("path,label,start,end\nlong.mp4,x,1,3\n")
    run_extract("events.csv", **FAST)
    completed = run_extract("long.mp4", **FAST)
    assert completed.extraction.steps == 4  # of 8, at 2 steps a second
    assert_same_features(completed, run_extract("long.mp4", cache="fresh", **FAST))


def test_reused_features_include_their_weights_and_training_record():
    fitted_on = {"fingerprints": ["f"], "groups": ["g"]}
    write_weights(Path("tuned"), {}, {"backbone": "resnet18", "size": 32, "fitted_on": fitted_on})
    run_extract(write_source("videos"), weights="tuned")
    cache = run_extract("videos/a", weights="tuned")
    assert cache.extraction.reused == 2
    assert json.loads((cache.path / "backbone/notes.json").read_text())["fitted_on"] == fitted_on
    Path("tuned").unlink()
    write_noise_video(Path("videos/a/new.mp4"), 10, frames=6)
    assert run_extract("videos/a").path == cache.path


def test_extract_without_options_repeats_the_previous_ones_until_reset(caplog):
    first = run_extract(write_source("videos"), group_by=r"p\d", crop=(0, 0, 32, 32), **FAST)
    run_extract(write_source("other", 10), size=48)
    write_noise_video(Path("videos/b/p3.mp4"), 20, frames=6)
    caplog.set_level("INFO", "vidrift")
    rerun = run_extract("videos")
    assert (rerun.path, rerun.extraction.reused) == (first.path, 3)
    assert get_groups(rerun) == ["p1", "p2", "p1", "p3"]
    for text in (str(first.recipe), "\\d'", "0,0,32,32", "`reset=True`"):
        assert text in caplog.text

    resized = run_extract("videos", size=48)
    assert (resized.recipe.backbone, resized.manifest.clips[0].crop) == ("resnet50", None)
    assert get_groups(resized) == get_groups(rerun)
    for cache in (run_extract("videos", reset=True), run_extract("videos")):
        assert (cache.recipe.size, cache.manifest.has_groups) == (224, False)


def test_a_rerun_with_no_work_imports_neither_torch_nor_timm():
    run_extract(write_source("videos"), **FAST)
    script = (
        f"import sys, vidrift; vidrift.extract('videos'); vidrift.extract('videos', **{FAST}); "
        "assert not {'torch', 'timm', 'torchvision'} & sys.modules.keys()"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(vidrift.__file__).parents[1])}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


@pytest.mark.parametrize("is_restored", [False, True])
def test_a_video_replaced_during_extraction_is_not_stored(monkeypatch, is_restored):
    video = write_source("videos") / "a/p1.mp4"
    original, decode = video.read_bytes(), cache_populator.DecodePool.decode

    def replace_and_decode(*arguments):
        write_noise_video(video, 10, frames=6)
        yield from decode(*arguments)
        if is_restored:
            video.write_bytes(original)

    with monkeypatch.context() as patch:
        patch.setattr(cache_populator.DecodePool, "decode", replace_and_decode)
        cache = run_extract("videos", **FAST)
    assert (list(cache.failed), cache.extraction.steps) == (["a/p1.mp4"], 4)
    assert "changed during extraction" in cache.failed["a/p1.mp4"]
    video.write_bytes(original)
    assert_same_features(
        run_extract("videos", **FAST), run_extract("videos", cache="fresh", **FAST)
    )


def test_a_preset_means_one_recipe_whatever_the_directory_contains():
    manifest = vidrift.read_manifest(write_source("videos"))
    write_format_1_cache("features", manifest, backbone="dinov2-small", size=140)
    write_format_1_cache("features", manifest, **FAST)
    for options in ({"preset": "balanced"}, FAST):
        resolver = TargetResolver(
            "videos", "features", make_recipe(**options), True, "auto", None, False
        )
        assert resolver.resolve(SourceOptions(), None)[2].recipe == make_recipe(**options)


def test_the_options_of_a_format_1_cache_start_a_new_cache_and_leave_it_intact(caplog):
    stored = write_format_1_cache("features", vidrift.read_manifest(write_source("videos")), **FAST)
    cache = run_extract("videos")
    assert (cache.recipe, cache.extraction.extracted) == (make_recipe(resize="crop", **FAST), 3)
    assert "Starting a new cache" in caplog.text
    assert_same_features(vidrift.open_cache(stored.path), stored)
    assert run_extract("videos").extraction.reused == 3
    with pytest.raises(VidriftError, match="cannot be extended"):
        run_extract("videos", cache=stored.path)


@pytest.mark.parametrize(
    ("options", "field", "is_extended"),
    [({"int8": True}, "int8_levels", False), ({"preset": "balanced"}, "second_weights", True)],
)
def test_a_cache_without_a_recipe_field_is_extended_only_if_its_value_is_known(
    options, field, is_extended
):
    requested = make_recipe(**options)
    assert field in requested.to_json()
    recipe = replace(requested, **{field: None})
    stored = CacheDirectory.from_recipe("features", "videos", recipe)
    stored.write_contents(recipe, vidrift.read_manifest(write_source("videos")), {})
    resolver = TargetResolver("videos", "features", make_recipe(), False, "auto", None, False)
    directory, _, record, _ = resolver.resolve(SourceOptions(), None)
    assert (directory == stored) == is_extended
    assert record.recipe == (recipe if is_extended else requested)


def test_prune_keeps_the_features_of_another_source_in_a_format_1_cache():
    for site, seed in (("siteA/videos", 0), ("siteB/videos", 10)):
        manifest = vidrift.read_manifest(write_source(site, seed))
        shared = write_format_1_cache("features", manifest, **FAST)
    assert run_prune(shared) == 0
    assert run_prune(shared, "--all") == 3


def test_the_groups_of_a_cache_of_format_1_are_never_dropped_silently():
    manifest = vidrift.read_manifest(write_source("videos"), group_by=r"p\d")
    write_format_1_cache("features", manifest, **FAST)
    assert get_groups(run_extract("videos")) == ["p1", "p2", "p1"]
    write_noise_video(Path("videos/b/p3.mp4"), 20, frames=6)
    with pytest.raises(VidriftError, match=r"b/p3\.mp4.*`group_by`.*`reset=True`"):
        run_extract("videos")


@pytest.mark.parametrize("name", ["cache.json", "manifest.json", "memo/videos.json"])
def test_extract_repairs_json_with_an_invalid_schema(name):
    stored = run_extract(write_source("videos"), **FAST)
    (stored.path / name).parent.mkdir(exist_ok=True)
    (stored.path / name).write_text(json.dumps(dict.fromkeys(stored.fingerprints, 1)))
    assert run_extract("videos", **FAST).path == stored.path
    assert_same_features(vidrift.open_cache(), stored)
    assert maintenance.verify_cache(stored.directory) == []
