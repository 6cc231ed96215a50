"""The label file: its form, and its survival of restarts and of edits in other programs."""

import pytest

import vidrift
from tests.annotation.helpers import (
    open_store,
    read_labels,
    read_rows,
    write_clips,
    write_recordings,
)
from vidrift.errors import VidriftError, WriteError
from vidrift.model_selection.dataset import select_labelled_clips

DAY_1, DAY_2 = "videos/day1.mp4", "videos/day2.mp4"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "labels.csv"


@pytest.fixture
def cache(tmp_path):
    return write_recordings(tmp_path, count=2)


@pytest.fixture
def opened(cache, path):
    store, editor = open_store(cache, path)
    editor.create_class("dig")
    editor.create_class("run")
    editor.set_label(DAY_1, (3, 7), "dig")
    yield store, editor
    store.close()


def read_events(path, video=DAY_1):
    return [row for row in read_labels(path, video) if row[2] != "unwatched"]


def test_unreviewed_time_is_written_as_unwatched(opened, path):
    opened[1].mark_reviewed(DAY_1, [(0, 10)])
    assert path.read_text().splitlines() == [
        "path,label,start,end,group,split,source",
        "videos/day1.mp4,background,0,3,,,manual",
        "videos/day1.mp4,dig,3,7,,,manual",
        "videos/day1.mp4,background,7,10,,,manual",
        "videos/day1.mp4,unwatched,10,120,,,",
        "videos/day2.mp4,unwatched,0,120,,,",
    ]


def test_accepting_marks_the_source_and_spares_manual_labels(opened, path):
    opened[1].accept_prediction(DAY_1, [(5, 9, "run")])
    clips = vidrift.read_manifest(path, check_files=False).clips
    assert [(c.start, c.end, c.labels, c.source) for c in clips[1:3]] == [
        (3, 7, ("dig",), "manual"),
        (7, 9, ("run",), "accepted"),
    ]


def test_moving_renaming_merging_and_deleting_can_be_undone_and_redone(opened, path):
    store, editor = opened
    versions = [path.read_text()]
    for edit, expected in [
        (
            lambda: editor.update_interval(DAY_1, (3, 7, "dig"), (4, 8, "dig")),
            ["background", "dig"],
        ),
        (lambda: editor.update_class("dig", "burrow", "b"), ["background", "burrow"]),
        (lambda: editor.delete_class("burrow", "run"), ["background", "run"]),
        (lambda: editor.delete_class("run"), ["background"]),
    ]:
        edit()
        assert [label for *_, label in read_events(path)] == expected
        versions.append(path.read_text())
    for expected in reversed(versions[:-1]):
        store.undo()
        assert path.read_text() == expected
    assert [item[:2] for item in store.settings.classes] == [("dig", "1"), ("run", "2")]
    store.undo(redo=True)
    assert path.read_text() == versions[1]


@pytest.mark.parametrize("name", ["=1+1", "<b>x</b>", "梳理", "-5", 'say "hi"'])
def test_unusual_class_names_are_read_back_and_are_not_formulas(opened, path, name):
    opened[1].update_class("dig", name, "1")
    assert name in vidrift.read_manifest(path, check_files=False).classes
    assert not any(row["label"].startswith(("=", "-")) for row in read_rows(path))


@pytest.mark.parametrize("name", ["", "a;b", "a,b", "Unwatched", "NA", "DIG", "[a]"])
def test_a_name_that_a_label_file_would_change_is_refused(opened, name):
    with pytest.raises(VidriftError):
        opened[1].create_class(name)


def test_overlapping_labels_with_equal_times_are_read_as_multi_label(opened, path):
    opened[1].set_overlap(True)
    opened[1].set_label(DAY_1, (3, 7), "run")
    assert vidrift.read_manifest(path, check_files=False).clips[1].labels == ("dig", "run")
    with pytest.raises(VidriftError, match="overlap"):
        opened[1].set_overlap(False)


