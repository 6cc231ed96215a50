"""I3D and the 3D ResNets match the sizes and shapes of their reference implementations."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from vidrift.nn.i3d import ConvBlock, SamePad, build_i3d
from vidrift.nn.non_local import NonLocal
from vidrift.nn.resnet3d import ChunkedNonLocal, build_resnet3d, inflate


def count_parameters(network):
    return sum(weight.numel() for weight in network.parameters())


def test_i3d_has_the_units_tensors_and_parameters_of_its_checkpoints():
    with torch.device("meta"):
        network = build_i3d()
    keys = list(network.state_dict())
    assert sum(isinstance(module, ConvBlock) for module in network.modules()) == 57
    assert len(keys) + 2 == 344  # with the weight and bias of `logits`
    assert sum(not key.endswith("num_batches_tracked") for key in keys) + 2 == 287
    assert {"Conv3d_1a_7x7.conv3d.weight", "Mixed_4b.b1a.bn.running_var"} <= set(keys)
    assert count_parameters(network) == 12_287_264
    assert [count_parameters(network) + 1025 * n for n in (400, 157)] == [12_697_264, 12_448_189]
    assert {m.eps for m in network.modules() if isinstance(m, nn.BatchNorm3d)} == {1e-3}


def test_each_i3d_layer_has_its_published_output_shape():
    expected = [
        (64, 4, 112), (64, 4, 56), (64, 4, 56), (192, 4, 56), (192, 4, 28), (256, 4, 28),
        (480, 4, 28), (480, 2, 14), (512, 2, 14), (512, 2, 14), (512, 2, 14), (528, 2, 14),
        (832, 2, 14), (832, 1, 7), (832, 1, 7), (1024, 1, 7),
    ]  # fmt: skip
    maps = torch.zeros(1, 3, 8, 224, 224)
    with torch.no_grad():
        for layer, (channels, steps, size) in zip(build_i3d().eval(), expected, strict=True):
            maps = layer(maps)
            assert maps.shape == (1, channels, steps, size, size)


@given(st.integers(1, 230), st.sampled_from([(7, 2), (3, 2), (2, 2), (1, 1), (3, 1)]))
def test_same_padding_follows_tensorflows_rule(size, geometry):
    kernel, stride = geometry
    total = max((math.ceil(size / stride) - 1) * stride + kernel - size, 0)
    padded = SamePad((kernel, 1, 1), (stride, 1, 1))(torch.ones(1, 1, size, 1, 1))
    assert padded.flatten().tolist() == [0] * (total // 2) + [1] * size + [0] * (total - total // 2)


@pytest.mark.parametrize(
    ("depth", "non_local", "count"),
    [(50, False, 27_223_872), (50, True, 34_582_336), (101, False, 50_934_592),
     (101, True, 58_293_056)],
)  # fmt: skip
def test_3d_resnets_have_their_published_size_and_shape(depth, non_local, count):
    with torch.device("meta"):
        network = build_resnet3d(depth, non_local).eval()
        clip = torch.empty(1, 3, 32, 224, 224)
        assert network[:4](clip).shape == (1, 64, 32, 55, 55)
        assert network(clip).shape == (1, 2048, 16, 7, 7)
    assert count_parameters(network) == count


@pytest.mark.parametrize(("depth", "layer3_blocks"), [(50, (1, 3, 5)), (101, (6, 13, 20))])
def test_non_local_blocks_are_at_the_published_positions(depth, layer3_blocks):
    with torch.device("meta"):
        network = build_resnet3d(depth, non_local=True)
    names = [name for name, module in network.named_modules() if isinstance(module, NonLocal)]
    blocks = ["layer2.1", "layer2.3", *(f"layer3.{block}" for block in layer3_blocks)]
    assert names == [f"{block}.non_local" for block in blocks]


def test_layer2_non_local_blocks_attend_within_four_steps():
    torch.manual_seed(0)
    block = ChunkedNonLocal(8).eval()
    nn.init.constant_(block.norm.weight, 100)
    maps = torch.randn(1, 8, 6, 2, 2)
    changed = maps.clone()
    changed[:, :, 3] += 5
    is_changed = (block(changed) - block(maps)).abs().amax((0, 1, 3, 4)) > 0
    assert is_changed.tolist() == [True, True, True, True, False, False]


def test_an_inflated_convolution_matches_the_2d_one_on_a_static_clip():
    torch.manual_seed(0)
    conv_2d = nn.Conv2d(3, 4, 7, 2, 3, bias=False)
    conv_3d = nn.Conv3d(3, 4, (5, 7, 7), (1, 2, 2), (2, 3, 3), bias=False)
    conv_3d.load_state_dict(inflate(conv_2d.state_dict(), conv_3d))
    image = torch.randn(1, 3, 16, 16)
    steps = conv_3d(image[:, :, None].expand(-1, -1, 8, -1, -1))
    for step in range(2, 6):
        torch.testing.assert_close(steps[:, :, step], conv_2d(image))
