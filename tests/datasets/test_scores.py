import openpyxl
import pytest

from vidrift.errors import VidriftError
from vidrift.labels import read_manifest


def read_scores(path, **options):
    clips = read_manifest(path, check_files=False, **options).clips
    return [[float(label) for label in clip.labels] for clip in clips]


@pytest.mark.parametrize("heading", ["label", "score", "Value", "rating", "UPDRS score"])
@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_scores_are_read_unchanged(write_label_file, heading, delimiter):
    cells = ["2", "-1", "2.5", "-0.125", "1e-07", "", "NA", "5"]
    text = f"path,{heading}\n" + "".join(f"{n}.mp4,{cell}\n" for n, cell in enumerate(cells))
    text = text.replace(",", delimiter)
    if delimiter == ";":
        text = text.replace("2.5", "2,5").replace("0.125", "0,125")
    expected = [[2], [-1], [2.5], [-0.125], [1e-7], [], [], [5]]
    assert read_scores(write_label_file(text)) == expected


def test_a_workbook_keeps_all_digits_of_a_score(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [("path", "speed"), ("a.mp4", 0.123456789), ("b.mp4", -2e-8)]:
        workbook.active.append(row)
    workbook.save(tmp_path / "t.xlsx")
    assert read_scores(tmp_path / "t.xlsx", columns={"label": "speed"}) == [[0.123456789], [-2e-8]]


@pytest.mark.parametrize("heading", ["label", "gesture_label"])
def test_a_label_column_has_priority_over_a_score(write_label_file, heading):
    path = write_label_file(f"path,score,{heading}\na.mp4,0.9,wave\n")
    assert read_manifest(path, check_files=False).classes == ["wave"]


def test_a_score_with_an_unknown_text_column_is_ambiguous(write_label_file):
    path = write_label_file("path,kind,score\na.mp4,wave,0.9\nb.mp4,clap,0.8\n")
    with pytest.raises(VidriftError, match="'label': 'kind'"):
        read_manifest(path, check_files=False)


def test_thousands_separators_are_removed(write_label_file):
    path = write_label_file("path;score\na.mp4;2,5\nb.mp4;-1.250,5\nc.mp4;2 000\n")
    assert read_scores(path) == [[2.5], [-1250.5], [2000]]


@pytest.mark.parametrize(("cell", "cause"), [("2+", "not a number"), ('"1,250"', "could be 1250")])
def test_an_invalid_or_ambiguous_score_is_rejected(write_label_file, cell, cause):
    path = write_label_file(f"path,score\na.mp4,2.5\nb.mp4,{cell}\nc.mp4,1\n")
    with pytest.raises(VidriftError, match=f"row 3: .*{cause}"):
        read_scores(path)
