"""The published figures and definitions of the layers that PIC and CDN are compared with."""

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from vidrift.errors import VidriftError
from vidrift.nn.actionvlad import ActionVlad
from vidrift.nn.filters import AttentionFilters, apply_filters
from vidrift.nn.non_local import NonLocal
from vidrift.nn.pot import aggregate_by_pooling, compute_chi_square, pool_series
from vidrift.nn.timeception import Timeception, TimeceptionCascade, shuffle_channels


@pytest.fixture(autouse=True)
def _set_seed():
    torch.manual_seed(0)


def count_parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_timeception_cascade_has_the_published_shapes():
    with torch.device("meta"):
        cascade = TimeceptionCascade(1024)
        assert cascade(torch.empty(1, 1024, 128, 7, 7)).shape == (1, 2480, 8, 7, 7)
    assert [layer.out_channels for layer in cascade.layers] == [1280, 1600, 2000, 2480]


@pytest.mark.parametrize(
    ("form", "taps", "total"), [("multi-kernel", 15, 1_488_416), ("dilated", 9, 1_479_584)]
)
def test_timeception_has_the_published_parameter_count(form, taps, total):
    cascade = TimeceptionCascade(1024, form=form)
    assert count_parameters(cascade.layers[0]) == 8 * 32 * (5 * 128 + 18 + taps)
    assert count_parameters(cascade) == total
    assert sum(b.numel() for name, b in cascade.named_buffers() if "running" in name) == 14_720


def test_channel_shuffle_interleaves_groups():
    assert shuffle_channels(torch.arange(6)[None], 2).tolist() == [[0, 3, 1, 4, 2, 5]]


@pytest.mark.parametrize(
    ("form", "dilations"), [("multi-kernel", (1, 1, 1)), ("dilated", (1, 2, 3))]
)
def test_timeception_equals_its_per_group_definition(form, dilations):
    layer, steps, branches = Timeception(24, 2, form), torch.randn(3, 24, 9), []
    for group, x in enumerate(steps.chunk(2, 1)):
        rows = slice(3 * group, 3 * group + 3)
        parts = [F.conv1d(x, conv.weight[rows, ..., 0], conv.bias[rows]) for conv in layer.reduce]
        for i, (conv, dilation) in enumerate(zip(layer.convolve, dilations, strict=True), 1):
            weights = conv.weight[rows, ..., 0], conv.bias[rows]
            parts[i] = F.conv1d(parts[i], *weights, padding="same", dilation=dilation, groups=3)
        parts[4] = torch.maximum(parts[4], parts[4][..., [*range(1, 9), 8]])
        branches += [F.batch_norm(part, None, None, training=True) for part in parts]
    expected = F.max_pool1d(F.channel_shuffle(torch.cat(branches, 1).relu(), 2), 2)
    assert_close(layer(steps), expected)


def test_timeception_rejects_groups_that_do_not_divide_channels():
    with pytest.raises(VidriftError, match="30 channels into 4 equal groups"):
        Timeception(30, 4)


@pytest.mark.parametrize(("channels", "total"), [(1024, 2_101_760), (512, 526_592)])
def test_non_local_is_initially_the_identity_with_the_published_parameter_count(channels, total):
    block, steps = NonLocal(channels), torch.randn(1, channels, 2, 3, 3)
    assert count_parameters(block) == total
    assert torch.equal(block(steps), steps)


@pytest.mark.parametrize("pool", [False, True])
def test_non_local_equals_its_formula_and_is_permutation_equivariant(pool):
    block, x = NonLocal(8, spatial_pool=pool), torch.randn(2, 8, 5, 4, 4)
    for parameter in block.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    context = F.max_pool3d(x, (1, 2, 2)) if pool else x
    attention = (block.theta(x).flatten(2).mT @ block.phi(context).flatten(2) / 2).softmax(2)
    attended = (block.g(context).flatten(2) @ attention.mT).view(2, 4, 5, 4, 4)
    residual = F.batch_norm(
        block.out(attended), None, None, *block.norm.parameters(), training=True
    )
    assert_close(block(x), x + residual)
    order = torch.randperm(5)
    assert_close(block(x[:, :, order]), block(x)[:, :, order])


def test_actionvlad_output_is_normalized_and_permutation_invariant():
    layer, steps = ActionVlad(1024), torch.randn(1, 1024, 6, 2, 2)
    vector = layer(steps)
    assert (count_parameters(layer), vector.shape) == (131_136, (1, 65_536))
    assert vector.norm().item() == pytest.approx(1, abs=1e-4)
    assert_close(layer(steps[:, :, torch.randperm(6)].flip(3)), vector, atol=1e-4, rtol=0)


def test_actionvlad_matches_reference_values_with_an_unused_cluster():
    layer = ActionVlad(2, clusters=3)
    layer.set_centers(torch.tensor([[1.0, 0], [0, 1], [-1, 0]]))
    vector = layer(torch.tensor([[[0.8, 0.6], [0.6, 0.8]]]))[0].tolist()
    assert vector == pytest.approx([-0.2236, 0.6708, 0.6708, -0.2236, 0, 0], abs=1e-4)


@pytest.mark.parametrize("padding", [0, 5])
def test_attention_filter_matches_reference_values(padding):
    steps, (center, stride, width) = (
        torch.arange(9.0 + padding),
        torch.tensor([[[4.0]], [[2]], [[1]]]),
    )
    responses = apply_filters(steps[None, None], torch.tensor([9]), center, stride, width, 3)
    assert responses[0].tolist() == pytest.approx([2.014, 4.0, 5.986], abs=1e-3)


def test_static_filters_have_three_parameters_each_and_pyramid_initialization():
    filters = AttentionFilters(1, gaussians=1)
    assert count_parameters(filters) == 3 * 15
    centers = filters(torch.arange(800.0)[None, None])[0, :7].tolist()
    assert centers == pytest.approx([400, 200, 600, 100, 300, 500, 700], abs=0.1)


@pytest.mark.parametrize(("lag", "expected"), [(1, [11, 5, 2, 1, 5, 1]), (2, [11, 5, 2, 0, 3, 0])])
def test_pool_series_matches_reference_values(lag, expected):
    steps = torch.tensor([[[1.0, 3, 2, 5]]])
    assert pool_series(steps, None, levels=1, lag=lag).flatten().tolist() == expected


def test_pyramid_rounds_half_up_and_returns_zeros_for_empty_windows():
    pooled = pool_series(torch.tensor([[[1.0, 10, 100, 7]]]), torch.tensor([3]), levels=3)
    assert pooled[0, 0].tolist() == [111, 11, 100, 1, 10, 0, 100]
    assert pooled[0, 1].tolist() == [100, 10, 100, 1, 10, 0, 100]
    assert pool_series(torch.rand(1, 7, 20), None).numel() == 90 * 7


def test_chi_square_is_one_for_disjoint_histograms_and_splits_signed_values():
    assert compute_chi_square(torch.tensor([1.0, 0, 0]), torch.tensor([0.0, 1, 0])) == 1
    u, v = torch.randn(2, 6, 9)
    assert_close(
        compute_chi_square(u, v),
        compute_chi_square(u.relu(), v.relu()) + compute_chi_square((-u).relu(), (-v).relu()),
    )
    assert torch.exp(-aggregate_by_pooling(compute_chi_square(u, u)).sum()) == 1
