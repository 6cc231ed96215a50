import pytest

from vidrift.datasets import match_clips
from vidrift.errors import VidriftError
from vidrift.labels import read_manifest

KNOWN_PATHS = ["/deleted/set/cat/1.mp4", "/deleted/set/dog/1.mp4", "/deleted/set/dog/12.mp4"]


@pytest.fixture
def match_names(write_label_file):
    def match_paths(*names, known=KNOWN_PATHS):
        table = write_label_file("path,label\n" + "".join(f"{name},x\n" for name in names))
        labels = read_manifest(table, check_files=False)
        return [clip.path for clip in match_clips(labels, known).clips]

    return match_paths


@pytest.mark.parametrize(
    "name", ["/deleted/set/dog/12.mp4", "12.mp4", "12", "../dog/12.mp4", "C:\\moved\\dog\\12.mp4"]
)
def test_a_row_matches_by_its_path_or_a_unique_suffix(match_names, name):
    assert match_names(name) == ["/deleted/set/dog/12.mp4"]


def test_the_resolved_path_has_priority_over_suffixes(match_names, create_files):
    root = create_files("real/1.mp4")
    (root / "link").symlink_to("real")
    known = [str(root / "real/1.mp4"), "/other/link/1.mp4"]
    assert match_names("link/1.mp4", known=known) == known[:1]


def test_unmatched_and_ambiguous_rows_are_reported_together(match_names):
    with pytest.raises(VidriftError) as error:
        match_names("1.mp4", "2.mp4", "cat/12.mp4", "dog/12.avi", "cat/1.mp4")
    assert "ambiguous names: 1, not in the cache: 3" in str(error.value)


def test_two_names_that_match_one_path_are_rejected(match_names):
    with pytest.raises(VidriftError, match="both match"):
        match_names("cat/1.mp4", "dog/1.mp4", known=["/flat/1.mp4"])


def test_matching_changes_only_the_path(write_label_file):
    table = write_label_file("path,label,start,end,crop\n12.mp4,x,1,2,0 0 9 9\n12.mp4,y,3,4,\n")
    labels = read_manifest(table, check_files=False, crop=(1, 1, 2, 2))
    assert match_clips(labels, KNOWN_PATHS).clips == [
        c._replace(path=KNOWN_PATHS[2]) for c in labels.clips
    ]


def test_published_formats_match_by_stem(write_label_file):
    labels = read_manifest(
        write_label_file("video_test_0000004 0.2 1.1", "Diving.txt"), check_files=False
    )
    known = ["/v/test/video_test_0000004.webm", "/v/val/other.webm"]
    assert match_clips(labels, known).clips[0].path == known[0]
