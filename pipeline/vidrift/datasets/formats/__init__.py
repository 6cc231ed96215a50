"""The registry of label formats. To add one, write a reader module and list it in `FORMATS`."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from vidrift.datasets.formats import (
    boris,
    breakfast,
    charades,
    cvat,
    elan,
    elan_columns,
    elan_export,
    frame_lists,
    frame_tables,
    hmdb51,
    kinetics,
    label_studio,
    mmaction2,
    predictions,
    tables,
    thumos,
    ucf101,
)
from vidrift.datasets.label_file import LabelFile
from vidrift.datasets.overrides import ColumnOverrides
from vidrift.datasets.rows import LabelRow, ReadContext

Detector = Callable[[LabelFile, ColumnOverrides], object]


class LabelFormat(NamedTuple):
    """How to detect and read one format.

    Attributes:
        detect: Returns a true value if a file has this format.
        read_rows: Yields the rows of all files of this format in a source.
        has_splits: Several splits were published, and `split` selects one.
        has_exact_paths: Names are relative paths, with the video's real extension if any.
        has_local_paths: A name is first looked up in the directory of the file that contains it.
        has_typed_groups: Group names are typed by people, and so may have spelling variants.
        has_events: Intervals are events in a recording whose remaining time is background.
        is_multi_label: Clips may have several labels by definition.
        allows_duplicates: Several rows for one clip are valid.
        list_aliases: Returns other names that a video has in some copies of the data set.
    """

    detect: Detector
    read_rows: Callable[[list[LabelFile], ReadContext], Iterable[LabelRow]]
    has_splits: bool = False
    has_exact_paths: bool = False
    has_local_paths: bool = False
    has_typed_groups: bool = False
    has_events: bool = False
    is_multi_label: bool = False
    allows_duplicates: bool = False
    list_aliases: Callable[[str], list[str]] = lambda video: []


def _make_detector(detect: Callable[[LabelFile], object]) -> Detector:
    return lambda file, _: detect(file)


def _make_event_format(detect: Detector, read_rows: Callable) -> LabelFormat:
    """Two subjects or tiers may have one label during the same interval."""
    return LabelFormat(
        detect,
        read_rows,
        has_local_paths=True,
        has_typed_groups=True,
        has_events=True,
        allows_duplicates=True,
    )


def _is_table(file: LabelFile, overrides: ColumnOverrides) -> bool:
    """An ELAN export may have a "File" column, or a tier that is named like a path column."""
    if not (columns := tables.find_columns(file, overrides)):
        return False
    header = elan_export.find_header(file)
    if header is None:
        # An export without a header has no row of headings, but a tier may be named like one.
        return not (elan_export.is_annotation(columns.header.cells) and elan_export.is_export(file))
    if "path" not in columns.indices:
        return False
    has_documents = any(map(elan_columns.is_document, (c for r in header.get_sample() for c in r)))
    return "start" in columns.indices and not has_documents


# The keys are stored in manifests. Specific formats precede the generic ones that also match.
FORMATS = {
    "label-studio": _make_event_format(
        _make_detector(label_studio.is_export), label_studio.read_rows
    ),
    "cvat": _make_event_format(_make_detector(cvat.is_export), cvat.read_rows),
    "charades": LabelFormat(
        _make_detector(charades.find_header), charades.read_rows, is_multi_label=True
    ),
    "kinetics": LabelFormat(
        _make_detector(kinetics.find_header), kinetics.read_rows, list_aliases=kinetics.list_aliases
    ),
    "boris": _make_event_format(_make_detector(boris.is_boris_file), boris.read_rows),
    "breakfast": LabelFormat(
        _make_detector(breakfast.is_list),
        breakfast.read_rows,
        has_splits=True,
        list_aliases=breakfast.list_aliases,
    ),
    "multithumos": LabelFormat(
        _make_detector(thumos.is_list),
        thumos.read_rows,
        is_multi_label=True,
        allows_duplicates=True,
    ),
    "ucf101": LabelFormat(_make_detector(ucf101.is_list), ucf101.read_rows, has_splits=True),
    "hmdb51": LabelFormat(_make_detector(hmdb51.is_list), hmdb51.read_rows, has_splits=True),
    "predictions": LabelFormat(
        _make_detector(predictions.find_header), predictions.read_rows, has_typed_groups=True
    ),
    "frame-table": _make_event_format(frame_tables.find_columns, frame_tables.read_rows),
    "table": LabelFormat(_is_table, tables.read_rows, has_exact_paths=True, has_typed_groups=True),
    "elan": _make_event_format(_make_detector(elan.is_elan_file), elan.read_rows)._replace(
        list_aliases=elan.list_aliases
    ),
    "list": LabelFormat(
        _make_detector(mmaction2.is_list), mmaction2.read_rows, has_exact_paths=True
    ),
    "frame-list": _make_event_format(
        _make_detector(frame_lists.is_list), frame_lists.read_rows
    )._replace(has_splits=True, list_aliases=breakfast.list_aliases),
}


def detect_format(file: LabelFile, overrides: ColumnOverrides) -> str | None:
    return next((name for name, item in FORMATS.items() if item.detect(file, overrides)), None)


def get_format(name: str) -> LabelFormat:
    """Return a format by name. A directory or a single video has the properties of a table."""
    return FORMATS.get(name) or FORMATS["table"]._replace(has_typed_groups=False)
