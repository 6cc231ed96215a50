"""Lookup of a video among known paths by the trailing components of its path."""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import chain, islice

from vidrift.datasets.formats import LabelFormat
from vidrift.datasets.scan import strip_video_extension
from vidrift.datasets.values import quote_text
from vidrift.errors import format_list, format_suggestion

MAX_SUGGESTION_CANDIDATES = 500


def normalize_nfc(path: str) -> str:
    """macOS stores file names in decomposed form (NFD), while typed names are composed."""
    return unicodedata.normalize("NFC", path)


def normalize_path(path: str) -> str:
    """Return `path` in NFC, without a video extension."""
    return normalize_nfc(strip_video_extension(path))


def _get_stem(path: str) -> str:
    return normalize_path(path.rpartition("/")[2])


def format_ambiguity(name: str, matches: list[str], other_name: str) -> str:
    """Describe a `name` with several `matches`, or with the same match as `other_name`."""
    if len(matches) > 1:
        return f"{quote_text(name)} could be {format_list(matches, 3)}. Use a longer path."
    names = f"{quote_text(other_name)} and {quote_text(name)}"
    return f"{names} both match {matches[0]}. Correct or delete one."


class PathSuffixIndex:
    """An index of POSIX `paths`. Their common prefix `root` is not needed to identify one."""

    def __init__(self, paths: Iterable[str], root: str = "") -> None:
        self._root = root
        self._by_stem: defaultdict[str, list[str]] = defaultdict(list)
        self._by_suffix: dict[str, dict[str, list[str]]] = {}  # for each stem, built on demand
        for path in paths:
            self._by_stem[_get_stem(path)].append(path)

    def find(self, name: str, label_format: LabelFormat) -> list[str]:
        """Return the paths that `name` may refer to in a file of this format."""
        names = (name, *label_format.list_aliases(name))
        matches = (self._find_name(alias, label_format.has_exact_paths) for alias in names)
        return next(filter(None, matches), [])

    def _find_name(self, name: str, is_exact: bool) -> list[str]:
        """Return the paths that end in `name`, or else the one path that `name` ends in.

        An equal file name is not sufficient: `cats/1.mp4` does not match `dogs/1.mp4`.
        """
        suffixes, stem = self._get_suffixes(_get_stem(name)), strip_video_extension(name)
        components = [part for part in normalize_nfc(stem).split("/") if part not in ("", "..")]
        extension = name[len(stem) :]
        for start in range(len(components)) if suffixes else ():
            suffix = "/".join(components[start:])
            matches = suffixes.get(f"{suffix}/{extension}")
            if matches := matches or (None if is_exact and extension else suffixes.get(suffix)):
                relative_path = normalize_path(matches[0].removeprefix(self._root))
                is_full_path = f"/{suffix}".endswith(f"/{relative_path}")
                return matches if start == 0 or (is_full_path and len(matches) == 1) else []
        return []

    def _get_suffixes(self, stem: str) -> dict[str, list[str]]:
        """Return the paths with this stem, keyed by `suffix` and by `suffix/extension`."""
        if stem not in self._by_suffix:
            suffixes = self._by_suffix[stem] = {}
            for path in self._by_stem.get(stem, ()):
                extension = path[len(strip_video_extension(path)) :]
                components = normalize_path(path).split("/")
                for start in range(len(components)):
                    suffix = "/".join(components[start:])
                    suffixes.setdefault(suffix, []).append(path)
                    suffixes.setdefault(f"{suffix}/{extension}", []).append(path)
        return self._by_suffix[stem]

    @cached_property
    def _by_lowercase_stem(self) -> dict[str, list[str]]:
        return {stem.lower(): paths for stem, paths in self._by_stem.items()}

    def suggest_path(self, name: str) -> str:
        """Return ' Did you mean ...?' or "", from a bounded number of comparisons."""
        same_stem = self._by_lowercase_stem.get(_get_stem(name).lower())
        paths = same_stem or chain.from_iterable(self._by_stem.values())
        candidates = [p.removeprefix(self._root) for p in islice(paths, MAX_SUGGESTION_CANDIDATES)]
        suggestion = format_suggestion(posixpath.normpath(name)[-200:], candidates)
        return suggestion or (f' Did you mean "{candidates[0]}"?' if same_stem else "")
