"""Text files with one label per frame, as in the groundTruth directories of GTEA and 50 Salads."""

import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from vidrift.datasets.formats import breakfast
from vidrift.datasets.formats.frame_tables import merge_runs
from vidrift.datasets.formats.list_files import infer_split, select_split_files
from vidrift.datasets.formats.tables import get_default_video
from vidrift.datasets.headings import parse_heading
from vidrift.datasets.label_file import LabelFile
from vidrift.datasets.rows import LabelRow, ReadContext, TimeUnit
from vidrift.datasets.values import MISSING_VALUES, UNWATCHED, normalize_text
from vidrift.errors import VidriftError

_LABEL = re.compile(r"[^,;\t|]{1,100}")


def is_list(file: LabelFile) -> bool:
    """Labels of consecutive frames repeat, unlike the lines of any other list."""
    lines = file.first_lines
    if not all(map(_LABEL.fullmatch, lines)):
        return False
    return 0 < 2 * len(list(groupby(lines))) <= len(lines)


def read_rows(files: list[LabelFile], context: ReadContext) -> Iterator[LabelRow]:
    splits = _read_splits(files[0].path.resolve().parent.parent / "splits", context)
    for file in files:
        if splits and file.path.name not in splits:
            context.summary.add_ignored("files in no split", file.path.name)
            continue
        video, group = (
            get_default_video(file, context, file.path.stem.removesuffix("_labels")),
            None,
        )
        if name := breakfast.VIDEO_NAME.fullmatch(video):
            video, group = breakfast.format_path(name, channel=0), name["person"]
        lines = [normalize_text(line) for line in file.text.rstrip().split("\n")]
        heading = parse_heading(lines[0])
        first_row = 2 if heading and heading.role == "label" and lines.count(lines[0]) == 1 else 1
        steps, start = [], 0
        for label, run in groupby(lines[first_row - 1 :]):
            end, location = start + len(list(run)), file.location._replace(row=start + first_row)
            labels = (UNWATCHED if label in MISSING_VALUES else label,)
            row = LabelRow(location, video, labels, start, end, None, group, unit=TimeUnit.FRAMES)
            steps.append(row._replace(split=splits.get(file.path.name), part=file.location))
            start = end
        yield from merge_runs(steps, TimeUnit.FRAME_COUNT)


def _read_splits(directory: Path, context: ReadContext) -> dict[str, str | None]:
    """Return the split of each label file's name, from lists such as train.split1.bundle."""
    bundles = [LabelFile(path) for path in sorted(directory.glob("*.split*.bundle"))]
    if not bundles:
        if context.split is not None:
            raise VidriftError(f"`split` requires lists like {directory}/train.split1.bundle.")
        return {}
    bundles = select_split_files(bundles, context.split)
    context.summary.add_used("splits", *(bundle.path.name for bundle in bundles))
    return {
        line.rpartition("/")[2]: infer_split(bundle)
        for bundle in bundles
        for _, line in bundle.iter_lines()
    }
