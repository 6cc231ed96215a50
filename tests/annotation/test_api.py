"""The choice of the label file and of the task."""

from dataclasses import replace
from pathlib import Path

import pytest

import vidrift
from tests.annotation.helpers import read_labels, read_rows, write_clips, write_recordings
from tests.synthetic import write_noise_video
from vidrift.annotation import api, open_session
from vidrift.errors import VidriftError


@pytest.fixture
def use_cache(tmp_path, monkeypatch):
    """Replace extraction with a given cache."""

    def set_cache(cache):
        (tmp_path / "videos").mkdir()
        for path in cache.fingerprints:
            Path(path).write_bytes(b"video")
        monkeypatch.setattr(api, "extract", lambda *_, **__: cache)

    monkeypatch.chdir(tmp_path)
    return set_cache


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("events.csv", "video,behaviour,onset,offset\nvideos/day1.mp4,dig,3,7\n"),
        ("events.csv", "path,label,start_ms,end_ms\nvideos/day1.mp4,dig,3000,7000\n"),
        ("events.csv", "path,label,start,end,group,split,source\nvideos/day1.mp4,dig,3,7,,,\n"),
        ("events.tsv", "path\tlabel\tstart\tend\nvideos/day1.mp4\tdig\t3\t7\n"),
    ],
)
def test_a_users_file_is_continued_in_a_copy(tmp_path, use_cache, name, text):
    use_cache(write_recordings(tmp_path, 1))
    (tmp_path / name).write_text(text)
    for span in (10, 12), (20, 22):
        with open_session("videos", name) as session:
            session.editor.set_label("videos/day1.mp4", span, "dig")
    assert (tmp_path / name).read_text() == text
    rows = read_labels(tmp_path / "events-annotated.csv")
    assert [row[:2] for row in rows if row[2] == "dig"] == [(3, 7), (10, 12), (20, 22)]


def test_long_unlabelled_videos_are_recordings(tmp_path, use_cache):
    use_cache(write_recordings(tmp_path, 1))
    with open_session("videos") as session:
        assert (session.task, session.store.table.path) == ("segmentation", tmp_path / "labels.csv")


def test_short_videos_are_clips_that_start_with_their_directory_labels(tmp_path, use_cache):
    cache = write_clips(tmp_path, 2)[0]
    clips = [clip._replace(labels=("cat",)) for clip in cache.manifest.clips]
    use_cache(cache.with_manifest(replace(cache.manifest, clips=clips, form="folder")))
    with open_session("videos") as session:
        assert session.task == "classification"
        assert [rows[0].label for rows in session.store.labels.values()] == ["cat", "cat"]


def test_another_projects_label_file_is_refused(tmp_path, use_cache):
    use_cache(write_clips(tmp_path, 2)[0])
    (tmp_path / "labels.csv").write_text(text := "path,label\nother.mp4,cat\n")
    with pytest.raises(VidriftError, match="none of these videos"):
        open_session("videos")
    assert (tmp_path / "labels.csv").read_text() == text


@pytest.mark.parametrize(("column", "expected_group"), [("group=cage", "c1"), ("ignore=cage", "")])
def test_columns_apply_to_the_label_file(tmp_path, use_cache, column, expected_group):
    use_cache(write_recordings(tmp_path, 1))
    (tmp_path / "labels.csv").write_text("path,label,start,end,cage\nvideos/day1.mp4,dig,3,7,c1\n")
    for columns in ([column], None):
        with open_session("videos", columns=columns) as session:
            session.editor.set_label("videos/day1.mp4", (10, 12), "dig")
    path = tmp_path / "labels-annotated.csv"
    rows = [row for row in read_rows(path) if row["label"] == "dig"]
    assert [row["group"] for row in rows] == [expected_group] * 2
    assert rows[0]["cage"] == "c1"
    assert vidrift.read_manifest(path).classes == ["dig", "unwatched"]


def test_a_run_gives_its_recipe_and_features(tmp_path, monkeypatch):
    for index in range(8):
        write_noise_video(tmp_path / "videos" / f"c{index % 2}" / f"{index}.mp4", index)
    cache = vidrift.extract(tmp_path / "videos", tmp_path / "cache", "resnet18", size=64, fps=3)
    run = vidrift.train(cache, "mean", folds=2, out=tmp_path / "run")
    vidrift.extract(tmp_path / "videos", tmp_path / "cache", "resnet18", size=32)
    monkeypatch.chdir(tmp_path)
    with open_session("videos", run=run.path, cache=Path("features"), fps=None) as session:
        assert session.cache.path == cache.path
