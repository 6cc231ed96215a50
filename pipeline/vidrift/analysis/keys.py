"""Finds the recording that a row of another file refers to."""

import posixpath
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from vidrift.analysis.recording import Recording
from vidrift.datasets import make_clip_id
from vidrift.datasets.class_names import fold_name
from vidrift.datasets.formats import get_format
from vidrift.datasets.suffix_index import PathSuffixIndex, format_ambiguity
from vidrift.datasets.values import quote_text
from vidrift.errors import VidriftError, format_list
from vidrift.pose.file_names import get_recording_name
from vidrift.recipe import Box


class RecordingKey(NamedTuple):
    name: str  # the path, as the source spells it
    crop: Box | None = None
    individual: str | None = None

    def __str__(self) -> str:
        return make_clip_id(self.name, crop=self.crop, individual=self.individual)


def _normalize_name(name: str) -> str:
    return get_recording_name(posixpath.normpath(name.replace("\\", "/")))


class RecordingSet(dict[RecordingKey, Recording]):
    """The recordings of one source. Its keys must not change after construction."""

    def __init__(self, source_name: str, recordings: Mapping[RecordingKey, Recording]) -> None:
        super().__init__(recordings)
        self.source_name = source_name
        self._keys: dict[str, list[RecordingKey]] = defaultdict(list)
        for key in recordings:
            self._keys[_normalize_name(key.name)].append(key)
        self._index = PathSuffixIndex(self._keys)

    def find_keys(self, name: str) -> list[RecordingKey]:
        """Return the recordings of one file. Leading directories and the extension are optional."""
        stem = _normalize_name(name)
        stems = [stem] if stem in self._keys else self._index.find(stem, get_format("predictions"))
        keys = [key for stem in stems for key in self._keys[stem]]
        keys = [key for key in keys if key.name == name] or keys
        if len(names := sorted({key.name for key in keys})) > 1:
            raise VidriftError(f"In {self.source_name}, {format_ambiguity(name, names, name)}")
        return keys

    def match_keys(self, query: RecordingKey) -> list[RecordingKey]:
        """Return the recordings of `query`'s file, with its crop box and individual if stated."""
        keys = self.find_keys(query.name)
        if query.crop and any(key.crop for key in keys):
            keys = [key for key in keys if key.crop == query.crop]
        if query.individual and len({key.individual for key in keys}) > 1:
            name = fold_name(query.individual)
            keys = [key for key in keys if fold_name(key.individual or "") == name]
        return keys

    def format_missing(self, query: RecordingKey) -> str:
        message = f"{self.source_name} has no recording {quote_text(str(query))}."
        if keys := self.find_keys(query.name):
            return f"{message} It has {format_list(keys)}."
        return message + self._index.suggest_path(_normalize_name(query.name))

    def pair_with(self, other: "RecordingSet") -> dict[RecordingKey, RecordingKey]:
        """Return the key in `other` for each recording that both sets have."""
        pairs: dict[RecordingKey, RecordingKey] = {}
        for query in other:
            keys = self.match_keys(query)
            if keys and _are_different_individuals(keys[0], query, other):
                continue
            if len(keys) > 1 or (keys and keys[0] in pairs):
                candidates = keys if len(keys) > 1 else [pairs[keys[0]], query]
                raise VidriftError(
                    f"{self.source_name} and {other.source_name} do not match one to one: "
                    f"{format_list(candidates)} correspond to a single recording in the other. "
                    'Give both the same paths, and the same "crop" or "individual" column.'
                )
            pairs |= dict.fromkeys(keys, query)
        if not pairs:
            raise VidriftError(
                f"{self.source_name} and {other.source_name} have no recording in common. "
                f"{self.format_missing(next(iter(other)))}"
            )
        return pairs


def _are_different_individuals(key: RecordingKey, query: RecordingKey, other: RecordingSet) -> bool:
    """Whether `other` has several individuals in a file, and `key` names another than `query`."""
    if not (key.individual and query.individual):
        return False
    is_same = fold_name(key.individual) == fold_name(query.individual)
    return not is_same and len(other.find_keys(query.name)) > 1
