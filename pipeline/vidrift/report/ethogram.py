"""The ethogram: a row of coloured bouts for each recording."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path
from matplotlib.ticker import MultipleLocator

from vidrift.report.figures import create_figure, render_figure
from vidrift.segmentation.timeline import find_runs

MAX_CLASSES = 12
MAX_NAME_LENGTH = 40
COLUMN_COUNT = 3000  # the horizontal resolution, which bounds the size of the figure
ROW_HEIGHT = 0.8
BACKGROUND_COLOR = "#e8ecf2"
# Without the palette's greys, which would look like background.
COLORS = [colormaps["tab20"](i) for i in (0, 2, 4, 6, 8, 10, 12, 16, 18, 1, 3, 5)]
TICK_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 43_200)


class EthogramRow(NamedTuple):
    """Each array is (spans, 2) seconds."""

    name: str
    bouts: Mapping[str, np.ndarray]
    scored: np.ndarray


def truncate_name(name: str) -> str:
    """Shorten a name for an axis, keeping both ends."""
    half = MAX_NAME_LENGTH // 2
    return name if len(name) <= MAX_NAME_LENGTH else f"{name[:half]}…{name[-half:]}"


def format_timestamp(seconds: float) -> str:
    """Return hh:mm:ss.mmm."""
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def set_time_axis(axes: Axes, end: float) -> None:
    """Show the time from 0 to `end` as mm:ss, or as hh:mm:ss from one hour."""
    days = 86_400 * np.ceil(end / 12 / 86_400)
    tick = next((step for step in TICK_SECONDS if end / step <= 12), days)
    axes.xaxis.set_major_locator(MultipleLocator(tick))
    axes.xaxis.set_major_formatter(lambda s, _: format_timestamp(s)[3 * (end < 3600) : -4])
    axes.set_xlim(0, end)


def render_svg(figure: Figure) -> str:
    """Return an `svg` element for a page. Matplotlib escapes the figure's text."""
    document = render_figure(figure, "svg").decode()
    return document[document.index("<svg") :]


def select_classes(rows: Sequence[EthogramRow]) -> list[str]:
    """Return the MAX_CLASSES classes with the most time, sorted by name."""
    seconds = Counter[str]()
    for row in rows:
        seconds.update({label: np.diff(spans).sum() for label, spans in row.bouts.items()})
    return sorted(label for label, _ in seconds.most_common(MAX_CLASSES))


def plot_ethogram(rows: Sequence[EthogramRow]) -> Figure:
    """Plot one row for each recording. If bouts overlap, each class has a sub-row."""
    classes = select_classes(rows)
    end = max(1.0, *(row.scored.max(initial=0) for row in rows))
    has_overlaps = any(map(_has_overlapping_bouts, rows))
    bar_height = ROW_HEIGHT / len(classes) if has_overlaps else ROW_HEIGHT
    row_inches = max(0.22, 0.05 * len(classes) * has_overlaps)
    figure = create_figure(11, 1.2 + row_inches * len(rows))
    axes = figure.subplots()
    scored = _make_path([row.scored for row in rows], 0, ROW_HEIGHT, end)
    axes.add_artist(PathPatch(scored, facecolor=BACKGROUND_COLOR, linewidth=0))
    for index, label in enumerate(classes):
        spans = [row.bouts.get(label, np.empty((0, 2))) for row in rows]
        path = _make_path(spans, has_overlaps * index * bar_height, bar_height, end)
        axes.add_artist(PathPatch(path, facecolor=COLORS[index], linewidth=0))
    axes.set_yticks(np.arange(len(rows)) + ROW_HEIGHT / 2, [truncate_name(r.name) for r in rows])
    axes.set(ylim=(len(rows), ROW_HEIGHT - 1), xlabel="time")
    axes.tick_params(axis="y", length=0, labelsize=9)
    axes.spines[["top", "right", "left"]].set_visible(False)
    set_time_axis(axes, end)
    has_more = any(row.bouts.keys() - set(classes) for row in rows)
    names = [*map(truncate_name, classes), "background" + " or rarer" * has_more, "not scored"]
    colors: list[Any] = [*COLORS[: len(classes)], BACKGROUND_COLOR, "white"]
    handles = [Patch(facecolor=color, edgecolor="0.7", linewidth=0.5) for color in colors]
    figure.legend(handles, names, loc="outside upper center", ncols=5, frameon=False)
    return figure


def _has_overlapping_bouts(row: EthogramRow) -> bool:
    starts, ends = np.sort(np.concatenate([np.empty((0, 2)), *row.bouts.values()]), axis=0).T
    return bool((starts[1:] < ends[:-1]).any())


def _make_path(rows: Sequence[np.ndarray], top: float, height: float, end: float) -> Path:
    """Return rectangles for the spans of each row. Every span covers at least one column."""
    rectangles = []
    for index, spans in enumerate(rows):
        starts, stops = (spans * COLUMN_COUNT / end).round().astype(int).clip(0, COLUMN_COUNT).T
        changes = np.bincount(starts, minlength=COLUMN_COUNT + 2)
        changes -= np.bincount(np.maximum(stops, starts + 1), minlength=COLUMN_COUNT + 2)
        x = find_runs(changes.cumsum() > 0)[:, [0, 1, 1, 0]] * end / COLUMN_COUNT
        y = np.broadcast_to(index + top + height * np.array([0, 0, 1, 1]), x.shape)
        rectangles.append(np.stack([x, y], axis=-1))
    return Path.make_compound_path_from_polys(np.concatenate(rectangles))
