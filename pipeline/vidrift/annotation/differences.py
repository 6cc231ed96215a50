"""Compares the page's labels with those of a changed label file, and combines them."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import zip_longest
from typing import NamedTuple

from vidrift.annotation.intervals import Interval, Labels, clip_intervals, find_unreviewed_spans
from vidrift.annotation.label_table import make_cells, select_video_cells
from vidrift.cache.track import FULL_SPAN
from vidrift.datasets import UNWATCHED


class Difference(NamedTuple):
    """Rows with equal times, on the page and in the file. One is None if it is absent."""

    old: Interval | None
    new: Interval | None

    @property
    def kind(self) -> str:
        if self.old is None or self.old.label == UNWATCHED:
            return "changed" if self.new and self.new.label == UNWATCHED else "added"
        return "removed" if self.new is None or self.new.label == UNWATCHED else "changed"


def list_differences(old: Iterable[Interval], new: Iterable[Interval]) -> list[Difference]:
    """Unreviewed time that only gives way to a label, or replaces one, is not listed."""
    old, new = set(old), set(new)
    by_span = defaultdict[tuple, tuple[list, list]](lambda: ([], []))
    for version_index, rows in enumerate((old - new, new - old)):
        for row in sorted(rows):
            by_span[row.item, row.span][version_index].append(row)
    return [
        Difference(*pair)
        for _, versions in sorted(by_span.items())
        for pair in zip_longest(*versions)
        if all(pair) or any(row and row.label != UNWATCHED for row in pair)
    ]


def combine_labels(page: Labels, file: Labels) -> Labels:
    """Keep every label of `page`. Take the cells of `file`, and its labels in unreviewed time."""
    combined = dict(file)
    for key, rows in page.items():
        file_rows = file.get(key, [])
        by_span = {row.span: row for row in file_rows}
        by_label = {(row.span, row.label): row for row in file_rows}
        combined[key] = clip_intervals(file_rows, find_unreviewed_spans(rows, FULL_SPAN))
        for row in (row for row in rows if row.label != UNWATCHED):
            if same := by_label.get((row.span, row.label)) or by_span.get(row.span):
                cells = same.cells
            else:
                covering = (other for other in file_rows if other.start <= row.start < other.end)
                cells = make_cells(row.cells + select_video_cells(next(covering, row).cells))
            combined[key].append(row._replace(cells=cells))
    return combined
