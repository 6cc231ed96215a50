"""Helpers for data sets' list files: one entry per line, with the split in the file's name."""

import re
from collections.abc import Callable, Iterator

from vidrift.datasets.label_file import LabelFile
from vidrift.datasets.rows import ErrorCollector, SourceLocation
from vidrift.datasets.values import parse_split, quote_text
from vidrift.errors import VidriftError


def infer_split(file: LabelFile) -> str | None:
    """Return the split in a file name such as `trainlist01.txt` or `Charades_v1_test.csv`."""
    return parse_split_name(file.path.stem)


def parse_split_name(name: str) -> str | None:
    """Return the split that one of the words in `name` states."""
    words = re.findall(r"[a-z]+", name.lower().replace("list", " "))
    splits = {parse_split(word) for word in words} - {None}
    return splits.pop() if len(splits) == 1 else None


def select_split_files(files: list[LabelFile], split: str | None) -> list[LabelFile]:
    """Of files numbered like `trainlist02` or `run_test_split2`, return those of one split."""
    matches = {file: re.search(r"(?:list|split)_?0?(\d)", file.path.stem.lower()) for file in files}
    numbers = {file: match[1] for file, match in matches.items() if match}
    available = sorted(set(numbers.values()))
    if split is not None and split not in available:
        path = files[0].path if len(files) == 1 else files[0].path.parent
        contents = f"split {', '.join(available)}" if available else "no numbered split"
        raise VidriftError(f"`split={split!r}`: {path} has {contents}. Pass that split's lists.")
    return [file for file in numbers if numbers[file] == (split or available[0])] or files


def match_majority(file: LabelFile, predicate: Callable[[str], object]) -> bool:
    """Whether most of the first lines match, so that one invalid line does not hide the format."""
    return 2 * len(list(filter(predicate, file.first_lines))) > len(file.first_lines)


def parse_lines[T](
    file: LabelFile, parse: Callable[[str], T | None], errors: ErrorCollector, example: str
) -> Iterator[tuple[SourceLocation, T]]:
    """Yield each parsed line, and record an error wherever `parse` returns None."""
    for location, line in file.iter_lines():
        if entry := parse(line):
            yield location, entry
        else:
            errors.add(location, f'{quote_text(line)} is not like "{example}". Fix or delete it.')
