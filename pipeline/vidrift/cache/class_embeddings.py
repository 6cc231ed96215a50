"""The embeddings of class names, stored with a cache so that training needs no text encoder."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from vidrift.cache.directory import CacheDirectory, read_document
from vidrift.errors import check_number
from vidrift.files import write_json
from vidrift.schema import check_list, check_type

FILE_NAME = "class_embeddings.json"
REMEDY = "Delete it, and run `vidrift.extract()` again. No video is decoded."


def read_class_embeddings(directory: CacheDirectory) -> dict[str, np.ndarray] | None:
    """Return the embeddings by class name, or None if the backbone has no text encoder."""
    path = directory.path / FILE_NAME
    return read_document(path, _parse_embeddings, REMEDY) if path.exists() else None


def write_class_embeddings(directory: CacheDirectory, embeddings: Mapping[str, np.ndarray]) -> None:
    stored = {name: vector.astype(float).round(6).tolist() for name, vector in embeddings.items()}
    write_json(directory.path / FILE_NAME, stored, indent=None)


def _parse_embeddings(stored: Any) -> dict[str, np.ndarray]:
    embeddings, width = {}, None
    for name, values in check_type("The document", stored, dict).items():
        embeddings[name] = np.array(check_list("an embedding", values, float, width), np.float32)
        check_number("The length of an embedding", width := len(values), 1)
    return embeddings
