"""Timelines as csv tables, as a page, as WebVTT subtitles and as plots."""

import html
import re
from collections.abc import Sequence
from itertools import count
from pathlib import Path, PurePath

from matplotlib import colormaps
from matplotlib.figure import Figure

from vidrift.datasets import BACKGROUND
from vidrift.datasets.formats.predictions import TIMELINE_COLUMNS
from vidrift.errors import format_list
from vidrift.files import PathLike, write_atomically, write_csv
from vidrift.recipe import Span
from vidrift.report.ethogram import (
    EthogramRow,
    format_timestamp,
    plot_ethogram,
    render_svg,
    set_time_axis,
    truncate_name,
)
from vidrift.report.figures import create_figure, save_figure
from vidrift.report.html import write_page
from vidrift.segmentation.spans import merge_spans
from vidrift.segmentation.timeline import (
    TIME_DIGITS,
    UNFAMILIAR,
    Interval,
    Timeline,
    describe_unscored_time,
)

MAX_ROWS = 25
MAX_PAGE_RECORDINGS = 200
TOTAL_COLUMNS = ("video", "label", "count", "seconds", "trained_on", "scored_seconds")


def make_interval_rows(timelines: Sequence[Timeline]) -> list[list[object]]:
    rows: list[list[object]] = [[*TIMELINE_COLUMNS, "trained_on"]]
    for timeline in timelines:
        for start, end, label, probability in timeline.intervals:
            cells = [start, end, round(end - start, TIME_DIGITS), label, round(probability, 4)]
            rows.append([timeline.video, *cells, int(timeline.trained_on)])
    return rows


def make_total_rows(timelines: Sequence[Timeline]) -> list[list[object]]:
    """Return a row for each video and class. Without scored time, its totals are empty cells."""
    rows: list[list[object]] = [[*TOTAL_COLUMNS]]
    for timeline in (item for item in timelines if not item.error):
        scored_seconds = timeline.scored_seconds
        for label, totals in timeline.totals.items():
            cells = ["" if value is None else value for value in totals]
            rows.append([timeline.video, label, *cells, int(timeline.trained_on), scored_seconds])
    return rows


def format_webvtt(intervals: Sequence[Interval]) -> str:
    """Return a cue for each interval except background. Escaping ">" also covers "-->"."""
    cues = [
        f"{format_timestamp(start)} --> {format_timestamp(end)}\n"
        f"{html.escape(' '.join(label.split()), quote=False)} {probability:.0%}"
        for start, end, label, probability in intervals
        if label != BACKGROUND
    ]
    return "\n\n".join(["WEBVTT", *cues]) + "\n"


def plot_timeline(timeline: Timeline) -> Figure:
    """Plot a row per class, with its intervals as bands and its probability as a line."""
    totals, end = timeline.totals, float(timeline.cells[-1, 1])
    names = list(dict.fromkeys([*timeline.classes, *totals.keys() & {UNFAMILIAR}]))
    longest = sorted(names, key=lambda name: -(totals[name][1] or 0))[:MAX_ROWS]
    rows = sorted(longest, key=lambda name: (name == BACKGROUND, name.casefold()))
    figure = create_figure(11, 1.2 + 0.42 * len(rows))
    axes, edges = figure.subplots(), [0, *timeline.cells[:, 1]]
    for row, name in enumerate(rows):
        color = "0.5" if name == BACKGROUND else colormaps["tab10"](row % 10)
        bands = [(i.start, i.end - i.start) for i in timeline.intervals if i.label == name]
        # The edge keeps an event of a second visible in a recording of hours.
        axes.broken_barh(bands, (row - 0.42, 0.84), color=color, alpha=0.3, linewidth=0.6)
        if name not in timeline.classes:
            continue
        probabilities = timeline.probabilities[:, timeline.classes.index(name)]
        heights = row + 0.42 - 0.84 * probabilities
        axes.plot(edges, [*heights, heights[-1]], drawstyle="steps-post", color=color, lw=0.9)
    axes.set_yticks(range(len(rows)), list(map(truncate_name, rows)))
    right = axes.secondary_yaxis("right")
    captions = [
        "not scored" if count is None else f"{count:,} ×, {seconds:,.1f} s"
        for count, seconds in (totals[name] for name in rows)
    ]
    right.set_yticks(range(len(rows)), captions)
    set_time_axis(axes, end)
    omitted = len(timeline.classes) - len(rows)
    legend = "Bands are intervals; lines are probabilities, from 0 to 1 in each row."
    axes.set(
        ylim=(len(rows) - 0.5, -0.5),
        xlabel=legend + (f" {omitted:,} rarer classes are omitted." if omitted > 0 else ""),
        title=timeline.video[-90:],
    )
    return figure


