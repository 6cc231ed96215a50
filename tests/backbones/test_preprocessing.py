"""A recipe stores the preprocessing of a backbone's weights, and determines the input pixels."""

from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torchvision.models import get_model_weights

from tests.synthetic import RECIPE
from vidrift.backbones import load_backbone
from vidrift.backbones.calibration_images import make_calibration_images
from vidrift.backbones.registry import BUILTIN_SPECS
from vidrift.backbones.weights import write_weights
from vidrift.extraction import make_recipe
from vidrift.finetuning.batches import build_augmentation
from vidrift.nn.training import set_temporary_seed
from vidrift.video import frame_picture

TINY_BACKBONE = "test_resnet"


@pytest.fixture(scope="module")
def weights_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "tiny.safetensors"
    with set_temporary_seed(0):
        write_weights(path, timm.create_model(TINY_BACKBONE, zero_init_last=False).state_dict(), {})
    return path


def set_timm_config(monkeypatch, name, **values):
    """Simulate a release of timm with other constants."""
    configs = timm.models._registry._model_pretrained_cfgs
    monkeypatch.setitem(configs, name, replace(configs[name], **values))
    tagged = f"{name.partition('.')[0]}.{configs[name].tag}"
    monkeypatch.setitem(configs, tagged, configs[name])


def prepare_input(recipe, weights_file, rgb):
    """Return the input tensor of the trunk."""
    backbone = load_backbone(recipe, weights_file)
    pixels = torch.from_numpy(frame_picture(rgb, backbone.framing))
    return backbone.normalize_pixels(pixels).movedim(-1, 0)


@pytest.mark.parametrize(
    "name", sorted(BUILTIN_SPECS.keys() - {"i3d", "xclip", "xclip-dinov2", "vjepa2", "siglip2"})
)
def test_builtin_constants_match_timm_and_torchvision(name):
    spec = BUILTIN_SPECS[name]
    if spec.loader.startswith("torchvision"):
        preset = get_model_weights(name)[spec.weights].transforms()
        fraction = preset.crop_size[0] / preset.resize_size[0]
        expected = (preset.mean, preset.std, fraction, preset.interpolation.value, "center")
    else:
        config = timm.get_pretrained_cfg(spec.weights)
        expected = (
            config.mean,
            config.std,
            config.crop_pct,
            config.interpolation,
            config.crop_mode,
        )
    stored = make_recipe(backbone=name).to_json()["transform"]
    assert list(stored.values()) == [*map(list, expected[:2]), *expected[2:]]


@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
def test_crop_follows_timms_input_size_and_crop_mode(monkeypatch, weights_file, crop_mode):
    set_timm_config(monkeypatch, TINY_BACKBONE, crop_mode=crop_mode)
    recipe = make_recipe(backbone=TINY_BACKBONE, weights=weights_file, resize="crop")
    config = timm.data.resolve_model_data_config(timm.create_model(TINY_BACKBONE))
    rgb = make_calibration_images(1, 320, seed=0)[0, :180]
    expected = timm.data.create_transform(**config)(Image.fromarray(rgb))
    assert (recipe.size, config["crop_mode"]) == (160, crop_mode)
    torch.testing.assert_close(
        prepare_input(recipe, weights_file, rgb), expected, atol=0.04, rtol=0
    )


@pytest.mark.parametrize(
    "values",
    [{"mean": (0.1, 0.2, 0.3)}, {"std": (1, 1, 1)}, {"crop_pct": 0.5}, {"crop_mode": "squash"},
     {"interpolation": "nearest"}],
)  # fmt: skip
def test_a_timm_upgrade_changes_the_digest_and_not_a_stored_recipes_pixels(
    monkeypatch, weights_file, values
):
    options = {"backbone": TINY_BACKBONE, "weights": weights_file, "resize": "crop"}
    recipe, rgb = make_recipe(**options), make_calibration_images(1, 320, seed=0)[0, :180]
    expected = prepare_input(recipe, weights_file, rgb)
    set_timm_config(monkeypatch, TINY_BACKBONE, **values)
    upgraded = make_recipe(**options)
    assert upgraded.digest != recipe.digest
    assert not upgraded.is_equivalent(recipe)
    assert not prepare_input(upgraded, weights_file, rgb).equal(expected)
    assert prepare_input(recipe, weights_file, rgb).equal(expected)


def test_a_format_1_recipe_keeps_its_crop_and_constants(monkeypatch):
    set_timm_config(monkeypatch, RECIPE.weights, mean=(0, 0, 0), crop_pct=1.0)
    rgb = make_calibration_images(1, 320, seed=0)[0, :180]
    expected = timm.data.create_transform(224, crop_pct=0.875)(Image.fromarray(rgb))
    torch.testing.assert_close(prepare_input(RECIPE, None, rgb), expected, atol=0.04, rtol=0)


@pytest.mark.parametrize(
    ("backbone", "trained", "given", "expected"),
    [
        ("r3d_18", (4, 3), {}, (4, 3)),
        ("resnet18", (4, 3), {"segments": 2}, (4, 3)),
        ("r3d_18", (4, 3), {"segment_length": 6}, (6, 3)),
        ("resnet18", (4, 3), {"segment_length": 1}, (1, 1)),
        ("resnet50", (1, 1), {"backbone": "resnet50-3d"}, (8, 1)),
    ],
)
def test_finetuned_weights_set_the_default_segment_options(
    tmp_path, backbone, trained, given, expected
):
    notes = {"backbone": backbone, "segment_length": trained[0], "segment_stride": trained[1]}
    write_weights(tmp_path / "tuned", {}, notes)
    sampling = make_recipe(weights=tmp_path / "tuned", **given).sampling
    assert (sampling.length, sampling.stride) == expected


def test_finetuned_weights_set_the_input_transform(tmp_path):
    transform = make_recipe(backbone="r3d_18").transform
    write_weights(
        tmp_path / "tuned", {}, {"backbone": TINY_BACKBONE, "transform": transform.to_json()}
    )
    assert make_recipe(weights=tmp_path / "tuned").transform == transform


def test_augmentation_keeps_all_four_corners():
    frame = torch.zeros(1, 3, 64, 64, dtype=torch.uint8)
    for rows, columns in np.ndindex(2, 2):
        frame[0, 0, 60 * rows : 60 * rows + 4, 60 * columns : 60 * columns + 4] = 255
    augment = build_augmentation(64, mirror=False)
    with set_temporary_seed(0):
        images = torch.cat([augment(frame) for _ in range(30)]).int()
    is_red = images[:, 0] - images[:, 1] > 80
    assert is_red.unflatten(2, (2, 32)).unflatten(1, (2, 32)).any(4).any(2).all()
