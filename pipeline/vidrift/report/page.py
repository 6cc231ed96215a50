"""A run's report: one self-contained HTML page without scripts."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from vidrift.errors import check_choice
from vidrift.files import write_csv
from vidrift.model_selection.results import METRIC_TITLES, Evaluation, Result
from vidrift.model_selection.target_types import NUMBERS
from vidrift.report import misclassifications, table
from vidrift.report.concepts import Concepts, ThumbnailSource
from vidrift.report.html import encode_data_url, write_page
from vidrift.report.segment_page import make_page_values

MAX_CURVES = 10
THUMBNAIL_COUNT = 3  # per clip


def write_report(
    directory: Path,
    evaluation: Evaluation,
    *,
    name: str,
    options: Mapping[str, Any],
    head: str | None = None,
    thumbnail_source: ThumbnailSource | None = None,
    concepts: Concepts | None = None,
    rater_table: list[list[str]] | None = None,
    focus_thumbnails: Mapping[str, list[bytes]] | None = None,
) -> Path:
    """Write report.html and, under the CDN protocol, that paper's table and plots.

    `options` are the run's. The error analysis is that of `head`, by default the best.
    `rater_table` compares that head with a second rater. `focus_thumbnails` show the subject's box
    in a few clips.
    """
    best, is_cdn = evaluation.best, options.get("protocol") == "cdn"
    results, metric = {r.head: r for r in evaluation.results}, evaluation.selection_metric
    check_choice("head in this run", head or best.head, results)
    selected = results[head or best.head]
    ranked = sorted(evaluation.results, key=lambda r: (r is not best, -r.get_score(metric)))
    if cdn_table := table.make_cdn_table(evaluation.results) if is_cdn else None:
        write_csv(directory / "cdn_table.csv", cdn_table)
    if evaluation.timelines:
        section, values = (
            "held_out_timelines.html",
            make_page_values(evaluation, evaluation.timelines, selected),
        )
    elif evaluation.target_type == NUMBERS:
        section, values = "numbers.html", _describe_numbers(evaluation, selected)
    else:
        section, values = "classes.html", _describe_classes(evaluation, selected, thumbnail_source)
    write_page(
        path := directory / "report.html",
        "report.html",
        name=name,
        evaluation=evaluation,
        best=best,
        selected=selected,
        selection_title=METRIC_TITLES[metric],
        ranked=ranked,
        table=table.make_score_table(ranked, table.list_hidden_titles(evaluation)),
        warning=table.format_warning(evaluation),
        notes=[*table.make_score_notes(evaluation), table.format_saved_head(evaluation)],
        options={key: value for key, value in options.items() if value or key == "seed"},
        cdn_table=cdn_table,
        charts=_render_charts(results, directory if is_cdn else None),
        concepts=concepts,
        rater_table=rater_table,
        focus_thumbnails=focus_thumbnails,
        section=section,
        **values,
    )
    return path


def _describe_classes(
    evaluation: Evaluation, result: Result, thumbnail_source: ThumbnailSource | None
) -> dict[str, Any]:
    """Return the variables of classes.html."""
    confusions = misclassifications.compute_confusions(evaluation, result)
    errors = misclassifications.find_misclassifications(evaluation, result)
    thumbnails = {
        error.clip.id: thumbnail_source.read_evenly_spaced(error.clip, THUMBNAIL_COUNT)
        for error in errors
        if thumbnail_source
    }
    return {
        "confusions": confusions,
        "class_summaries": misclassifications.summarize_classes(evaluation, result, confusions),
        "errors": errors,
        "thumbnails": thumbnails,
        "thumbnail_notes": thumbnail_source.get_notes() if thumbnail_source else [],
    }


def _describe_numbers(evaluation: Evaluation, result: Result) -> dict[str, Any]:
    """Return the variables of numbers.html."""
    from vidrift.report.charts import plot_predicted_values
    from vidrift.report.figures import render_figure

    clips = [evaluation.clips[row] for row in evaluation.tested]
    true = evaluation.target_type.encode_clips(clips, evaluation.classes)[:, 0]
    predicted = result.probabilities[:, 0]
    radius = float(np.median(np.diff(result.predicted))) / 2
    figure = plot_predicted_values(true, predicted, radius)
    error_rows = [
        [clips[row].id, f"{true[row]:.4g}", f"{predicted[row]:.4g}"]
        for row in np.argsort(-np.abs(predicted - true))[: misclassifications.MAX_ERRORS]
    ]
    return {
        "scatter_plot": encode_data_url(render_figure(figure, "svg"), "svg+xml"),
        "error_table": [["clip", "true", "predicted"], *error_rows],
    }


def _render_charts(results: dict[str, Result], plot_directory: Path | None) -> dict[str, str]:
    """Return data URLs by caption. Accuracy by epoch is also saved in `plot_directory`."""
    losses = _select_curves(results, "loss_by_epoch")
    backbones = table.group_by_backbone(list(results.values()))
    accuracies = {
        name: _select_curves(r, "test_accuracy_by_epoch") for name, r in backbones.items()
    }
    if not (losses or any(accuracies.values())):
        return {}
    # Heads without epochs train in less time than matplotlib takes to import.
    from vidrift.report.charts import plot_learning_curves
    from vidrift.report.figures import render_figure, save_figure

    figures = {}
    if losses:
        figures["Loss on the training clips"] = plot_learning_curves(losses, "training loss")
    for backbone, curves in filter(lambda item: item[1], accuracies.items()):
        percentages = {head: 100 * curve for head, curve in curves.items()}
        figure, has_many = (
            plot_learning_curves(percentages, "mean test accuracy %"),
            len(backbones) > 1,
        )
        figures["Accuracy on the test clips" + has_many * f", {backbone}"] = figure
        if plot_directory:
            suffix = has_many * ("-" + re.sub(r"[^\w.+-]+", "_", backbone))
            save_figure(figure, plot_directory / f"accuracy_by_epoch{suffix}.png")
    return {key: encode_data_url(render_figure(f, "svg"), "svg+xml") for key, f in figures.items()}


def _select_curves(results: Mapping[str, Result], attribute: str) -> dict[str, Any]:
    """Return the curves of the MAX_CURVES best heads that have one, in their original order."""
    heads = [head for head, result in results.items() if getattr(result, attribute) is not None]
    best = sorted(heads, key=lambda head: -results[head].get_score(results[head].metric.lower()))[
        :MAX_CURVES
    ]
    return {head: getattr(results[head], attribute) for head in heads if head in best}
