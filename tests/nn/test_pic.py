from itertools import permutations

import pytest
import torch
from torch.testing import assert_close

from benchmarks.pic_layer import LiteralPic
from vidrift.nn.pic import Downsample, Pic, PicGlobal, PicInferred, PicOrdered, pic_cascade


@pytest.fixture(autouse=True)
def _set_seed():
    torch.manual_seed(0)


def compute_reference(layer, steps, window):
    """Evaluate the paper's equations for one clip, cell and window at a time."""

    def compute_window(x, t):
        first = t - (window - 1) // 2
        indices = [i for i in range(first, first + window) if 0 <= i < len(x)]
        x_w = layer.reduce(x[indices])
        if isinstance(layer, PicInferred):
            pooled = (layer.to_keys(x_w) @ x_w.T).max(1).values
            return (layer.gain * pooled + layer.shift).relu() @ layer.to_values(x_w)
        if isinstance(layer, PicOrdered):
            pooled = sum(layer.keys[..., i - first] @ x_w[n] for n, i in enumerate(indices))
        else:
            pooled = (layer.keys @ x_w.T).max(1).values
        return layer.mix(pooled).relu() @ layer.values

    series = steps.movedim((1, 2), (-1, -2))
    rows = series.flatten(0, -3)
    residuals = [layer.expand(compute_window(x, t)) for x in rows for t in range(len(x))]
    return (series + torch.stack(residuals).view(series.shape)).movedim((-1, -2), (1, 2))


def assert_same_values_and_gradients(layer, reference, steps):
    steps = steps.double().requires_grad_()
    actual, expected = layer.double()(steps), reference(steps)
    assert_close(actual, expected)
    sources, direction = [steps, *layer.parameters()], torch.randn_like(actual)
    assert_close(*(torch.autograd.grad(y, sources, direction) for y in (actual, expected)))


@pytest.mark.parametrize("layer_class", [Pic, PicOrdered, PicInferred])
@pytest.mark.parametrize("window", [1, 4, 9])
@pytest.mark.parametrize("shape", [(2, 12, 11), (2, 12, 6, 2, 3), (1, 12, 1)])
def test_layers_equal_the_paper_equations_in_values_and_gradients(layer_class, window, shape):
    layer = layer_class(12, window=window)
    reference = lambda steps: compute_reference(layer, steps, window)  # noqa: E731
    assert_same_values_and_gradients(layer, reference, torch.randn(shape))


def test_global_pic_equals_pic_with_a_full_length_window():
    layer = PicGlobal(12, keys=5, values=3)
    reference = lambda steps: compute_reference(layer, steps, 99)  # noqa: E731
    assert_same_values_and_gradients(layer, reference, torch.randn(2, 12, 20, 1, 2))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last_3d])
def test_unfolded_benchmark_layer_equals_the_folded_layer(layout):
    layer, steps = LiteralPic(12, keys=5, values=3), torch.randn(2, 12, 14, 2, 2)
    steps = steps.contiguous(memory_format=layout)
    assert_same_values_and_gradients(layer, lambda x: Pic.forward(layer, x), steps)


@pytest.mark.parametrize(
    ("layer_class", "ignores_order"), [(Pic, True), (PicInferred, True), (PicOrdered, False)]
)
def test_only_ordered_pic_depends_on_order_within_a_window(layer_class, ignores_order):
    layer, steps = layer_class(32, window=5), torch.randn(4, 32, 5)
    orders = [steps[..., list(order)] for order in permutations(range(5))]
    middle = torch.stack([(layer(x) - x)[..., 2] for x in orders])
    assert middle.abs().max() > 0.1
    assert torch.allclose(middle, middle[:1], atol=1e-5) == ignores_order


def test_pic_receptive_field_is_its_window():
    layer, steps = Pic(16, window=5), torch.randn(1, 16, 20)
    changed = steps.clone()
    changed[..., 10] *= 50
    is_affected = (layer(steps) - layer(changed)).abs().amax((0, 1)) > 1e-4
    assert is_affected.nonzero().flatten().tolist() == [8, 9, 10, 11, 12]


@pytest.mark.parametrize(
    ("layers", "stride", "output_length"), [(4, 2, 4), (2, 3, 8), (3, 1, 64), (8, 4, 1)]
)
def test_cascade_divides_the_step_count_by_stride_per_layer(layers, stride, output_length):
    cascade = pic_cascade(8, layers, stride)
    assert cascade(torch.randn(2, 8, 64, 2, 2)).shape == (2, 8, output_length, 2, 2)
    assert cascade.output_lengths(torch.tensor([64, 1])).tolist() == [output_length, 1]


def test_downsample_equals_batch_norm_leaky_relu_and_max_pool():
    nn, steps = torch.nn, torch.randn(3, 4, 7)
    reference = nn.Sequential(nn.BatchNorm1d(4), nn.LeakyReLU(0.2), nn.MaxPool1d(2, ceil_mode=True))
    assert_close(Downsample(4)(steps), reference(steps))
