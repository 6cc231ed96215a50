from dataclasses import replace

import pytest
import timm
import torch
from PIL import Image

import vidrift
from tests.synthetic import RECIPE, compute_cosines
from vidrift import VidriftError
from vidrift.backbones import load_backbone, timm_models
from vidrift.backbones.calibration_images import make_calibration_images
from vidrift.extraction import make_recipe
from vidrift.video import write_video


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    path = tmp_path_factory.mktemp("v") / "leaves.mp4"
    write_video(path, make_calibration_images(3, 320, seed=7)[:, :240].copy(), 5)
    return path


@torch.no_grad()
def compute_timm_features(name, video, forward=lambda model, pixels: model(pixels), **options):
    model = timm.create_model(name, pretrained=True, num_classes=0, **options).eval()
    config = timm.data.resolve_model_data_config(model) | {"input_size": (3, 224, 224)}
    transform = timm.data.create_transform(**config)
    pixels = torch.stack([transform(Image.fromarray(rgb)) for _, rgb in vidrift.read_frames(video)])
    return forward(model, pixels).numpy()


def run_to_first_dense_layer(model, pixels):
    return model.pre_logits.fc1(model.forward_features(pixels)).relu().flatten(1)


@pytest.mark.parametrize(
    ("backbone", "weights", "width", "reference"),
    [
        ("resnet50", "resnet50.tv_in1k", 2048, {}),
        ("vgg16", "vgg16.tv_in1k", 4096, {"forward": run_to_first_dense_layer}),
        ("dinov2-small", "vit_small_patch14_dinov2.lvd142m", 384, {"img_size": 224}),
        ("mobilenetv3_large_100", "mobilenetv3_large_100.ra_in1k", 1280, {}),
    ],
)
def test_features_match_timm(video, tmp_path, request, backbone, weights, width, reference):
    if backbone not in ("resnet50", "dinov2-small"):  # a CNN and a transformer in ONNX Runtime
        request.getfixturevalue("skip_onnx_export")
    features = vidrift.extract(video, tmp_path, backbone, resize="crop")[video.name]
    assert features.shape == (3, width)
    assert (
        compute_cosines(features, compute_timm_features(weights, video, **reference)).min() > 0.999
    )


@pytest.mark.usefixtures("skip_onnx_export")
def test_grid_and_layer_match_timms_feature_maps(video, tmp_path):
    grid = vidrift.extract(video, tmp_path, "resnet18", grid=7, resize="crop")[video.name]
    expected = compute_timm_features(
        RECIPE.weights, video, lambda model, x: model.forward_features(x)
    )
    assert grid.shape == (3, 512, 7, 7)
    assert compute_cosines(grid, expected).min() > 0.999
    layer3 = vidrift.extract(video, tmp_path, "resnet18", layer="layer3", resize="crop")[video.name]
    expected = compute_timm_features(
        RECIPE.weights, video, lambda m, x: m(x)[3].mean((2, 3)), features_only=True
    )
    assert compute_cosines(layer3, expected).min() > 0.999


def test_mirrored_features_are_invariant_to_horizontal_flips():
    network = load_backbone(replace(RECIPE, mirror=True))
    pixels = torch.from_numpy(make_calibration_images(2, 64, seed=3))
    torch.testing.assert_close(network(pixels), network(pixels.flip(2)), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backbone": "resnet5O"}, 'Did you mean "resnet50"'),
        ({"backbone": "convnext_tiyn"}, 'Did you mean "convnext_tiny"'),
        ({"grid": 8}, "7x7"),
        ({"layer": "layer9"}, "layer3"),
        ({"fps": 5, "every": 2}, "(?i)only one"),
        ({"fps": 0}, "fps"),
        ({"device": "tpu"}, "`device`"),
        ({"backbone": "mobilenetv3_large_100", "precision": "int8"}, "does not support mobilenet"),
    ],
)
def test_invalid_options_raise_and_write_nothing(video, tmp_path, options, message):
    with pytest.raises(VidriftError, match=message):
        vidrift.extract(video, tmp_path / "cache", **{"backbone": "resnet18"} | options)
    assert not (tmp_path / "cache").exists()


def test_mismatched_or_unavailable_weights_raise(monkeypatch, tmp_path):
    def raise_connection_error(*_, **__):
        raise ConnectionError("no route")

    torch.save({"conv1.weight": torch.zeros(1)}, tmp_path / "other.pt")
    with pytest.raises(VidriftError, match="does not match"):
        load_backbone(make_recipe(weights=tmp_path / "other.pt"), tmp_path / "other.pt")
    downloaded = load_backbone(RECIPE).trunk.model.conv1.weight
    monkeypatch.setattr(timm.models._builder, "load_state_dict_from_hf", raise_connection_error)
    assert load_backbone(RECIPE).trunk.model.conv1.weight.equal(downloaded)
    monkeypatch.setattr(timm_models, "try_to_load_from_cache", lambda *_: None)
    with pytest.raises(VidriftError, match=r"no route.*`weights`"):
        load_backbone(RECIPE)
