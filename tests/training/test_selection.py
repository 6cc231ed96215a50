"""Detection of a source that has changed since its last extraction."""

import shutil

import pytest

import vidrift
from tests.synthetic import SMALL_BACKBONE_OPTIONS, write_noise_video
from vidrift.training.selection import select_clips


@pytest.fixture
def videos(tmp_path):
    for index in range(4):
        write_noise_video(tmp_path / "videos" / "ab"[index % 2] / f"{index}.mp4", index, 10)
    return tmp_path / "videos"


def has_change_note(path):
    return any("has changed" in note for note in select_clips([vidrift.open_cache(path)])[2])


def test_a_moved_video_is_detected_and_deleting_all_videos_is_not(videos, tmp_path):
    vidrift.extract(videos, tmp_path / "f", **SMALL_BACKBONE_OPTIONS)
    (videos / "a" / "notes.txt").touch()
    assert not has_change_note(tmp_path / "f")
    (videos / "a" / "0.mp4").rename(videos / "b" / "0.mp4")
    assert has_change_note(tmp_path / "f")
    vidrift.extract(videos, tmp_path / "f", **SMALL_BACKBONE_OPTIONS)
    assert not has_change_note(tmp_path / "f")
    for directory in videos.iterdir():
        shutil.rmtree(directory)
    assert not has_change_note(tmp_path / "f")


def test_an_edited_label_file_is_detected_and_can_reuse_a_directorys_cache(videos, tmp_path):
    first = vidrift.extract(videos, tmp_path / "f", **SMALL_BACKBONE_OPTIONS)
    table = videos / "labels.csv"
    table.write_text("path,label\na/0.mp4,a\nb/1.mp4,b\n")
    assert vidrift.extract(table, first.path, **SMALL_BACKBONE_OPTIONS).extraction.reused == 2
    assert not has_change_note(first.path)
    table.write_text("path,label\na/0.mp4,b\nb/1.mp4,a\n")
    assert has_change_note(first.path)
