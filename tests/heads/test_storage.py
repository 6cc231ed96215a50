import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

from tests.synthetic import make_labelled_sequences
from vidrift import VidriftError, make_head
from vidrift.heads import Head
from vidrift.heads.contract import serialize_head

FORMAT_1_MODELS = Path(__file__).parents[1] / "stored/format-1/run/models"


@pytest.fixture(scope="module")
def saved_head(tmp_path_factory):
    path = tmp_path_factory.mktemp("heads") / "mean.safetensors"
    make_head("mean").fit(*make_labelled_sequences(12)).save(path)
    return path


@given(st.data())
def test_any_64_corrupt_bytes_are_detected(saved_head, data):
    original = saved_head.read_bytes()
    start = data.draw(st.integers(0, len(original) - 64))
    mask = data.draw(st.integers(1, 255))
    corrupt = np.frombuffer(original, np.uint8).copy()
    corrupt[start : start + 64] ^= mask
    path = saved_head.with_name("corrupt.safetensors")
    path.write_bytes(corrupt)
    with pytest.raises(VidriftError, match=r"corrupt\.safetensors.*train again"):
        Head.load(path)


def test_single_bit_flip_in_a_weight_is_detected(saved_head, tmp_path):
    content = bytearray(saved_head.read_bytes())
    content[content.index(load_file(saved_head)["weight"].tobytes())] ^= 1
    (tmp_path / "head").write_bytes(content)
    with pytest.raises(VidriftError, match="checksum"):
        Head.load(tmp_path / "head")


@pytest.mark.parametrize("value", [np.nan, -np.inf, 3e35])
@pytest.mark.parametrize("file", ["0-mean", "10-pic", "18-auto"])
def test_format_1_rejects_non_finite_or_huge_values(tmp_path, file, value):
    arrays = load_file(FORMAT_1_MODELS / f"{file}.safetensors")
    name = max(name for name in arrays if name.endswith("weight"))
    arrays[name].flat[:16] = value
    save_file(arrays, tmp_path / "head")
    with pytest.raises(VidriftError, match=f'"{name}" contains'):
        Head.load(tmp_path / "head")


@pytest.mark.parametrize(
    "change",
    [
        [], None, {"head": 3}, {"settings": []}, {"settings": {"alpha": "x"}}, {"classes": "ab"},
        {"classes": [0]}, {"classes": [[0], [1], [2], [3]]}, {"multi_label": "no"},
        {"step_shape": 512}, {"step_shape": [7]}, {"step_shape": [-1]},
    ],
    ids=str,
)  # fmt: skip
def test_format_1_rejects_an_invalid_description(tmp_path, change):
    arrays = load_file(FORMAT_1_MODELS / "0-mean.safetensors")
    original = json.loads(arrays["description"].tobytes())
    text = json.dumps(original | change if isinstance(change, dict) else change)
    save_file(arrays | {"description": np.frombuffer(text.encode(), np.uint8)}, tmp_path / "head")
    with pytest.raises(VidriftError, match="not a saved head"):
        Head.load(tmp_path / "head")


@pytest.mark.parametrize("path", sorted(FORMAT_1_MODELS.iterdir()), ids=lambda path: path.stem)
def test_stored_keys_equal_those_of_format_1(path):
    """Fails when a module attribute that is part of a `state_dict` key is renamed."""
    assert serialize_head(Head.load(path, "cpu")).keys() == load_file(path).keys()
