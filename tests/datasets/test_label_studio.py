import json

import pytest

from vidrift.errors import VidriftError
from vidrift.files import format_csv

EVENTS = [("day1.mp4@1-3", "groom"), ("day1.mp4@5-7", "rear"), ("day2.mp4@2-4", "groom")]


def make_range(label, start, end):
    return {"ranges": [{"start": start, "end": end}], "timelinelabels": [label]}


def make_annotation(values, control="label", annotator=1):
    return {
        "completed_by": annotator,
        "result": [{"from_name": control, "value": v} for v in values],
    }


def format_tasks(*annotations, **data):
    return json.dumps([{"data": {"video": "day1.mp4"} | data, "annotations": list(annotations)}])


VALUES = {
    "/data/upload/3/0a1b2c3d-day1.mp4": [make_range("groom", 31, 90), make_range("rear", 151, 210)],
    "/data/local-files/?d=study/day2.mp4": [make_range("groom", 61, 120)],
}
FLAT_TASKS = [
    {"annotation_id": n, "annotator": 1, "id": n, "label": values, "video": video}
    for n, (video, values) in enumerate(VALUES.items(), 1)
]
EXPORTS = {
    "full.json": json.dumps(
        [{"data": {"video": k}, "annotations": [make_annotation(v)]} for k, v in VALUES.items()]
        + [{"data": {"video": "unlabelled.mp4"}, "annotations": []}]
    ),
    "min.json": json.dumps(FLAT_TASKS, indent=2),
    "export.csv": format_csv(
        [FLAT_TASKS[0], *((t | {"label": json.dumps(t["label"])}).values() for t in FLAT_TASKS)]
    ),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_timeline_ranges_count_frames_from_one_and_include_the_last(read_events, name):
    assert read_events(EXPORTS[name], name) == EVENTS


def test_a_recorded_or_given_frame_rate_replaces_the_timestamps(read_events):
    annotation = make_annotation([make_range("groom", 25, 72)])
    assert read_events(format_tasks(annotation, fps=24), "a.json") == EVENTS[:1]
    assert read_events(format_tasks(annotation), "a.json", columns={"fps": 24}) == EVENTS[:1]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"choices": ["groom"]}, ("day1.mp4", "groom")),
        ({"start": 1, "end": 3.0, "labels": ["groom"]}, EVENTS[0]),
        (
            {"labels": ["groom"], "sequence": [{"frame": 31, "enabled": True}, {"frame": 90}]},
            EVENTS[0],
        ),
    ],
)
def test_choices_regions_and_tracks_are_read(read_events, value, expected):
    assert read_events(format_tasks(make_annotation([value])), "a.json") == [expected]


def test_a_single_choice_in_a_flat_task_is_a_label_column(read_events):
    text = json.dumps([{"video": "day1.mp4", "annotation_id": 1, "choice": "groom"}])
    assert read_events(text, "a.json") == [("day1.mp4", "groom")]


def test_conflicting_annotators_require_a_selection(read_events):
    values = VALUES["/data/upload/3/0a1b2c3d-day1.mp4"]
    text = format_tasks(make_annotation(values[:1]), make_annotation(values[1:], annotator=2))
    with pytest.raises(VidriftError, match='2 raters: "1", "2"'):
        read_events(text, "a.json")
    assert read_events(text, "a.json", columns={"annotator": 2}) == EVENTS[1:2]


def test_several_controls_require_a_selection(read_events):
    annotation = make_annotation([make_range("groom", 31, 90)])
    annotation["result"] += make_annotation([{"choices": ["blurred"]}], "quality")["result"]
    with pytest.raises(VidriftError, match="several controls with labels: label, quality"):
        read_events(format_tasks(annotation), "a.json")
    assert read_events(format_tasks(annotation), "a.json", columns=["ignore=quality"]) == EVENTS[:1]


def test_task_data_that_could_be_a_group_is_rejected(read_events):
    text = format_tasks(make_annotation([{"choices": ["groom"]}]), cage="c1")
    with pytest.raises(VidriftError, match="'group': 'cage'"):
        read_events(text, "a.json")


def test_a_csv_export_of_choices_finds_uploaded_videos(read_events):
    text = "annotation_id,annotator,choice,video\n1,1,groom,/data/upload/3/0a1b2c3d-day1.mp4\n"
    assert read_events(text) == [("day1.mp4", "groom")]


def test_an_unrecorded_frame_rate_is_reported_with_the_default(read_events, caplog):
    text = format_tasks(make_annotation([make_range("groom", 25, 72)]))
    read_events(text, "a.json", columns={"fps": 24})
    assert "frames per second" not in caplog.text
    read_events(text, "a.json")
    assert "counted 24 frames per second" in caplog.text


def test_a_rate_below_one_is_the_duration_of_a_frame(read_events):
    text = format_tasks(make_annotation([make_range("groom", 26, 75)]), fps=0.04)
    assert read_events(text, "a.json") == EVENTS[:1]


def make_track(first, last):
    keyframes = [{"frame": n, "enabled": n == first, "time": n / 24} for n in (first, last)]
    return {"labels": ["groom"], "framesCount": 240, "duration": 0, "sequence": keyframes}


def test_keyframe_times_give_the_frame_rate(read_events):
    assert read_events(format_tasks(make_annotation([make_track(25, 72)])), "a.json") == EVENTS[:1]


def test_a_box_that_is_repeated_as_a_timeline_result_is_not_an_event(read_events):
    box = {"timelinelabels": ["groom"], "sequence": [{"frame": 150, "enabled": True}]}
    text = format_tasks(make_annotation([make_range("groom", 31, 90), box]))
    assert read_events(text, "a.json") == EVENTS[:1]


def test_simultaneous_tracks_of_one_label_are_individuals(read_events):
    text = format_tasks(make_annotation([make_track(25, 72), make_track(25, 72)]))
    assert read_events(text, "a.json") == [
        (f"day1.mp4@1-3@individual=track {number}", "groom") for number in (1, 2)
    ]


def test_tasks_of_one_video_may_have_different_individuals(read_events):
    annotations = [make_annotation([make_range("groom", 31, 90)])]
    tasks = [{"data": {"video": "day1.mp4", "animal": n}, "annotations": annotations} for n in "mf"]
    assert read_events(json.dumps(tasks), "a.json") == [
        (f"day1.mp4@1-3@individual={name}", "groom") for name in "mf"
    ]


def test_annotators_with_equal_results_need_no_selection(read_events):
    values = [make_range("groom", 31, 90)]
    text = format_tasks(make_annotation(values), make_annotation(values, annotator=2))
    assert read_events(text, "a.json") == EVENTS[:1]
    assert read_events(text, "a.json", columns={"rater": 2}) == EVENTS[:1]
