"""HMDB51's list files, one per class and split. A clip's group is its source video."""

import re
from collections.abc import Iterator

from vidrift.datasets.formats.list_files import match_majority, parse_lines, select_split_files
from vidrift.datasets.label_file import LabelFile
from vidrift.datasets.rows import LabelRow, ReadContext
from vidrift.errors import VidriftError

SPLIT_CODES = {"1": "train", "2": "test"}  # clips with code 0 are unused
_LIST_NAME = re.compile(r"(.+)_test_split\d.*", re.IGNORECASE)
_ENTRY = re.compile(r"(\S+\.avi)\s+([012])")
# Names end in tags: visible body parts, camera motion, person count, view, quality and a number.
_TAGS = r"_[a-z]+_[a-z]m_np\d+_[a-z]+_[a-z]+_\d+\.avi"
_TAGGED_ENTRY = re.compile(rf"[^/\s]+{_TAGS}\s+[012]")


def is_list(file: LabelFile) -> bool:
    pattern = _ENTRY if _LIST_NAME.fullmatch(file.path.name) else _TAGGED_ENTRY
    return match_majority(file, pattern.fullmatch)


def read_rows(files: list[LabelFile], context: ReadContext) -> Iterator[LabelRow]:
    for file in select_split_files(files, context.split):
        if not (name := _LIST_NAME.fullmatch(file.path.name)):
            raise VidriftError(
                f"{file.path} is an HMDB51 list, whose file name gives its class. "
                "Restore the published name, such as brush_hair_test_split1.txt."
            )
        for location, entry in parse_lines(file, _ENTRY.fullmatch, context.errors, "name.avi 1"):
            if split := SPLIT_CODES.get(entry[2]):
                video, group = f"{name[1]}/{entry[1]}", re.sub(_TAGS, "", entry[1])
                # The group includes the class, since the splits separate videos only per class.
                yield LabelRow(location, video, (name[1],), group=group, split=split)
