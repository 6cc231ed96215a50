"""The source videos of exported features, and the training data of backbones and heads."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from filelock import FileLock

from vidrift.cache.directory import CacheDirectory, read_document
from vidrift.files import write_json
from vidrift.recipe import Span
from vidrift.schema import get_field, get_list

PROVENANCE_FILE = "provenance.json"
REMEDY = "Restore it from a backup, or extract the features again into a new directory."


class Excerpt(NamedTuple):
    """A span of a video, in seconds."""

    fingerprint: str
    start: float = 0.0
    end: float = math.inf

    def slice_interval(self, interval: Span | None) -> "Excerpt":
        """Return the subspan `interval`, which is relative to this excerpt's start."""
        if interval is None:
            return self
        end = min(self.start + interval[1], self.end)
        return Excerpt(self.fingerprint, self.start + interval[0], end)


@dataclass(frozen=True)
class TrainingRecord:
    """The fingerprints of videos, and the names of groups, that a model was fitted on."""

    fingerprints: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()
    held_out: frozenset[str] = frozenset()  # videos that fine-tuning found unrelated to those

    @classmethod
    def merge(cls, records: Iterable["TrainingRecord"]) -> Self:
        records = list(records)
        return cls(
            frozenset().union(*(record.fingerprints for record in records)),
            frozenset().union(*(record.groups for record in records)),
            frozenset().union(*(record.held_out for record in records)),
        )

    def to_json(self) -> dict[str, list[str]]:
        stored = {"fingerprints": sorted(self.fingerprints), "groups": sorted(self.groups)}
        return stored | ({"held_out": sorted(self.held_out)} if self.held_out else {})

    @classmethod
    def from_json(cls, stored: Any) -> Self:
        keys = ("fingerprints", "groups", "held_out")
        return cls(*(frozenset(get_list(stored, key, str, optional=True) or ()) for key in keys))


@dataclass(frozen=True)
class Provenance:
    """The metadata that keeps the leak checks valid for features that are exported and imported."""

    excerpts: dict[str, Excerpt] = field(default_factory=dict)  # by the .npy file's digest
    backbone_record: TrainingRecord = TrainingRecord()

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Return the provenance of an export or cache `directory`. It is empty without a file."""
        path = directory / PROVENANCE_FILE
        return read_document(path, cls.from_json, REMEDY) if path.exists() else cls()

    @classmethod
    def from_json(cls, stored: Any) -> Self:
        excerpts = {
            digest: Excerpt(
                get_field(excerpt, "fingerprint", str),
                get_field(excerpt, "start", float),
                get_field(excerpt, "end", float, optional=True) or math.inf,
            )
            for digest, excerpt in get_field(stored, "excerpts", dict).items()
        }
        return cls(excerpts, TrainingRecord.from_json(get_field(stored, "fitted_on", dict)))

    @classmethod
    def merge(cls, provenances: Sequence["Provenance"]) -> Self:
        excerpts = {digest: e for item in provenances for digest, e in item.excerpts.items()}
        return cls(excerpts, TrainingRecord.merge(item.backbone_record for item in provenances))

    def write(self, directory: Path) -> None:
        excerpts = {
            digest: {"fingerprint": video, "start": start, "end": None if end == math.inf else end}
            for digest, (video, start, end) in self.excerpts.items()
        }
        document = {"excerpts": excerpts, "fitted_on": self.backbone_record.to_json()}
        write_json(directory / PROVENANCE_FILE, document, indent=None)

    def merge_into(self, cache_directory: Path) -> None:
        """Merge this into a cache's provenance file, under a lock against concurrent writers."""
        if self != Provenance():
            with FileLock(cache_directory / ".provenance.lock"):
                self.merge([self.read(cache_directory), self]).write(cache_directory)

    def get_excerpt(self, fingerprint: str, interval: Span | None) -> Excerpt:
        """Return a clip's span of its original video, given its file's fingerprint."""
        return self.excerpts.get(fingerprint, Excerpt(fingerprint)).slice_interval(interval)


def read_provenance(cache_directories: Iterable[Path]) -> Provenance:
    """Return the merged provenance of these caches and of their fine-tuned weights."""
    provenances = []
    for directory in dict.fromkeys(cache_directories):
        provenances.append(Provenance.read(directory))
        if (path := CacheDirectory(directory).backbone / "notes.json").exists():
            provenances.append(Provenance({}, read_document(path, _parse_fitted_on, REMEDY)))
    return Provenance.merge(provenances)


def _parse_fitted_on(stored: Any) -> TrainingRecord:
    return TrainingRecord.from_json(get_field(stored, "fitted_on", dict, optional=True) or {})
