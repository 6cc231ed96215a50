"""A compact copy of a cache's features for search: centred, projected and quantized to int8.

A table is a safetensors file. Its name has a digest of the shards' digests, so that it cannot
outlive their contents, and a digest of its own bytes, which reveals corruption.
"""

import logging
from contextlib import suppress
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save

from vidrift.cache import Cache
from vidrift.cache.hashing import hash_bytes, hash_file
from vidrift.errors import VidriftError
from vidrift.files import write_atomically
from vidrift.progress import track_progress
from vidrift.retrieval.layout import RowLayout

logger = logging.getLogger(__name__)

TABLE_VERSION = 3  # incremented whenever a table's values change
DIRECTORY_NAME = "search"
PROJECTED_WIDTH = 256
SAMPLE_STEP_COUNT = 4096  # from which the mean and the principal axes are estimated

Tensors = dict[str, np.ndarray]


class FeatureTable:
    """Each row is (mean of unit steps - `mean`) @ `projection`, as int8 values with one scale.

    Args:
        cache: The cache to index. The table is stored in it, if it is writable.
        layout: The cache's rows.
        embedding_width: Index only this many last channels, in full and with a zero `mean`.
            By default, all channels are indexed, and reduced to PROJECTED_WIDTH.
    """

    def __init__(self, cache: Cache, layout: RowLayout, embedding_width: int | None = None) -> None:
        shard_names = sorted(shard.path.name for shard in cache.index.shards)
        identity = [TABLE_VERSION, shard_names, layout.steps_per_row, embedding_width]
        kind = "text" if embedding_width else "example"
        prefix = f"{kind}-{hash_bytes(ascii(identity).encode())}"
        directory = cache.path / DIRECTORY_NAME
        tensors = _read_tensors(directory, prefix)
        if tensors is None:
            tensors = _compute_tensors(layout, embedding_width)
            _store_tensors(tensors, directory, prefix, outdated_pattern=f"{kind}-*")
        self.mean = tensors["mean"]
        self.projection = tensors["projection"]
        self._values = tensors["values"]
        self._scales = tensors["scales"]

    def project(self, vectors: np.ndarray) -> np.ndarray:
        """Map means of unit steps into the space of the rows."""
        return (vectors - self.mean) @ self.projection

    def read_rows(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows' float32 values and scales. A row is their product."""
        return self._values[start:stop].astype(np.float32), self._scales[start:stop]


def _read_tensors(directory: Path, prefix: str) -> Tensors | None:
    """Return the stored table, unless it is missing or corrupt."""
    for path in directory.glob(f"{prefix}-*.safetensors"):
        with suppress(OSError):
            if path.stem.endswith(hash_file(path)):
                return load_file(path)
    return None


def _store_tensors(tensors: Tensors, directory: Path, prefix: str, outdated_pattern: str) -> None:
    data = save(tensors)
    for outdated in directory.glob(outdated_pattern):
        with suppress(OSError):
            outdated.unlink()
    try:
        write_atomically(directory / f"{prefix}-{hash_bytes(data)}.safetensors", data)
    except VidriftError as error:
        logger.info(f"The search index is not stored, so the next query builds it again. {error}")


def _compute_tensors(layout: RowLayout, embedding_width: int | None) -> Tensors:
    channels = slice(-(embedding_width or 0), None)
    with track_progress("Indexing", layout.row_count, "rows") as advance:
        sample = layout.sample_steps(SAMPLE_STEP_COUNT, channels)
        mean = np.zeros_like(sample[0]) if embedding_width else sample.mean(0)
        width = embedding_width or min(len(mean), PROJECTED_WIDTH)
        projection = _fit_principal_axes(sample - mean, width)
        values = np.empty((layout.row_count, width), np.int8)
        scales = np.empty(layout.row_count, np.float32)
        start = 0
        for block in layout.iter_rows(channels):
            rows = slice(start, start + len(block))
            vectors = (block - mean) @ projection
            scales[rows] = np.abs(vectors).max(1).clip(1e-12) / 127
            values[rows] = np.rint(vectors / scales[rows, None])
            start = rows.stop
            advance(len(block))
    return {"mean": mean, "projection": projection, "values": values, "scales": scales}


def _fit_principal_axes(centered: np.ndarray, width: int) -> np.ndarray:
    """Return an orthonormal (channels, width) basis of the main axes, by subspace iteration."""
    rng = np.random.default_rng(0)
    basis: np.ndarray = rng.standard_normal((centered.shape[1], width), np.float32)
    for _ in range(2 if width < centered.shape[1] else 0):
        basis = np.linalg.qr(centered.T @ (centered @ basis))[0]
    return np.ascontiguousarray(np.linalg.qr(basis)[0])
