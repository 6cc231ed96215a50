"""vidrift's own outputs as label files."""

import pytest

from vidrift.errors import VidriftError
from vidrift.files import format_csv
from vidrift.inference.predictions import Prediction, format_probability_rows
from vidrift.labels import read_manifest
from vidrift.report.timeline_files import make_interval_rows, make_total_rows
from vidrift.segmentation.timeline import Interval, Timeline


def test_a_timeline_is_read_as_accepted_labels(create_files, write_label_file, monkeypatch):
    monkeypatch.chdir(root := create_files("v/a.mp4"))
    labels = ["background", "groom", "unfamiliar"]
    intervals = [Interval(2 * n, 2 * n + 2, label, 0.9) for n, label in enumerate(labels)]
    rows = make_interval_rows([Timeline("v/a.mp4#0,0,9,9", ["groom"], intervals)])
    path = write_label_file(format_csv(rows), "out/a.csv")
    write_label_file("video,label,count,seconds\nv/a.mp4,groom,1,2\n", "out/a.totals.csv")
    for source in (path, path.parent):
        clips = read_manifest(source).clips
        assert [(c.start, *c.labels) for c in clips] == [
            (0, "background"),
            (2, "groom"),
            (4, "unwatched"),
        ]
        assert {(c.path, c.crop, c.source) for c in clips} == {
            (str(root / "v/a.mp4"), (0, 0, 9, 9), "accepted")
        }


def test_predictions_are_accepted_unless_they_were_edited(write_label_file):
    scores = {"sit": 0.8, "walk": 0.2}
    predictions = [
        Prediction("a.mp4@1-2.5", ["sit"], scores),
        Prediction("b.mp4", ["walk"], scores),
        Prediction("c.mp4", ["sit"], scores, unfamiliar=True),
        Prediction("d.mp4", [], {}, error="corrupt"),
    ]
    path = write_label_file(format_csv(format_probability_rows(predictions, list(scores))))
    clips = read_manifest(path, check_files=False).clips
    assert [(*clip.labels, clip.interval, clip.source) for clip in clips] == [
        ("sit", (1, 2.5), "accepted"),
        ("walk", None, "manual"),
        ("unwatched", None, "accepted"),
        ("unwatched", None, "accepted"),
    ]


def test_timeline_totals_are_not_labels(write_label_file):
    timeline = Timeline("a.mp4", ["groom"], [Interval(0, 2, "groom", 0.9)])
    with pytest.raises(VidriftError, match="totals of a timeline"):
        read_manifest(write_label_file(format_csv(make_total_rows([timeline]))), check_files=False)
