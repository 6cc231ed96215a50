import pytest

from vidrift.errors import VidriftError
from vidrift.labels import read_manifest

HEADER = "path,label,start,end\n"


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a.mp4,groom,1,\na.mp4,rear,5,7\n", "row 2: the end is empty.*at 5 s in row 3"),
        ("a.mp4,rear,5,7\na.mp4,groom,1,\n", "row 3: the end is empty.*at 5 s in row 2"),
        ("a.mp4,groom,1,\na.mp4,rear,5,\n", "row 2: the end is empty"),
        ("a.mp4,unwatched,1,\na.mp4,rear,5,7\n", "row 2: the end is empty"),
        ("a.mp4,groom,1,3\na.mp4,rear,,7\n", "row 3: the start is empty"),
    ],
)
def test_an_empty_time_that_would_cover_other_events_is_rejected(write_label_file, rows, cause):
    with pytest.raises(VidriftError, match=cause):
        read_manifest(write_label_file(HEADER + rows), check_files=False)


def test_the_first_and_last_events_may_be_open(write_label_file):
    path = write_label_file(HEADER + "a.mp4,groom,,3\na.mp4,rear,5,\nb.mp4,rear,8,9\n")
    clips = read_manifest(path, check_files=False).clips
    assert [clip.id for clip in clips] == ["a.mp4@0-3", "a.mp4@5-end", "b.mp4@8-9"]


@pytest.mark.parametrize("heading", ["group", "subject", "individual"])
def test_a_name_on_only_the_first_of_its_rows_is_rejected(write_label_file, heading):
    path = write_label_file(f"path,label,{heading}\na.mp4,x,m1\nb.mp4,y,\nc.mp4,x,m2\nd.mp4,y,\n")
    with pytest.raises(VidriftError, match=f'row 3: .* column "{heading}" is empty, in 2 of 4'):
        read_manifest(path, check_files=False)
    assert not read_manifest(path, check_files=False, columns={"ignore": heading}).has_groups


@pytest.mark.parametrize(
    "text",
    [
        "path,label,group\na.mp4,x,m1\nb.mp4,,\nc.mp4,unwatched,\n",
        "path,label,start,end,group,split,source\na.mp4,x,,,m1,,manual\nb.mp4,y,,,,,manual\n",
    ],
    ids=["unlabelled rows", "written by annotate"],
)
def test_an_unambiguous_empty_group_is_accepted(write_label_file, text):
    clips = read_manifest(write_label_file(text), check_files=False).clips
    assert [clip.group for clip in clips[:2]] == ["m1", None]
