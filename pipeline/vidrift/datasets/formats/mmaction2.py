"""MMAction2's lists: `path label [label ...]`, or `directory frame_count label [label ...]`."""

import re
from itertools import takewhile

from vidrift.datasets.formats.list_files import infer_split, match_majority, parse_lines
from vidrift.datasets.label_file import LabelFile
from vidrift.datasets.rows import LabelRow, ReadContext
from vidrift.datasets.scan import is_video
from vidrift.errors import VidriftError

MIN_FRAME_COUNT = 8
_DELIMITER = re.compile(r"[,;\t]")
_INTEGER = re.compile(r"\d{1,9}|-1")  # -1 marks a clip without a label


def _parse_line(line: str) -> tuple[str, list[int]] | None:
    """Return the path, which may contain spaces, and the integers after it. None if invalid."""
    integer_count = len(list(takewhile(_INTEGER.fullmatch, line.split()[:0:-1])))
    path, *numbers = line.rsplit(maxsplit=integer_count)
    path = path.strip('"')
    is_valid = is_video(path) or (numbers and not _DELIMITER.search(path))
    return (path, list(map(int, numbers))) if is_valid else None


def is_list(file: LabelFile) -> bool:
    """A table whose last column contains videos differs from a list by its header."""
    lines = file.first_lines
    has_header = lines and all(map(_DELIMITER.search, lines)) and not _parse_line(lines[0])
    return not has_header and match_majority(file, _parse_line)


def read_rows(files: list[LabelFile], context: ReadContext) -> list[LabelRow]:
    entries = []
    for file in files:
        split = infer_split(file) if len(files) > 1 else None
        lines = list(parse_lines(file, _parse_line, context.errors, "path.mp4 3"))
        has_frame_count = all(len(ids) > 1 and not is_video(path) for _, (path, ids) in lines)
        if has_frame_count and _has_frame_offsets([entry for _, entry in lines]):
            raise VidriftError(
                f"{file.path} seems to list a frame offset before each frame count (MMAction2's "
                'with_offset). Convert it to a table: "path,start_frame,end_frame,label".'
            )
        entries += [
            (location, path, [index for index in ids[has_frame_count:] if index >= 0], split)
            for location, (path, ids) in lines
        ]
    names = _read_class_names(
        files[0], {index for _, _, ids, _ in entries for index in ids}, context
    )
    return [
        LabelRow(location, path, tuple(names[index] for index in ids), split=split)
        for location, path, ids, split in entries
    ]


def _has_frame_offsets(entries: list[tuple[str, list[int]]]) -> bool:
    """Whether the second integers are frame counts, instead of the first of several labels."""
    if not entries or any(len(numbers) < 3 for _, numbers in entries):
        return False
    if len(dict(entries)) < len(entries) or any(numbers[0] == 0 for _, numbers in entries):
        return True
    largest_label = max(label for _, numbers in entries for label in numbers[2:])
    return min(numbers[1] for _, numbers in entries) > max(largest_label, MIN_FRAME_COUNT - 1)


def _read_class_names(file: LabelFile, class_ids: set[int], context: ReadContext) -> dict[int, str]:
    """Use the only `label_map*.txt` in the list's directory, if it covers all `class_ids`."""
    label_maps = list(file.path.parent.glob("label_map*.txt"))
    if len(label_maps) == 1 and class_ids:
        names = [" ".join(line.split()) for _, line in LabelFile(label_maps[0]).iter_lines()]
        if max(class_ids) < len(names):
            context.summary.add_used("class names", label_maps[0].name)
            return dict(enumerate(names))
    return {class_id: str(class_id) for class_id in class_ids}
