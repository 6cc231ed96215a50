"""Content hashes, memoized by file size and timestamps so that unchanged files are not reread."""

import hashlib
import json
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import Any

import xxhash

from vidrift.files import PathLike, write_json


def hash_bytes(data: bytes | memoryview) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def hash_file(path: PathLike) -> str:
    hasher: Any = xxhash.xxh3_128
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, hasher).hexdigest()


class FileHashCache:
    """Digests of files and of image directories. A lost memo file only causes rehashing."""

    def __init__(self, memo: Path | None = None) -> None:
        self.memo = memo
        self._loaded: dict[str, list[Any]] = {}
        self._current: dict[str, list[Any]] = {}  # by path: [*signature, digest]
        if memo is not None:
            self.load_memo(memo)

    def load_memo(self, memo: Path) -> None:
        """Add the valid entries of a memo file. Invalid entries are recomputed on demand."""
        with suppress(OSError, ValueError, RecursionError):
            stored = json.loads(memo.read_bytes())
            for path, entry in stored.items() if isinstance(stored, dict) else ():
                if isinstance(entry, list) and entry and isinstance(entry[-1], str):
                    self._loaded.setdefault(path, entry)

    def get_digest(self, path: str) -> str:
        """Return the digest of a file, or of the names and contents of a directory's files."""
        status = os.stat(path)  # noqa: PTH116 (pathlib would take a third of a rerun's time)
        if stat.S_ISDIR(status.st_mode):
            digests = [(file.name, self.get_digest(str(file))) for file in _list_files(Path(path))]
            return hash_bytes(json.dumps(digests).encode())
        if not stat.S_ISREG(status.st_mode):
            raise OSError(0, "not a regular file")
        signature = _get_signature(status)
        entry = self._current.get(path) or self._loaded.get(path, [])
        self._current[path] = entry if entry[:-1] == signature else [*signature, hash_file(path)]
        return str(self._current[path][-1])

    def record_digest(self, path: Path, digest: str) -> None:
        """Memoize the known digest of a file that was just written."""
        self._current[str(path)] = [*_get_signature(path.stat()), digest]

    def save(self) -> None:
        if self.memo is not None:
            write_json(self.memo, self._current, indent=None)


def read_signature(path: str) -> str | None:
    """Hash the size and timestamps of a file, or of a directory's files. None if unreadable."""
    try:
        files = _list_files(Path(path)) if Path(path).is_dir() else [Path(path)]
        return hash_bytes(ascii([(f.name, _get_signature(f.stat())) for f in files]).encode())
    except OSError:
        return None


def _list_files(directory: Path) -> list[Path]:
    return sorted(f for f in directory.iterdir() if f.is_file() and not f.name.startswith("."))


def _get_signature(status: os.stat_result) -> list[int]:
    # The change time also detects an edit by a tool that restores the modification time.
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
