"""Writes an analysis: its tables, its figures and one page."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vidrift.analysis.figures import plot_predicted_totals, plot_totals
from vidrift.analysis.reliability import score_classes
from vidrift.analysis.results import (
    Analysis,
    format_agreement,
    format_differences,
    make_difference_rows,
)
from vidrift.files import write_atomically, write_csv
from vidrift.report.ethogram import EthogramRow, plot_ethogram, render_svg, select_classes
from vidrift.report.html import write_page
from vidrift.segmentation.spans import sum_seconds

if TYPE_CHECKING:
    from vidrift.runs import Run

logger = logging.getLogger(__name__)

PAGE_FILE = "analysis.html"
FIGURE_NAMES = ("ethogram", "totals", "predicted_totals")


def write_analysis(result: Analysis, directory: Path, run: "Run | None") -> None:
    """Replace the files of any earlier analysis in `directory`."""
    budget = [list(result.budget[0]), *(list(row.values()) for row in result.budget)]
    write_csv(directory / "time_budget.csv", budget)
    write_csv(directory / "differences.csv", make_difference_rows(result.differences))
    figures = _render_figures(result)
    for name in FIGURE_NAMES:
        if name in figures:
            write_atomically(directory / f"{name}.svg", figures[name].encode())
        else:
            (directory / f"{name}.svg").unlink(missing_ok=True)
    totals = [item for item in result.differences if item.measure == "seconds"]
    others = [item for item in result.differences if item.measure != "seconds"]
    agreement = score_classes(result.checked)
    write_page(
        directory / PAGE_FILE,
        "analysis.html",
        result=result,
        figures=figures,
        totals_table=format_differences(totals),
        others_table=format_differences(others),
        agreement=agreement,
        agreement_table=format_agreement(agreement, ("true", "predicted")),
        model=run and _describe_model(run),
        **_summarize_design(result),
    )
    logger.info(f"Wrote {directory / PAGE_FILE}, with its tables and figures.")


def _render_figures(result: Analysis) -> dict[str, str]:
    order = {condition.name: index for index, condition in enumerate(result.conditions)}
    rows = [
        EthogramRow(
            " · ".join(filter(None, (session.individual, session.condition))),
            session.recording.labels.bouts,
            session.recording.labels.scored,
        )
        for session in sorted(result.sessions, key=lambda session: order[session.condition])
    ]
    figures = {"ethogram": plot_ethogram(rows)}
    if classes := select_classes(rows):
        figures["totals"] = plot_totals(result.conditions, classes)
        if result.checked:
            figures["predicted_totals"] = plot_predicted_totals(result.checked, classes)
    return {name: render_svg(figure) for name, figure in figures.items()}


def _describe_model(run: "Run") -> dict[str, str]:
    backbones = [recipe.backbone for recipe in run.get_saved_model().recipes]
    return {"head": run.description["best"], "features": " and ".join(backbones)}


def _summarize_design(result: Analysis) -> dict[str, Any]:
    recordings = [session.recording for session in result.sessions]
    individuals = [name for condition in result.conditions for name in condition.recordings]
    return {
        "individual_count": len(set(individuals)),
        "is_paired": len(set(individuals)) < len(individuals),
        "has_predictions": any(condition.has_predictions for condition in result.conditions),
        "is_corrected": all(condition.corrected for condition in result.conditions),
        "has_corrected_difference": any(item.is_corrected for item in result.differences),
        "recorded_seconds": sum(sum_seconds(item.extent) for item in recordings),
        "scored_seconds": sum(item.scored_seconds for item in recordings),
        "human_seconds": sum(sum_seconds(item.human) for item in recordings),
        "audit_seconds": sum(sum_seconds(item.audit) for item in recordings),
    }
