"""MultiTHUMOS and THUMOS'14: one file per class. A video has every class that occurs in it."""

import re

from vidrift.datasets.formats.list_files import match_majority, parse_lines
from vidrift.datasets.label_file import LabelFile
from vidrift.datasets.rows import LabelRow, ReadContext

_EVENT = re.compile(r"(video_(validation|test)_\d+)\s+[-\d.,]+\s+[-\d.,]+")


def is_list(file: LabelFile) -> bool:
    return match_majority(file, _EVENT.fullmatch)


def read_rows(files: list[LabelFile], context: ReadContext) -> list[LabelRow]:
    rows, example = [], "video_test_0000004 0.2 1.1"
    for file in files:
        label = re.sub(r"_(val|test)$", "", file.path.stem)
        if label == "Ambiguous":  # not a class: it marks spans that are excluded from scoring
            context.summary.add_ignored("files", file.path.name)
            continue
        for location, event in parse_lines(file, _EVENT.fullmatch, context.errors, example):
            # By convention, models are trained on the challenge's validation videos.
            split = "test" if event[2] == "test" else "train"
            rows.append(LabelRow(location, f"{event[1]}.mp4", (label,), split=split))
    return sorted(rows, key=lambda row: row.video)
