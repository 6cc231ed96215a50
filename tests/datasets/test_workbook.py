from datetime import time

import pytest
from openpyxl import Workbook

from vidrift.errors import VidriftError
from vidrift.labels import read_manifest

HEADER = ["path", "label", "start", "end", "group"]


def make_workbook(**sheets):
    workbook = Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return workbook


def read_workbook(workbook, directory, **options):
    workbook.save(directory / "labels.xlsx")
    return read_manifest(directory / "labels.xlsx", check_files=False, **options).clips


def test_cells_are_read_as_displayed(tmp_path):
    rows = [
        ["a.mp4", 1.0, 1.234, time(0, 1, 5, 500_000), "m1"],
        ["b.mp4", 1, time(1, 23), time(1, 30), None],
        ["c.mp4", "#N/A", 0, 2, "m2"],
    ]
    workbook = make_workbook(labels=[["Study"], [], HEADER, *rows], readme=[["Some text"]])
    workbook["labels"].merge_cells("E4:E5")
    for name in ("C5", "D5"):
        workbook["labels"][name].number_format = "h:mm"  # Excel's format for a typed 1:23
    assert [(c.id, c.labels, c.group) for c in read_workbook(workbook, tmp_path)] == [
        ("a.mp4@1.234-65.5", ("1",), "m1"),
        ("b.mp4@83-90", ("1",), "m1"),
        ("c.mp4@0-2", (), "m2"),
    ]


def test_a_formula_without_a_stored_result_is_rejected(tmp_path):
    workbook = make_workbook(labels=[HEADER, ["a.mp4", "x", 1, "=C2+2"]])
    with pytest.raises(VidriftError, match='sheet "labels", row 2: "#UNCALCULATED!"'):
        read_workbook(workbook, tmp_path)


def test_several_sheets_require_a_selection_unless_they_are_splits(tmp_path):
    first, second = ([HEADER[:2], [name, "x"]] for name in ("a.mp4", "b.mp4"))
    workbook = make_workbook(old=first, new=second)
    with pytest.raises(VidriftError, match="several sheets with labels: old, new"):
        read_workbook(workbook, tmp_path)
    assert [c.id for c in read_workbook(workbook, tmp_path, columns={"sheet": "new"})] == ["b.mp4"]
    clips = read_workbook(make_workbook(Train=first, Test=second), tmp_path)
    assert [clip.split for clip in clips] == ["train", "test"]


@pytest.mark.parametrize(
    ("sheets", "expected"),
    [
        (["day1", "day2"], ["day1.mp4@1-3", "day2.mp4@2-4"]),
        ("*", ["day1.mp4@1-3", "day2.mp4@2-4"]),
        ("day2", ["day2.mp4@2-4"]),
    ],
)
@pytest.mark.parametrize("check_files", [True, False])
def test_a_sheet_without_paths_labels_the_video_of_its_name(
    tmp_path, video_directory, sheets, expected, check_files
):
    header = ["behavior", "start", "end"]
    workbook = make_workbook(day1=[header, ["groom", 1, 3]], day2=[header, ["rear", 2, 4]])
    workbook.save(path := tmp_path / "scores.xlsx")
    options = {"columns": {"sheet": sheets}, "check_files": check_files}
    clips = read_manifest(path, videos=video_directory, **options).clips
    assert [clip.id for clip in clips] == [
        name if check_files else name.replace(".mp4", "") for name in expected
    ]


def test_a_title_row_above_frame_columns_is_skipped(tmp_path):
    rows = [["Animal 4", None, None, "scored twice"], ["BEHAVIOR", "START_FRAME", "END_FRAME"]]
    rows += [["rear", start, start + 60] for start in (30, 150, 300)]
    clips = read_workbook(make_workbook(day1=rows), tmp_path, columns={"fps": 30})
    assert [clip.interval for clip in clips] == [(1, 3), (5, 7), (10, 12)]


def test_a_distant_formatted_cell_is_not_read(tmp_path):
    workbook = make_workbook(labels=[HEADER[:2], ["a.mp4", "x"]])
    workbook["labels"]["XFD1048576"].number_format = "0.00"
    assert [clip.id for clip in read_workbook(workbook, tmp_path)] == ["a.mp4"]
