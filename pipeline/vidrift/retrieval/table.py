"""A compact copy of a cache's features for search: centred, projected and quantized to int8.

A table's file name is a digest of the shards' digests, so it cannot outlive their contents. The
file holds the mean, the projection, the rows, and a checksum of those.
"""

import logging
import tempfile
import threading
import uuid
import weakref
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np
import xxhash

from vidrift.cache import Cache
from vidrift.cache.hashing import hash_bytes
from vidrift.files import TEMPORARY_SUFFIX
from vidrift.progress import track_progress
from vidrift.retrieval.layout import RowLayout

logger = logging.getLogger(__name__)

TABLE_VERSION = 2  # incremented whenever a table's bytes change
DIRECTORY_NAME = "search"
PROJECTED_WIDTH, PRINCIPAL_AXIS_COUNT = 256, 96
SAMPLE_STEP_COUNT = 4096  # from which the mean and the principal axes are estimated
CHECKSUM_BYTES, READ_BYTES = 16, 2**20


class FeatureTable:
    """Each row is (mean of unit steps - `mean`) @ `projection`, as int8 values with one scale.

    Args:
        cache: The cache to index. The table is stored in it, or else in a temporary file.
        layout: The cache's rows.
        embedding_width: Index only this many last channels, in full and with a zero `mean`.
            By default, all channels are indexed, and reduced to PROJECTED_WIDTH.
    """

    def __init__(self, cache: Cache, layout: RowLayout, embedding_width: int | None = None) -> None:
        self.layout, self.channels = layout, slice(-(embedding_width or 0), None)
        channel_count = embedding_width or cache.step_shape[0]
        width = embedding_width or min(channel_count, PROJECTED_WIDTH)
        self.row_dtype = np.dtype([("scale", "<f4"), ("values", "i1", (width,))])
        self._header_shape = (channel_count, 1 + width)  # the mean, then the projection
        self._header_bytes = 4 * channel_count * (1 + width)
        self._lock, self._is_centered = threading.Lock(), embedding_width is None
        shard_names = sorted(shard.path.name for shard in cache.index.shards)
        identity = [TABLE_VERSION, shard_names, layout.steps_per_row, channel_count, width]
        kind = "text" if embedding_width else "example"
        path = cache.path / DIRECTORY_NAME / f"{kind}-{hash_bytes(ascii(identity).encode())}.bin"
        self._file = self._open_verified(path) or self._build_file(path, f"{kind}-*.bin")
        weakref.finalize(self, self._file.close)
        header = np.frombuffer(self._read_bytes(0, self._header_bytes), "<f4")
        self.mean, self.projection = np.split(header.reshape(self._header_shape), [1], axis=1)
        self.mean = self.mean[:, 0]

    def project(self, vectors: np.ndarray) -> np.ndarray:
        """Map means of unit steps into the space of the rows."""
        return (vectors - self.mean) @ self.projection

    def read_rows(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows' float32 values and scales. A row is their product."""
        size = self.row_dtype.itemsize
        data = self._read_bytes(self._header_bytes + start * size, (stop - start) * size)
        rows = np.frombuffer(data, self.row_dtype)
        return rows["values"].astype(np.float32), rows["scale"]

    def _read_bytes(self, offset: int, count: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(count)

    def _open_verified(self, path: Path) -> IO[bytes] | None:
        """Return the open file, unless it is missing or corrupt."""
        with suppress(OSError):
            file, hasher = path.open("rb"), xxhash.xxh3_128()
            byte_count = self._header_bytes + self.layout.row_count * self.row_dtype.itemsize
            for offset in range(0, byte_count, READ_BYTES):
                hasher.update(file.read(min(READ_BYTES, byte_count - offset)))
            if file.read(CHECKSUM_BYTES) == hasher.digest():
                return file
            file.close()
        return None

    def _build_file(self, path: Path, outdated_pattern: str) -> IO[bytes]:
        temporary = path.with_name(f".{uuid.uuid4().hex}{TEMPORARY_SUFFIX}")
        try:
            path.parent.mkdir(exist_ok=True)
            with temporary.open("wb") as output:
                output.writelines(self._iter_contents())
            for outdated in path.parent.glob(outdated_pattern):
                with suppress(OSError):
                    outdated.unlink()
            return temporary.replace(path).open("rb")
        except OSError as error:
            logger.info(f"Cannot store the search index in {path.parent}: {error.strerror}.")
        finally:
            with suppress(OSError):
                temporary.unlink()
        file = tempfile.TemporaryFile()  # noqa: SIM115 (closed by the finalizer)
        file.writelines(self._iter_contents())
        return file

    def _iter_contents(self) -> Iterator[bytes]:
        hasher = xxhash.xxh3_128()
        for data in self._iter_header_and_rows():
            hasher.update(data)
            yield data
        yield hasher.digest()

    def _iter_header_and_rows(self) -> Iterator[bytes]:
        with track_progress("Indexing", self.layout.row_count, "rows") as advance:
            sample = self.layout.sample_steps(SAMPLE_STEP_COUNT, self.channels)
            self.mean = sample.mean(0) * self._is_centered
            self.projection = fit_projection(sample - self.mean, self._header_shape[1] - 1)
            yield np.column_stack([self.mean, self.projection]).astype("<f4").tobytes()
            for block in self.layout.iter_rows(self.channels):
                vectors, rows = self.project(block), np.empty(len(block), self.row_dtype)
                rows["scale"] = np.abs(vectors).max(1).clip(1e-12) / 127
                rows["values"] = np.rint(vectors / rows["scale"][:, None])
                yield rows.tobytes()
                advance(len(rows))


def fit_projection(centered: np.ndarray, width: int) -> np.ndarray:
    """Return a (channels, width) matrix that preserves inner products in expectation.

    It keeps the principal axes exactly, and projects the remainder randomly: principal axes alone
    would discard the rare events that a search is for. A final rotation evens out the values'
    magnitudes for quantization.
    """
    rng, channel_count = np.random.default_rng(0), centered.shape[1]
    rotation = np.linalg.qr(rng.standard_normal((width, width)))[0]
    if channel_count == width:
        return rotation.astype(np.float32)
    basis: np.ndarray = rng.standard_normal((channel_count, width), np.float32)
    axes = basis[:, :PRINCIPAL_AXIS_COUNT]
    for _ in range(2):  # subspace iteration
        axes = np.linalg.qr(centered.T @ (centered @ axes))[0]
    basis = np.linalg.qr(np.hstack([axes, basis[:, PRINCIPAL_AXIS_COUNT:]]))[0]
    remainder_ratio = (channel_count - PRINCIPAL_AXIS_COUNT) / (width - PRINCIPAL_AXIS_COUNT)
    basis[:, PRINCIPAL_AXIS_COUNT:] *= np.sqrt(remainder_ratio)
    return (basis @ rotation).astype(np.float32)
