import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from vidrift.cache import as_sequences
from vidrift.nn import batching
from vidrift.nn.batching import (
    ClipBatches,
    choose_steps,
    iter_inference_batches,
    map_with_prefetch,
    read_padded_batch,
)


@given(st.integers(1, 500), st.integers(1, 40), st.none() | st.integers(0, 9))
def test_choose_steps_returns_one_increasing_index_per_interval(length, max_steps, seed):
    steps = choose_steps(length, max_steps, None if seed is None else np.random.default_rng(seed))
    assert (steps is None) == (length <= max_steps)
    if steps is not None:
        assert (np.diff(steps) > 0).all()
        assert steps[-1] < length
        assert (
            np.abs(steps - (np.arange(max_steps) + 0.5) * length / max_steps).max()
            <= length / max_steps / 2 + 1
        )


@pytest.mark.parametrize("max_values", [0, 2**26])
def test_epoch_contains_each_clip_once_in_equal_batches_with_resampled_steps(
    max_values, monkeypatch
):
    monkeypatch.setattr(batching, "MAX_IN_MEMORY_VALUES", max_values)
    clips = as_sequences([np.stack([np.full(40, i), np.arange(40)], 1) for i in range(9)])
    batches, epochs = ClipBatches(clips, np.eye(9), np.ones(9), 4, 5), []
    for seed in (0, 1):
        epoch = list(batches.iter_epoch(np.random.default_rng(seed)))
        assert [len(batch.targets) for batch in epoch] == [3, 3, 3]
        steps = torch.cat([batch.inputs[0] for batch in epoch])
        assert torch.equal(steps[:, 0, 0].long(), torch.cat([b.targets for b in epoch]).argmax(1))
        epochs.append(steps[steps[:, 0, 0].argsort()])
    assert epochs[0][:, 0, 0].tolist() == epochs[1][:, 0, 0].tolist() == list(range(9))
    assert not torch.equal(*epochs)


def test_mixed_float16_and_float64_clips_are_padded_without_overflow():
    clips = as_sequences([np.ones((2, 1), np.float16), np.full((1, 1), 1e6)])
    steps, lengths = read_padded_batch(clips, (np.arange(2), [None, None]))
    assert (steps[..., 0].tolist(), lengths.tolist()) == ([[1, 1], [1e6, 0]], [2, 1])


def test_prefetch_preserves_order_and_bounds_its_lookahead():
    items = iter(range(100))
    results = map_with_prefetch(lambda item: item * item, items)
    assert [next(results) for _ in range(4)] == [0, 1, 4, 9]
    assert next(items) == 4 + batching.PREFETCH_COUNT


@given(st.lists(st.integers(1, 30), min_size=1, max_size=12), st.none() | st.integers(1, 20))
def test_inference_batches_contain_each_clip_once_within_the_size_limit(lengths, max_steps):
    clips = as_sequences([np.full((length, 2), index + 1) for index, length in enumerate(lengths)])
    actual = []
    for indices, (steps, _) in iter_inference_batches(clips, "cpu", max_steps, max_values=50):
        assert steps.numel() <= 50 or len(indices) == 1
        actual += zip(indices.tolist(), steps[..., 0].sum(1).tolist(), strict=True)
    expected = [(i, (i + 1) * min(length, max_steps or 30)) for i, length in enumerate(lengths)]
    assert sorted(actual) == expected
