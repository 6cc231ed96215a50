import csv
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import vidrift
from tests.inference.helpers import (
    SMALL_BACKBONE_OPTIONS,
    get_score_matrix,
    run_command,
    write_csv,
    write_scene_video,
)
from vidrift import VidriftError, load_model
from vidrift.backbones import backbone
from vidrift.errors import VideoError
from vidrift.heads import HEADS


def copy_run_without_caches(run, target):
    """Copy a run as if to another machine, where its caches do not exist."""
    shutil.copytree(run.path, target)
    stored = json.loads((target / "run.json").read_text())
    for model in stored["models"].values():
        model["caches"] = ["/nowhere/features/videos"]
    (target / "run.json").write_text(json.dumps(stored))
    return target


def assign_crops(cache, boxes):
    clips = [
        clip._replace(crop=boxes[n % len(boxes)]) for n, clip in enumerate(cache.manifest.clips)
    ]
    return replace(cache.manifest, clips=clips)


def test_every_head_of_a_copied_run_scores_videos_like_their_cache(color_run, tmp_path):
    settings = {"units": 8, "epochs": 2, "width": 8, "hidden": 8}
    run = vidrift.train(color_run.cache, list(HEADS), settings, folds=2, keep_all=True, out="all")
    script = (
        "import json, logging, sys, vidrift; logging.basicConfig(level='INFO'); "
        "from vidrift.heads import HEADS; "
        "options = dict(keep_features=True, precision='fp32'); "
        "models = [vidrift.load_model(sys.argv[1], name, **options) for name in HEADS]; "
        "print(json.dumps([[p.scores for p in model.predict(sys.argv[2])] for model in models]))"
    )
    command = [sys.executable, "-c", script, copy_run_without_caches(run, tmp_path / "copy")]
    process = subprocess.run([*command, color_run.root / "videos"], capture_output=True, check=True)
    assert b"Extracting" in process.stderr
    for name, scores in zip(HEADS, json.loads(process.stdout), strict=True):
        expected = load_model(run, name).predict(color_run.cache)
        assert scores == [pytest.approx(item.scores, abs=1e-3) for item in expected], name


def test_scores_are_the_softmax_of_the_calibrated_logits(color_run, forbid_decoding):
    model = load_model(color_run.run, "mean")
    stored = color_run.run.description["models"]["mean"]["calibration"]
    slope, offset = stored["slope"][0], stored["offset"][0] - stored["offset"][1]
    blue, red = model.head.compute_logits(list(color_run.cache.values())).T
    expected = 1 / (1 + np.exp(slope * (blue - red).astype(float) + offset))
    assert get_score_matrix(model.predict(color_run.cache))[:, 1] == pytest.approx(
        expected, rel=1e-3
    )


def test_cached_videos_are_found_by_content_and_returned_in_order(
    color_run, tmp_path, forbid_decoding
):
    shutil.copy(color_run.root / "videos/red/0.mp4", "renamed.mp4")
    labels = write_csv(color_run.new / "list.csv", "path", [["red/10.mp4"], ["blue/11.mp4"]])
    model = load_model(color_run.run, cache=color_run.root / "elsewhere")
    predictions = model.predict(["renamed.mp4", color_run.new, labels, color_run.root / "features"])
    names = ["renamed.mp4", str(color_run.new / "blue/11.mp4"), str(color_run.new / "red/10.mp4")]
    assert [item.video for item in predictions] == [
        *names,
        "red/10.mp4",
        "blue/11.mp4",
        *color_run.cache,
    ]
    assert [item.label for item in predictions[1:]] == [
        Path(item.video).parent.name for item in predictions[1:]
    ]
    assert model.predict("renamed.mp4").label == "red"


def test_kept_features_are_reused_and_modify_no_other_cache(color_run, tmp_path, request):
    shutil.copytree(color_run.root / "features", "features")
    before = {file: file.read_bytes() for file in Path("features").rglob("*.json")}
    video = write_scene_video(tmp_path / "fresh.mp4", 1, [("blue", 0, 1)], 50)
    assert load_model(color_run.run, keep_features=True).predict(video).label == "blue"
    request.getfixturevalue("forbid_decoding")
    assert load_model(color_run.run, "esn-ridge").predict(video).label == "blue"
    assert {file: file.read_bytes() for file in before} == before
    assert vidrift.open_cache().path.name == color_run.cache.path.name


def test_an_unreadable_video_keeps_its_row_and_the_others_are_labelled(color_run):
    Path("=broken.mp4").write_text("not a video")
    valid_video = color_run.root / "videos/red/0.mp4"
    result = run_command("predict", color_run.run.path, "=broken.mp4", valid_video, "--csv")
    failed_row, valid_row = csv.DictReader(result.stdout.splitlines())
    assert result.exit_code == 1
    assert (failed_row["video"], failed_row["label"]) == ("'=broken.mp4", "")
    assert "not a video" in failed_row["error"]
    assert valid_row["label"] == "red"
    assert float(valid_row["p(red)"]) + float(valid_row["p(blue)"]) == pytest.approx(1)
    with pytest.raises(VideoError, match="not a video"):
        load_model(color_run.run).predict("=broken.mp4")
    assert [file.name for file in Path().iterdir()] == ["=broken.mp4"]


