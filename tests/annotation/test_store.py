"""Edits, their history, and the form of the csv that the page writes."""

import shutil
import sqlite3
from pathlib import Path

import pytest

import vidrift
from tests.annotation.helpers import (
    list_events,
    open_files,
    read_labels,
    read_rows,
    write_clips,
    write_recordings,
)
from vidrift.annotation.editor import LabelEditor
from vidrift.errors import VidriftError, WriteError

DAY_1, DAY_2 = "videos/day1.mp4", "videos/day2.mp4"
STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "labels.csv"


@pytest.fixture
def cache(tmp_path):
    return write_recordings(tmp_path, count=2)


@pytest.fixture
def files(cache, path):
    with open_files(cache, path) as files:
        editor = LabelEditor(files.store)
        editor.create_class("dig")
        editor.create_class("run")
        editor.set_label(DAY_1, (3, 7), "dig")
        files.synchronize()
        yield files


@pytest.fixture
def editor(files):
    return LabelEditor(files.store)


def test_unreviewed_time_is_written_as_unwatched(files, editor, path):
    editor.mark_reviewed(DAY_1, (0, 10))
    files.synchronize()
    assert path.read_text().splitlines() == [
        "path,label,start,end,group,split,source",
        "videos/day1.mp4,background,0,3,,,manual",
        "videos/day1.mp4,dig,3,7,,,manual",
        "videos/day1.mp4,background,7,10,,,manual",
        "videos/day1.mp4,unwatched,10,120,,,",
        "videos/day2.mp4,unwatched,0,120,,,",
    ]


def test_accepting_and_correcting_a_prediction_preserve_manual_labels(files, editor):
    editor.accept_prediction(DAY_1, [(5, 9, "run")])
    editor.fill_label(DAY_1, (1, 8), "run")
    assert [row[1:5] for row in files.store.labels[DAY_1][1:-1]] == [
        (1, 3, "run", "manual"),
        (3, 7, "dig", "manual"),
        (7, 8, "run", "manual"),
        (8, 9, "run", "accepted"),
    ]


def test_an_edit_names_the_labels_that_it_replaces(files, editor):
    editor.set_label(DAY_1, (6, 61.5), "run")
    expected = "Labelled run 0:06.00–1:01.50, replacing dig 0:06.00–0:07.00"
    assert files.store.revisions[-1].description == expected


def test_an_edge_within_a_frame_of_a_label_leaves_no_gap(files):
    LabelEditor(files.store, tolerance=0.038).set_label(DAY_1, (7.02, 9), "run")
    assert list_events(files.store) == [(3, 7, "dig"), (7, 9, "run")]


def test_every_edit_can_be_undone_and_redone_after_a_restart(cache, path):
    with open_files(cache, path) as files:
        editor, versions = LabelEditor(files.store), []
        editor.create_class("dig")
        editor.create_class("run")
        for edit, expected in [
            (lambda: editor.set_label(DAY_1, (3, 7), "dig"), "dig"),
            (lambda: editor.update_interval(DAY_1, (3, 7, "dig"), (4, 8)), "background dig"),
            (lambda: editor.split_interval(DAY_1, (4, 8, "dig"), 6), "background dig dig"),
            (lambda: editor.relabel_span(DAY_1, (6, 8, "dig"), "run"), "background dig run"),
            (lambda: editor.update_class("dig", "burrow", "b"), "background burrow run"),
            (lambda: editor.delete_class("burrow", "run"), "background run run"),
            (lambda: editor.delete_class("run"), "background"),
        ]:
            edit()
            files.synchronize()
            assert [label for *_, label in list_events(files.store)] == expected.split()
            versions.append(path.read_text())
    for expected in reversed(versions[:-1]):
        with open_files(cache, path) as files:
            files.store.undo()
        assert path.read_text() == expected
    assert [item[:2] for item in files.store.settings.classes] == [("dig", "1"), ("run", "2")]
    with open_files(cache, path) as files:
        files.store.undo(redo=True)
    assert path.read_text() == versions[1]


@pytest.mark.parametrize("name", ["=1+1", "<b>x</b>", "梳理", "-5+x", 'say "hi"'])
def test_unusual_class_names_are_read_back_and_are_not_formulas(files, editor, path, name):
    editor.update_class("dig", name, "1")
    files.synchronize()
    assert name in vidrift.read_manifest(path, check_files=False).classes
    assert not any(row["label"].startswith(("=", "-")) for row in read_rows(path))


@pytest.mark.parametrize("name", ["", "a;b", "a,b", "Unwatched", "NA", "DIG", "[a]"])
def test_a_name_that_a_label_file_would_change_is_refused(editor, name):
    with pytest.raises(VidriftError):
        editor.create_class(name)


