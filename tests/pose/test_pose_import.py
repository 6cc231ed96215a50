import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import vidrift
from tests.pose.helpers import FPS, make_table, simulate_animal
from vidrift.errors import VidriftError
from vidrift.segmentation.timeline import find_runs

SUFFIX = "DLC_resnet50_cageshuffle1_1000.csv"


def write_tracks(directory, seeds, extension=".mp4", columns="start,end", divisor=FPS):
    directory.mkdir()
    rows = [f"path,label,{columns}"]
    for seed in seeds:
        values, is_rearing = simulate_animal(seed)
        make_table(values).to_csv(directory / f"m{seed}{SUFFIX}")
        rows += [f"m{seed}{extension},rear,{a:g},{b:g}" for a, b in find_runs(is_rearing) / divisor]
    (directory / "labels.csv").write_text("\n".join(rows))
    return directory


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    root = tmp_path_factory.mktemp("pose")
    cache = vidrift.import_features(write_tracks(root / "tracks", range(4)), root, fps=FPS)
    labels = root / "tracks" / "labels.csv"
    run = vidrift.train(cache, task="segmentation", labels=labels, out=root / "run")
    return vidrift.load_model(run, cache=root)


@pytest.mark.parametrize("extension", ["", ".mp4", SUFFIX])
@pytest.mark.parametrize("unit", [("start,end", FPS), ("start_frame,end_frame", 1)])
def test_labels_name_the_video_or_the_track_file(tmp_path, extension, unit):
    source = write_tracks(tmp_path / "tracks", [0], extension, *unit)
    cache = vidrift.import_features(source, tmp_path, fps=FPS)
    starts = find_runs(simulate_animal(0)[1])[:, 0] / FPS
    np.testing.assert_allclose([clip.start for clip in cache.clips.values()], starts)
    assert {clip.path for clip in cache.clips.values()} == {str(source / f"m0{SUFFIX}")}


def test_tracks_require_their_frame_rate(tmp_path):
    with pytest.raises(VidriftError, match="Set `fps`"):
        vidrift.import_features(write_tracks(tmp_path / "tracks", [0]), tmp_path / "features")
    assert not (tmp_path / "features").exists()


def test_a_run_predicts_from_new_track_files(model, tmp_path):
    source = write_tracks(tmp_path / "new", [7, 8])
    expected = [simulate_animal(seed)[1].sum() / FPS for seed in (7, 8)]
    totals = [timeline.totals["rear"][1] for timeline in model.timeline(source)]
    assert totals == pytest.approx(expected, rel=0.1)
    assert model.timeline(source / f"m7{SUFFIX}").totals["rear"][1] == totals[0]
    assert model.evaluate(source / "labels.csv").evaluation.best.mean > 0.9


def test_an_invalid_track_file_fails_alone(model, tmp_path):
    source = write_tracks(tmp_path / "new", [7])
    make_table(simulate_animal(0)[0]).iloc[:, 3:].to_csv(source / "other.csv")
    valid, invalid = model.timeline(source)
    assert not valid.error
    assert "lacks the point(s)" in invalid.error


def test_a_stored_pose_run_reproduces_its_probabilities(tmp_path):
    """tests/stored/pose-1 was written by the release that added it. Never modify it."""
    directory = shutil.copytree(Path(__file__).parents[1] / "stored/pose-1", tmp_path / "stored")
    expected = json.loads((directory / "expected.json").read_text())
    model = vidrift.load_model(directory / "run", cache=tmp_path)
    for source, values in expected.items():
        timeline = model.predict_timelines(directory / source)[0]
        np.testing.assert_allclose(timeline.probabilities[::10], values["probabilities"], atol=5e-3)
        assert timeline.totals["rear"][1] == pytest.approx(values["seconds"], abs=0.2)