def test_multi_label_results_list_every_class_over_its_threshold(
    color_run, tmp_path, forbid_decoding
):
    rows = [
        [c.id, "red;warm" if "red" in c.id else "blue", c.group]
        for c in color_run.cache.manifest.clips
    ]
    labels = write_csv(tmp_path / "several.csv", "path,label,group", rows)
    run = vidrift.train(color_run.cache, "mean", labels=labels, folds=2)
    output = json.loads(run_command("predict", run.path, color_run.cache.path, "--json").stdout)
    assert [";".join(sorted(item["labels"])) for item in output] == [row[1] for row in rows]


def test_a_different_recipe_or_preprocessing_version_raises(color_run, tmp_path, monkeypatch):
    other = shutil.copytree(color_run.cache.path, tmp_path / "other") / "cache.json"
    other.write_text(other.read_text().replace('"size": 64', '"size": 96'))
    with pytest.raises(
        VidriftError, match=r"extracted with .*size.96.* but the model needs .*size.64"
    ):
        load_model(color_run.run).predict(other.parent)
    monkeypatch.setattr(backbone, "PREPROCESSING_VERSION", 1)  # an earlier release
    assert len(load_model(color_run.run).predict(color_run.cache)) == 10
    with pytest.raises(VidriftError, match="preprocessing version 2"):
        load_model(color_run.run).predict(color_run.new)


def test_new_videos_use_a_unique_training_crop_or_require_one(color_run, request):
    top, lower = (0, 0, 64, 40), (0, 8, 64, 40)
    cache = vidrift.extract(
        assign_crops(color_run.cache, [top, top, lower]), **SMALL_BACKBONE_OPTIONS
    )
    request.getfixturevalue("forbid_decoding")
    video, clips = color_run.root / "videos/blue/1.mp4", cache.manifest.clips
    multi_crop_model = load_model(vidrift.train(cache, "mean", folds=2))
    with pytest.raises(VidriftError, match="several crop boxes"):
        multi_crop_model.predict(video)
    assert multi_crop_model.predict(video, crop="0,0,64,40").scores == pytest.approx(
        multi_crop_model.predict(cache)[0].scores
    )

    cache = cache.with_manifest(replace(cache.manifest, clips=[c for c in clips if c.crop == top]))
    model = load_model(vidrift.train(cache, "mean", folds=2), cache=color_run.cache.path)
    assert model.predict(video).scores == pytest.approx(model.predict(cache)[0].scores)
    assert model.predict(video, crop="none").scores != model.predict(video).scores
    with pytest.raises(VidriftError, match="has full frames"):
        model.predict(color_run.cache)


def test_joined_backbones_are_each_looked_up(color_run):
    second = vidrift.extract(color_run.cache.manifest, **SMALL_BACKBONE_OPTIONS | {"size": 32})
    run = vidrift.train([color_run.cache, second], "mean", join=True, folds=2)
    assert [item.label for item in load_model(run).predict(second)] == ["blue"] * 5 + ["red"] * 5
    assert next(load_model(run).watch(color_run.new / "red/10.mp4")).prediction.label == "red"


def test_evaluate_excludes_every_training_video_and_group(color_run, forbid_decoding):
    rows = [
        ["new/red/10.mp4", "Red", "a"],
        ["new/blue/11.mp4", "red", "b"],  # mislabelled
        ["videos/red/0.mp4", "red", "c"],
    ]
    command = ["evaluate", color_run.run.path, "test.csv", "--videos", color_run.root, "--json"]
    for group, expected in [("b", (0.5, 2, 1)), ("3", (1, 1, 2)), ("c", (1, 1, 2))]:
        rows[1][2] = group
        write_csv(Path("test.csv"), "path,label,group", rows)
        output = json.loads(run_command(*command, "--cache", color_run.root / "elsewhere").stdout)
        assert (output["results"][0]["mean"], output["scored"], output["left_out"]) == expected


def test_evaluate_raises_with_the_reason_if_nothing_can_be_scored(color_run, forbid_decoding):
    model = load_model(color_run.run)
    with pytest.raises(
        VidriftError, match="fitted on the videos, groups or near duplicates of all these 10"
    ):
        model.evaluate(color_run.cache)
    with pytest.raises(VidriftError, match="no labels"):
        model.evaluate(color_run.new / "red")
    labels = write_csv(Path("test.csv"), "path,label", [["red/10.mp4", "redd"]])
    with pytest.raises(VidriftError, match=r'no class "redd"\. Did you mean "red"'):
        model.evaluate(labels, videos=color_run.new)


def test_a_failed_timeline_prints_and_writes_nothing(color_run):
    Path("broken.mp4").write_text("not a video")
    result = run_command(
        "predict", color_run.run.path, "broken.mp4", "--timeline", "--out", "timeline"
    )
    assert (result.exit_code, result.stdout) == (1, "")
    assert not Path("timeline").exists()


def test_a_video_passed_as_the_run_raises(color_run):
    with pytest.raises(VidriftError, match="is a file, not a run"):
        load_model(color_run.root / "videos/red/0.mp4")
