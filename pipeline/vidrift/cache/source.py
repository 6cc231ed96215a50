"""source.json: the source that a cache belongs to, and the options of its last extraction."""

import os
from dataclasses import dataclass
from typing import Any, Self

from vidrift.cache.directory import CacheDirectory, read_document
from vidrift.datasets.overrides import (
    Assignments,
    Columns,
    format_assignments,
    parse_columns,
)
from vidrift.files import PathLike, write_json
from vidrift.labels import LabelSource, list_sources
from vidrift.recipe import Box, Recipe
from vidrift.schema import get_field, get_list

SOURCE_FILE = "source.json"
REMEDY = "Delete it, and run `vidrift.extract()` with the source's options. Features are kept."


def resolve_path(path: PathLike) -> str:
    return os.path.realpath(os.path.expanduser(path))  # noqa: PTH111 (pathlib raises on "~nobody")


def resolve_paths(source: LabelSource) -> str | list[str]:
    """Return the absolute path of one source, or the list of those of several."""
    paths = list(map(resolve_path, list_sources(source)))
    return paths if len(paths) > 1 else paths[0]


def resolve_source(source: LabelSource) -> str:
    """Return the string that identifies a source: its absolute paths, joined by `os.pathsep`."""
    return os.pathsep.join(sorted(map(resolve_path, list_sources(source))))


def read_stored_columns(directory: CacheDirectory, source: LabelSource) -> Assignments:
    """Return the `columns` with which the same source was extracted to `directory`."""
    record = SourceRecord.read(directory)
    return record.options.columns if record and record.path == resolve_source(source) else ()


@dataclass(frozen=True)
class SourceOptions:
    """The options of `extract` that select clips and are not part of the recipe."""

    videos: str | None = None  # absolute
    group_by: str | None = None
    crop: str | None = None
    split: str | None = None
    whole: bool | None = None
    columns: Assignments = ()

    @classmethod
    def from_arguments(
        cls,
        videos: PathLike | None,
        group_by: str | None,
        crop: Box | str | None,
        split: str | int | None,
        whole: bool | None,
        columns: Columns | None = None,
    ) -> Self:
        return cls(
            videos=None if videos is None else os.fspath(videos) and resolve_path(videos),
            group_by=group_by,
            crop=crop if crop is None or isinstance(crop, str) else ",".join(map(str, crop)),
            split=None if split is None else str(split),
            whole=None if whole is None else bool(whole),
            columns=parse_columns(columns),
        )

    def format_arguments(self) -> str:
        """Return the options that are set, as keyword arguments in backticks."""
        values = vars(self) | {"columns": format_assignments(self.columns)}
        return f"`{', '.join(f'{name}={value!r}' for name, value in values.items() if value)}`"


@dataclass(frozen=True)
class SourceRecord:
    path: str  # absolute: as returned by `resolve_source`
    recipe: Recipe
    options: SourceOptions
    extracted_at: float

    def write(self, directory: CacheDirectory) -> None:
        stored = {
            "path": self.path,
            "recipe": self.recipe.to_json(),
            "videos": self.options.videos,
            "group_by": self.options.group_by,
            "crop": self.options.crop,
            "split": self.options.split,
            "whole": self.options.whole,
            "columns": format_assignments(self.options.columns),
            "extracted_at": self.extracted_at,
        }
        write_json(directory.path / SOURCE_FILE, stored)

    @classmethod
    def read(cls, directory: CacheDirectory) -> Self | None:
        file = directory.path / SOURCE_FILE
        return read_document(file, cls.from_json, REMEDY) if file.exists() else None

    @classmethod
    def from_json(cls, stored: Any) -> Self:
        return cls(
            path=get_field(stored, "path", str),
            recipe=Recipe.from_json(get_field(stored, "recipe", dict)),
            options=SourceOptions(
                videos=get_field(stored, "videos", str, optional=True),
                group_by=get_field(stored, "group_by", str, optional=True),
                crop=get_field(stored, "crop", str, optional=True),
                split=get_field(stored, "split", str, optional=True),
                whole=get_field(stored, "whole", bool, optional=True),
                columns=parse_columns(get_list(stored, "columns", str, optional=True)),
            ),
            extracted_at=get_field(stored, "extracted_at", float),
        )