@pytest.mark.parametrize("is_restarted", [False, True])
def test_saving_an_outdated_copy_keeps_its_edits_and_the_newer_labels(
    opened, cache, path, is_restarted
):
    store, editor = opened
    outdated = path.read_text()
    editor.set_label(DAY_1, (13, 17), "run")
    editor.set_label(DAY_2, (3, 7), "dig")
    # As a spreadsheet saves it: with a byte order mark, semicolons and a decimal comma.
    edited = outdated.replace(",", ";").replace("dig;3;7", "run;3;6,5").replace("\n", "\r\n")
    path.write_bytes(edited.encode("utf-8-sig"))
    if is_restarted:
        store.close()
        store = open_store(cache, path)[0]
    store.load_external_edits()
    assert read_events(path) == [(3, 6.5, "run"), (13, 17, "run")]
    assert read_events(path, DAY_2) == [(3, 7, "dig")]
    assert "2 newer label" in store.notice
    store.undo()
    assert read_events(path) == [(3, 6.5, "run")]
    store.close()


def test_a_row_deleted_in_a_current_copy_stays_deleted_and_is_not_background(opened, path):
    store, editor = opened
    editor.set_label(DAY_1, (13, 17), "run")
    path.write_text(path.read_text().replace("videos/day1.mp4,run,13,17,,,manual\n", ""))
    store.load_external_edits()
    assert read_labels(path) == [(0, 3, "unwatched"), (3, 7, "dig"), (7, 120, "unwatched")]


def test_an_invalid_file_is_not_overwritten_until_it_is_corrected(opened, path):
    store, editor = opened
    valid = path.read_text()
    path.write_text(invalid := valid.replace("dig,3", "dig,three"))
    with pytest.raises(VidriftError, match=r"row 3.*three"):
        editor.set_label(DAY_2, (1, 2), "run")
    assert path.read_text() == invalid
    path.write_text(valid)
    editor.set_label(DAY_2, (1, 2), "run")
    assert store.error is None
    assert len(read_events(path) + read_events(path, DAY_2)) == 2


def test_a_failed_write_changes_nothing(opened, path, monkeypatch):
    store, editor = opened
    before = path.read_text(), store.labels

    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(WriteError):
        editor.set_label(DAY_2, (1, 2), "run")
    assert (path.read_text(), store.labels) == before


def test_a_restart_survives_a_truncated_journal_and_a_second_store_is_refused(opened, cache, path):
    store, _ = opened
    with pytest.raises(VidriftError, match="open in another"):
        open_store(cache, path)
    store.close()
    journal = store.directory / "journal.jsonl"
    journal.write_bytes(journal.read_bytes()[:-20])
    reopened = open_store(cache, path)[0]
    assert (reopened.labels, reopened.settings) == (store.labels, store.settings)
    reopened.close()


def test_an_event_list_keeps_its_comments_groups_and_other_videos(cache, path):
    path.write_text(
        "path,label,start,end,group,comment\n"
        "day1.mp4,dig,3,7,mouse1,very deep\n"
        "elsewhere.mp4,run,1,2,mouse9,not in the source\n"
    )
    store, editor = open_store(cache, path)
    editor.set_label(DAY_1, (100, 120), "dig")
    store.close()
    assert [[row[k] for k in ("path", "label", "group", "comment")] for row in read_rows(path)] == [
        ["day1.mp4", "background", "mouse1", ""],
        ["day1.mp4", "dig", "mouse1", "very deep"],
        ["day1.mp4", "background", "mouse1", ""],
        ["day1.mp4", "dig", "mouse1", ""],
        ["videos/day2.mp4", "unwatched", "", ""],
        ["elsewhere.mp4", "run", "mouse9", "not in the source"],
    ]


@pytest.mark.parametrize("labels", [["a"], ["a", "b"]])
def test_unlabelled_clips_are_not_trained_on(tmp_path, path, labels):
    store, editor = open_store(write_clips(tmp_path, 3)[0], path, "classification")
    editor.set_overlap(True)
    for label in labels:
        editor.create_class(label)
        editor.set_label("videos/1.mp4", None, label)
    store.close()
    clips = select_labelled_clips(vidrift.read_manifest(path, check_files=False))
    assert [(clip.id, list(clip.labels)) for clip in clips] == [("videos/1.mp4", labels)]
