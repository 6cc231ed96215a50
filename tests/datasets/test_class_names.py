import pytest

from vidrift.errors import VidriftError
from vidrift.files import format_csv
from vidrift.labels import read_manifest


@pytest.fixture
def read_label_cells(write_label_file):
    def read_table(cells, heading="label", extra_rows=()):
        rows = [(f"{number}.mp4", cell) for number, cell in enumerate(cells)]
        path = write_label_file(format_csv([("path", heading), *rows, *extra_rows]))
        return read_manifest(path, check_files=False)

    return read_table


@pytest.mark.parametrize("cell", ["dog;cat", "cat | dog", "cat, dog", "['cat', 'dog']"])
def test_several_labels_in_a_cell_enable_multi_label_with_a_warning(read_label_cells, cell, caplog):
    manifest = read_label_cells(["cat", cell, "dog", ""])
    assert manifest.multi_label
    assert [clip.labels for clip in manifest.clips] == [("cat",), ("cat", "dog"), ("dog",), ()]
    assert "row 3: a clip has several labels" in caplog.text


def test_commas_separate_labels_under_a_plural_heading(read_label_cells):
    assert read_label_cells(["a,b", "b,c"], heading="labels").classes == ["a", "b", "c"]


def test_numbered_label_columns_are_merged(write_label_file):
    manifest = read_manifest(
        write_label_file("path,label1,label2\na.mp4,x,y\nb.mp4,x,\n"), check_files=False
    )
    assert [clip.labels for clip in manifest.clips] == [("x", "y"), ("x",)]


@pytest.mark.parametrize(
    "names", [["sitting, eyes closed", "walk"], ["walk", "walk, fast"], ["cat", "cat dog", "dog"]]
)
def test_a_name_with_a_comma_or_space_is_one_class(read_label_cells, names):
    manifest = read_label_cells(names)
    assert (manifest.classes, manifest.multi_label) == (names, False)


def test_a_trailing_separator_adds_no_label(read_label_cells):
    manifest = read_label_cells(["cat;", "cat", "dog,", "dog"])
    assert (manifest.classes, manifest.multi_label) == (["cat", "dog"], False)


def test_frequent_conflicting_rows_enable_multi_label(read_label_cells):
    manifest = read_label_cells("aabb", extra_rows=[("0.mp4", "b"), ("2.mp4", "c")])
    assert manifest.multi_label
    assert [clip.labels for clip in manifest.clips] == [("a", "b"), ("a",), ("b", "c"), ("b",)]


def test_a_single_label_conflict_is_rejected(read_label_cells):
    with pytest.raises(VidriftError, match=r'row 6: "0\.mp4" is "b" here and "a" in row 2'):
        read_label_cells("aabb", extra_rows=[("0.mp4", "b")])


def test_an_unlabelled_duplicate_row_does_not_conflict_with_a_label(read_label_cells):
    manifest = read_label_cells(["", "b"], extra_rows=[("0.mp4", "a")])
    assert [clip.labels for clip in manifest.clips] == [("a",), ("b",)]


def test_class_spellings_are_unified_with_a_warning(read_label_cells, caplog):
    assert read_label_cells(["Sit Down", "sit down", "sit down", "sitdown"]).classes == ["sit down"]
    assert '"Sit Down" as "sit down"' in caplog.text


def test_group_spellings_are_unified(write_label_file):
    path = write_label_file("path,label,group\na.mp4,x,P01\nb.mp4,x,p01\n")
    assert {clip.group for clip in read_manifest(path, check_files=False).clips} == {"P01"}
