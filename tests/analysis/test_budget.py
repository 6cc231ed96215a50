"""Time budgets, against values that were computed by hand."""

import csv
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vidrift
from tests.analysis.helpers import find_difference, write_labels, write_table, write_timeline
from tests.inference.helpers import run_command
from vidrift import VidriftError
from vidrift.segmentation import spans
from vidrift.video import write_video

MEASURES = ("seconds", "fraction", "bouts", "mean_bout_seconds", "latency")
GROOMING = [(5, 10, "groom"), (18, 26, "groom"), (30, 32, "groom")]
span_lists = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), max_size=6)


def select(result, *keys, label="groom"):
    return [tuple(row[key] for key in keys) for row in result.budget if row["label"] == label]


def make_mask(pairs):
    return np.array([any(low <= step < high for low, high in pairs) for step in range(30)])


@given(span_lists, span_lists)
def test_span_operations_equal_those_of_masks(first, second):
    a, b = spans.merge_spans(first), spans.merge_spans(second)
    for actual, expected in [
        (a, make_mask(first)),
        (spans.intersect_spans(a, b), make_mask(first) & make_mask(second)),
        (spans.subtract_spans(a, b), make_mask(first) & ~make_mask(second)),
    ]:
        assert (make_mask(actual) == expected).all()
        assert (np.diff(actual.ravel()) > 0).all()
    assert spans.measure_overlaps(a, b).sum() == (make_mask(first) & make_mask(second)).sum()


def test_a_bout_counts_in_the_bin_where_it_starts_and_its_seconds_in_each(tmp_path):
    events = write_timeline(tmp_path / "events.csv", {"a.mp4": GROOMING}, duration=50)
    assert select(vidrift.analyze(events), *MEASURES) == [(15, 0.3, 3, 5, 5)]
    assert select(vidrift.analyze(events, bin=20), "bin_start", "bin_end", *MEASURES) == [
        (0, 20, 7, 0.35, 2, 6.5, 5),
        (20, 40, 8, 0.4, 1, 2, 10),
        (40, 50, 0, 0, 0, None, None),
    ]


def test_unscored_time_is_empty_and_outside_the_fraction(tmp_path):
    rows = [(0, 5, "groom"), (10, 40, "unfamiliar")]
    result = vidrift.analyze(write_timeline(tmp_path / "events.csv", {"a.mp4": rows}), bin=20)
    assert result.classes == ["groom"]
    assert select(result, "scored_seconds", "seconds", "fraction", "bouts") == [
        (10, 5, 0.5, 1),
        (0, None, None, None),
        (20, 0, 0, 0),
    ]


def test_an_unfamiliar_cohort_is_no_treatment_effect(tmp_path):
    half, none = [(0, 6, "groom"), (30, 60, "unfamiliar")], [(0, 60, "unfamiliar")]
    full = [(0, 6, "groom"), (30, 36, "groom")]
    events = {"a": full, "b": full, "c": half, "d": half, "e": none}
    design = write_table(
        tmp_path / "design.csv", "path,condition", zip(events, "xxyyy", strict=True)
    )
    result = vidrift.analyze(write_timeline(tmp_path / "events.csv", events), design)
    for measure in ("seconds", "fraction", "bouts"):
        row = find_difference(result, measure=measure)
        assert (row.estimate, row.individual_counts) == (0, (2, 2))
    assert "scaled up" in str(result.notes) and "not compared: e" in str(result.notes)


