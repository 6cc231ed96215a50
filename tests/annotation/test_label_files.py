"""The import of users' files, and changes that other programs make to the page's csv."""

import csv
import io
import subprocess

import pytest

import vidrift
from tests.annotation.helpers import (
    list_events,
    open_files,
    read_labels,
    read_rows,
    require_program,
    write_recordings,
)
from vidrift.annotation.editor import LabelEditor
from vidrift.errors import VidriftError

DAY_1, DAY_2 = "videos/day1.mp4", "videos/day2.mp4"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "labels.csv"


@pytest.fixture
def cache(tmp_path):
    return write_recordings(tmp_path, count=2)


@pytest.fixture
def files(cache, path):
    with open_files(cache, path) as files:
        LabelEditor(files.store).create_class("dig")
        add_label(files, DAY_1, (3, 7))
        yield files


def add_label(files, key, span):
    LabelEditor(files.store).set_label(key, span, "dig")
    files.synchronize()


def resolve_change(files, resolution):
    files.synchronize()
    [change] = files.changes.values()
    files.resolve_change(change.id, resolution)


def test_a_file_from_libreoffice_is_unchanged_and_all_its_cells_are_kept(cache, tmp_path, path):
    rows = [
        ["path", "label", "start", "end", "group", "offset_mm", "Bemerkung", "", "source"],
        [f"{tmp_path}/{DAY_1}", "dig", "3", "7.5", "m1", "-4", 'tief; "sehr" tief', "x", "cam 1"],
        [f"{tmp_path}/{DAY_1}", "run", "3", "7.5", "m1", "0.5", "über\nzwei Zeilen", "", "cam 2"],
        [r"C:\data\videos\day2.mp4", "run", "13", "17", "m2", "", "ok", "y", "cam 1"],
        ["/other/elsewhere.mp4", "run", "1", "2", "m9", "7", "not in the source", "", ""],
    ]
    (tmp_path / "sheet").mkdir()
    with (tmp_path / "sheet" / path.name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    subprocess.run(
        [
            require_program("soffice"), f"-env:UserInstallation=file://{tmp_path}/profile",
            "--headless", "--infilter=CSV:44,34,76", "--convert-to",
            "csv:Text - txt - csv (StarCalc):59,34,76", "--outdir", tmp_path,
            tmp_path / "sheet" / path.name,
        ],
        check=True, capture_output=True,
    )  # fmt: skip
    content, status = path.read_bytes(), path.stat()
    saved_rows = list(csv.reader(io.StringIO(content.decode()), delimiter=";"))
    assert saved_rows == rows
    for span in (20, 25), (30, 35):
        with open_files(cache, path) as files:
            add_label(files, DAY_1, span)
            add_label(files, DAY_2, span)
    assert (path.read_bytes(), path.stat().st_mtime_ns) == (content, status.st_mtime_ns)
    output = [list(row.values()) for row in read_rows(files.path)]
    for cells in saved_rows[1:]:
        [row] = [row for row in output if row[:4] == cells[:4]]
        assert [cell for cell in row if cell] == [cell for cell in cells if cell]
    assert [row[4] for row in output if row[2] in ("20", "30")] == ["m1", "m1", "m2", "m2"]
    assert vidrift.read_manifest(files.path, check_files=False).multi_label


def test_spellings_of_one_class_are_one_class(cache, path):
    path.write_text("path,label,start,end\nday1.mp4,dig,0,1\nday1.mp4,DIG,2,3\nday2.mp4,dig,0,1\n")
    with open_files(cache, path) as files:
        assert [item.name for item in files.store.settings.classes] == ["dig"]


def test_individuals_and_raters_are_kept(cache, path):
    path.write_text(
        "path,label,start,end,individual,rater\n"
        "videos/day1.mp4,dig,3,7,m1,A\nvideos/day1.mp4,dig,4,8,m1,B\n"
    )
    with open_files(cache, path, columns=["rater=B"]) as files:
        add_label(files, DAY_1, (20, 25))
        add_label(files, DAY_2, (20, 25))
    clips = vidrift.read_manifest(files.path, check_files=False).clips
    assert [(c.start, c.individual, c.rater) for c in clips if "dig" in c.labels] == [
        (4, "m1", "B"), (20, "m1", None), (20, None, None),
    ]  # fmt: skip


def test_rows_are_cut_to_the_video_and_have_priority_over_background(cache, path):
    path.write_text(
        "path,label,start,end\nday1.mp4,background,0,200\nday1.mp4,dig,5,10\nday1.mp4,dig,110,250\n"
    )
    with open_files(cache, path) as files:
        assert read_labels(files.path) == [
            (0, 5, "background"), (5, 10, "dig"), (10, 110, "background"), (110, 120, "dig"),
        ]  # fmt: skip


@pytest.mark.parametrize(("last_end", "is_complete"), [(115, True), (12, False)])
def test_time_between_listed_events_is_background_but_a_long_rest_is_not(
    cache, path, last_end, is_complete
):
    path.write_text(f"path,label,start,end\nday1.mp4,dig,0,7\nday1.mp4,dig,9,{last_end}\n")
    with open_files(cache, path) as files:
        expected = [(7, 9), (last_end, 120)] if is_complete else [(7, 9)]
        assert [row[:2] for row in list_events(files.store) if row[2] == "background"] == expected
        assert list_events(files.store, DAY_2) == []


def test_a_later_change_of_the_imported_file_is_offered(cache, path):
    path.write_text("path,label,start,end,source\nday1.mp4,dig,3,7,manual\n")
    with open_files(cache, path) as files:
        add_label(files, DAY_1, (20, 25))
    path.write_text(text := path.read_text() + "day2.mp4,run,1,2,manual\n")
    with open_files(cache, path) as files:
        resolve_change(files, "combine")
        assert list_events(files.store) == [(3, 7, "dig"), (20, 25, "dig")]
        assert list_events(files.store, DAY_2) == [(1, 2, "run")]
    assert path.read_text() == text


@pytest.mark.parametrize(
    ("resolution", "expected"),
    [
        ("combine", [("3", "m1"), ("13", "m1"), ("3", "m2")]),
        ("file", [("3", "m1")]),
        ("page", [("3", ""), ("13", ""), ("3", "")]),
    ],
)
def test_an_outdated_copy_changes_nothing_until_the_user_decides(files, path, resolution, expected):
    rows = read_rows(path)
    add_label(files, DAY_1, (13, 17))
    lines = [";".join({**row, "group": f"m{row['path'][-5]}"}.values()) for row in rows]
    content = "\r\n".join([";".join(rows[0]), *lines]).encode("utf-8-sig")
    path.write_bytes(content)
    add_label(files, DAY_2, (3, 7))
    kinds = [d.kind for d in files.changes[path].differences if d.old.label == "dig"]
    assert kinds == ["changed", "removed", "removed"]
    assert (path.read_bytes(), files.is_current) == (content, False)
    resolve_change(files, resolution)
    assert [(r["start"], r["group"]) for r in read_rows(path) if r["label"] == "dig"] == expected
    [backup] = path.parent.glob(".labels.csv.annotate/outside-*.csv")
    assert backup.read_bytes() == content


def test_a_cell_can_be_changed_and_changed_back(files, path):
    original = path.read_text()
    for text in original.replace("dig,3,7", "dig,3,6"), original:
        path.write_text(text)
        resolve_change(files, "file")
    assert path.read_text() == original


def test_saving_without_a_change_asks_nothing_and_the_file_mode_is_kept(files, path):
    path.write_text(path.read_text().replace(",", ";"))
    path.chmod(0o660)
    add_label(files, DAY_1, (3, 7))
    assert (files.changes, files.is_current) == ({}, True)
    add_label(files, DAY_1, (13, 17))
    assert ((13, 17, "dig") in read_labels(path), path.stat().st_mode & 0o777) == (True, 0o660)


def test_an_answer_applies_only_to_the_list_that_was_displayed(files, path):
    path.write_text(path.read_text().replace("dig,3,7", "dig,3,6"))
    files.synchronize()
    displayed_id = files.changes[path].id
    add_label(files, DAY_2, (1, 2))
    with pytest.raises(VidriftError, match="changed again"):
        files.resolve_change(displayed_id, "file")


def test_an_invalid_file_is_not_overwritten_and_delays_only_the_csv(files, path):
    valid = path.read_text()
    path.write_text(invalid := valid.replace("dig,3", "dig,three"))
    add_label(files, DAY_2, (1, 2))
    assert "row 3" in files.changes[path].error
    assert path.read_text() == invalid
    path.write_text(valid)
    files.synchronize()
    assert (1, 2, "dig") in read_labels(path, DAY_2)
