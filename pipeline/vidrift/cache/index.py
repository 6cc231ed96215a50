"""An in-memory index of the tracks in a cache's shards."""

from pathlib import Path

from vidrift.cache.directory import CacheDirectory
from vidrift.cache.hashing import FileHashCache
from vidrift.cache.shard import Shard
from vidrift.cache.track import Track
from vidrift.errors import VidriftError
from vidrift.recipe import Span

QUARANTINE_SUFFIX = ".damaged"
MAX_SCAN_ATTEMPTS = 5


class ShardIndex:
    """Tracks by key. A shard that does not match its digest is listed in `damaged`, unparsed.

    With `rehash`, every shard is hashed again, even if its size and timestamps are unchanged.
    """

    def __init__(self, directory: CacheDirectory, *, rehash: bool = False) -> None:
        self.directory, self.digests = directory, FileHashCache()
        self.digests.memo = directory.path / "memo" / "shards.json"
        if not rehash:
            self.digests.load_memo(self.digests.memo)
        for attempt in range(1, MAX_SCAN_ATTEMPTS + 1):
            try:
                self._scan_shards()
                return
            except OSError as error:
                # A compaction writes its new shards before it deletes any, so a retry finds them.
                if not isinstance(error, FileNotFoundError) or attempt == MAX_SCAN_ATTEMPTS:
                    raise VidriftError(f"Cannot read {directory.shards}: {error}") from error

    def _scan_shards(self) -> None:
        self.shards: list[Shard] = []
        self.corrupt_paths: list[Path] = []
        self.tracks: dict[str, Track] = {}
        for path in sorted(self.directory.shards.glob("[!.]*.h5")):
            if self.digests.get_digest(str(path)) != path.stem:
                self.corrupt_paths.append(path)
                continue
            self.shards.append(shard := Shard(path))
            for chunk, offset in shard.iter_chunks():
                self.tracks.setdefault(chunk.key, Track()).add(chunk, shard, offset)

    def find_missing(self, key: str, span: Span) -> list[Span]:
        return self.tracks[key].find_missing(span) if key in self.tracks else [span]

    def quarantine_corrupt_shards(self) -> None:
        for path in filter(Path.exists, self.corrupt_paths):
            path.replace(path.with_suffix(QUARANTINE_SUFFIX))
