"""Agreement, against scikit-learn, a published ICC and hand-computed cases."""

import json
import subprocess
import sys

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score, f1_score

import vidrift
from tests.analysis.helpers import write_labels, write_table, write_timeline
from tests.inference.helpers import run_command
from tests.recordings import make_recordings, write_recordings
from tests.report.helpers import ParsedPage
from vidrift import VidriftError
from vidrift.analysis.reliability import compute_icc

HEADER = "path,label,start,end"


def test_frame_f1_and_kappa_equal_scikit_learn(tmp_path):
    rng, classes = np.random.default_rng(0), np.array(["background", "dig", "groom"])
    first = rng.choice(classes, (3, 200), p=[0.6, 0.3, 0.1])
    second = np.where(rng.random(first.shape) < 0.3, rng.choice(classes, first.shape), first)
    second[0, :50] = "unwatched"
    paths = [
        write_table(
            tmp_path / f"{number}.csv",
            HEADER,
            [(f"{v}.mp4", name, i / 25, (i + 1) / 25) for (v, i), name in np.ndenumerate(frames)],
        )
        for number, frames in enumerate((first, second))
    ]
    rows = json.loads(run_command("agreement", *paths, "--json").stdout)["classes"]
    assert [row["label"] for row in rows] == ["dig", "groom"]
    for row in rows:
        masks = [frames[second != "unwatched"] == row["label"] for frames in (first, second)]
        assert row["frame_f1"] == pytest.approx(f1_score(*masks))
        assert row["kappa"] == pytest.approx(cohen_kappa_score(*masks))


def test_icc_equals_the_example_of_shrout_and_fleiss():
    ratings = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
    assert compute_icc(np.array(ratings)) == pytest.approx(0.29, abs=0.001)


def test_two_raters_of_one_file_with_events_after_the_others_last(tmp_path):
    rows = [("a", "dig", 0, 4, "Ann"), ("a", "dig", 10, 14, "Ann")]
    rows += [("a", "dig", 0, 2, "Bo"), ("a", "dig", 13, 15, "Bo"), ("a", "dig", 20, 21, "Bo")]
    path = write_table(tmp_path / "labels.csv", f"{HEADER},rater", rows)
    (row,) = vidrift.agreement(path, path, raters=["Ann", "Bo"]).classes
    assert (row.first_seconds, row.second_seconds, row.icc) == (8, 5, None)
    assert (row.frame_f1, row.event_f1) == pytest.approx((2 * 3 / 13, 2 * 1 / 5))


def test_a_timeline_is_compared_only_within_the_audit_and_training_is_reported(tmp_path):
    predicted = {"v/a.mp4": [(0, 3, "dig"), (30, 50, "dig")]}
    events = write_timeline(tmp_path / "events.csv", predicted, trained_on=predicted)
    labels = write_labels(tmp_path / "l.csv", {"a": [(0, 1, "dig")]}, {"a": [(0, 6)]}, "audit")
    result = vidrift.agreement(events, labels)
    assert (result.seconds, result.classes[0].frame_f1) == (6, 0.5)
    assert "fitted on these recordings" in result.notes[0]


def test_sources_without_a_common_recording_are_refused(tmp_path):
    paths = [write_table(tmp_path / f"{n}.csv", HEADER, [(n, "dig", 0, 1)]) for n in "ab"]
    with pytest.raises(VidriftError, match="no recording in common"):
        vidrift.agreement(*paths)


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    """A segmentation run, and the rows that it was trained on."""
    directory = tmp_path_factory.mktemp("training")
    cache = write_recordings(directory, *make_recordings(3))
    run = vidrift.train(cache, task="segmentation", folds=2, out=directory / "run")
    return run, [(clip.path, *clip.labels, clip.start, clip.end) for clip in cache.manifest.clips]


def test_the_report_shows_the_model_beside_a_second_rater(training, tmp_path):
    run, rows = training
    halves = [(path, label, start, (start + end) / 2) for path, label, start, end in rows]
    run_command(
        "report", run.path, "--second-rater", write_table(tmp_path / "b.csv", HEADER, halves)
    )
    model = vidrift.agreement(write_table(tmp_path / "a.csv", HEADER, rows), run.path).classes[0]
    text = " ".join(ParsedPage((run.path / "report.html").read_text()).text.split())
    assert f"{model.label} model {model.frame_f1:.2f} {model.kappa:.2f}" in text
    assert f"{model.label} second rater 0.67" in text


def test_a_run_is_read_as_its_held_out_predictions_without_torch_or_scikit_learn(
    training, tmp_path
):
    run, rows = training
    labels = write_table(tmp_path / "labels.csv", HEADER, rows)
    evaluation = run.evaluation
    totals = evaluation.timelines.compute_totals(evaluation.best_head, len(run.classes)).sum(0)
    for row in vidrift.agreement(labels, run.path / "predictions.csv").classes:
        expected = totals[run.classes.index(row.label), :2]
        assert [row.first_seconds, row.second_seconds] == pytest.approx(expected, abs=0.01)
    script = (
        "import sys, vidrift.report.timeline_files; "
        "vidrift.analyze(sys.argv[1], out=sys.argv[2]); print(*sys.modules)"
    )
    command = [sys.executable, "-c", script, run.path, tmp_path / "out"]
    modules = subprocess.check_output(command, text=True).split()
    assert {"vidrift.analysis", "torch", "sklearn"} & set(modules) == {"vidrift.analysis"}
    assert f"“{evaluation.best_head}” head" in (tmp_path / "out/analysis.html").read_text()


@pytest.mark.parametrize(
    ("rater", "expected"), [("rater2", [0.73, 0.87, 0.74]), ("rater3", [0.74, 0.91, 0.78])]
)
def test_open_field_raters_have_their_known_frame_f1(shared_data, rater, expected):
    directory = shared_data / "open-field"
    result = vidrift.agreement(directory / "labels.csv", directory / f"{rater}.csv")
    assert [round(row.frame_f1, 2) for row in result.classes] == expected
