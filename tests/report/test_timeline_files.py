"""The tables, subtitles, page and video of timelines."""

import csv
import json

import numpy as np

import vidrift
from tests.inference.helpers import run_command
from tests.synthetic import write_cache, write_labelled_cache
from vidrift.report.timeline_files import make_total_rows
from vidrift.segmentation.timeline import Interval, Timeline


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
    rows = {row["label"]: row for row in read_rows(next(output_directory.glob("*totals.csv")))}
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
