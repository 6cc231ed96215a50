import pytest

from vidrift.errors import VidriftError
from vidrift.labels import read_manifest


def format_document(body, first=0, last=299, task_count=1):
    fields = f"<start_frame>{first}</start_frame><stop_frame>{last}</stop_frame>"
    tasks = f"<task><name>t</name>{fields}<source>day1.mp4</source></task>" * task_count
    return f'<?xml version="1.0"?>\n<annotations><meta>{tasks}</meta>{body}</annotations>'


def format_track(label, frames):
    boxes = (
        f'<box frame="{n}" outside="{int(n == frames[-1])}">'
        f'<attribute name="action">{"sit" if n < 60 else "walk"}</attribute></box>'
        for n in frames
    )
    return f'<track label="{label}">{"".join(boxes)}</track>'


def test_a_track_is_an_interval_until_it_is_outside(read_events):
    text = format_document(format_track("mouse", range(30, 91)))
    assert read_events(text, "a.xml") == [("day1.mp4@1-3", "mouse")]
    assert read_events(text, "a.xml", columns={"label": "action"}) == [
        ("day1.mp4@1-2", "sit"),
        ("day1.mp4@2-3", "walk"),
    ]


def test_consecutive_tags_are_merged_and_frames_outside_the_task_are_unwatched(read_events):
    images = (f'<image name="frame_{n:06}"><tag label="rear"/></image>' for n in range(60, 90))
    assert read_events(format_document("".join(images), 30, 149), "a.xml") == [
        ("day1.mp4@0-1", "unwatched"),
        ("day1.mp4@2-3", "rear"),
        ("day1.mp4@5-end", "unwatched"),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (format_document("", task_count=2), "Export each task"),
        (format_document('<image name="cat.jpg"/>'), "not a video frame"),
        (format_document("")[:-5], "corrupt XML"),
        ("<html></html>", "JSON or XML, but not"),
    ],
    ids=["project", "images", "truncated", "other"],
)
def test_an_unsupported_document_is_rejected(read_events, text, cause):
    with pytest.raises(VidriftError, match=cause):
        read_events(text, "a.xml")


def test_the_jobs_of_one_video_leave_no_time_unwatched(write_label_file, video_directory):
    paths = [
        write_label_file(format_document(format_track("groom", range(30, 91)), 0, 149), "1.xml"),
        write_label_file(format_document(format_track("rear", range(180, 241)), 145), "2.xml"),
    ]
    clips = read_manifest(paths, videos=video_directory).clips
    assert [(*clip.labels, clip.interval) for clip in clips] == [
        ("groom", (1, 3)),
        ("rear", (6, 8)),
    ]


def test_a_skeleton_is_outside_if_its_points_are(read_events):
    skeletons = "".join(
        f'<skeleton frame="{n}"><points outside="1"/>'
        f'<points outside="{int(n % 90 == 0)}"/></skeleton>'
        for n in [*range(30, 91), *range(120, 181)]
    )
    text = format_document(f'<track label="climb">{skeletons}</track>')
    assert read_events(text, "a.xml") == [("day1.mp4@1-3", "climb"), ("day1.mp4@4-6", "climb")]


def test_simultaneous_tracks_of_one_label_are_individuals(read_events):
    text = format_document(
        format_track("rear", range(30, 91)) + format_track("rear", range(60, 121))
    )
    assert read_events(text, "a.xml") == [
        ("day1.mp4@1-3@individual=track 0", "rear"),
        ("day1.mp4@2-4@individual=track 1", "rear"),
    ]
