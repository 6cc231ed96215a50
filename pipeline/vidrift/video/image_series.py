"""Selects the images of a directory that are a clip's frames, by their names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from itertools import pairwise

from vidrift.errors import VideoError, format_list

# A series with one of these words in its names accompanies the frames, unless all series have it.
AUXILIARY_WORDS = {
    "anno", "annot", "annotation", "annotations", "depth", "disp", "disparity", "flo", "flow",
    "flowx", "flowy", "groundtruth", "gt", "label", "labels", "mask", "masks", "matte", "overlay",
    "preview", "seg", "segmentation", "thumb", "thumbnail", "u", "v", "x", "y",
}  # fmt: skip
_NUMBER = re.compile(r"([0-9]+)")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# The text before a number that identifies a camera, a channel or a plane: "cam1", "_c2", "view_3".
_SERIES_LABEL = re.compile(r"([a-z]{2}|[a-gi-ln-su-z]|(cam|camera|ch|channel|view)[-_ ])$", re.I)
_MAX_SERIES_DIGITS = 4


def select_frames(
    path: str, names: Iterable[str], pattern: str | None = None
) -> tuple[list[str], list[str]]:
    """Return the names of the frames in natural order, and patterns for the ignored images.

    Args:
        path: The directory, for error messages.
        names: The names of its images.
        pattern: A glob that selects the frames. By default they are the only numbered series
            that is not optical flow, a mask or a depth map.

    Raises:
        VideoError: No image matches `pattern`, or several series could be the frames.
    """
    names = sorted(sorted(names), key=_get_natural_sort_key)
    series = _group_series(names)
    if pattern is not None:
        selected = {name for name in names if fnmatchcase(name.lower(), pattern.lower())}
        if not selected:
            reason = f"no image matches `image_pattern={pattern!r}`"
            raise VideoError(path, f"{reason}; the images are {format_list(list(series))}")
    else:
        selected = {name for key in _select_series(path, series) for name in series[key]}
    ignored = [key for key, members in series.items() if selected.isdisjoint(members)]
    return [name for name in names if name in selected], ignored


def _get_natural_sort_key(name: str) -> list[str | int]:
    """Return a key that sorts 2.jpg before 10.jpg."""
    tokens = _NUMBER.split(name.lower())
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)]


def _get_numbers(name: str) -> list[int]:
    return [int(digits) for digits in _NUMBER.findall(name)]


def _group_series(names: Sequence[str]) -> dict[str, list[str]]:
    """Group names that differ only in their frame numbers, by a glob such as "img_*.jpg"."""
    by_text, series = defaultdict(list), defaultdict(list)
    for name in names:
        tokens = _NUMBER.split(name)
        by_text[tuple(tokens[::2])].append(tokens)
    for rows in by_text.values():
        series_column = _find_series_column(rows)
        number_columns = range(1, len(rows[0]), 2)
        varying = [i for i in number_columns if any(row[i] != rows[0][i] for row in rows)]
        for row in rows:
            key = ("*" if i in varying and i != series_column else t for i, t in enumerate(row))
            series["".join(key)].append("".join(row))
    return series


def _find_series_column(rows: Sequence[list[str]]) -> int | None:
    """Return the index of a number whose values each have the same frame numbers.

    In names with more than two numbers it must be labelled, since times of day repeat too.
    """
    counts = {i: len({row[i] for row in rows}) for i in range(1, len(rows[0]), 2)}
    varying = sorted((i for i in counts if counts[i] > 1), key=counts.__getitem__)
    for i in varying[:-1]:
        is_identifier = len(counts) == 2 or _SERIES_LABEL.search(rows[0][i - 1])
        if is_identifier and len(rows[0][i]) <= _MAX_SERIES_DIGITS:
            frame_count = len({(*row[:i], *row[i + 1 :]) for row in rows})
            if frame_count < len(rows):
                return i
    return None


def _select_series(path: str, series: dict[str, list[str]]) -> list[str]:
    """Return the keys of the series that make up the frames."""
    # If any name has a number, files such as cover.jpg are not frames.
    keys = [key for key, members in series.items() if _NUMBER.search(members[0])] or list(series)
    long_keys = [key for key in keys if len(series[key]) > 1]
    if 2 * (len(keys) - len(long_keys)) > sum(len(series[key]) for key in keys):
        return keys  # most names are unique, for example because they contain a hash
    if len(keys) == 1 or _is_one_sequence([series[key] for key in keys]):
        return keys
    words = {key: {word.lower() for word in _WORD.findall(key)} for key in long_keys}
    auxiliary_words = AUXILIARY_WORDS - set.intersection(*words.values())
    candidates = [key for key in long_keys if not words[key] & auxiliary_words]
    if candidates and (len(candidates) == 1 or _is_one_sequence([series[k] for k in candidates])):
        return candidates
    raise VideoError(
        path,
        f"the directory has {len(long_keys)} image series ({format_list(long_keys)}); select the "
        f"frames with `image_pattern={(candidates or long_keys)[0]!r}`, read all as one with "
        "`image_pattern='*'`, or move each series into its own directory",
    )


def _is_one_sequence(groups: Sequence[list[str]]) -> bool:
    """Whether the numbers increase throughout, as in 1_sit.jpg, 2_sit.jpg, 3_walk.jpg."""
    names = sorted((name for group in groups for name in group), key=_get_natural_sort_key)
    numbers = list(pairwise(map(_get_numbers, names)))
    texts = {_NUMBER.sub("", name.rpartition(".")[0]) for name in names}
    extensions = {group[0].rpartition(".")[2] for group in groups}
    if len(texts) == 1 and len(extensions) == len(groups):  # only the image format changes
        return all(a < b for a, b in numbers)
    prefixes = {_NUMBER.split(name)[0].lower() for name in names}
    return len(prefixes) == 1 and all(a[:1] < b[:1] for a, b in numbers)