@pytest.mark.parametrize(
    "starts",
    [("", ""), (0, 60), ("14:00:00", "14:01:00"), ("2026-03-01 23:59:30", "2026-03-02 00:00:30")],
)
def test_split_files_have_one_clock_and_a_bout_across_the_cut_counts_once(tmp_path, starts):
    parts = {"v/a1.mp4": [(55, 60, "groom")], "v/a2.mp4": [(0, 3, "groom"), (20, 22, "rear")]}
    events = write_timeline(tmp_path / "events.csv", parts)
    rows = [("a1.mp4", "m1", starts[0], "f"), ("a2.mp4", "m1", starts[1], "f")]
    rows = rows[::-1] if starts[0] != "" else rows
    result = vidrift.analyze(
        events, write_table(tmp_path / "d.csv", "path,individual,start,sex", rows)
    )
    assert select(result, "individual", "sex", "scored_seconds") == [("m1", "f", 120)]
    assert select(result, "seconds", "bouts", "latency") == [(8, 1, 55)]
    assert select(result, "latency", label="rear") == [(80,)]


@pytest.mark.parametrize(
    ("start", "expected"), [(60.4, (120.4, 8.4, 1)), (59.6, (119.6, 7.6, 1)), (70, (120, 8, 2))]
)
def test_only_a_gap_under_one_second_is_a_cut(tmp_path, start, expected):
    events = write_timeline(tmp_path / "e.csv", {"a": [(55, 60, "groom")], "b": [(0, 3, "groom")]})
    design = write_table(
        tmp_path / "d.csv", "path,individual,start", [("a", 1, 0), ("b", 1, start)]
    )
    assert select(vidrift.analyze(events, design), "scored_seconds", "seconds", "bouts") == [
        expected
    ]


def test_a_negative_start_drops_the_time_before_the_trial(tmp_path):
    events = write_timeline(tmp_path / "events.csv", {"a": GROOMING})
    result = vidrift.analyze(events, write_table(tmp_path / "d.csv", "path,start", [("a", -12)]))
    assert select(result, "scored_seconds", "seconds", "latency") == [(48, 10, 6)]


def test_sessions_that_differ_in_another_column_have_their_own_rows(tmp_path):
    events = write_timeline(tmp_path / "e.csv", {"a": [(55, 60, "groom")], "b": [(0, 3, "groom")]})
    rows = [("a", "m1", 1, "x"), ("b", "m1", 2, "y")]
    result = vidrift.analyze(events, write_table(tmp_path / "d.csv", "path,animal,day,label", rows))
    assert select(result, "individual", "day", "design_label", "seconds") == [
        ("m1", "1", "x", 5),
        ("m1", "2", "y", 3),
    ]


def test_each_arena_and_each_individual_of_a_video_has_a_row(tmp_path):
    arenas = {"a.mp4#0,0,8,8": [(0, 1, "groom")], "a.mp4#8,0,8,8": [(0, 2, "groom")]}
    rows = [("a.mp4", "8,0,8,8", "right"), ("a.mp4", "0,0,8,8", "left")]
    design = write_table(tmp_path / "design.csv", "path,crop,individual", rows)
    result = vidrift.analyze(write_timeline(tmp_path / "events.csv", arenas), design)
    assert select(result, "individual", "seconds") == [("right", 2), ("left", 1)]
    rows = [("a.mp4", "groom", 0, 4, "m1"), ("a.mp4", "groom", 2, 9, "m2")]
    labels = write_table(tmp_path / "labels.csv", "path,label,start,end,individual", rows)
    assert select(vidrift.analyze(labels), "individual", "seconds") == [("m1", 4), ("m2", 7)]


def test_human_labels_replace_predictions_where_they_exist(tmp_path):
    events = write_timeline(tmp_path / "events.csv", {"a.mp4": GROOMING})
    true = {"a.mp4": [(12, 20, "Groom")]}
    labels = write_labels(tmp_path / "labels.csv", true, {"a.mp4": [(0, 20)]}, "manual")
    result = vidrift.analyze(events, labels=labels)
    keys = ("human_scored_seconds", "model_scored_seconds", "seconds", "bouts", "latency")
    assert select(result, *keys) == [(20, 40, 16, 2, 12)]


