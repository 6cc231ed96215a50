"""Breakfast's list files and video directory. Splits and groups are by person."""

import logging
import re

from vidrift.datasets.formats.list_files import infer_split, match_majority, parse_lines
from vidrift.datasets.label_file import LabelFile
from vidrift.datasets.rows import LabelRow, ReadContext, SourceLocation
from vidrift.errors import check_choice

logger = logging.getLogger(__name__)

TEST_PERSONS = {
    "pic": range(47, 55),  # the PIC paper trains on the first 85% of the 52 persons
    "1": range(3, 16),
    "2": range(16, 29),
    "3": range(29, 42),
    "4": range(42, 55),
}
VIDEO_NAME = re.compile(
    r"(?:.*[/\\])?(?P<person>P\d\d)[_/](?P<view>(?:web)?cam0[12]|stereo)(?:01)?[_/](?P=person)_"
    r"(?P<dish>[a-z]+)(?:_ch(?P<channel>[01]))?(?:\.\w+)?"
)


def is_list(file: LabelFile) -> bool:
    return match_majority(file, VIDEO_NAME.fullmatch)


def read_rows(files: list[LabelFile], context: ReadContext) -> list[LabelRow]:
    # A single list is the subset that its file name states, unless `split` is given.
    subset = infer_split(files[0]) if len(files) == 1 and context.split is None else None
    rows, example = [], "P03_cam01_P03_cereals"
    for file in files:
        for location, name in parse_lines(file, VIDEO_NAME.fullmatch, context.errors, example):
            row = _make_row(location, format_path(name, channel=0), name, context.split)
            rows.append(row._replace(split=subset or row.split))
    if len(files) > 1:  # the lists of the four splits contain the same videos
        rows = list({row.video: row for row in reversed(rows)}.values())
    return sorted(rows, key=lambda row: row.video)


def read_directory(videos: list[str], context: ReadContext) -> list[LabelRow]:
    names = [name for name in map(VIDEO_NAME.fullmatch, videos) if name and name["channel"] != "1"]
    if skipped_count := len(videos) - len(names):
        logger.info(f"Breakfast: skipped {skipped_count:,} second stereo channels (_ch1).")
    return [_make_row(SourceLocation(context.source), n[0], n, context.split) for n in names]


def list_aliases(video: str) -> list[str]:
    """Some copies contain the other stereo channel, or all videos in one directory."""
    if not (name := VIDEO_NAME.fullmatch(video)):
        return []
    person, view = name["person"], name["view"].replace("stereo", "stereo01")
    return [format_path(name, channel=1), f"{person}_{view}_{person}_{name['dish']}"]


def format_path(name: re.Match[str], channel: int) -> str:
    suffix = f"_ch{channel}" if name["view"] == "stereo" else ""
    return f"{name['person']}/{name['view']}/{name['person']}_{name['dish']}{suffix}.avi"


def _make_row(location: SourceLocation, video: str, name: re.Match, split: str | None) -> LabelRow:
    check_choice("`split`", split or "pic", TEST_PERSONS)
    subset = "test" if int(name["person"][1:]) in TEST_PERSONS[split or "pic"] else "train"
    return LabelRow(location, video, (name["dish"],), group=name["person"], split=subset)
