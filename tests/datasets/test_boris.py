import gzip
import json

import pytest

from vidrift.errors import VidriftError
from vidrift.labels import read_manifest

AGGREGATED_7 = "Observation id,Media file,Subject,Behavior,Behavior type,Start (s),Stop (s)\n"
TABULAR_7 = "Time,Media file path,Subject,Behavior,Status\n"
PREFIX_8 = "Observation id,Source,Time offset (s),Media duration (s),Subject,Behavior,"
AGGREGATED_8 = PREFIX_8 + "Behavior type,Start (s),Stop (s),Media file name\n"
TABULAR_8 = PREFIX_8 + "Behavior type,Time,Media file name\n"
SOURCE_8 = "o,player #1:C:/lab/a.mp4,10.0,60.000"
EXPORTS = {
    "aggregated 7": AGGREGATED_7 + "o,a.mp4,m,groom,STATE,1.500,3.000\no,a.mp4,m,bite,POINT,2,2\n",
    "tabular 7": "Observation id,o\n,\nPlayer #1,a.mp4\nTime offset (s),-1.0\n"
    + f"{TABULAR_7}0.500,a.mp4,m,groom,START\n1,a.mp4,m,bite,POINT\n2.000,a.mp4,m,groom,STOP\n",
    "aggregated 8": f"{AGGREGATED_8}{SOURCE_8},m,groom,STATE,11.5,13,C:/lab/a.mp4\n"
    + f"{SOURCE_8},m,bite,POINT,12,12,C:/lab/a.mp4\n",
    "tabular 8": f"{TABULAR_8}{SOURCE_8},m,groom,START,11.5,a.mp4\n"
    + f"{SOURCE_8},m,bite,POINT,12,a.mp4\n"
    + f"{SOURCE_8},m,groom,STOP,13,a.mp4\n",
}


def read_events(path):
    return [(clip.id, *clip.labels) for clip in read_manifest(path).clips]


@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize("export", EXPORTS)
def test_state_events_become_intervals_in_media_time(
    create_files, write_label_file, export, delimiter, caplog
):
    create_files("a.mp4")
    assert read_events(write_label_file(EXPORTS[export].replace(",", delimiter))) == [
        ("a.mp4@1.5-3", "groom")
    ]
    assert "1 point events (bite)" in caplog.text


def test_start_and_stop_are_paired_per_subject(create_files, write_label_file):
    create_files("a.mp4")
    rows = [(1, "m", "START"), (2, "f", "START"), (3, "m", "STOP"), (4, "f", "STOP")]
    content = TABULAR_7 + "".join(
        f"{time},a.mp4,{subject},run,{kind}\n" for time, subject, kind in rows
    )
    assert read_events(write_label_file(content)) == [
        ("a.mp4@1-3@individual=m", "run"),
        ("a.mp4@2-4@individual=f", "run"),
    ]


def test_an_event_across_two_playlist_files_is_split(create_files, write_label_file):
    create_files("a.mp4", "b.mp4")
    row = "o,player #1:a.mp4;b.mp4|player #2:c.mp4,0,60.000;30.000|90.000,m,run,STATE,55,70,a.mp4\n"
    assert read_events(write_label_file(AGGREGATED_8 + row)) == [
        ("a.mp4@55-60", "run"),
        ("b.mp4@0-10", "run"),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TABULAR_7 + "1,a.mp4,m,run,START\n", "row 2: .* has no STOP"),
        (TABULAR_7 + "1,a.mp4,m,run,STOP\n", "row 2: .* has no START"),
        (AGGREGATED_7 + "o,a.mp4,m,x,STATE,1,2\no,b.mp4,m,x,STATE,70,80\n", "several media files"),
        (AGGREGATED_8 + "o,NA,0,NA,m,x,STATE,1,2,NA\n", "no media file"),
    ],
    ids=lambda value: value[:20],
)
def test_an_export_with_ambiguous_times_is_rejected(write_label_file, content, cause):
    with pytest.raises(VidriftError, match=cause):
        read_manifest(write_label_file(content), check_files=False)


def format_project(events, **fields):
    ethogram = [("run", "State event"), ("bite", "Point event")]
    observation = {
        "type": "MEDIA",
        "file": {"1": ["a.mp4", "b.mp4"], "2": ["side.mp4"], "3": []},
        "time offset": 10.0,
        "media_info": {"length": {"a.mp4": 60.0, "b.mp4": 30.0}},
        "independent_variables": {"Animal": "m7"},
        "events": [[time, subject, code, "", "", 0] for time, subject, code in events],
    }
    live = {"type": "LIVE", "file": [], "events": [[1, "", "run", "", ""]]}
    return json.dumps(
        {
            "behaviors_conf": {str(n): {"code": c, "type": t} for n, (c, t) in enumerate(ethogram)},
            "observations": {"o": observation | fields, "field": live},
            "project_description": "x" * 200_000,  # BORIS writes a project as one line
        }
    )


EVENTS = [
    (11, "m", "run"),
    (12, "f", "run"),
    (12.5, "m", "bite"),
    (13, "m", "run"),
    (75, "f", "run"),
]


def test_a_project_yields_intervals_in_each_file_of_its_playlist(create_files, write_label_file):
    create_files("a.mp4", "b.mp4")
    path = write_label_file(format_project(EVENTS), "study.boris")
    assert read_events(path) == [
        ("a.mp4@1-3@individual=m", "run"),
        ("a.mp4@2-60@individual=f", "run"),
        ("b.mp4@0-5", "run"),
    ]
    for heading, expected in [("Subject", ["m", "f", "f"]), ("animal", ["m7"] * 3)]:
        assert [c.group for c in read_manifest(path, columns={"group": heading}).clips] == expected


