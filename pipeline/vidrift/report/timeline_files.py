"""A timeline as csv, as WebVTT subtitles and as a plot."""

import html
import re
from collections.abc import Sequence
from itertools import count
from pathlib import Path, PurePath

from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MultipleLocator

from vidrift.datasets import BACKGROUND
from vidrift.files import PathLike, write_atomically, write_csv
from vidrift.report.figures import create_figure, save_figure
from vidrift.segmentation.timeline import TIME_DIGITS, UNFAMILIAR, Interval, Timeline

MAX_ROWS = 25
MAX_NAME_LENGTH = 40
TICK_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 43_200)


def make_interval_rows(timelines: Sequence[Timeline]) -> list[list[object]]:
    header: list[object] = ["video", "start", "end", "seconds", "label", "probability"]
    return [header] + [
        [timeline.video, start, end, round(end - start, TIME_DIGITS), label, round(probability, 4)]
        for timeline in timelines
        for start, end, label, probability in timeline.intervals
    ]


def make_total_rows(timelines: Sequence[Timeline]) -> list[list[object]]:
    """Return a row for each video and class. Without scored time, its totals are empty cells."""
    rows: list[list[object]] = [["video", "label", "count", "seconds", "scored_seconds"]]
    for timeline in (item for item in timelines if not item.error):
        scored_seconds = timeline.scored_seconds
        for label, totals in timeline.totals.items():
            cells = ["" if value is None else value for value in totals]
            rows.append([timeline.video, label, *cells, scored_seconds])
    return rows


def add_training_column(
    rows: list[list[object]], timelines: Sequence[Timeline]
) -> list[list[object]]:
    """Append the column trained_on to a table whose first column is the video."""
    fitted = {timeline.video for timeline in timelines if timeline.trained_on}
    return [[*rows[0], "trained_on"], *([*row, int(row[0] in fitted)] for row in rows[1:])]


def format_timestamp(seconds: float) -> str:
    """Return hh:mm:ss.mmm."""
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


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
    names = [
        name if len(name) <= MAX_NAME_LENGTH else f"{name[:MAX_NAME_LENGTH]}…" for name in rows
    ]
    axes.set_yticks(range(len(rows)), names)
    right = axes.secondary_yaxis("right")
    captions = [
        "not scored" if count is None else f"{count:,} ×, {seconds:,.1f} s"
        for count, seconds in (totals[name] for name in rows)
    ]
    right.set_yticks(range(len(rows)), captions)
    tick = next((step for step in TICK_SECONDS if end / step <= 12), TICK_SECONDS[-1])
    axes.xaxis.set_major_locator(MultipleLocator(tick))
    axes.xaxis.set_major_formatter(lambda s, _: format_timestamp(s)[3 * (end < 3600) : -4])
    omitted = len(timeline.classes) - len(rows)
    legend = "Bands are intervals; lines are probabilities, from 0 to 1 in each row."
    axes.set(
        xlim=(0, end),
        ylim=(len(rows) - 0.5, -0.5),
        xlabel=legend + (f" {omitted:,} rarer classes are omitted." if omitted > 0 else ""),
        title=timeline.video[-90:],
    )
    return figure


def write_timelines(timelines: Sequence[Timeline], directory: PathLike) -> list[Path]:
    """Write for each video NAME: NAME.csv, NAME.totals.csv, NAME.vtt and NAME.png.

    For several videos, events.csv and totals.csv combine their tables.
    No file is replaced, since it may contain labels or subtitles: NAME becomes NAME-2.
    """
    written, directory = [], Path(directory).expanduser()
    for timeline in (item for item in timelines if not item.error):
        stem = re.sub(r'[\x00-\x1f\\:*?"<>|]', "_", _get_file_stem(timeline.video))[:60]
        files = _find_unused_paths(
            directory, [(stem, end) for end in ("csv", "totals.csv", "vtt", "png")]
        )
        write_csv(files[0], make_interval_rows([timeline]))
        write_csv(files[1], make_total_rows([timeline]))
        subtitles = format_webvtt(timeline.intervals)
        write_atomically(files[2], subtitles.encode(errors="backslashreplace"))
        save_figure(plot_timeline(timeline), files[3])
        written += files
    if written and len(timelines) > 1:
        files = _find_unused_paths(directory, [("events", "csv"), ("totals", "csv")])
        for file, make_rows in zip(files, (make_interval_rows, make_total_rows), strict=True):
            write_csv(file, add_training_column(make_rows(timelines), timelines))
        written += files
    return written


def _find_unused_paths(directory: Path, names: Sequence[tuple[str, str]]) -> list[Path]:
    """Return a new path for each (stem, extension), all with the same number if one is needed."""
    suffixes = (f"-{number}" if number > 1 else "" for number in count(1))
    options = ([directory / f"{stem}{suffix}.{end}" for stem, end in names] for suffix in suffixes)
    return next(paths for paths in options if not any(path.exists() for path in paths))


def _get_file_stem(video: str) -> str:
    """Return `day1` for `day1.mp4`, and `day1#0,0,9,9` for `day1.mp4#0,0,9,9`."""
    crop = re.search(r"#[\d,]+$", video)
    return PurePath(video[: crop.start()] if crop else video).stem + (crop[0] if crop else "")
