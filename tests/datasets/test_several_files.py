import pytest

from vidrift.errors import VidriftError
from vidrift.labels import read_manifest


def test_each_table_is_relative_to_its_directory(create_files, write_label_file):
    create_files("p1/a.mp4", "p2/a.mp4")
    first = write_label_file("path,label\na.mp4,x\n", "p1/labels.csv")
    second = write_label_file("file;kind\na.mp4;y\n", "p2/labels.csv")
    manifest = read_manifest([first, second], columns={"label": "kind"})
    assert [(c.id, *c.labels) for c in manifest.clips] == [("p1/a.mp4", "x"), ("p2/a.mp4", "y")]
    assert not manifest.origin.has_changed()
    second.write_text("path,label\na.mp4,z\n")
    assert manifest.origin.has_changed()


def test_file_names_give_the_splits(write_label_file):
    paths = [write_label_file(f"path,label\n{n}.mp4,x\n", f"{n}.csv") for n in ("train", "test")]
    assert [c.split for c in read_manifest(paths, check_files=False).clips] == ["train", "test"]
    assert read_manifest(paths[0], check_files=False).clips[0].split is None
    extra = write_label_file("path,label\nb.mp4,x\n", "extra.csv")
    with pytest.raises(VidriftError, match=r"extra\.csv: it has no splits"):
        read_manifest([*paths, extra], check_files=False)


def test_formats_can_be_mixed(create_files, write_label_file):
    create_files("a.mp4", "b.mp4")
    table = write_label_file("path,label,start,end\na.mp4,x,1,2\n")
    manifest = read_manifest([table, write_label_file("t\t\t1.5\t3.0\ty\n", "b.txt")])
    assert [clip.id for clip in manifest.clips] == ["a.mp4@1-2", "b.mp4@1.5-3"]


def test_tables_of_two_halves_leave_no_time_unwatched(write_label_file):
    header = "path,label,start,end\n"
    first = write_label_file(header + "a.mp4,groom,1,3\na.mp4,unwatched,10,\n", "1.csv")
    second = write_label_file(header + "a.mp4,unwatched,0,10\na.mp4,rear,11,13\n", "2.csv")
    assert read_manifest([first, second], check_files=False).classes == ["groom", "rear"]


def test_a_table_of_exclusions_keeps_its_unwatched_time(write_label_file):
    header = "path,label,start,end\n"
    first = write_label_file(header + "a.mp4,groom,1,3\na.mp4,unwatched,10,\n", "1.csv")
    second = write_label_file(header + "a.mp4,unwatched,0,4\n", "2.csv")
    assert len(read_manifest([first, second], check_files=False)) == 3
