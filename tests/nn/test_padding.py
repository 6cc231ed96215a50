import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from vidrift.nn.actionvlad import ActionVlad
from vidrift.nn.cascade import Cascade, PooledCascade
from vidrift.nn.classifier import Embedding, SequenceClassifier, apply_mixup
from vidrift.nn.filters import AttentionFilters, LstmFilters
from vidrift.nn.lstm import MeanLstm
from vidrift.nn.non_local import NonLocal
from vidrift.nn.padding import PaddedBatchNorm, average_over_clip, fill_padding
from vidrift.nn.pic import PicGlobal, PicInferred, PicOrdered, pic_cascade
from vidrift.nn.timeception import TimeceptionCascade

LAYERS = {
    "pic": lambda: pic_cascade(8, 4, window=4),
    "pic-stride-3": lambda: pic_cascade(8, 2, stride=3),
    "pic-ordered": lambda: pic_cascade(8, 2, layer=PicOrdered),
    "pic-global": lambda: pic_cascade(8, 2, layer=PicGlobal),
    "pic-inferred": lambda: pic_cascade(8, 2, layer=PicInferred, window=3),
    "timeception": lambda: TimeceptionCascade(8, 4, groups=2),
    "nonlocal": lambda: Cascade([NonLocal(8), NonLocal(8, spatial_pool=False)]),
    "actionvlad": lambda: ActionVlad(8, 3, sharpness=1),
    "filters": lambda: AttentionFilters(8),
    "filters-lstm": lambda: LstmFilters(8, units=4, refinements=2),
    "lstm": lambda: MeanLstm(8, 4),
}
parametrize_layers = pytest.mark.parametrize("name", LAYERS)
grids = st.sampled_from([(), (2, 3)])
length_tensors = st.lists(st.integers(1, 12), min_size=1, max_size=3).map(torch.tensor)


def make_pooled_layer(name):
    """Return the layer with global pooling, and perturbed weights so that no branch is zero."""
    torch.manual_seed(0)
    layer = LAYERS[name]()
    for parameter in layer.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return (
        PooledCascade(layer, average_over_clip) if isinstance(layer, Cascade) else layer
    ).double()


@parametrize_layers
@settings(max_examples=8)
@given(length_tensors, grids)
def test_clip_output_is_independent_of_its_batch(name, lengths, grid):
    layer = make_pooled_layer(name).eval()
    steps = fill_padding(torch.randn(len(lengths), 8, 13, *grid).double(), lengths, 1e3)
    unbatched = [layer(clip[None, :, :n]) for clip, n in zip(steps, lengths, strict=True)]
    assert_close(layer(steps, lengths), torch.cat(unbatched))


@parametrize_layers
@settings(max_examples=6)
@given(length_tensors, grids)
def test_padding_changes_no_output_gradient_or_statistic_in_training(name, lengths, grid):
    layer, steps = make_pooled_layer(name), torch.randn(len(lengths), 8, 17, *grid).double()
    trimmed = steps[:, :, : lengths.max()], None if lengths.min() == lengths.max() else lengths
    results = []
    for inputs in (trimmed, (fill_padding(steps, lengths, -1e3), lengths)):
        replica = copy.deepcopy(layer)
        output = replica(*inputs)
        output.square().sum().backward()
        results.append([output, [p.grad for p in replica.parameters()], replica.state_dict()])
    assert_close(*results, atol=1e-6, rtol=1e-5)


def test_batch_norm_equals_torch_on_the_valid_steps():
    steps, padded_norm, reference = (
        torch.randn(2, 3, 5),
        PaddedBatchNorm(3),
        torch.nn.BatchNorm1d(3),
    )
    output = padded_norm(steps, torch.tensor([5, 2]))
    expected = reference(torch.cat([steps[:1], steps[1:, :, :2]], 2))
    assert_close(torch.cat([output[:1], output[1:, :, :2]], 2), expected)
    assert_close(padded_norm.state_dict(), reference.state_dict())


def test_batch_norm_of_one_value_uses_running_statistics():
    norm = PaddedBatchNorm(2)
    norm.running_mean += 3
    assert_close(norm(torch.tensor([[4.0, 1.0]])), torch.tensor([[1.0, -2.0]]))


def test_mixup_uses_only_valid_steps_with_mean_weight_one_third():
    torch.manual_seed(0)
    lengths, values = torch.tensor([2, 6]).repeat(2000), torch.tensor([0.0, 1.0]).repeat(2000)
    steps = fill_padding(values[:, None, None].expand(-1, 1, 6), lengths, 1e6)
    mixed = fill_padding(apply_mixup(steps, lengths, 1.0), lengths)
    assert mixed.max() <= 1
    assert mixed[::2, 0, :2].mean() == pytest.approx(1 / 3, abs=0.02)
    network = SequenceClassifier(Embedding(1), MeanLstm(1, 2), torch.nn.Identity(), mixup=1.0)
    for is_training in (True, False):
        outputs = [network.train(is_training)(steps[:4].mT, lengths[:4]) for _ in range(2)]
        assert torch.equal(*outputs) != is_training


@pytest.mark.parametrize("layer", [pic_cascade, TimeceptionCascade, NonLocal, ActionVlad])
def test_invalid_layout_error_gives_the_expected_shape(layer):
    with pytest.raises(ValueError, match=r"\(batch, 64, time\).*not \(2, 10, 64\)"):
        layer(64)(torch.randn(2, 10, 64))
    with pytest.raises(ValueError, match="a tensor of 2 step counts"):
        layer(64)(torch.randn(2, 64, 10), [10, 5])
