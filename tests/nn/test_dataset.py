import pickle

import numpy as np
import pytest
from torch.utils.data import DataLoader

from tests.synthetic import write_cache
from vidrift import VidriftError
from vidrift.datasets import Clip
from vidrift.nn import CacheDataset

ARRAYS = {"a": np.full((1, 2), 1.0), "b": np.full((3, 2), 2.0), "c": np.full((2, 2), 3.0)}


def write_test_cache(directory, labels, multi_label=False):
    clips = [Clip(name, name, item) for name, item in zip(ARRAYS, labels, strict=True)]
    return write_cache(directory, ARRAYS, clips, multi_label)


def test_loader_yields_padded_steps_lengths_and_class_indices(tmp_path):
    dataset = CacheDataset(write_test_cache(tmp_path, [("dog",), ("cat",), ()]).path)
    dataset = pickle.loads(pickle.dumps(dataset))  # as a worker process receives it
    [(steps, lengths, targets)] = DataLoader(dataset, batch_size=3, collate_fn=dataset.collate)
    assert steps[..., 0].tolist() == [[1, 0, 0], [2, 2, 2], [3, 3, 0]]
    assert (lengths.tolist(), targets.tolist()) == ([1, 3, 2], [1, 0, -100])
    assert dataset.classes == ["cat", "dog"]


def test_subset_keeps_all_classes_in_multi_label_targets(tmp_path):
    cache = write_test_cache(tmp_path, [("x", "z"), ("y",), ()], multi_label=True)
    assert [target.tolist() for _, target in cache.dataset(["c", "a"])] == [
        [0, 0, 0],
        [1, 0, 1],
    ]
    with pytest.raises(VidriftError, match='no complete clip "d"'):
        CacheDataset(cache, ["d"])
