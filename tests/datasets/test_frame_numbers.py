"""Intervals in frame numbers, and files with a row per frame. The videos have 30 fps."""

import pytest
from PIL import Image

from vidrift.errors import VidriftError
from vidrift.labels import CacheContext, read_manifest
from vidrift.recipe import ReadOptions

EVENTS = [("day1.mp4@1-3", "groom"), ("day1.mp4@5-7", "rear")]
MARKS = [(int(30 <= n < 90), int(150 <= n < 210)) for n in range(300)]
NAMES = ["groom" if groom else "rear" if rear else "" for groom, rear in MARKS]


def format_rows(header, rows, delimiter=","):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in [header.split(","), *rows])


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("start_timestamp,stop_timestamp", "00:00:01.00,00:00:03.00", "00:00:05.00,00:00:07.00"),
        ("start_timestamp,stop_timestamp,start_frame,stop_frame", "1,3,0,9", "5,7,9,19"),
        ("start_frame,stop_frame", "30,90", "150.0,210.0"),
        ("First frame,Last frame", "30,89", "150,209"),
        ("start (frames),duration (frames)", "30,60", "150,60"),
    ],
)
def test_intervals_are_read_from_times_or_else_from_frames(read_events, header, first, second):
    text = f"video_id,label,{header}\nday1,groom,{first}\nday1,rear,{second}\n"
    assert read_events(text) == EVENTS


def test_frames_follow_a_variable_frame_rate(read_events):
    text = "path,label,start_frame,end_frame\nvariable.mkv,x,5,14\n"
    assert read_events(text) == [("variable.mkv@0.5-3", "x")]


def test_a_given_frame_rate_needs_no_video(write_label_file):
    path = write_label_file("path,label,a,b\nx.mp4,x,10,25\n")
    columns = {"start_frame": "a", "end_frame": "b"}
    with pytest.raises(VidriftError, match="require the video's timestamps"):
        read_manifest(path, check_files=False, columns=columns)
    manifest = read_manifest(path, check_files=False, columns=columns | {"fps": 10})
    assert manifest.clips[0].interval == (1, 2.5)


@pytest.mark.parametrize(
    ("interval", "cause"),
    [("30,900", "has 300 frames"), ("30,30", "last_frame"), ("1.5,30", "not a frame number")],
)
def test_invalid_frame_numbers_are_rejected(read_events, interval, cause):
    with pytest.raises(VidriftError, match=cause):
        read_events(f"path,label,start_frame,end_frame\nday1.mp4,x,{interval}\n")


DEEPETHOGRAM = [(n, int(not any(marks)), *marks) for n, marks in enumerate(MARKS)]
TABLES = {
    "day1_labels.csv": format_rows(",background,groom,rear", DEEPETHOGRAM),
    "day1.tsv": format_rows(
        "time,groom,rear", [(f"{s}.0", *MARKS[30 * s]) for s in range(10)], "\t"
    ),
    "day1_No focal subject.csv": format_rows(
        "time,groom,rear", [(s / 2, *MARKS[15 * s]) for s in range(20)]
    ),
    "day1.csv": format_rows("groom,rear", MARKS),
    "day1.txt": format_rows("Frame,Behavior", enumerate(NAMES, 1), ";"),
    "all.csv": format_rows(
        "video,frame,groom,rear", [("day1.mp4", n, *map(bool, m)) for n, m in enumerate(MARKS)]
    ),
}


@pytest.mark.parametrize("name", TABLES)
def test_runs_in_a_per_frame_table_become_intervals(read_events, name):
    assert read_events(TABLES[name], name) == EVENTS


def test_unlabelled_and_omitted_frames_are_unwatched(read_events):
    rows = [(n, *(MARKS[n] if n < 120 else (-1, -1))) for n in range(15, 150)]
    assert read_events(format_rows("frame,groom,rear", rows), "day1.csv") == [
        ("day1.mp4@0-0.5", "unwatched"),
        ("day1.mp4@1-3", "groom"),
        ("day1.mp4@4-5", "unwatched"),
        ("day1.mp4@5-end", "unwatched"),
    ]


def test_a_column_that_is_not_binary_must_be_excluded(read_events):
    text = format_rows("frame,groom,rear,speed", [(n, *m, n / 7) for n, m in enumerate(MARKS)])
    with pytest.raises(VidriftError, match='column "speed" contains'):
        read_events(text, "day1.csv")
    assert read_events(text, "day1.csv", columns={"ignore": "speed"}) == EVENTS
    assert read_events(text, "day1.csv", columns={"label": "rear"}) == EVENTS[1:]


def test_a_label_per_line_requires_a_line_per_frame_or_the_rate(read_events):
    lines = ["take\n"] * 90 + ["pour\n"] * 210
    expected = [("day1.mp4@0-3", "take"), ("day1.mp4@3-10", "pour")]
    assert read_events("".join(lines), "day1.txt") == expected
    with pytest.raises(VidriftError, match=r"labels 150 frames, but .* has 300"):
        read_events("".join(lines[::2]), "day1.txt")
    assert read_events("".join(lines[::2]), "day1.txt", columns={"fps": 15}) == expected


def test_a_ground_truth_directory_has_the_splits_of_its_bundles(write_label_file, video_directory):
    for name, first, second in [("day1", "train", "test"), ("day2", "test", "train")]:
        directory = write_label_file("take\n" * 300, f"groundTruth/{name}.txt").parent
        write_label_file(f"{name}.txt\n", f"splits/{first}.split1.bundle")
        write_label_file(f"{name}.txt\n", f"splits/{second}.split2.bundle")
    write_label_file("0 take\n1 pour\n", "mapping.txt")
    for source, split, expected in [(directory, None, "train"), (directory.parent, 2, "test")]:
        clips = read_manifest(source, videos=video_directory, split=split).clips
        assert (len(clips), clips[0].id, clips[0].split) == (2, "day1.mp4@0-10", expected)


def test_frames_of_an_image_directory_follow_the_given_frame_rate(write_label_file):
    path = write_label_file("path,label,start_frame,end_frame\nrun,x,1,3\n")
    (path.parent / "run").mkdir()
    for index in range(4):
        Image.new("RGB", (8, 8)).save(path.parent / f"run/{index}.png")
    context = CacheContext(reading=ReadOptions(frame_rate=2))
    assert read_manifest(path, cache_context=context).clips[0].interval == (0.5, 1.5)


def test_labels_replace_the_predictions_for_the_same_video(write_label_file, video_directory):
    write_label_file(TABLES["day1_labels.csv"], "d/day1_labels.csv")
    for video in ("day1", "day2"):
        text = format_rows(",background,dig", [(n, 0, 1) for n in range(300)])
        path = write_label_file(text, f"d/{video}_predictions.csv")
    clips = read_manifest(path.parent, videos=video_directory).clips
    assert [(*clip.labels, clip.source) for clip in clips] == [
        ("groom", None),
        ("rear", None),
        ("dig", "accepted"),
    ]


def test_a_row_index_in_a_table_with_paths_is_not_a_frame_number(read_events):
    rows = [(n, "day1.mp4", "abc"[n % 3], f"{n} 0 9 9") for n in range(12)]
    assert read_events(format_rows(",path,label,crop", rows))[0] == ("day1.mp4#0,0,9,9", "a")
