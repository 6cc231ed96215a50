"""Users' modules as backbones: their recipes, their stored weights and their registration."""

import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import vidrift
from tests.inference.helpers import get_score_matrix, run_command, write_scene_video
from vidrift import VidriftError, plugins, register_backbone
from vidrift.backbones import BACKBONES, load_backbone
from vidrift.backbones.optimization.optimizer import CPU, BackboneOptimizer
from vidrift.backbones.registry import resolve_backbone_name
from vidrift.backbones.weights import read_weights
from vidrift.extraction.recipes import make_recipe, open_snapshot

PLUGIN_SOURCE = """
from torch import nn

def build_module():
    return nn.Sequential(nn.Conv2d(3, 8, 8, stride=8), nn.ReLU())
"""


class RandomProjection(nn.Module):
    """Has random parameters and a random plain attribute, and needs contiguous tensors."""

    def __init__(self, exponent=1):
        super().__init__()
        self.conv, self.exponent = nn.Conv2d(3, 4, 8, stride=8), exponent
        self.projection = torch.randn(64, 6)

    def forward(self, pixels):
        return self.conv(pixels).view(len(pixels), -1) ** self.exponent @ self.projection


@pytest.fixture(autouse=True)
def isolated_registry(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    reset_registry()


def reset_registry():
    """Return to the state of a new process."""
    for name in [name for name in BACKBONES if getattr(BACKBONES[name], "build_module", True)]:
        del BACKBONES[name]
    plugins.imported_plugins.clear()
    sys.modules.pop("user_backbones", None)


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    root = tmp_path_factory.mktemp("custom")
    for index in range(8):
        color = ("red", "blue")[index % 2]
        write_scene_video(root / color / f"{index}.mp4", 1, [(color, 0, 1)], index)
    return root


@contextmanager
def open_recipe(backbone, weights=None, **options):
    recipe = make_recipe(backbone=resolve_backbone_name(backbone), weights=weights, **options)
    with open_snapshot(recipe, weights) as snapshot:
        yield snapshot


def get_digest(build_module, seed=0, **keywords):
    register_backbone("custom", build_module, **{"size": 32} | keywords)
    torch.manual_seed(seed)
    with open_recipe("custom") as (recipe, _):
        return recipe.digest


def test_the_recipe_covers_weights_structure_code_and_preprocessing():
    digests = [
        get_digest(RandomProjection),
        get_digest(RandomProjection, seed=1),
        get_digest(lambda: RandomProjection(exponent=2)),
        get_digest(lambda: nn.Sequential(RandomProjection())),
        get_digest(RandomProjection, mean=(0, 0, 0)),
        get_digest(RandomProjection, std=(1, 1, 1)),
        get_digest(RandomProjection, interpolation="bicubic"),
    ]
    assert len(set(digests)) == len(digests)
    assert get_digest(RandomProjection) == digests[0]


def test_a_module_passed_directly_gives_its_output_and_is_not_modified(videos):
    module = nn.Sequential(nn.Conv2d(3, 5, 16, stride=16), nn.BatchNorm2d(5), nn.ReLU())
    video = videos / "red/0.mp4"
    cache = vidrift.extract(video, backbone=module, size=64, grid=4, precision="fp32", workers=1)
    assert module.training
    assert all(weight.requires_grad for weight in module.parameters())
    pixels = np.stack([rgb for _, rgb in vidrift.read_frames(video, fps=5)]) / 255
    normalized = torch.tensor((pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225))
    expected = module.eval()(normalized.float().movedim(-1, 1)).detach()
    np.testing.assert_allclose(cache["0.mp4"], expected, atol=2e-3)


def test_a_run_with_random_weights_predicts_streams_and_exports_its_stored_weights(videos):
    register_backbone("random", RandomProjection, size=32)
    cache = vidrift.extract(videos, backbone="random", group_by=r"\d", precision="fp32", workers=1)
    run = vidrift.train(cache, "mean", folds=2)
    expected = get_score_matrix(vidrift.load_model(run).predict(cache))[:1]
    Path("features").rename("moved")
    video = videos / next(iter(cache))

    reset_registry()
    with pytest.raises(VidriftError, match=r'register_backbone\("random"'):
        vidrift.load_model(run).watch(video)
    register_backbone("random", lambda: RandomProjection(exponent=2))
    with pytest.raises(VidriftError, match="does not compute the features"):
        vidrift.load_model(run).watch(video)

    torch.manual_seed(123)
    register_backbone("random", RandomProjection)
    model = vidrift.load_model(run, precision="fp32", keep_features=True)
    assert get_score_matrix([model.predict(video)]) == pytest.approx(expected, rel=1e-3)
    last_step = list(model.watch(video))[-1]
    assert get_score_matrix([last_step.prediction]) == pytest.approx(expected, rel=1e-3)
    assert [interval.label for interval in model.timeline(video).intervals] == ["blue"]

    onnxruntime = pytest.importorskip("onnxruntime")
    framing = vidrift.recipe.Framing(**model.export_onnx("m.onnx", with_backbone=True)["framing"])
    frames = [vidrift.video.frame_picture(f, framing) for _, f in vidrift.read_frames(video, fps=5)]
    inputs = {"frames": np.stack(frames)[None], "length": np.array([5])}
    (actual,) = onnxruntime.InferenceSession("m.onnx").run(None, inputs)
    assert actual == pytest.approx(expected, rel=0.02)


def test_only_a_reference_from_the_user_is_imported(videos):
    Path("user_backbones.py").write_text(PLUGIN_SOURCE)
    flags = ["--backbone", "user_backbones:build_module", "--size", 32, "--workers", 1]
    assert run_command("extract", videos, *flags, "--group-by", r"\d").exit_code == 0
    run = vidrift.train("features", "mean", folds=2)
    new_video = write_scene_video(Path("new.mp4"), 1, [("red", 0, 1)], 50)

    reset_registry()
    model = vidrift.load_model(run)
    assert len(model.predict("features")) == vidrift.extract(videos).extraction.reused == 8
    with pytest.raises(VidriftError, match=r"import_plugin\('user_backbones:build_module'"):
        model.watch(new_video)
    assert "user_backbones" not in sys.modules

    plugins.import_plugin("user_backbones:build_module")
    assert model.predict(new_video).label == "red"


def test_an_entry_point_names_a_factory():
    Path("user_backbones.py").write_text(PLUGIN_SOURCE)
    Path("user-1.dist-info").mkdir()
    Path("user-1.dist-info/METADATA").write_text("Name: user\nVersion: 1\n")
    entry_points = "[vidrift.backbones]\ninstalled = user_backbones:build_module\n"
    Path("user-1.dist-info/entry_points.txt").write_text(entry_points)
    with open_recipe("installed", size=32) as snapshot:
        assert load_backbone(*snapshot)(torch.zeros(1, 32, 32, 3)).shape == (1, 8)


def test_a_reference_to_a_registered_factory_keeps_its_preprocessing():
    registration = "register_backbone('named', build_module, size=48)"
    source = f"{PLUGIN_SOURCE}\nfrom vidrift import register_backbone\n{registration}"
    Path("user_backbones.py").write_text(source)
    with open_recipe("user_backbones:build_module") as (recipe, _):
        assert recipe.size == 48


def test_a_stored_custom_backbone_never_falls_back_to_a_timm_model():
    register_backbone("test_resnet", RandomProjection, size=32)
    with open_recipe("test_resnet") as snapshot:
        reset_registry()
        with pytest.raises(VidriftError, match="register_backbone"):
            load_backbone(*snapshot)


def test_a_segment_module_loads_a_plain_checkpoint():
    trained = nn.Conv3d(3, 4, 2)
    torch.save(trained.state_dict(), "conv.pt")
    options = {"mean": (0, 0, 0), "std": (1, 1, 1), "size": 32, "segment_length": 3}
    register_backbone("conv3d", lambda: nn.LazyConv3d(4, 2), takes_segments=True, **options)
    with open_recipe("conv3d", Path("conv.pt")) as snapshot:
        backbone = BackboneOptimizer(load_backbone(*snapshot)).build_float_model(CPU, "fp32")
    pixels = torch.randint(256, (2, *backbone.input_shape), dtype=torch.uint8)
    assert pixels.shape == (2, 3, 32, 32, 3)
    expected = trained(pixels.movedim(-1, 1) / 255).mean((2, 3, 4))
    torch.testing.assert_close(backbone(pixels), expected)


def test_finetuning_trains_a_copy_whose_weights_extract_accepts(videos):
    module = nn.Sequential(nn.Conv2d(3, 4, 8, stride=8), nn.ReLU(), nn.Conv2d(4, 4, 1))
    initial = module[2].weight.detach().clone()
    options = {"size": 32, "group_by": r"\d", "workers": 1}
    tuned = vidrift.finetune(videos, "tuned", module, blocks=1, epochs=2, **options)
    trained = read_weights(tuned.path)["custom_module.2.weight"]
    assert module[2].weight.equal(initial)
    assert not trained.equal(initial)

    cache = vidrift.extract(videos, weights=tuned, **options)
    stored = read_weights(cache.directory.backbone / "weights.safetensors")
    assert stored["custom_module.2.weight"].equal(trained)
    evaluation = vidrift.train(cache, "mean").evaluation
    assert [evaluation.clips[row].id for row in evaluation.tested] == tuned.held_out


@pytest.mark.parametrize(
    ("backbone", "options", "message"),
    [
        (RandomProjection, {}, "must be a torch nn.Module, not type"),
        ("builtins:dict", {}, "must be a torch nn.Module, not dict"),
        ("torch.nn:Linear", {}, "factory .* failed: TypeError"),
        ("absent_module:build", {}, 'Cannot import "absent_module:build"'),
        ("resnet5", {}, "Unknown backbone"),
        (nn.Flatten(2), {}, r"returns shape \(2, 3, 50176\)"),
        (nn.MaxPool2d(2, return_indices=True), {}, "returns tuple"),
        (nn.Linear(5, 2), {}, r"shape \(2, 3, 224, 224\).* failed"),
        (nn.Threshold(9, torch.nan), {}, "NaN"),
        (nn.Identity(), {"layer": "0"}, "takes no `layer`"),
        (nn.Flatten(), {"grid": 2, "size": 32}, "1x1 feature map"),
    ],
)
def test_an_invalid_backbone_raises_and_writes_nothing(videos, backbone, options, message):
    with pytest.raises(VidriftError, match=message):
        vidrift.extract(videos / "red/0.mp4", backbone=backbone, workers=1, **options)
    assert not Path("features").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "resnet50"}, "reserved"),
        ({"name": "hf-hub:org/name"}, "reserved"),
        ({"build_module": "text"}, "`build_module`"),
        ({"mean": 0.5}, "`mean` must have 3 values"),
        ({"std": (1, 1, 0)}, "std"),
        ({"size": 8}, "`size`"),
        ({"interpolation": "cubic"}, "bicubic"),
    ],
)
def test_an_invalid_registration_raises(arguments, message):
    with pytest.raises(VidriftError, match=message):
        register_backbone(**{"name": "custom", "build_module": nn.Identity} | arguments)
