"""The tables, subtitles, page and video of timelines."""

import csv
import json

import numpy as np

import vidrift
from tests.inference.helpers import run_command
from tests.synthetic import write_cache, write_labelled_cache
from vidrift.datasets import Clip
from vidrift.inference.labelled_video import write_labelled_video
from vidrift.recipe import ReadOptions
from vidrift.report.timeline_files import make_total_rows, write_timelines
from vidrift.segmentation.timeline import Interval, Timeline
from vidrift.video import read_frames, write_video


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_totals_of_an_unfamiliar_recording_are_empty_and_the_command_warns(tmp_path):
    cache = write_labelled_cache(tmp_path)
    run = vidrift.train(cache, "mean", out=tmp_path / "run")
    outlier = np.random.default_rng(0).random((50, 16)) * (np.arange(16) < 2)
    new = write_cache(tmp_path / "new", {"outlier": outlier})
    name = run.classes[0]
    (timeline,) = vidrift.load_model(run).predict_timelines(new)
    assert (timeline.totals[name], timeline.scored_seconds) == ((None, None), 0)

    output_directory = tmp_path / "out"
    result = run_command(
        "predict", run.path, new.path, "--timeline", "--json", "--out", output_directory
    )
    (document,) = json.loads(result.stdout)
    assert document["totals"][name] == {"count": None, "seconds": None, "scored_seconds": 0}
    assert "0.0 of 10.0 s scored" in result.stderr
    rows = {row["label"]: row for row in read_rows(output_directory / "totals.csv")}
    assert [rows[name][key] for key in ("count", "seconds", "scored_seconds")] == ["", "", "0.0"]
    assert rows["unfamiliar"]["seconds"] == "10.0"


def test_totals_of_a_partly_unfamiliar_recording_have_the_scored_seconds():
    spans = [(0, 4, "groom"), (0, 2, "rear"), (4, 10, "unfamiliar"), (10, 13, "background")]
    intervals = [Interval(*span, 0.9) for span in spans]
    rows = make_total_rows([Timeline("a.mp4", ["groom", "rear", "dig"], intervals)])
    assert rows[1:4] == [
        ["a.mp4", "groom", 1, 4, 0, 7],
        ["a.mp4", "rear", 1, 2, 0, 7],
        ["a.mp4", "dig", 0, 0, 0, 7],
    ]


def test_any_number_of_recordings_gives_three_files_and_replaces_none(tmp_path):
    timelines = [
        Timeline(
            f"<i>{n}.mp4", ["dig"], [Interval(0, 2, "dig", 0.9), Interval(2, 5, "unfamiliar", 1)]
        )
        for n in range(3)
    ]
    write_timelines([*timelines, Timeline("corrupt.mp4", ["dig"], error="no frames")], tmp_path)
    names = {path.name for path in tmp_path.iterdir()}
    assert names == {"events.csv", "totals.csv", "timelines.html"}
    page = (tmp_path / "timelines.html").read_text()
    assert "2.0 of 5.0 s scored" in page and "corrupt.mp4" in page and "<i>" not in page
    assert write_timelines(timelines[:1], tmp_path)[0].name == "events-2.csv"
    assert len(read_rows(tmp_path / "events.csv")) == 6


def test_the_labelled_video_shows_the_crop_and_a_caption_during_each_event(tmp_path):
    frames = np.zeros((20, 40, 80, 3), np.uint8)
    frames[:, :, 40:] = 200
    write_video(source := tmp_path / "a.mp4", frames, fps=10)
    spans = [(0, 0.5, "background"), (0.5, 1.2, "dig"), (1.2, 2, "background")]
    clip = Clip("a.mp4", str(source), crop=(41, 0, 39, 39))
    timeline = Timeline("a.mp4", ["dig"], [Interval(*span, 0.9) for span in spans], clip=clip)
    path = write_labelled_video(timeline, tmp_path, ReadOptions())
    times, images = zip(*read_frames(path), strict=True)
    assert np.allclose(times, np.arange(20) / 10)
    assert np.abs(images[0][2:36, 145:175].astype(int) - 200).max() < 10
    has_caption = [image[50, 5, 0] < 100 for image in images]
    assert has_caption == [5 <= index < 12 for index in range(20)]
    assert {item.name for item in tmp_path.iterdir()} == {"a.mp4", "a.labelled.mp4"}
