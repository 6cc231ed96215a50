"""Charades: a video's labels are the set of its actions, and its group is the actor."""

import re
from collections.abc import Iterator

from vidrift.datasets.formats.list_files import infer_split
from vidrift.datasets.label_file import LabelFile, TableHeader
from vidrift.datasets.rows import LabelRow, ReadContext
from vidrift.datasets.values import normalize_text, quote_text

_ACTION = re.compile(r"\b(c\d{3}) +\d[\d.,]* +\d")
_CLASS = re.compile(r"(c\d{3})\s+(.+)")


def find_header(file: LabelFile) -> TableHeader | None:
    return file.find_header("id", "subject", "scene", "actions")


def read_rows(files: list[LabelFile], context: ReadContext) -> Iterator[LabelRow]:
    class_names = {
        match[1]: normalize_text(match[2])
        for path in sorted(files[0].path.parent.glob("Charades*_classes.txt"))
        for _, line in LabelFile(path).iter_lines()
        if (match := _CLASS.fullmatch(line))
    }
    for header in filter(None, map(find_header, files)):
        split = infer_split(header.file)
        for name, cell in zip(header.names, map(quote_text, header.cells), strict=True):
            is_used = name in ("id", "subject", "actions")
            (context.summary.add_used if is_used else context.summary.add_ignored)("columns", cell)
        for location, cells in header.read_records():
            video, subject = (cells[header.names.index(name)] for name in ("id", "subject"))
            # In copies saved by a spreadsheet, the list of actions extends over further cells.
            labels = tuple(class_names.get(code, code) for code in _ACTION.findall(";".join(cells)))
            if video and subject:
                yield LabelRow(location, f"{video}.mp4", labels, group=subject, split=split)
            else:
                message = "the id or subject is empty, so the file is corrupt. Download it again."
                context.errors.add(location, message, "rows without an id")
