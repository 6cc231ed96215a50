"""The commands that display saved runs: `info`, `report` and `compare`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import vidrift
from vidrift.cli import options
from vidrift.cli.cache import summarize_cache
from vidrift.cli.messages import translate_message
from vidrift.cli.output import print_result
from vidrift.errors import VidriftError, format_list

if TYPE_CHECKING:
    from vidrift.model_selection.results import Evaluation
    from vidrift.runs import Run

logger = logging.getLogger(__name__)


def format_evaluation(evaluation: "Evaluation") -> list[str | list[list[str]]]:
    """Return the blocks for `print_result`: a warning if any, the scores, and their notes."""
    from vidrift.report.segment_tables import make_class_table
    from vidrift.report.table import (
        format_warning,
        list_hidden_titles,
        make_score_notes,
        make_score_table,
    )

    warning = format_warning(evaluation)
    preamble = [translate_message(warning), ""] if warning else []
    notes = map(translate_message, make_score_notes(evaluation))
    tables: list[str | list[list[str]]] = [
        make_score_table(evaluation.results, list_hidden_titles(evaluation)),
        "",
    ]
    if evaluation.timelines:
        tables += [make_class_table(evaluation, evaluation.timelines, evaluation.best), ""]
    return [*preamble, *tables, *notes]


def serialize_totals(evaluation: "Evaluation") -> dict[str, Any]:
    """Return the JSON keys that only the runs with timelines have."""
    from vidrift.report.segment_tables import list_totals

    if not evaluation.timelines:
        return {}
    totals = list_totals(evaluation, evaluation.timelines, evaluation.best_head)
    return {"task": "segmentation", "totals": totals}


def print_run(run: "Run", json: bool) -> None:
    from vidrift.report.table import format_saved_head, format_warning

    evaluation = run.evaluation
    if json and (warning := format_warning(evaluation)):
        logger.warning(warning)
    document = {
        key: run.description[key] for key in ("results", "best", "split", "notes", "classes")
    }
    document |= serialize_totals(evaluation)
    print_result(
        json,
        {"run": str(run.path), **document, "selection_metric": evaluation.selection_metric},
        *format_evaluation(evaluation),
        translate_message(format_saved_head(evaluation)),
        f"Run: {run.path} (see report.html there)",
    )


def print_info(
    path: Annotated[
        Path, Argument(help="A cache, a run, or their parent.")
    ] = options.DEFAULT_CACHE,
    json: options.Json = False,
) -> None:
    """Describe a cache or a run.

    Example: vidrift info runs/first
    """
    from vidrift.runs.run import contains_runs

    if not contains_runs(path):
        summary = summarize_cache(vidrift.open_cache(path))
        print_result(json, summary, *_format_fields(summary | {"recipe": ""}))
        return
    run = vidrift.open_run(path)
    recipes = (translate_message(str(item)).strip("`") for item in run.get_saved_model().recipes)
    fields = {"trained": run.description["created"][:19], "features": "; ".join(recipes)}
    lines = _format_fields(fields | {"saved heads": list(run.description["models"])})
    print_result(json, {"run": str(run.path), **run.description}, *lines, "")
    if not json:
        print_run(run, json=False)


def _format_fields(fields: dict[str, Any]) -> list[str]:
    """Return an aligned line for each field that is not empty."""
    lines, width = [], max(map(len, fields))
    for key, value in fields.items():
        if isinstance(value, dict):
            value = [f"{name} ({item})" for name, item in value.items()]
        if text := format_list(value, 12) if isinstance(value, list) else str(value):
            lines.append(f"{key.replace('_', ' '):<{width}}  {text}")
    return lines


def update_report(
    run: options.RunPath = Path("runs"),
    head: options.SavedHead = None,
    second_rater: Annotated[
        Path | None, Option(help="Another rater's labels, to show beside a segmentation model.")
    ] = None,
    rater: Annotated[str | None, Option(help="That rater, if the file has several.")] = None,
    json: options.Json = False,
) -> None:
    """Rewrite a run's report.html with thumbnails, a second rater's scores, and PIC's concepts.

    Example: vidrift report runs/first --second-rater rater2.csv
    """
    from vidrift.analysis.ceiling import make_rater_table
    from vidrift.inference.thumbnails import write_report_with_thumbnails

    if rater and second_rater is None:
        raise VidriftError("--rater requires --second-rater FILE.")
    saved_run = vidrift.open_run(run)
    table = None
    if second_rater is not None:
        table = make_rater_table(saved_run.evaluation, second_rater, rater, head)
    path, notes = write_report_with_thumbnails(saved_run, head, table)
    document = {"report": str(path), "notes": notes}
    blocks = [*([table] if table else []), *map(translate_message, notes), f"Report: {path}"]
    print_result(json, document, *blocks)


def compare_runs(
    runs: Annotated[list[Path], Argument(help="Two or more run directories.")],
    out: Annotated[Path | None, Option(help="Also write a .html page or a .csv file.")] = None,
    json: options.Json = False,
) -> None:
    """Rank the heads of several runs, and report differences in their clips, labels or splits.

    Example: vidrift compare runs/resnet runs/vgg --out compared.html
    """
    from vidrift.report.comparison import Comparison

    by_path = {run.path.resolve(): run for run in map(vidrift.open_run, runs)}
    if len(by_path) < 2:
        raise VidriftError("Pass at least two different runs, or all: vidrift compare runs/*")
    is_unique = len({path.name for path in by_path}) == len(by_path)
    comparison = Comparison(
        {path.name if is_unique else str(run.path): run.evaluation for path, run in by_path.items()}
    )
    if out is not None:
        comparison.write(out)
    lines = [*comparison.notes, *([f"Saved: {out}"] if out else [])]
    print_result(json, comparison.to_json(), comparison.make_table(), "", *lines)
