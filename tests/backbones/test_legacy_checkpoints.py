import os
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from vidrift import VidriftError
from vidrift.backbones.legacy_checkpoints import STORAGE_TYPES
from vidrift.backbones.weights import read_weights


def save_legacy(state, path):
    torch.save(state, path, _use_new_zipfile_serialization=False)
    return path


@given(st.lists(st.integers(0, 4), max_size=4), st.sampled_from(list(STORAGE_TYPES.values())))
def test_tensors_and_views_round_trip(tmp_path_factory, shape, dtype):
    tensor = (9 * torch.rand(3, *shape, generator=torch.Generator().manual_seed(0))).to(dtype)
    state = {"base": tensor, "row": tensor[2], "transposed": tensor.transpose(0, -1)}
    state["parameter"] = torch.nn.Parameter(tensor.double())
    path = save_legacy(
        {"state_dict": state, "epoch": 3}, tmp_path_factory.mktemp("legacy") / "w.pt"
    )
    torch.testing.assert_close(read_weights(path), state, rtol=0, atol=0)


def test_a_file_truncated_at_any_offset_is_rejected(tmp_path):
    path = save_legacy(torch.nn.Linear(2, 2).state_dict(), tmp_path / "w.pt")
    data = path.read_bytes()
    for length in range(len(data)):
        path.write_bytes(data[:length])
        with pytest.raises(VidriftError, match="plain tensors"):
            read_weights(path)


@pytest.mark.parametrize(
    "save", [save_legacy, torch.save, lambda state, path: path.write_bytes(pickle.dumps(state))]
)
def test_code_in_a_checkpoint_is_never_executed(tmp_path, save):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    save({"weight": DirectoryCreator()}, tmp_path / "w.pt")
    with pytest.raises(VidriftError, match="plain tensors"):
        read_weights(tmp_path / "w.pt")
    assert not (tmp_path / "ran").exists()
