"""`--column`, several label files and frame numbers, in the commands that read labels."""

import numpy as np
import pytest
from torch import nn
from typer.testing import CliRunner

import vidrift
from vidrift.backbones.backbone import Backbone
from vidrift.backbones.optimization import workers
from vidrift.cli import app
from vidrift.errors import VidriftError
from vidrift.runs.options import TrainOptions
from vidrift.training.selection import load_training_data
from vidrift.video import write_video


def run_command(command):
    return CliRunner().invoke(app, command.split(), catch_exceptions=False)


def get_clip_ids(manifest):
    return [clip.id for clip in manifest.clips]


def test_columns_are_remembered_and_frames_are_converted_at_training(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(workers, "read_graph", lambda recipe: None)
    monkeypatch.setattr(
        workers, "load_backbone", lambda recipe, _: Backbone(nn.AvgPool2d(2), recipe)
    )
    for index, name in enumerate("ab"):
        write_video(f"v/{name}.mp4", np.full((40, 32, 32, 3), 99 * index, np.uint8), fps=10)
        (tmp_path / f"{name}.csv").write_text(f"path,label,on,off\n{name}.mp4,x,1,2\n")
    with pytest.raises(VidriftError, match='unknown column "on"'):
        run_command("extract a.csv b.csv --videos v")
    flags = "--backbone resnet18 --size 32 --workers 1 --whole --column start=on --column end=off"
    result = run_command(f"extract a.csv b.csv --videos v {flags}")
    assert 'Used: columns path, label, "on" as start, "off" as end.' in result.output
    assert "2 reused" in run_command("extract b.csv a.csv").output
    caches = [vidrift.open_cache()]
    data = load_training_data(caches, TrainOptions(labels=["a.csv", "b.csv"]))
    assert get_clip_ids(data.manifest) == ["a.mp4@1-2", "b.mp4@1-2"]

    (tmp_path / "new.csv").write_text("path,label,start_frame,end_frame\na,x,5,15\nb,y,0,40\n")
    data = load_training_data(caches, TrainOptions(labels="new.csv"))
    assert get_clip_ids(data.manifest) == ["a@0.5-1.5", "b@0-4"]

    for name in "ab":  # a remembered heading need not exist any more
        (tmp_path / f"{name}.csv").write_text(f"path,label,start,end\n{name}.mp4,x,0,30\n")
    with pytest.raises(VidriftError, match=r"extend far after .* ends at 4 s"):
        run_command("extract a.csv b.csv")
    with pytest.raises(VidriftError, match="extend far after"):
        load_training_data(caches, TrainOptions(labels=["a.csv", "b.csv"]))


def test_import_reads_a_label_per_step_and_export_keeps_the_source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "arrays").mkdir()
    for name, value in [("a", 0), ("b", 1)]:
        np.save(f"arrays/{name}.npy", np.full((20, 4), value))
        (tmp_path / f"{name}.txt").write_text("take\n" * 5 + "pour\n" * 15)
    run_command("import arrays --labels a.txt --labels b.txt --fps 5")
    assert get_clip_ids(vidrift.open_cache().manifest) == ["a@0-1", "a@1-4", "b@0-1", "b@1-4"]

    # Frame numbers refer to the video, whose rate may differ from that of the steps.
    (tmp_path / "t.csv").write_text("path,label,start_frame,end_frame,source\na,x,0,15,audit\n")
    with pytest.raises(VidriftError, match="Imported features have none"):
        run_command("import arrays --labels t.csv --fps 5")
    run_command("import arrays --labels t.csv --fps 5 --column fps=15")
    run_command("export out")
    (clip,) = vidrift.import_features("out", "other").manifest.clips
    assert (clip.id, clip.source) == ("a@0-1", "audit")
