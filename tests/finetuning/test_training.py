import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torchvision.models import get_model

from tests.synthetic import RECIPE
from vidrift.backbones.backbone import Backbone
from vidrift.errors import VidriftError
from vidrift.finetuning import training
from vidrift.finetuning.batches import PixelBatches, build_augmentation
from vidrift.finetuning.blocks import find_blocks, set_trainable_blocks
from vidrift.model_selection.targets import encode_targets
from vidrift.nn.i3d import build_i3d
from vidrift.nn.resnet3d import build_resnet3d
from vidrift.nn.training import set_temporary_seed


def build_meta_model(name):
    builders = {"i3d": build_i3d, "resnet50-nl": lambda: build_resnet3d(50, non_local=True)}
    with torch.device("meta"):
        if name in builders:
            return builders[name]()
        return timm.create_model(name, num_classes=0) if timm.is_model(name) else get_model(name)


def get_trainable_prefixes(trunk, depth):
    names = (name for name, weight in trunk.named_parameters() if weight.requires_grad)
    return {".".join(name.split(".")[:depth]) for name in names}


@pytest.mark.parametrize(
    ("name", "count"),
    [("resnet18", 8), ("resnet50-nl", 16), ("vit_small_patch14_dinov2", 12), ("convnext_tiny", 18),
     ("efficientnet_b0", 16), ("i3d", 9), ("s3d", 9), ("r2plus1d_18", 8), ("swin3d_t", 12)],
)  # fmt: skip
def test_block_counts_match_the_published_architectures(name, count):
    assert len(find_blocks(build_meta_model(name))) == count


@pytest.mark.parametrize(
    ("name", "count", "expected"),
    [
        ("resnet18", 3, {"layer3.1", "layer4.0", "layer4.1"}),
        ("vit_small_patch14_dinov2", 1, {"blocks.11", "norm.weight", "norm.bias"}),
        ("vgg16", 3, {"features.28", "pre_logits.fc1", "pre_logits.fc2"}),
        (
            "resnet50-nl",
            1,
            {"layer4.2", "layer2.1", "layer2.3", *(f"layer3.{n}" for n in (1, 3, 5))},
        ),
    ],
)
def test_only_the_last_blocks_and_non_local_blocks_are_trainable(name, count, expected):
    trunk = build_meta_model(name)
    set_trainable_blocks(trunk, count)
    assert get_trainable_prefixes(trunk, 2) == expected


def test_all_unfreezes_every_parameter_and_an_excessive_count_raises():
    trunk = build_meta_model("resnet18")
    set_trainable_blocks(trunk, "all")
    assert all(weight.requires_grad for weight in trunk.parameters())
    with pytest.raises(VidriftError, match="has 8 blocks"):
        set_trainable_blocks(trunk, 9)


def make_single_clip_batches(pixels, frame_indices, augment, steps):
    targets = encode_targets([[1]], None, 1)[1]
    return PixelBatches(pixels, frame_indices[None], targets, augment, 1, steps)


@given(st.integers(1, 12), st.integers(1, 4), st.integers(0, 99), st.data())
def test_sampled_steps_span_the_clip_in_temporal_order(samples, length, seed, data):
    steps = data.draw(st.integers(1, samples))
    frame_numbers = np.arange(samples * length, dtype=np.uint8)
    pixels = np.broadcast_to(frame_numbers[:, None, None, None], (len(frame_numbers), 2, 2, 3))
    batches = make_single_clip_batches(
        pixels, frame_numbers.reshape(samples, length), nn.Identity(), steps
    )
    (batch,) = batches.iter_epoch(np.random.default_rng(seed))
    sampled = batch.inputs[0][0, :, :, 0, 0, 0].numpy().astype(int)
    assert sampled.shape == (steps, length)
    assert (np.diff(sampled.ravel()) > 0).all()
    assert (np.diff(sampled) == 1).all()
    assert sampled[0, 0] // length < samples / steps
    assert sampled[-1, 0] // length >= samples * (steps - 1) // steps


@pytest.mark.parametrize("mirror", [False, True])
def test_all_frames_get_the_same_augmentation_with_flips_only_if_enabled(mirror):
    ramp = np.broadcast_to(np.arange(40, 160, 3, dtype=np.uint8)[:, None], (6, 40, 40, 3))
    batches = make_single_clip_batches(
        ramp, np.arange(6).reshape(2, 3), build_augmentation(32, mirror), 2
    )
    with set_temporary_seed(0):
        draws = batches.sample_pixels(np.zeros(12, int), np.random.default_rng(0)).flatten(1, 2)
    assert (draws == draws[:, :1]).all()
    assert len(draws.unique(dim=0)) == 12
    assert bool((draws[:, 0, 0, 0, 0] > draws[:, 0, 0, -1, 0]).any()) == mirror


def test_activation_checkpointing_preserves_the_gradients(monkeypatch):
    torch.manual_seed(0)
    trunk = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU())
    network = training.EndToEndNetwork(Backbone(trunk, RECIPE)).train()
    pixels = torch.randint(256, (3, 2, 2, 8, 8, 3), dtype=torch.uint8)
    expected = torch.autograd.grad(network.compute_features(pixels).square().sum(), trunk[0].weight)
    monkeypatch.setattr(training, "MAX_PIXELS_PER_PASS", 5 * 8 * 8)
    actual = torch.autograd.grad(network.compute_features(pixels).square().sum(), trunk[0].weight)
    torch.testing.assert_close(actual, expected)
