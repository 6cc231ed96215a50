"""The location of a cache, and the JSON documents in its directory."""

import logging
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from vidrift.cache.hashing import hash_bytes
from vidrift.datasets import Manifest
from vidrift.errors import VidriftError
from vidrift.files import PathLike, read_json, write_json
from vidrift.recipe import Recipe
from vidrift.schema import check_list, check_type, get_field, locate_errors

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2
METADATA_FILE = "cache.json"
REMEDY = "Run `vidrift.extract()` again: it rewrites this file and keeps the features."
HISTORY_REMEDY = "Delete it: no features are lost."


def read_document[T](path: Path, parse: Callable[[Any], T], remedy: str = REMEDY) -> T:
    """Read a JSON file and validate it with `parse`. An error names the file and the remedy."""
    stored = read_json(path, remedy)
    with locate_errors(path, remedy):
        return parse(stored)


def sanitize_name(name: str) -> str:
    """Return a source's or a backbone's name as it appears in a cache directory's name."""
    return re.sub(r"[^\w.-]+", "_", name)[:40]


@dataclass(frozen=True)
class Partition:
    """One of `count` disjoint subsets of the videos, each extracted by a separate process."""

    index: int
    count: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
        if not match or int(match[1]) >= int(match[2]):
            raise VidriftError(f'`shard` must be I/N with 0 <= I < N, such as 0/4, not "{text}".')
        return cls(int(match[1]), int(match[2]))

    def contains(self, path: str) -> bool:
        name = ascii(Path(path).parts[-2:])  # independent of each node's mount point
        return int(hash_bytes(name.encode()), 16) % self.count == self.index

    def __str__(self) -> str:
        return f"{self.index}-of-{self.count}"


