"""Recognition of files that resemble a supported table, but would be misread as one."""

import re

from vidrift.datasets.formats import predictions, tables
from vidrift.datasets.headings import parse_heading
from vidrift.datasets.label_file import LabelFile, TableHeader
from vidrift.datasets.overrides import ColumnOverrides
from vidrift.datasets.values import normalize_heading, quote_text

CONVERSION_REMEDY = 'Convert it to a table with a row per event: "path,label,start,end", in seconds'
# Each pattern matches the start of a line near the top of the tool's export.
TOOL_PATTERNS = {
    "Noldus's The Observer XT": r".*\bTime_Relative_(?:sf|hmsf?)\b",
    "Noldus's EthoVision XT": r'"?(?:Number of header lines|Trial time\W+Recording time)',
    "the VGG Image Annotator (VIA)": r"# (?:CSV_HEADER =|Exported using VGG)",
    "Datavyu (in milliseconds)": r".*\w[._]ordinal\W.*[._]onset\b",
    "BENTO": r"Bento annotation file",
    "the Caltech Behavior Annotator": r"Caltech Behavior Annotator",
}
_EDGE = re.compile(r"(?:state)?(?:(?P<start>start|begin|onset)|(?P<stop>stop|end|offset)|point)")


def describe_report(file: LabelFile) -> str | None:
    """If the file is an output of vidrift that has no labels, return why and the remedy."""
    if file.find_header("video", "label", "count", "seconds") and not predictions.find_header(file):
        return "contains the totals of a timeline. Pass the timeline, NAME.csv"
    if file.find_header("head", "split", "clip", "label", "predicted"):
        return "contains a run's scores for each fold. Pass the output of `vidrift.predict`"
    if file.text.startswith("WEBVTT"):
        return "contains subtitles. If they are a timeline's, pass its NAME.csv"
    return None


def describe_foreign_export(file: LabelFile, overrides: ColumnOverrides) -> str | None:
    """If the file is an export that has no reader, return the tool or the layout and the remedy.

    A file whose label and interval columns are known or assigned is an ordinary table.
    """
    reasons = [
        f"is an export of {tool}, which vidrift does not read"
        for tool, pattern in TOOL_PATTERNS.items()
        if any(re.match(pattern, line[:2000]) for line in file.text[:20_000].split("\n"))
    ]
    reasons += filter(None, map(_describe_edge_log, file.header_candidates))
    if not reasons:
        return None
    columns = tables.find_columns(file, overrides)
    if columns and columns.label_indices and tables.has_interval_columns(columns):
        return None
    return f"{reasons[0]}. {CONVERSION_REMEDY}"


def _describe_edge_log(header: TableHeader) -> str | None:
    """Recognize a table in which one row starts an event and a later row stops it."""
    headings = filter(None, map(parse_heading, header.cells))
    if len(header.cells) < 3 or not any(h.role in ("time", "frame") for h in headings):
        return None
    sample = header.get_sample()
    for index, name in enumerate(header.cells):
        values = {normalize_heading(cells[index]) for cells in sample} - {""}
        edges = {match.lastgroup if (match := _EDGE.fullmatch(v)) else "other" for v in values}
        if edges - {None} == {"start", "stop"}:
            return f"has separate rows for starts and stops, in column {quote_text(name)}"
    return None
