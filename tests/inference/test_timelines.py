import csv
import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image

import vidrift
from tests.inference.helpers import (
    SMALL_BACKBONE_OPTIONS,
    run_command,
    write_csv,
    write_scene_video,
)
from vidrift import VidriftError, load_model
from vidrift.report.timeline_files import format_webvtt
from vidrift.segmentation.timeline import Interval
from vidrift.video import read_frame_times

HEADER = "path,label,start,end"
NEW_EVENTS = [("blue", 6, 8), ("red", 21, 23), ("red", 45, 47)]


@pytest.fixture(scope="module")
def event_run(tmp_path_factory):
    """Two recordings of one scene that are 90% idle, and a run on the first."""
    root = tmp_path_factory.mktemp("events")
    events = [(("red", "blue")[n % 2], 7 + 20 * n, 9 + 20 * n) for n in range(6)]
    write_scene_video(root / "day1.mp4", 130, [*events, ("red", 122, 128)], 1)
    write_scene_video(root / "day2.mp4", 60, NEW_EVENTS, 1)
    rows = [["day1.mp4", *event] for event in [*events, ("unwatched", 120, 130)]]
    cache = vidrift.extract(
        write_csv(root / "day1.csv", HEADER, rows), root / "features", **SMALL_BACKBONE_OPTIONS
    )
    run = vidrift.train(cache, "mean", window=1, hop=0.4, repeats=2, out=root / "run")
    model = load_model(run, cache=root / "features", keep_features=True, precision="fp32")
    return SimpleNamespace(
        root=root, cache=cache, run=run, model=model, timeline=model.timeline(root / "day2.mp4")
    )


def test_training_on_windows_scores_per_second_and_per_event(event_run):
    assert event_run.run.classes == ["blue", "red", "background"]
    assert "blocks of time" in event_run.run.description["split"]
    extra = event_run.run.results[0]["extra"]
    assert extra["accuracy per second"] > 0.95
    assert extra["F1 per second"] > 0.8
    assert extra["F1 per event"] > 0.9
    assert (event_run.run.options["window"], event_run.run.options["hop"]) == (1, 0.4)


def test_idle_time_is_background_and_the_events_are_found(event_run):
    events = [item for item in event_run.timeline.intervals if item.label != "background"]
    assert [item.label for item in events] == [label for label, *_ in NEW_EVENTS]
    assert [item[:2] for item in events] == [pytest.approx(e[1:], abs=0.6) for e in NEW_EVENTS]
    assert event_run.timeline.totals["red"][0] == 2
    assert sum(seconds for _, seconds in event_run.timeline.totals.values()) == pytest.approx(60)


def test_evaluate_scores_a_new_recording_by_windows(event_run, forbid_decoding):
    labels = write_csv(
        event_run.root / "day2.csv", HEADER, [["day2.mp4", *event] for event in NEW_EVENTS]
    )
    evaluation, left_out, _ = event_run.model.evaluate([labels, event_run.root / "day1.csv"])
    assert (left_out, evaluation.best.extra["F1 per event"]) == (1, 1)


def test_the_command_writes_csv_subtitles_and_a_plot_without_overwriting(
    event_run, forbid_decoding
):
    Path("day2.csv").write_text("my labels")
    arguments = [
        "predict",
        event_run.run.path,
        event_run.root / "day2.mp4",
        "--cache",
        event_run.root / "features",
    ]
    options = ["--timeline", "--out", ".", "--per-video", "--draw", "--json"]
    (output,) = json.loads(run_command(*arguments, *options).stdout)
    rows = list(csv.DictReader(Path("day2-2.csv").read_text().splitlines()))
    assert [row["label"] for row in rows] == [item["label"] for item in output["intervals"]]
    assert f"blue,1,{output['totals']['blue']['seconds']}" in Path("day2-2.totals.csv").read_text()
    assert Path("day2-2.vtt").read_text().count(" --> ") == 3
    assert read_frame_times("day2.labelled.mp4")[-1] == pytest.approx(60)
    assert Image.open("day2-2.png").width > 1000
    assert Path("day2.csv").read_text() == "my labels"


def test_a_cache_of_intervals_has_one_timeline_per_recording(event_run, forbid_decoding):
    (timeline,) = event_run.model.timeline(event_run.cache)
    assert (timeline.video, timeline.intervals[-1].end) == ("day1.mp4", 130)


def test_windows_of_a_clip_model_do_not_cross_a_shot_boundary(color_run, tmp_path):
    video = write_scene_video(tmp_path / "both.mp4", 10, [("red", 0, 4), ("blue", 4, 10)], 60)
    first, second = load_model(color_run.run).timeline(video, window=5).intervals
    assert (first.label, second.label, second.end) == ("red", "blue", 10)
    assert first.end == 4
    assert min(first.probability, second.probability) > 0.95


def test_windows_require_full_recordings_at_a_constant_rate(event_run):
    labels = write_csv(
        event_run.root / "few.csv", HEADER, [["day2.mp4", *event] for event in NEW_EVENTS]
    )
    with pytest.raises(VidriftError, match="whole=True"):
        vidrift.train(
            vidrift.extract(labels, whole=False, **SMALL_BACKBONE_OPTIONS), "mean", window=1
        )
    with pytest.raises(VidriftError, match="frames=2"):
        vidrift.train(vidrift.extract(labels, frames=2, **SMALL_BACKBONE_OPTIONS), "mean", window=1)


def test_subtitles_escape_class_names():
    cues = format_webvtt(
        [Interval(0, 59.9996, "background", 1), Interval(59.9996, 3725.5, "<b>&\n\n-->", 0.5)]
    )
    assert cues == "WEBVTT\n\n00:01:00.000 --> 01:02:05.500\n&lt;b&gt;&amp; --&gt; 50%\n"
