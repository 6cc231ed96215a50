"""UCF-101's list files. Clips with the same class and group number come from one recording."""

import re
from collections.abc import Iterator

from vidrift.datasets.formats import list_files
from vidrift.datasets.label_file import LabelFile
from vidrift.datasets.rows import LabelRow, ReadContext

# One class has two spellings: HandstandPushups/v_HandStandPushups_g01_c01.avi.
_CLIP = re.compile(
    r"(?P<path>(?P<label>\w+)[/\\]v_(?P=label)_(?P<group>g\d\d)_c\d\d\.\w+)(?:\s+(?P<number>\d+))?",
    re.IGNORECASE,
)


def is_list(file: LabelFile) -> bool:
    if not list_files.match_majority(file, _CLIP.fullmatch):
        return False
    # Unless class numbers map one-to-one to directories, they are custom labels.
    clips = filter(None, (_CLIP.fullmatch(line) for _, line in file.iter_lines()))
    pairs = {(clip["label"], clip["number"]) for clip in clips if clip["number"]}
    return len(pairs) == len(dict(pairs)) == len({number for _, number in pairs})


def read_rows(files: list[LabelFile], context: ReadContext) -> Iterator[LabelRow]:
    for file in list_files.select_split_files(files, context.split):
        split, example = list_files.infer_split(file), "Archery/v_Archery_g08_c01.avi 3"
        for location, clip in list_files.parse_lines(
            file, _CLIP.fullmatch, context.errors, example
        ):
            group = f"{clip['label']}_{clip['group']}"
            yield LabelRow(location, clip["path"], (clip["label"],), group=group, split=split)