def test_a_media_creation_date_is_subtracted(create_files, write_label_file):
    create_files("a.mp4")
    fields = {"file": {"1": ["a.mp4"]}, "media_creation_date_as_offset": True}
    fields["media_info"] = {"media_creation_time": {"a.mp4": 1_700_000_000}}
    text = format_project([(1_700_000_011.5, "", "run"), (1_700_000_013, "", "run")], **fields)
    assert read_events(write_label_file(text, "study.boris")) == [("a.mp4@1.5-3", "run")]


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        (EVENTS[:1], 'observation "o", row 1: "run" has no STOP'),
        ([(11, "", "fly")], "not in the ethogram"),
        ([("soon", "", "run")], "time must be a number"),
    ],
)
def test_an_invalid_project_is_rejected(write_label_file, events, cause):
    with pytest.raises(VidriftError, match=cause):
        read_manifest(write_label_file(format_project(events), "study.boris"), check_files=False)


def test_an_unrecorded_offset_is_found_from_frame_indices_or_the_project(
    create_files, write_label_file
):
    create_files("a.mp4")
    header = (
        "Observation id,Source,Media duration (s),FPS,Behavior,Behavior type,Start (s),Stop (s)"
    )
    row = "o,player #1:a.mp4,60,25.000,run,STATE,12,13"
    path = write_label_file(f"{header},Image index start\n{row},300\n")
    assert read_events(path) == [("a.mp4@12-13", "run")]
    path = write_label_file(f"{header},Image index start\n{row},50\n")
    with pytest.raises(VidriftError, match="does not record the time offset"):
        read_events(path)
    write_label_file(format_project(EVENTS), "study.boris")
    assert read_events(path) == [("a.mp4@2-3", "run")]


def test_time_outside_the_observation_interval_is_unwatched(create_files, write_label_file):
    create_files("a.mp4")
    fields = {"file": {"1": ["a.mp4"]}, "observation time interval": [1, 20]}
    text = format_project([(12, "", "run"), (13, "", "run")], **fields)
    assert read_events(write_label_file(text, "study.boris")) == [
        ("a.mp4@2-3", "run"),
        ("a.mp4@0-1", "unwatched"),
        ("a.mp4@20-end", "unwatched"),
    ]


def format_observations(**observations):
    """Each value is (events as (subject, start, stop), the observation's other fields)."""
    project = json.loads(format_project([]))
    project["observations"] = {
        name: {
            "type": "MEDIA",
            "file": {"1": ["day1.mp4"]},
            "events": [[t, subject, "run", "", ""] for subject, *times in events for t in times],
            **fields,
        }
        for name, (events, fields) in observations.items()
    }
    return json.dumps(project)


@pytest.fixture
def read_observations(write_label_file, video_directory):
    def read_clips(columns=None, **observations):
        path = write_label_file(format_observations(**observations), "study.boris")
        return read_manifest(path, videos=video_directory, columns=columns).clips

    return read_clips


def test_equal_events_of_two_subjects_are_kept(read_observations):
    clips = read_observations(one=([("m", 1, 3), ("f", 1, 3)], {}), two=([("pup", 2, 4)], {}))
    assert [(clip.individual, clip.rater) for clip in clips] == [
        (n, None) for n in ("m", "f", "pup")
    ]


def test_observations_of_the_same_time_are_raters(read_observations):
    observations = {"day1 ann": ([("", 1, 3)], {}), "day1 bob": ([("", 1.2, 3.1)], {})}
    with pytest.raises(VidriftError, match='2 raters: "day1 ann", "day1 bob"'):
        read_observations(**observations)
    (clip,) = read_observations({"rater": "*bob"}, **observations)
    assert (clip.interval, clip.rater) == ((1.2, 3.1), "day1 bob")


def test_an_observer_variable_names_the_rater(read_observations):
    observations = {
        name: ([("", start, start + 1)], {"independent_variables": {"Observer": name.title()}})
        for name, start in [("ann", 1), ("bob", 5)]
    }
    with pytest.raises(VidriftError, match='2 raters: "Ann", "Bob"'):
        read_observations(**observations)


def test_unlimited_observations_of_different_times_are_combined(read_observations, caplog):
    assert len(read_observations(one=([("", 1, 3)], {}), two=([("", 6, 7)], {}))) == 2
    assert '"one", "two" label different times' in caplog.text


@pytest.mark.parametrize(("start", "unwatched"), [(5, []), (6, [(5, 6)])])
def test_only_time_outside_all_observations_is_unwatched(read_observations, start, unwatched):
    clips = read_observations(
        first=([("", 1, 3)], {"observation time interval": [0, 5]}),
        second=([("", 7, 8)], {"observation time interval": [start, 10]}),
    )
    assert [clip.interval for clip in clips] == [(1, 3), (7, 8), *unwatched]


def test_a_compressed_project_is_read(tmp_path, video_directory):
    data = gzip.compress(format_observations(one=([("", 1, 3)], {})).encode())
    (path := tmp_path / "study.boris.gz").write_bytes(data)
    for source in (path, tmp_path):
        assert read_manifest(source, videos=video_directory).clips[0].id == "day1.mp4@1-3"
    path.write_bytes(data[:-20])
    with pytest.raises(VidriftError, match="corrupt gzip"):
        read_manifest(path)
