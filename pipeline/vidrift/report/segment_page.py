"""The report of a segmentation run: true and predicted timelines, one above the other."""

import colorsys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from vidrift.datasets import BACKGROUND
from vidrift.model_selection.results import Evaluation, HeldOutTimelines, Result
from vidrift.report.segment_tables import make_class_table

MAX_RECORDINGS = 40
MAX_ROW_PAIRS = 12  # of a multi-label recording
COLUMNS = 4000  # intervals are rounded outwards to this horizontal resolution
COLORS = (
    "#2563eb", "#ea7317", "#16a34a", "#dc2626", "#9333ea", "#0891b2", "#db2777", "#854d0e",
    "#a3a30f", "#1e3a5f",
)  # fmt: skip


class Band(NamedTuple):
    """All intervals of one class in a chart row, as an SVG path."""

    name: str
    color: str
    path: str


class ChartRow(NamedTuple):
    title: str
    bands: list[Band]


class RecordingChart(NamedTuple):
    video: str
    start: float
    end: float
    scored_path: str
    chart_rows: list[ChartRow]
    totals: list[tuple[str, list[float]]]  # by class: seconds and bouts, true and predicted


def make_page_values(
    evaluation: Evaluation, timelines: HeldOutTimelines, result: Result
) -> dict[str, Any]:
    """Return the variables of held_out_timelines.html for one head."""
    names = [name for name in evaluation.classes if name != BACKGROUND]
    colors = {name: _get_color(index) for index, name in enumerate(names)}
    return {
        "colors": colors,
        "columns": COLUMNS,
        "class_table": make_class_table(evaluation, timelines, result),
        "recordings": list(_iter_charts(evaluation, timelines, result.head, colors)),
    }


def _get_color(index: int) -> str:
    if index < len(COLORS):
        return COLORS[index]
    red, green, blue = colorsys.hls_to_rgb(index * 0.381966 % 1, 0.72, 0.65)
    return f"#{round(255 * red):02x}{round(255 * green):02x}{round(255 * blue):02x}"


def _format_path(intervals: np.ndarray, start: float, end: float) -> str:
    """Return rectangles of height 1. Their number is bounded, whatever that of the intervals."""
    edges = (intervals[:, 1:3] - start) * (COLUMNS / (end - start))
    lows = edges[:, 0].round().astype(int).clip(0, COLUMNS - 2)
    highs = np.maximum(edges[:, 1].round().astype(int), lows + 2)
    depths = np.bincount(lows, minlength=COLUMNS + 1) - np.bincount(highs, minlength=COLUMNS + 1)
    runs = np.flatnonzero(np.diff(depths.cumsum() > 0, prepend=False)).reshape(-1, 2)
    return "".join(f"M{low} 0H{high}V1H{low}Z" for low, high in runs.tolist())


def _iter_charts(
    evaluation: Evaluation, timelines: HeldOutTimelines, head: str, colors: dict[str, str]
) -> Iterator[RecordingChart]:
    """Yield at most MAX_RECORDINGS charts, spread evenly over the test recordings."""
    totals, count = timelines.compute_totals(head, len(evaluation.classes)), len(timelines.videos)
    for index in np.linspace(0, count - 1, min(count, MAX_RECORDINGS)).round().astype(int).tolist():
        scored, *pair = (
            rows[rows[:, 0] == index]
            for rows in (timelines.scored, timelines.true, timelines.predicted[head])
        )
        start, end = scored[:, 1].min(), scored[:, 2].max()
        names = {
            c: n for c, n in enumerate(evaluation.classes) if n in colors and totals[index, c].any()
        }
        true, predicted = (
            [
                Band(n, colors[n], _format_path(rows[rows[:, 3] == c], start, end))
                for c, n in names.items()
            ]
            for rows in pair
        )
        chart_rows = [ChartRow("true", true), ChartRow("predicted", predicted)]
        if not evaluation.target_type.is_exclusive and 1 < len(names) <= MAX_ROW_PAIRS:
            chart_rows = [
                ChartRow(title, [band])
                for bands in zip(true, predicted, strict=True)
                for title, band in zip(("true", "predicted"), bands, strict=True)
            ]
        by_class = [(name, totals[index, column].tolist()) for column, name in names.items()]
        path = _format_path(scored, start, end)
        yield RecordingChart(timelines.videos[index], start, end, path, chart_rows, by_class)