def test_a_long_time_after_the_last_label_keeps_its_predictions(tmp_path):
    events = write_timeline(tmp_path / "events.csv", {"a.mp4": GROOMING})
    labels = write_table(tmp_path / "l.csv", "path,label,start,end", [("a.mp4", "groom", 4, 12)])
    result = vidrift.analyze(events, labels=labels)
    assert select(result, "human_scored_seconds", "seconds") == [(12, 18)]
    assert "no row for a.mp4 from 12 to 60 s" in result.notes[0]
    for choice, expected in {"background": (60, 8), "unwatched": (8, 18)}.items():
        result = vidrift.analyze(events, labels=labels, unmarked_ends=choice)
        assert select(result, "human_scored_seconds", "seconds") == [expected]


def test_a_label_file_lasts_as_long_as_its_video(tmp_path):
    labels = write_table(tmp_path / "l.csv", "path,label,start,end", [("a.mp4", "groom", 1, 2)])
    assert "length of these recordings is not known" in str(vidrift.analyze(labels).notes)
    write_video(tmp_path / "a.mp4", np.zeros((40, 16, 16, 3), np.uint8), fps=10)
    assert select(vidrift.analyze(labels), "fraction", "human_scored_seconds") == [(0.25, 4)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mouse,condition\nm1,x", 'no "path" column'),
        ("path,condition\n", "has no rows"),
        ("path,condition\nday1.mp4,x\nday2.mp4,", "row 3: the condition is missing"),
        ("path,condition\nday1.mp4,x\ndya2.mp4,y", 'row 3: .* no recording "dya2.mp4". Did you'),
        ("path,condition\nday1.mp4,x\nday1,y", "row 3: row 2 also refers"),
        ("path,crop\nday1.mp4,0,0,8,8", "row 2: more cells"),
        ("path,start\nday1.mp4,01/02/2026 10:00", "row 2: .* is not a time"),
        ("path,individual,start\nday1,m,0\nday2,m,30", "row 3: the file starts 30.0 s before"),
    ],
)
def test_an_invalid_design_names_the_row_and_writes_nothing(tmp_path, text, message):
    events = write_timeline(tmp_path / "events.csv", {"day1.mp4": GROOMING, "day2.mp4": []})
    (tmp_path / "design.csv").write_text(text)
    with pytest.raises(VidriftError, match=message):
        vidrift.analyze(events, tmp_path / "design.csv", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_bin_that_gives_too_many_rows_is_refused(tmp_path):
    events = write_timeline(tmp_path / "events.csv", {"a": GROOMING}, duration=86_400)
    with pytest.raises(VidriftError, match="8,640,000 rows"):
        vidrift.analyze(events, bin=0.01)


def test_the_command_writes_tables_and_a_page_in_which_names_stay_text(tmp_path):
    label, name = "<b>$x$</b>", "=1+<script>"
    true = {video: [(0, n + 1, label)] for n, video in enumerate("abcd")}
    events = write_timeline(tmp_path / "events.csv", true)
    labels = write_labels(tmp_path / "labels.csv", true, {key: [(0, 6)] for key in true}, "audit")
    design = write_table(
        tmp_path / "d.csv", "path,condition", zip(true, ["x", "x", name, name], strict=True)
    )
    options = ["--design", design, "--labels", labels, "--out", tmp_path / "out", "--json"]
    document = json.loads(run_command("analyze", events, *options).stdout)
    assert document["differences"][0]["estimate"] == pytest.approx(2)
    budget = list(csv.DictReader((tmp_path / "out/time_budget.csv").read_text().splitlines()))
    assert [(row["condition"], row["seconds"]) for row in budget[1:3]] == [
        ("x", "2.0"),
        (f"'{name}", "3.0"),
    ]
    page = (tmp_path / "out/analysis.html").read_text()
    assert page.count("<svg") == len(list(tmp_path.glob("out/*.svg"))) == 3
    assert "<script" not in page and "<b>" not in page and "&lt;b&gt;$x$" in page
    assert "prediction-powered inference" in page
