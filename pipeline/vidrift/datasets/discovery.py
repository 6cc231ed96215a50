"""Opening of label files, detection of their formats, and selection among those of a directory."""

from collections import defaultdict
from pathlib import Path

from vidrift.datasets.formats import FORMATS, detect_format
from vidrift.datasets.formats.list_files import parse_split_name
from vidrift.datasets.label_file import LabelFile
from vidrift.datasets.overrides import format_override
from vidrift.datasets.rows import ReadContext
from vidrift.datasets.scan import DirectoryScan, get_extension, is_video
from vidrift.datasets.unsupported_files import describe_foreign_export, describe_report
from vidrift.datasets.values import quote_text
from vidrift.datasets.workbook import WORKBOOK_EXTENSIONS, read_sheets
from vidrift.errors import VidriftError, format_list

TEXT_EXTENSIONS = (".txt", ".csv", ".tsv", ".bundle", ".eaf")
LABEL_EXTENSIONS = (*TEXT_EXTENSIONS, *WORKBOOK_EXTENSIONS, ".boris", ".boris.gz", ".json", ".xml")
MAX_LABEL_FILES = 5000
# In a directory, these formats often accompany a data set's own lists, which have priority.
SECONDARY_FORMATS = ("frame-list", "frame-table", "predictions")
# These formats have no marker of their own, so that another tool's export can resemble them.
GENERIC_FORMATS = ("frame-table", "table", "elan", "list", "frame-list")

FilesByFormat = dict[str, list[LabelFile]]


def open_label_files(paths: list[Path], context: ReadContext) -> FilesByFormat:
    """Open files that the user named. One without a known format is an error."""
    by_format = defaultdict(list)
    for path in paths:
        if path.is_dir() or is_video(path.name):
            raise VidriftError(f"Several sources must all be label files, but {path} is not one.")
        if not (detected := _detect_formats(files := _open_file(path), context)):
            raise _make_unknown_format_error(files[0] if files else None, path, context)
        for format_name, file in detected:
            by_format[format_name].append(file)
    return by_format


def _open_file(path: Path) -> list[LabelFile]:
    return read_sheets(path) if path.suffix.lower() in WORKBOOK_EXTENSIONS else [LabelFile(path)]


def _detect_formats(files: list[LabelFile], context: ReadContext) -> list[tuple[str, LabelFile]]:
    """Return the format of a text file, or of each selected sheet of a workbook."""
    sheets = [file.sheet for file in files]
    indices = context.overrides.find_indices("sheet", sheets) if any(sheets) else []
    selected = [files[index] for index in indices] or [f for f in files if not f.is_hidden]
    detected = [(name, file) for file in selected if (name := _detect_format(file, context))]
    names = [file.sheet for _, file in detected]
    is_one_set = all(map(parse_split_name, names)) or {name for name, _ in detected} == {"boris"}
    if len(names) > 1 and not (indices or is_one_set):
        raise VidriftError(
            f"{files[0].path} has several sheets with labels: {format_list(names)}. Select one or "
            f"more, as in {format_override('sheet', names[0])}, or all with "
            f"{format_override('sheet', '*')}."
        )
    if len(names) > 1 and not is_one_set:  # a sheet per video
        for _, file in detected:
            file.video_name, file.fallback_video_name = file.sheet, None
    if len(files) > 1:
        context.summary.add_used("sheets", *map(quote_text, names))
        context.summary.add_ignored("sheets", *(quote_text(s) for s in sheets if s not in names))
    return detected


def _detect_format(file: LabelFile, context: ReadContext) -> str | None:
    name = None if describe_report(file) else detect_format(file, context.overrides)
    is_table_like = name in GENERIC_FORMATS and not file.is_document
    return None if is_table_like and describe_foreign_export(file, context.overrides) else name


def _make_unknown_format_error(
    file: LabelFile | None, path: Path, context: ReadContext
) -> VidriftError:
    if file and (
        reason := describe_report(file) or describe_foreign_export(file, context.overrides)
    ):
        return VidriftError(f"{path} {reason}.")
    if file and file.is_document:
        return VidriftError(
            f"{path} is JSON or XML, but not a BORIS project, an ELAN document, Label Studio's "
            'JSON or CVAT\'s XML. Convert it to a table: "path,label,start,end".'
        )
    if not (file and file.first_lines and file.header_candidates):
        return VidriftError(
            f'{path} is empty. Add the header "path,label" and a row for each clip.'
        )
    header = max(file.header_candidates, key=lambda row: len(row.cells))
    sample = header.get_sample()
    names = [name for i, name in enumerate(header.cells) if any(is_video(r[i]) for r in sample)]
    name = names[0] if names and not is_video(names[0]) else "HEADING"
    return VidriftError(
        f"{path} has no path column; its first line is {quote_text(file.first_lines[0])}. Add a "
        f'header such as "path,label,start,end", or pass {format_override("path", name)}. If it '
        f"lists the events of one video, assign label, start and end in the same way."
    )


def list_label_files(scan: DirectoryScan) -> list[str]:
    """Return the files whose extension is that of a label format, except Excel's lock files."""
    names = (name for name in scan.other_files if name.lower().endswith(LABEL_EXTENSIONS))
    return [name for name in names if not name.rpartition("/")[2].startswith("~$")]


def find_label_files(directory: Path, scan: DirectoryScan, context: ReadContext) -> FilesByFormat:
    """Return the files of the one label format in `directory`."""
    names = list_label_files(scan)
    # Workbooks, projects and documents are read only if no text file has a specific format.
    text_names = [name for name in names if get_extension(name) in TEXT_EXTENSIONS]
    by_format = _group_by_format(directory, text_names, context)
    if all(name in ("table", *SECONDARY_FORMATS) for name in by_format):
        others = _group_by_format(directory, sorted({*names} - {*text_names}), context)
        if not by_format or any(not FORMATS[name].has_exact_paths for name in others):
            by_format = others
    # A data set's documentation and class lists can match the generic formats.
    specific = [name for name in by_format if not FORMATS[name].has_exact_paths]
    formats = [name for name in specific if name not in SECONDARY_FORMATS] or specific
    if len(formats := formats or list(by_format)) == 1 and formats != ["table"]:
        files = by_format[formats[0]]
        used = dict.fromkeys(file.path.relative_to(directory).as_posix() for file in files)
        context.summary.add_used("files", *used)
        context.summary.add_ignored("files", *(name for name in names if name not in used))
        return {formats[0]: files}
    if examples := format_list([file.path for name in formats for file in by_format[name][:3]]):
        raise VidriftError(
            f"Pass the label files instead of the directory {directory}: {examples}."
        )
    if scan.videos:
        raise VidriftError(f"`videos` requires a label file, but {directory} has none. Omit it.")
    listing = f", only {format_list(scan.other_files, 3)}" if scan.other_files else ""
    raise VidriftError(f"{directory} has no videos{listing}. Put them in one directory per class.")


def _group_by_format(directory: Path, names: list[str], context: ReadContext) -> FilesByFormat:
    if len(names) > MAX_LABEL_FILES:
        raise VidriftError(
            f"{directory} has no videos and exceeds the limit of {MAX_LABEL_FILES:,} text files. "
            "Pass a label file, or a directory that contains only label files."
        )
    by_format = defaultdict(list)
    for name in names:
        for format_name, file in _detect_formats(_open_file(directory / name), context):
            by_format[format_name].append(file)
    return by_format
