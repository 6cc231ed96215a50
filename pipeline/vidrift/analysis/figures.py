"""The figures of an analysis that have a panel for each class."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vidrift.analysis.differences import Condition
from vidrift.analysis.intervals import estimate_mean
from vidrift.analysis.reliability import EthogramPair, compute_totals
from vidrift.report.ethogram import COLORS, truncate_name
from vidrift.report.figures import create_figure

PANEL_INCHES = 3.4
PANELS_PER_ROW = 3
POINT_OFFSET = -0.12
MEAN_OFFSET = 0.2
JITTER = 0.1


def _create_panels(classes: Sequence[str]) -> tuple[Figure, list[Axes]]:
    column_count = min(len(classes), PANELS_PER_ROW)
    row_count = math.ceil(len(classes) / column_count)
    figure = create_figure(PANEL_INCHES * column_count, PANEL_INCHES * row_count)
    panels = [figure.add_subplot(row_count, column_count, n + 1) for n in range(len(classes))]
    for axes, label in zip(panels, classes, strict=True):
        axes.set_title(truncate_name(label))
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def plot_totals(conditions: Sequence[Condition], classes: Sequence[str]) -> Figure:
    """Plot each individual's seconds, and each condition's mean with its interval.

    The means are corrected only if all of them can be.
    """
    figure, panels = _create_panels(classes)
    is_corrected = all(condition.corrected for condition in conditions)
    individuals = dict.fromkeys(name for item in conditions for name in item.recordings)
    jitter = np.random.default_rng(0).uniform(-JITTER, JITTER, len(individuals))
    offsets = dict(zip(individuals, POINT_OFFSET + jitter, strict=True))
    names = [truncate_name(condition.name or "all") for condition in conditions]
    for axes, label, color in zip(panels, classes, COLORS, strict=False):
        samples = [condition.measured[label, "seconds"] for condition in conditions]
        for name, offset in offsets.items():
            points = [
                (x + offset, s.values[name]) for x, s in enumerate(samples) if name in s.values
            ]
            if len(points) > 1:
                axes.plot(*np.transpose(points), color="0.8", linewidth=0.7, zorder=1)
        for x, (condition, sample) in enumerate(zip(conditions, samples, strict=True)):
            positions = [x + offsets[name] for name in sample.values]
            axes.scatter(positions, [*sample.values.values()], 22, color=color, alpha=0.7, lw=0)
            if is_corrected and condition.corrected:
                sample = condition.corrected[label, "seconds"]
            mean, low, high, _ = estimate_mean(sample)
            if mean is not None:
                axes.plot(x + MEAN_OFFSET, mean, "D", color="black", markersize=5)
            if low is not None and high is not None:
                axes.vlines(x + MEAN_OFFSET, low, high, color="black")
        is_crowded = len(names) * max(map(len, names)) > 30
        axes.set_xticks(range(len(names)), names, rotation=90 * is_crowded)
        axes.set(xlim=(-0.6, len(names) - 0.4), ylabel="seconds per individual")
        top = max(axes.get_ylim()[1], 1)
        axes.set_ylim(-0.03 * top, top)
    return figure


def plot_predicted_totals(pairs: Sequence[EthogramPair], classes: Sequence[str]) -> Figure:
    """Plot each recording's predicted seconds against its hand-labelled seconds."""
    figure, panels = _create_panels(classes)
    for axes, label, color in zip(panels, classes, COLORS, strict=False):
        totals = compute_totals(pairs, label)
        limits = max(totals.max(), 1) * np.array([-0.03, 1.05])
        axes.plot(limits, limits, color="0.6", linewidth=0.8, linestyle="dashed", zorder=1)
        axes.scatter(totals[:, 0], totals[:, 1], 22, color=color, alpha=0.7, lw=0)
        axes.set(xlim=limits, ylim=limits, xlabel="true seconds", ylabel="predicted seconds")
    return figure