def make_ethogram_row(timeline: Timeline) -> EthogramRow:
    spans: dict[str, list[Span]] = {name: [] for name in timeline.classes if name != BACKGROUND}
    for start, end, label, _ in timeline.intervals:
        if label in spans:
            spans[label].append((start, end))
    bouts = {label: merge_spans(items) for label, items in spans.items()}
    return EthogramRow(timeline.video, bouts, timeline.scored_spans)


def write_timelines(timelines: Sequence[Timeline], directory: PathLike) -> list[Path]:
    """Write events.csv, totals.csv and timelines.html for the recordings that could be read.

    No file is replaced, since it may contain corrections: events.csv becomes events-2.csv.
    """
    if not (readable := [timeline for timeline in timelines if not timeline.error]):
        return []
    names = [("events", "csv"), ("totals", "csv"), ("timelines", "html")]
    events_file, totals_file, page_file = files = _find_unused_paths(directory, names)
    write_csv(events_file, make_interval_rows(readable))
    write_csv(totals_file, make_total_rows(readable))
    page_timelines = readable[:MAX_PAGE_RECORDINGS]
    notes = [describe_unscored_time(readable)]
    if failed := [timeline.video for timeline in timelines if timeline.error]:
        notes.append(f"These recordings could not be read: {format_list(failed)}.")
    if len(page_timelines) < len(readable):
        notes.append(
            f"This page shows the first {len(page_timelines)} recordings. The tables have all."
        )
    write_page(
        page_file,
        "timelines.html",
        recording_count=len(readable),
        notes=list(filter(None, notes)),
        ethogram=render_svg(plot_ethogram(list(map(make_ethogram_row, page_timelines)))),
        totals=make_total_rows(page_timelines),
        events_name=events_file.name,
    )
    return files


def write_recording_files(timeline: Timeline, directory: PathLike) -> list[Path]:
    """Write NAME.csv, NAME.totals.csv, NAME.vtt and NAME.png for the recording NAME."""
    files = choose_recording_paths(timeline, directory, ("csv", "totals.csv", "vtt", "png"))
    write_csv(files[0], make_interval_rows([timeline]))
    write_csv(files[1], make_total_rows([timeline]))
    write_atomically(files[2], format_webvtt(timeline.intervals).encode(errors="backslashreplace"))
    save_figure(plot_timeline(timeline), files[3])
    return files


def choose_recording_paths(
    timeline: Timeline, directory: PathLike, extensions: Sequence[str]
) -> list[Path]:
    """Return unused paths that are named after the recording."""
    stem = re.sub(r'[\x00-\x1f\\:*?"<>|]', "_", _get_file_stem(timeline.video))[:60]
    return _find_unused_paths(directory, [(stem, extension) for extension in extensions])


def _find_unused_paths(directory: PathLike, names: Sequence[tuple[str, str]]) -> list[Path]:
    """Return a new path for each (stem, extension), all with the same number if one is needed."""
    suffixes = (f"-{number}" if number > 1 else "" for number in count(1))
    parent = Path(directory).expanduser()
    options = ([parent / f"{stem}{suffix}.{end}" for stem, end in names] for suffix in suffixes)
    return next(paths for paths in options if not any(path.exists() for path in paths))


def _get_file_stem(video: str) -> str:
    """Return `day1` for `day1.mp4`, and `day1#0,0,9,9` for `day1.mp4#0,0,9,9`."""
    crop = re.search(r"#[\d,]+$", video)
    return PurePath(video[: crop.start()] if crop else video).stem + (crop[0] if crop else "")
