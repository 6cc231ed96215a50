"""Line charts: learning curves, accuracy by epoch, and the studies' plots."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from vidrift.report.figures import create_figure

COLORS = (
    "#2563eb", "#ea580c", "#0d9488", "#9333ea", "#ca8a04",
    "#db2777", "#475569", "#65a30d", "#0ea5e9", "#92400e",
)  # fmt: skip
LINE_STYLES = ("-", "--", "-.", ":")
TEXT_COLOR, GRID_COLOR = "#475569", "#e2e8f0"
MAX_POINTS = 2000
DODGE_WIDTH = 0.15  # of the distance between two ticks, so that intervals do not overlap


class PlotPoint(NamedTuple):
    x: str | None  # None: the head lacks the setting, and its line is horizontal
    y: float
    interval: tuple[float, float] | None = None


def plot_learning_curves(curves: Mapping[str, np.ndarray], quantity: str) -> Figure:
    figure = create_figure(10, 3.2)
    axes = _format_axes(figure.subplots(), "epoch", quantity)
    for index, curve in enumerate(curves.values()):
        marker = "o" if len(curve) == 1 else ""
        axes.plot(np.arange(1, len(curve) + 1), curve, marker=marker, **_get_line_style(index))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    return _add_legend(figure, list(curves))


def plot_predicted_values(true: np.ndarray, predicted: np.ndarray, radius: float) -> Figure:
    """Plot a sample of the predictions, and the band of errors up to `radius` around equality."""
    figure = create_figure(5.4, 5)
    axes = _format_axes(figure.subplots(), "true", "predicted")
    bounds = np.array([true.min(), true.max()])
    axes.fill_between(
        bounds, bounds - radius, bounds + radius, color=GRID_COLOR, alpha=0.6, linewidth=0
    )
    axes.plot(bounds, bounds, color=TEXT_COLOR, linewidth=1)
    rows = np.random.default_rng(0).permutation(len(true))[:MAX_POINTS]
    axes.scatter(true[rows], predicted[rows], s=16, color=COLORS[0], alpha=0.5, linewidths=0)
    return figure


def plot_study(panels: Mapping[str, Mapping[str, Sequence[PlotPoint]]], setting: str) -> Figure:
    """Plot one panel per quantity, each with the same lines over the values of `setting`."""
    columns = min(len(panels), 2)
    rows = -(-len(panels) // columns)
    figure = create_figure(4 * columns + 3.5, 3 * rows + 0.8)
    for position, (quantity, lines) in enumerate(panels.items(), 1):
        axes = _format_axes(figure.add_subplot(rows, columns, position), setting, quantity)
        ticks = list(dict.fromkeys(p.x for line in lines.values() for p in line if p.x is not None))
        axes.set_xticks(range(len(ticks)), ticks)
        for index, line in enumerate(lines.values()):
            _draw_line(axes, line, ticks, index, DODGE_WIDTH * ((index + 0.5) / len(lines) - 0.5))
    return _add_legend(figure, list(next(iter(panels.values()))))


def _draw_line(
    axes: Axes, line: Sequence[PlotPoint], ticks: list[str], index: int, offset: float
) -> None:
    style = _get_line_style(index)
    if line[0].x is None:
        axes.axhline(line[0].y, **style)
        return
    positions = [ticks.index(str(point.x)) + offset for point in line]
    axes.plot(positions, [point.y for point in line], marker="o", markersize=4.5, **style)
    for position, point in zip(positions, line, strict=True):
        if point.interval:
            axes.vlines(position, *point.interval, color=style["color"], alpha=0.4, linewidth=1.2)


def _get_line_style(index: int) -> dict:
    cycle, color_index = divmod(index, len(COLORS))
    return {
        "color": COLORS[color_index],
        "linestyle": LINE_STYLES[cycle % len(LINE_STYLES)],
        "linewidth": 1.8,
    }


def _format_axes(axes: Axes, x_title: str, y_title: str) -> Axes:
    axes.set_xlabel(x_title, color=TEXT_COLOR)
    axes.set_ylabel(y_title, color=TEXT_COLOR)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(TEXT_COLOR)
    axes.tick_params(colors=TEXT_COLOR, left=False)
    axes.grid(axis="y", color=GRID_COLOR)
    return axes


def _add_legend(figure: Figure, names: list[str]) -> Figure:
    handles = [Line2D([], [], **_get_line_style(index)) for index in range(len(names))]
    figure.legend(handles, names, loc="outside right upper", frameon=False)
    return figure
