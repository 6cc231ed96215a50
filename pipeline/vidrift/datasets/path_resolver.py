"""Resolution of the video names in a label file to files on disk."""

import math
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from vidrift.datasets.formats import LabelFormat
from vidrift.datasets.rows import ErrorCollector, LabelRow
from vidrift.datasets.scan import (
    find_common_directory,
    is_video,
    scan_directory,
    strip_video_extension,
)
from vidrift.datasets.suffix_index import (
    PathSuffixIndex,
    format_ambiguity,
    normalize_nfc,
    normalize_path,
)
from vidrift.datasets.values import quote_text
from vidrift.errors import VidriftError

MAX_PATH_LENGTH = 4096
MAX_IMPLICIT_SCAN_ENTRIES = 20_000
_ABSOLUTE_PATH = re.compile(r"/|[A-Za-z]:/")


@dataclass
class VideoPathResolver:
    """Finds videos under `base`, listing each directory once for any number of rows."""

    base: Path
    label_format: LabelFormat
    errors: ErrorCollector
    is_explicit: bool  # whether `base` is the `videos` argument, or only the label file's directory
    check_files: bool
    label_root: Path  # the common directory of the label files
    is_directory_source: bool  # whether the source is `label_root` itself
    known_paths: Collection[str]  # the videos of a cache, which need not exist

    def __post_init__(self) -> None:
        self._root = self.base.resolve().as_posix().rstrip("/") + "/"
        self._first_names: dict[str, str] = {}  # by video: the first name that matched it
        self._reported: set[tuple[str, str]] = set()  # missing videos, with their label files
        self._count_matches = cache(self._count_available_videos)
        self._get_relative_directory = cache(self._make_relative)
        self._get_directory = cache(self._find_directory)
        self._get_entries = cache(self._index_entries)

    def resolve_rows(self, rows: list[LabelRow]) -> list[LabelRow]:
        """Make each row's path relative to `base`, and record an error unless it is one video."""
        prefixes = {file: self._get_prefix(file) for file in {row.location.file for row in rows}}
        directories = defaultdict(set)
        for row in rows if len(set(prefixes.values())) > 1 else ():
            directories[posixpath.normpath(row.video)].add(prefixes[row.location.file])
        ambiguous = {name for name, items in directories.items() if len(items) > 1}
        return [
            LabelRow(row.location, self._resolve_path(row, prefixes, ambiguous), *row[2:])
            for row in rows
        ]

    def locate_video(self, path: str) -> str:
        """Return the absolute path of a resolved `path`: on disk or, failing that, a known one."""
        absolute = os.path.normpath(Path(self._root, path))
        if self.check_files or absolute in self.known_paths:
            return absolute
        matches = self._find_known_paths(path)
        if len(matches) != 1 and not self.known_paths:
            matches = [self._root + match for match in self._find_video(path)]
        if len(matches) != 1:
            raise VidriftError(f"{quote_text(path)} matches {len(matches) or 'no'} videos.")
        return matches[0]

    @cached_property
    def _known_index(self) -> PathSuffixIndex:
        known = [path.replace(os.sep, "/") for path in self.known_paths]
        return PathSuffixIndex(known, find_common_directory(known))

    def _find_known_paths(self, name: str) -> list[str]:
        """Imported features are known by names without a video extension."""
        if matches := self._known_index.find(name, self.label_format):
            return matches
        matches = self._known_index.find(strip_video_extension(name), self.label_format)
        return [path for path in matches if not is_video(path)]

    def _count_available_videos(self, name: str) -> int:
        """Return how many videos `name` matches: in the cache if there is one, or else on disk."""
        if self.known_paths and not self.check_files:
            return len(self._find_known_paths(name))
        return len(self._find_video(name)) if self.base.is_dir() else 0

    def _get_prefix(self, file: str) -> tuple[str, ...]:
        """Return the directories, relative to `base`, in which to look up a file's names first."""
        directory = Path(file).parent.resolve()
        mirrored = Path(os.path.relpath(directory, self.label_root.resolve())).as_posix()
        if not self.label_format.has_local_paths and (self.is_explicit or self.is_directory_source):
            return ()
        if not self.is_explicit:
            return () if mirrored == "." else (mirrored,)
        # Annotations are either among the videos, or in a tree with the same subdirectories.
        local = self._get_relative_directory(directory.as_posix())
        return tuple(
            dict.fromkeys(p for p in (local, mirrored) if p.split("/")[0] not in (".", ".."))
        )

    def _resolve_path(
        self, row: LabelRow, prefixes: dict[str, tuple[str, ...]], ambiguous: set[str]
    ) -> str:
        if len(row.video) > MAX_PATH_LENGTH:
            message = f"the path exceeds the limit of {MAX_PATH_LENGTH:,} characters. Correct it."
            self.errors.add(row.location, message)
            return row.video
        name = posixpath.normpath(row.video.replace("\\", "/"))
        for prefix in () if _ABSOLUTE_PATH.match(name) else prefixes[row.location.file]:
            local = posixpath.normpath(f"{prefix}/{name}")
            is_required = self.label_format.has_exact_paths or name.startswith("../")
            is_required &= not self.is_explicit
            if (
                self._find_in_directory(local)
                or is_required
                or (name in ambiguous and not self.check_files)
            ):
                name = local
                break
        path = self._normalize_path(name)
        matches = self._find_video(name) if self.check_files else [path]
        if row.fallback_video and self._count_matches(name) != 1:
            fallback = posixpath.normpath(row.fallback_video.replace("\\", "/"))[:MAX_PATH_LENGTH]
            if self._count_matches(fallback) == 1:
                path = self._normalize_path(fallback)
                matches = self._find_video(fallback) if self.check_files else [path]
        if not matches:
            if (name, row.location.file) not in self._reported or self.label_format.has_exact_paths:
                self.errors.add(row.location, lambda: self._format_missing(name), "missing files")
            self._reported.add((name, row.location.file))
            return path
        other = path if len(matches) > 1 else self._first_names.setdefault(matches[0], path)
        if len(matches) > 1 or (other != path and _is_name_conflict(other, path)):
            self.errors.add(row.location, format_ambiguity(name, matches, other), "ambiguous names")
            return path
        return matches[0]

    def _normalize_path(self, name: str) -> str:
        if not (name.startswith(("/", "../")) or name[1:3] == ":/"):
            return name
        directory, file_name = posixpath.split(name)
        return posixpath.normpath(f"{self._get_relative_directory(directory)}/{file_name}")

    def _find_video(self, name: str) -> list[str]:
        return self._find_in_directory(self._normalize_path(name)) or self._find_by_suffix(name)

    def _make_relative(self, directory: str) -> str:
        absolute = posixpath.normpath(Path(self._root, directory).as_posix()) + "/"
        if not absolute.startswith(self._root) and "\0" not in absolute:
            absolute = Path(os.path.realpath(absolute)).as_posix() + "/"
        # A path on another drive has no relative form.
        return posixpath.relpath(absolute, self._root) if absolute[0] == self._root[0] else absolute

    def _find_by_suffix(self, name: str) -> list[str]:
        # A table's relative path is searched for in other directories only with `videos`.
        if self.is_explicit or not self.label_format.has_exact_paths or _ABSOLUTE_PATH.match(name):
            return self._suffix_index.find(name, self.label_format)
        return []

    def _find_in_directory(self, path: str) -> list[str]:
        """Return the matching entries of the directory that `path` names, spelled as on disk."""
        parent, _, name = path.rpartition("/")
        if (directory := self._get_directory(parent)) is None:
            return []
        entries = self._get_entries(directory)
        matches = entries.get(normalize_nfc(name), [])
        if not matches and not self.label_format.has_exact_paths:
            matches = entries.get(normalize_path(name), [])
        return [directory + entry for entry in ([name] if name in matches else matches)]

    def _find_directory(self, path: str) -> str | None:
        """Return `path` as it is spelled on disk, with a trailing slash, if it exists."""
        directory = ""
        for part in path.split("/") if path else ():
            is_drive = not directory and os.name == "nt" and part.endswith(":")
            if part != ".." and not is_drive:
                if not (matches := self._get_entries(directory).get(normalize_nfc(part))):
                    return None
                part = part if part in matches else matches[0]
            directory += f"{part}/"
        return directory

    def _index_entries(self, directory: str) -> dict[str, list[str]]:
        """Index a directory's entries by name, and videos also by name without the extension."""
        entries = defaultdict(list)
        with suppress(OSError):
            for entry in sorted(os.listdir(Path(self._root, directory))):  # noqa: PTH208
                for key in {normalize_nfc(entry), normalize_path(entry)}:
                    entries[key].append(entry)
        return entries

    @cached_property
    def _suffix_index(self) -> PathSuffixIndex:
        # The label file may be in a home directory, which is too large for a full scan.
        max_entries = math.inf if self.is_explicit else MAX_IMPLICIT_SCAN_ENTRIES
        return PathSuffixIndex(scan_directory(self._root, max_entries).videos)

    def _format_missing(self, name: str) -> str:
        remedy = "" if self.is_explicit else " Set `videos` to the directory that contains it."
        remedy = self._suffix_index.suggest_path(name) or remedy
        return f"no file {quote_text(name)} under {str(self.base).rstrip('/')}/.{remedy}"


def _is_name_conflict(first: str, second: str) -> bool:
    """Whether neither name is a path suffix of the other."""
    shorter, longer = sorted((f"/{normalize_path(name)}" for name in (first, second)), key=len)
    return not longer.endswith(shorter)
