"""`vidrift report` and `vidrift compare`, on a run over small videos."""

import io
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import vidrift
from tests.report.helpers import ParsedPage, import_clips, make_evaluation, read_csv, run_command
from vidrift.datasets import Clip
from vidrift.errors import VidriftError
from vidrift.inference.thumbnails import ThumbnailReader
from vidrift.report.comparison import Comparison
from vidrift.report.concepts import Activations, describe_concepts
from vidrift.video import write_video

TINY_PIC = {"epochs": 1, "keys": 3, "layers": 1}


def write_fade(path):
    """Write two seconds, in which frame k has the brightness 20 k."""
    write_video(path, (np.full((32, 48, 3), 20 * k, np.uint8) for k in range(10)), 5)


@pytest.fixture
def directory(tmp_path):
    rng = np.random.default_rng(0)
    names = [f"{label}/{index}.mp4" for label in ("cats", "dogs") for index in range(6)]
    import_clips(tmp_path, {name: rng.normal(size=(10, 8)) for name in names})
    return tmp_path


def train_run(directory, name, head="mean", **options):
    return vidrift.train(
        directory / "features", head, folds=2, out=directory / name, **options
    ).path


def count_thumbnails(run):
    page = ParsedPage((run / "report.html").read_text(encoding="utf-8"))
    return sum(url.startswith("data:image/jpeg") for url in page.urls), page


def test_report_adds_thumbnails_and_concepts_and_skips_missing_videos(directory):
    run = train_run(directory, "run", "pic", settings=TINY_PIC)
    notes = json.loads(run_command("report", run, "--json"))["notes"]
    count, page = count_thumbnails(run)
    assert count == 0
    assert "missing or unreadable" in notes[0]
    assert {notes[0], "Concepts along a video"} <= set(page.texts)

    for features in list(directory.glob("videos/*/*.npy")):
        write_fade(features.with_suffix(""))
    assert json.loads(run_command("report", run, "--json"))["notes"] == []
    error_count = sum(row[3] != row[4] for row in read_csv(run / "predictions.csv")[1:])
    assert count_thumbnails(run)[0] == 3 * error_count + 3 * 4 + 2 * 8

    shutil.rmtree(directory / "features")
    assert "concepts are left out" in run_command("report", run)
    assert count_thumbnails(run)[0] == 3 * error_count


def test_report_shows_the_errors_of_the_requested_head(directory):
    run = train_run(directory, "run", ["mean", "max"])
    for head in ("mean", "max"):
        run_command("report", run, "--head", head)
        rows = [row for row in read_csv(run / "predictions.csv") if row[0] == head]
        displayed = {text for text in count_thumbnails(run)[1].texts if text.endswith(".mp4")}
        assert displayed == {row[2] for row in rows if row[3] != row[4]}
    with pytest.raises(VidriftError, match="Choose from: mean, max"):
        run_command("report", run, "--head", "pic")


def test_thumbnails_show_the_requested_times(tmp_path):
    write_fade(tmp_path / "fade.mp4")
    clip, thumbnails = (
        Clip("fade", str(tmp_path / "fade.mp4"), start=0.4, end=1.0),
        ThumbnailReader(),
    )
    files = [
        thumbnails.read_at(clip, 1.4),
        thumbnails.read_at(clip, 0),
        *thumbnails.read_evenly_spaced(clip, 3),
    ]
    brightness = [np.mean(Image.open(io.BytesIO(file))) for file in files]
    assert brightness == pytest.approx([140, 0, 40, 60, 80], abs=5)


def test_a_concepts_top_frames_are_its_peaks_in_different_recordings():
    activations = []
    for index in range(6):
        values = np.zeros((10, 2))
        values[index, 0], values[9 - index, 1] = index + 1, 10 - index
        clip = Clip(str(index), f"/absent/{index}.mp4", group=str(min(index, 4)))
        activations.append(Activations(clip, np.arange(10) / 2, values))
    top = describe_concepts("pic", activations, ThumbnailReader()).top
    assert [(m.clip.id, m.seconds) for m in top[1]] == [
        ("5", 2.5),
        ("3", 1.5),
        ("2", 1),
        ("1", 0.5),
    ]
    assert [m.seconds for m in top[2]] == [4.5, 4, 3.5, 3]


def test_compare_ranks_runs_and_reports_different_splits(directory):
    first, same = train_run(directory, "=1+1"), train_run(directory, "same", "max")
    document = json.loads(
        run_command("compare", first, same, "--json", "--out", directory / "both.csv")
    )
    means = [result["mean"] for result in document["results"]]
    assert document["comparable"]
    assert means == sorted(means, reverse=True)
    assert {row[0] for row in read_csv(directory / "both.csv")} == {"run", "'=1+1", "same"}
    other = train_run(directory, "other", seed=1)
    assert "other was not scored on the same split as =1+1" in run_command("compare", first, other)
    with pytest.raises(VidriftError, match="two different runs"):
        run_command("compare", first, first)
    with pytest.raises(VidriftError, match=r"\.html or \.csv"):
        run_command("compare", first, same, "--out", directory / "both.doc")


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        (lambda clip: clip._replace(path=f"/moved{clip.path}"), None),
        (lambda clip: clip._replace(id=f"videos/{clip.id}"), None),
        (lambda clip: clip._replace(labels=("other",)), "with the same labels"),
        (lambda clip: clip._replace(id=f"2{clip.id}", path=f"/2{clip.path}"), "on the same clips"),
    ],
)
def test_runs_are_comparable_if_their_clips_and_labels_are_the_same(change, difference):
    first = make_evaluation()
    other = replace(first, clips=list(map(change, first.clips)))
    notes = Comparison({"a": first, "b": other}).differences
    assert [difference in note for note in notes] == [True] * bool(difference)
