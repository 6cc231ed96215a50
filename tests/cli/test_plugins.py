"""Custom heads and backbones on the command line. A run never imports the code that it names."""

import json
import shutil
import sys

import pytest

from tests.report.helpers import run_command
from tests.synthetic import write_labelled_cache, write_noise_video
from vidrift import VidriftError, plugins
from vidrift.heads import registry

SOURCE = """
import numpy as np
import torch
import vidrift


class Mean(torch.nn.Linear):
    def __init__(self, channels, classes, keys=1):
        super().__init__(channels, classes)

    def forward(self, steps, lengths):
        return super().forward(steps.sum(1) / lengths[:, None])


class Centroid:
    def fit(self, X, y):
        means = np.array([clip.mean(0) for clip in X])
        self.classes_ = np.unique(y)
        self.centroids_ = np.array([means[y == label].mean(0) for label in self.classes_])
        return self

    def decision_function(self, X):
        return -np.array([np.square(self.centroids_ - clip.mean(0)).sum(1) for clip in X])


class Named(Mean):
    pass


def build_backbone():
    torch.manual_seed(0)
    return torch.nn.Conv2d(3, 4, 8, 8)


vidrift.register_head("named", Named)
"""


def reset_plugins():
    """Restore the state of a new process."""
    sys.modules.pop("lab_heads", None)
    registry.HEADS.pop("named", None)
    for imported in (
        plugins.imported_plugins,
        registry._imported_classes,
        registry._instance_classes,
    ):
        imported.clear()


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry not in ("", ".")])
    (tmp_path / "lab_heads.py").write_text(SOURCE)
    write_labelled_cache(tmp_path / "features", count=15)
    yield
    reset_plugins()


def train_plugin(*flags):
    run_command("train", *flags, "--set", "epochs=1", "--folds", 2, "--out", "run")
    reset_plugins()


@pytest.mark.parametrize(
    ("train_flags", "predict_flags"),
    [
        ("--head lab_heads:Mean", "--head lab_heads:Mean"),
        ("--head lab_heads:Mean", "--plugin lab_heads:Mean"),
        ("--plugin lab_heads --head named", "--plugin json --plugin lab_heads"),
    ],
)
def test_a_head_in_the_working_directory_trains_and_predicts(tmp_path, train_flags, predict_flags):
    train_plugin(*train_flags.split())
    output = run_command("predict", "run", "features", "--json", *predict_flags.split())
    assert len(json.loads(output)) == 15
    assert not [path for path in tmp_path.rglob("*") if ":" in path.name]


def test_no_command_imports_the_head_that_a_run_names():
    train_plugin("--head", "lab_heads:Mean")
    shutil.copytree("run", "copy")
    for command in (["info", "run"], ["compare", "run", "copy"]):
        assert "lab_heads:Mean" in run_command(*command)
    assert "Report:" in run_command("report", "run")
    for command in (["replay", "run"], ["predict", "run", "features"], ["onnx", "run", "a.onnx"]):
        with pytest.raises(VidriftError, match=r"import_plugin\('lab_heads:Mean'\)"):
            run_command(*command)
    assert "lab_heads" not in sys.modules
    assert "lab_heads:Mean" in run_command("replay", "run", "--plugin", "lab_heads:Mean")


def test_a_head_without_settings_works_in_a_study_and_under_the_cdn_protocol():
    flags = ["--head", "lab_heads:Centroid", "--json"]
    (record, *_) = json.loads(run_command("study", "permutation", *flags))["results"]
    (result,) = json.loads(run_command("train", "--protocol", "cdn", "--repeats", 2, *flags))[
        "results"
    ]
    assert min(record["mean"], result["mean"]) > 0.9


def test_replay_ignores_options_that_a_run_does_not_store(tmp_path):
    run_command("train", "--head", "mean", "--out", "run")
    document = json.loads((path := tmp_path / "run/run.json").read_text())
    document["options"]["jobs"] = -5
    path.write_text(json.dumps(document))
    assert json.loads(run_command("replay", "run", "--json"))["results"] == document["results"]


def test_a_backbone_in_the_working_directory_is_imported_only_on_request(tmp_path):
    for index in range(6):
        write_noise_video(tmp_path / "videos" / "ab"[index % 2] / f"{index}.mp4", index, 4)
    run_command(
        "extract", "videos", "--backbone", "lab_heads:build_backbone", "--size", 32, "--workers", 1
    )
    reset_plugins()
    run_command("train", "--head", "mean", "--protocol", "random", "--out", "run")
    video = write_noise_video(tmp_path / "new.mp4", 9, 4)
    with pytest.raises(VidriftError, match="register_backbone"):
        run_command("predict", "run", video)
    assert "lab_heads" not in sys.modules
    output = run_command("predict", "run", video, "--plugin", "lab_heads:build_backbone", "--json")
    assert json.loads(output)[0]["label"] in ("a", "b")


def test_a_missing_plugin_is_an_input_error():
    with pytest.raises(VidriftError, match='Cannot import "absent_module"'):
        run_command("cache", "list", "--plugin", "absent_module")
