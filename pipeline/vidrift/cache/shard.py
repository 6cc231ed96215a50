"""One HDF5 shard: built in memory, named by the digest of its bytes, and immutable."""

import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from vidrift.cache.hashing import hash_file
from vidrift.errors import VidriftError

SHARD_FORMAT = 1  # the same in cache formats 1 and 2


@dataclass(frozen=True, slots=True)
class TrackChunk:
    """Consecutive steps of one track, which cover the positions [positions[0], until)."""

    key: str
    positions: np.ndarray
    times: np.ndarray
    until: float = math.inf
    duration: float | None = None  # of the video; set only in its last chunk
    cut_short: bool = False


def encode_shard(chunks: Sequence[TrackChunk], features: np.ndarray, precision: str) -> memoryview:
    """Return the file's bytes. HDF5 never writes to disk itself, since a full disk crashes it."""
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        file.attrs.update(format=SHARD_FORMAT, precision=precision)
        file["features"] = features
        file["positions"] = np.concatenate([chunk.positions for chunk in chunks], dtype=float)
        file["times"] = np.concatenate([chunk.times for chunk in chunks], dtype=float)
        file["ids"] = np.array([chunk.key for chunk in chunks], dtype="S")
        file["offsets"] = np.cumsum([0, *(len(chunk.positions) for chunk in chunks)])
        file["until"] = np.array([chunk.until for chunk in chunks], dtype=float)
        file["duration"] = np.array([chunk.duration for chunk in chunks], dtype=float)
        file["cut_short"] = np.array([chunk.cut_short for chunk in chunks], dtype=np.uint8)
    return buffer.getbuffer()


class Shard:
    """A shard on disk. It keeps no file open, so it is picklable and any number can be in use."""

    def __init__(self, path: Path) -> None:
        self.path, self._is_verified = path, False
        with h5py.File(path, "r", locking=False) as file:
            features = file["features"]
            self.shape: tuple[int, ...] = features.shape
            self.precision = str(file.attrs["precision"])
            self._byte_offset = features.id.get_offset()
            self._table = {name: file[name][()] for name in file if name != "features"}

    def iter_chunks(self) -> Iterator[tuple[TrackChunk, int]]:
        """Yield each chunk, with the index of its first row in `features`."""
        table, offsets = self._table, self._table["offsets"].tolist()
        columns = (table[name].tolist() for name in ("ids", "until", "duration", "cut_short"))
        for index, (key, until, duration, is_truncated) in enumerate(zip(*columns, strict=True)):
            rows = slice(offsets[index], offsets[index + 1])
            steps = table["positions"][rows], table["times"][rows]
            duration = None if math.isnan(duration) else duration
            yield TrackChunk(key.decode(), *steps, until, duration, bool(is_truncated)), rows.start

    def check_digest(self) -> None:
        # Bit rot changes no timestamp, so each process verifies a shard before its first read.
        if not self._is_verified and hash_file(self.path) != self.path.stem:
            raise VidriftError(
                f"The shard {self.path} is corrupt. Run `vidrift cache verify`, then "
                "`vidrift.extract()` again: only this shard's clips are extracted."
            )
        self._is_verified = True

    def read(self, rows: np.ndarray) -> np.ndarray:
        self.check_digest()
        step_shape = self.shape[1:]
        with self.path.open("rb", buffering=0) as file:
            # Mapping the file costs several times as much as reading a short clip.
            if len(rows) and (np.diff(rows) == 1).all():
                features = np.empty((len(rows), *step_shape), "<f2")
                file.seek(self._byte_offset + int(rows[0]) * features[0].nbytes)
                if file.readinto(features.data) == features.nbytes:
                    return features
            mapped = np.memmap(file, "<f2", "r", self._byte_offset, self.shape)
        return np.asarray(mapped).take(rows, axis=0)
