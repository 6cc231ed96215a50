import pytest

from vidrift.datasets import Clip
from vidrift.datasets.matching import get_relative_path
from vidrift.errors import VidriftError
from vidrift.labels import read_manifest

TWO_RATERS = """path,label,start,end,{}
a.mp4,groom,1,3,Ann
a.mp4,groom,2,5,Bob
b.mp4,rear,0,1,Bob
"""


@pytest.fixture
def read_clips(write_label_file):
    def read_text(text, **options):
        return read_manifest(write_label_file(text), check_files=False, **options).clips

    return read_text


@pytest.mark.parametrize("heading", ["individual", "animal", "Subject", "mouse_id"])
def test_equal_events_of_two_individuals_are_two_clips(read_clips, heading):
    clips = read_clips(f"path,label,start,end,{heading}\na.mp4,rear,1,3,m1\na.mp4,rear,1,3,m2\n")
    assert [clip.individual for clip in clips] == ["m1", "m2"]
    assert len({clip.id for clip in clips}) == 2
    assert list(map(get_relative_path, clips)) == ["a.mp4", "a.mp4"]
    assert [Clip.from_json(clip.to_json()) for clip in clips] == clips


def test_a_clip_without_individual_and_rater_stores_neither():
    assert Clip("a.mp4", "/a.mp4").to_json().keys().isdisjoint({"individual", "rater"})


@pytest.mark.parametrize("heading", ["individual", "animal", "subject"])
def test_the_individual_is_the_default_group(read_clips, heading):
    clips = read_clips(f"path,label,{heading}\na.mp4,x,m1\nb.mp4,y,m1\nc.mp4,x,m2\n")
    assert [clip.id for clip in clips] == ["a.mp4", "b.mp4", "c.mp4"]
    assert [clip.group for clip in clips] == ["m1", "m1", "m2"]


def test_recordings_with_a_common_individual_have_one_group(read_clips):
    rows = "a.mp4,x,m1\na.mp4,x,m2\nb.mp4,x,m2\nb.mp4,x,m3\nc.mp4,x,m4\n"
    clips = read_clips("path,label,individual\n" + rows)
    assert [clip.group for clip in clips] == ["m1+m2+m3"] * 4 + ["m4"]


def test_individuals_that_connect_all_recordings_give_no_groups(read_clips, caplog):
    rows = "a.mp4,x,resident\na.mp4,x,intruder\nb.mp4,x,resident\nb.mp4,x,intruder\n"
    assert {clip.group for clip in read_clips("path,label,individual\n" + rows)} == {None}
    assert "does not measure new individuals" in caplog.text


def test_a_group_column_has_priority_over_the_individual(read_clips):
    (clip,) = read_clips("path,label,subject,group\na.mp4,x,m1,cage1\n")
    assert (clip.individual, clip.group) == ("m1", "cage1")


@pytest.mark.parametrize("heading", ["rater", "Annotator", "coder", "scored_by"])
def test_several_raters_of_a_video_are_rejected_by_name(read_clips, heading):
    with pytest.raises(VidriftError, match=r'"a.mp4" has 2 raters: "Ann", "Bob"'):
        read_clips(TWO_RATERS.format(heading))


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["ann"], [("a.mp4@1-3", "Ann")]),
        (["Ann", "Bob"], [("a.mp4@1-3", "Ann"), ("b.mp4@0-1", "Bob")]),
        (["Bob", "Ann"], [("a.mp4@2-5", "Bob"), ("b.mp4@0-1", "Bob")]),
        (["*"], [("a.mp4@1-3", None), ("a.mp4@2-5", None), ("b.mp4@0-1", "Bob")]),
    ],
)
def test_each_video_has_the_first_of_the_selected_raters(read_clips, caplog, names, expected):
    clips = read_clips(TWO_RATERS.format("who"), columns={"rater": ["who", *names]})
    assert [(clip.id, clip.rater) for clip in clips] == expected
    assert ("only other raters labelled: b.mp4" in caplog.text) == (names == ["ann"])


@pytest.mark.parametrize(("first", "second"), [("ann.csv", "bob.csv"), ("ann/a.csv", "bob/a.csv")])
def test_tables_with_overlapping_events_are_raters(write_label_file, tmp_path, first, second):
    paths = [
        write_label_file("path,label,start,end\na.mp4,groom,1,3\n", first),
        write_label_file("path,label,start,end\na.mp4,groom,2,5\n", second),
    ]
    options = {"check_files": False, "videos": tmp_path}
    with pytest.raises(VidriftError, match='2 raters: "ann", "bob"'):
        read_manifest(paths, **options)
    (clip,) = read_manifest(paths, columns={"rater": "bob"}, **options).clips
    assert clip.interval == (2, 5)


def test_an_unused_column_that_separates_overlapping_events_is_rejected(read_clips):
    with pytest.raises(VidriftError, match='column "reviewer" distinguishes them'):
        read_clips(TWO_RATERS.format("reviewer"))
    assert len(read_clips(TWO_RATERS.format("reviewer"), columns={"ignore": "reviewer"})) == 3


def test_groups_with_overlapping_events_are_individuals(read_clips):
    clips = read_clips(TWO_RATERS.format("group"))
    assert [clip.individual for clip in clips] == ["Ann", "Bob", None]


def test_an_unknown_rater_is_rejected(read_clips):
    with pytest.raises(VidriftError, match=r'is not a rater.*"Ann", "Bob"'):
        read_clips(TWO_RATERS.format("rater"), columns={"rater": "Eve"})


def test_two_behaviours_may_have_the_same_interval(read_clips):
    rows = "".join(f"a.mp4,sit,{start},{start + 1}\n" for start in range(30))
    clips = read_clips(f"path,label,start,end\n{rows}a.mp4,read,0,1\n")
    assert clips[0].labels == ("read", "sit")
