"""Checkpoints from before PyTorch 1.6, such as the published I3D ones.

torch loads them only with unrestricted unpickling. The format is five pickles (a magic number,
a version, the system, the contents, the storages' keys), then each storage's length and bytes.
"""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import Tensor

STORAGE_TYPES = {
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "HalfStorage": torch.float16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


class _TensorUnpickler(pickle.Unpickler):
    """Builds tensors and plain containers, and imports nothing that the file names."""

    def __init__(self, file: BinaryIO, storages: dict[str, Tensor]) -> None:
        super().__init__(file, encoding="latin1")
        self.storages = storages

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda data, offset, size, stride, *_: data.as_strided(size, stride, offset)
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch" | "torch.cuda", _ if name in STORAGE_TYPES:
                return STORAGE_TYPES[name]
        raise pickle.UnpicklingError(f"{module}.{name} is not part of a tensor")

    def persistent_load(self, pid: Any) -> Tensor:
        match pid:
            case "storage", dtype, key, _device, int(length), None:
                return self.storages.setdefault(key, torch.empty(length, dtype=dtype))
        raise pickle.UnpicklingError("a persistent id is not a complete storage")


def read_legacy_checkpoint(path: Path) -> Any:
    storages: dict[str, Tensor] = {}
    with path.open("rb") as file:
        *_, contents, keys = (_TensorUnpickler(file, storages).load() for _ in range(5))
        if sorted(keys) != sorted(storages):
            raise pickle.UnpicklingError("the storage keys do not match their list")
        for key in keys:
            length, raw = int.from_bytes(file.read(8), "little"), storages[key].view(torch.uint8)
            if length != len(storages[key]) or file.readinto(raw.numpy().data) != len(raw):
                raise pickle.UnpicklingError("a storage is truncated")
    return contents