@dataclass(frozen=True)
class CacheDirectory:
    """The paths and metadata files of one cache. Constructing it does not access the disk.

    Args:
        path: The directory that contains, or will contain, `cache.json`.

    Example:
        >>> [directory.read_recipe().backbone for directory in CacheDirectory.find_all("features")]
        ['resnet18']
    """

    path: Path

    @classmethod
    def from_recipe(
        cls, root: PathLike, source_name: str, recipe: Recipe, source_digest: str | None = None
    ) -> Self:
        """Return the directory for a source's features. `root` is a parent directory or a cache.

        `source_digest` distinguishes sources that have the same name. Nothing is created.
        """
        root = Path(root).expanduser().resolve()
        if root.is_file():
            raise VidriftError(f"`cache` must be a directory, but {root} is a file.")
        if not (root / METADATA_FILE).exists():
            words = [sanitize_name(source_name), sanitize_name(recipe.backbone)]
            words += [source_digest] if source_digest else []
            return cls(root / "-".join([*words, recipe.digest]).lstrip("."))
        if not root.name.endswith(recipe.digest) and (stored := cls(root).read_recipe()) != recipe:
            raise VidriftError(
                f"The cache {root} was extracted with {stored}, not with {recipe}. "
                f"Use the same options, or the parent directory: `cache={str(root.parent)!r}`."
            )
        return cls(root)

    @classmethod
    def find_all(cls, root: PathLike) -> list[Self]:
        """Return the cache at `root`, or else the caches in it, most recently extracted first."""
        root = Path(root).expanduser().resolve()
        if (root / METADATA_FILE).exists():
            return [cls(root)]
        if not (caches := [cls(file.parent) for file in root.glob(f"*/{METADATA_FILE}")]):
            raise VidriftError(
                f"There is no cache in {root}. Run `vidrift.extract('VIDEOS')` first, "
                "or set `cache` to another directory."
            )
        return sorted(caches, key=lambda directory: -directory.read_extraction_time())

    @classmethod
    def find_latest(cls, root: PathLike) -> Self:
        latest, *others = caches = cls.find_all(root)
        if others:
            logger.info(f"Using {latest.path.name}, the latest of {len(caches)} caches in {root}.")
        return latest

    @property
    def shards(self) -> Path:
        return self.path / "shards"

    @property
    def backbone(self) -> Path:
        """The directory of the recipe's unpublished assets: a weights file, int8 calibration."""
        return self.path / "backbone"

    def get_video_memo_path(self, partition: Partition | None = None) -> Path:
        return self.path / "memo" / f"videos{f'-{partition}' if partition else ''}.json"

    def read_recipe(self) -> Recipe:
        return self._read_description()[0]

    def read_extraction_time(self) -> float:
        return self._read_description()[1]

    def _read_description(self) -> tuple[Recipe, float]:
        self.check_format_version()
        remedy = f"If this is a vidrift cache: {REMEDY}"
        return read_document(self.path / METADATA_FILE, _parse_description, remedy)

    def check_format_version(self) -> None:
        """Reject a newer format. A corrupt cache.json passes, so that a writer can repair it."""
        version = FORMAT_VERSION
        with suppress(VidriftError):
            version = get_field(read_json(self.path / METADATA_FILE, REMEDY), "format", int)
        if version > FORMAT_VERSION:
            raise VidriftError(
                f"{self.path} has cache format {version}; this vidrift reads up to "
                f"{FORMAT_VERSION}. Upgrade vidrift."
            )

    def read_contents(self) -> tuple[Manifest, dict[str, str]]:
        """Return the stored manifest, and the fingerprints of its videos by path."""
        manifest, fingerprints, count = read_document(self.path / "manifest.json", _parse_contents)
        for file in self.path.glob(f"parts/*-of-{count}.json") if count else ():
            fingerprints |= read_document(file, _parse_fingerprints)
        return manifest, fingerprints

    def write_contents(
        self,
        recipe: Recipe,
        manifest: Manifest,
        fingerprints: dict[str, str],
        partition: Partition | None = None,
    ) -> None:
        self._update_history(manifest, fingerprints, partition)
        # A partition hashes only its videos, so their fingerprints go into a separate file.
        if partition:
            write_json(self.path / "parts" / f"{partition}.json", fingerprints, indent=None)
        contents = {
            "manifest": manifest.to_json(),
            "fingerprints": {} if partition else fingerprints,
            "parts": partition.count if partition else 0,
        }
        write_json(self.path / "manifest.json", contents, indent=None)
        # Only a recipe with newer preprocessing is incompatible with a format-1 reader.
        version = FORMAT_VERSION if recipe.transform or recipe.preprocessing > 1 else 1
        description = {"format": version, "recipe": recipe.to_json(), "extracted_at": time.time()}
        write_json(
            self.path / METADATA_FILE, description
        )  # last: it marks the directory as a cache

    def read_history(self) -> dict[str, set[str]]:
        """Return, by path, the fingerprints that earlier manifests had and later ones replaced."""
        history: dict[str, set[str]] = {}
        for file in self.path.glob("history/[!.]*.json"):
            for path, fingerprints in read_document(file, _parse_history, HISTORY_REMEDY).items():
                history.setdefault(path, set()).update(fingerprints)
        return history

    def _update_history(
        self, manifest: Manifest, fingerprints: dict[str, str], partition: Partition | None
    ) -> None:
        """Record the fingerprints that this manifest replaces. `prune` deletes no others."""
        try:
            previous, previous_fingerprints = self.read_contents()
        except VidriftError:  # a new cache, or a corrupt manifest that is about to be rewritten
            return
        if previous.origin and manifest.origin and previous.origin.path != manifest.origin.path:
            return  # another source's videos
        replaced = [
            (path, previous_fingerprint)
            for path, previous_fingerprint in previous_fingerprints.items()
            if fingerprints.get(path) != previous_fingerprint
            and (partition is None or partition.contains(path))
        ]
        if replaced:
            file, history = self.path / "history" / f"{partition or 'videos'}.json", {}
            with suppress(VidriftError):
                history = read_document(file, _parse_history)
            for path, fingerprint in replaced:
                history[path] = sorted({*history.get(path, ()), fingerprint})
            write_json(file, history, indent=None)

    def read_failure(self, key: str) -> str | None:
        """Return the reason why the last extraction of this track failed, if it did."""
        if not (file := self._get_failure_path(key)).exists():
            return None
        return read_document(file, lambda stored: get_field(stored, "reason", str))

    def record_failure(self, key: str, reason: str) -> None:
        write_json(self._get_failure_path(key), {"id": key, "reason": reason})

    def clear_failure(self, key: str) -> None:
        self._get_failure_path(key).unlink(missing_ok=True)

    def _get_failure_path(self, key: str) -> Path:
        # One file per track, so that concurrent extractions do not overwrite each other's records.
        return self.path / "failed" / f"{hash_bytes(key.encode())}.json"


def _parse_description(stored: Any) -> tuple[Recipe, float]:
    get_field(stored, "format", int)
    recipe = Recipe.from_json(get_field(stored, "recipe", dict))
    return recipe, get_field(stored, "extracted_at", float)


def _parse_contents(stored: Any) -> tuple[Manifest, dict[str, str], int]:
    manifest = Manifest.from_json(get_field(stored, "manifest", dict))
    fingerprints = _parse_fingerprints(get_field(stored, "fingerprints", dict))
    return manifest, fingerprints, get_field(stored, "parts", int)


def _parse_fingerprints(stored: Any) -> dict[str, str]:
    for fingerprint in check_type("The document", stored, dict).values():
        check_type("A fingerprint", fingerprint, str)
    return stored


def _parse_history(stored: Any) -> dict[str, list[str]]:
    for fingerprints in check_type("The document", stored, dict).values():
        check_list("a path's history", fingerprints, str)
    return stored