def test_the_model_gets_the_labels_that_train_reads(files, editor, path):
    editor.set_overlap(True)
    editor.set_label(DAY_1, (3, 7), "run")
    files.synchronize()
    expected = vidrift.read_manifest(path, check_files=False)
    actual = files.store.table.make_manifest(files.store.labels)
    assert (actual.multi_label, actual.clips[1].labels) == (True, ("dig", "run"))
    assert expected.multi_label
    assert [clip[1:] for clip in actual.clips] == [clip[1:] for clip in expected.clips]
    with pytest.raises(VidriftError, match="overlap"):
        editor.set_overlap(False)


def test_a_full_disk_changes_nothing(files, editor):
    before = files.store.labels, files.store.version
    files.store.database._connection.execute("PRAGMA max_page_count = 1")
    with pytest.raises(WriteError, match="full"):
        editor.accept_prediction(DAY_2, [(n / 10, n / 10 + 0.05, "dig") for n in range(300)])
    assert (files.store.labels, files.store.version) == before
    assert len(files.store.database.read_revisions()) == before[1]


def test_a_second_store_is_refused(files, cache, path):
    with pytest.raises(VidriftError, match="open in another"), open_files(cache, path):
        pass


def test_labels_follow_videos_into_another_directory(cache, tmp_path, path):
    with open_files(cache, path) as files:
        LabelEditor(files.store).mark_reviewed(DAY_1, (0, 5))
    with open_files(write_recordings(tmp_path / "moved", 2), path) as files:
        assert list_events(files.store, f"moved/{DAY_1}") == [(0, 5, "background")]
    assert {row["path"] for row in read_rows(path)} == {f"moved/{DAY_1}", f"moved/{DAY_2}"}


@pytest.mark.parametrize("name", ["annotation-1", "annotation-2"])
def test_stored_labels_open_with_their_classes_and_history(cache, tmp_path, path, name):
    shutil.copytree(STORED / name, tmp_path, dirs_exist_ok=True)
    stored_rows = read_rows(path)
    with open_files(cache, path) as files:
        store = files.store
        assert (files.path, files.changes) == (path, {})
        assert [item[:2] for item in store.settings.classes] == [
            ("dig", "d"), ("sniff", "2"), ("run", "1"),
        ]  # fmt: skip
        assert store.settings.allows_overlap
        for row, stored in zip(read_rows(path), stored_rows, strict=True):
            assert row["comment"] == stored["comment"].removeprefix("'")
            assert all(row[h] == text for h, text in stored.items() if text and h != "comment")
        store.restore(5)
        assert list_events(store, DAY_2) == [(50, 55, "dig")]  # which the next version deletes


def test_a_newer_format_is_refused(cache, tmp_path, path):
    shutil.copytree(STORED / "annotation-2", tmp_path, dirs_exist_ok=True)
    connection = sqlite3.connect(tmp_path / ".labels.csv.annotate" / "labels.sqlite")
    connection.execute("PRAGMA user_version = 99")
    connection.close()
    with pytest.raises(VidriftError, match="Upgrade vidrift"), open_files(cache, path):
        pass


def test_labels_that_only_a_format_1_journal_has_are_not_dropped(cache, tmp_path, path):
    shutil.copytree(STORED / "annotation-1", tmp_path, dirs_exist_ok=True)
    path.write_text(path.read_text().replace("videos/day1.mp4,run,13,17,mouse1,,manual,\n", ""))
    with open_files(cache, path) as files:
        assert (13, 17, "run") in list_events(files.store)
        assert "removed" in {difference.kind for difference in files.changes[path].differences}


@pytest.mark.parametrize("labels", [["a"], ["a", "b"]])
def test_unlabelled_clips_have_no_class(tmp_path, path, labels):
    with open_files(write_clips(tmp_path, 3)[0], path, "classification") as files:
        editor = LabelEditor(files.store)
        with pytest.raises(VidriftError, match="needs one of the classes"):
            editor.set_label("videos/0.mp4", None, "background")
        editor.set_overlap(True)
        for label in labels:
            editor.create_class(label)
            editor.set_label("videos/1.mp4", None, label)
    other = "unwatched" if len(labels) > 1 else ""
    assert [row["label"] for row in read_rows(path)] == [other, ";".join(labels), other]


def test_a_deleted_csv_is_written_again(files, path):
    expected = read_labels(path)
    path.unlink()
    files.synchronize()
    assert not files.is_current
    files.synchronize()
    assert (files.is_current, read_labels(path)) == (True, expected)
