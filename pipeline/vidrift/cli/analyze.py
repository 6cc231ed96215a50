"""`vidrift analyze` and `vidrift agreement`."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import vidrift
from vidrift.cli import options
from vidrift.cli.output import print_result

logger = logging.getLogger(__name__)

SOURCE_HELP = "A label file, a timeline, or a run for its held-out predictions."


def analyze(
    events: Annotated[
        list[Path], Argument(help="The events.csv of predict, label files, or a segmentation run.")
    ],
    design: Annotated[
        Path | None,
        Option(help="A table of path, and optionally individual, condition, crop and start."),
    ] = None,
    labels: Annotated[
        list[Path] | None,
        Option(help="Human labels. They replace predictions, and audit spans correct the model."),
    ] = None,
    bin: Annotated[
        float | None, Option(help="The length of a time bin.", metavar="SECONDS")
    ] = None,
    out: Annotated[
        Path | None, Option(help="Write the tables, figures and page.", metavar="DIR")
    ] = None,
    run: Annotated[
        Path | None, Option(help="The run that predicted the events, for the methods paragraph.")
    ] = None,
    videos: options.Videos = None,
    columns: options.Columns = None,
    unmarked_ends: options.UnmarkedEnds = None,
    json: options.Json = False,
) -> None:
    """Measure each individual's behaviour, and the differences between conditions.

    Example: vidrift analyze found/events.csv --design design.csv --out results/
    """
    from vidrift.analysis.results import format_budget, format_differences

    result = vidrift.analyze(
        events,
        design,
        labels or None,
        bin=bin,
        out=out,
        run=run,
        videos=videos,
        columns=columns,
        unmarked_ends=unmarked_ends,
    )
    if json:
        print_result(True, result.to_json())
    elif result.differences:
        print_result(False, None, format_differences(result.differences))
    elif out is None:
        print_result(False, None, format_budget(result.budget))
    if out is None:
        logger.info("Add --out DIR for the time budget, the figures and a page.")


def agreement(
    first: Annotated[Path, Argument(help=SOURCE_HELP)],
    second: Annotated[Path, Argument(help="Another.")],
    raters: Annotated[
        list[str] | None,
        options.make_option(
            "Labels", "A rater in the second file or, if given twice, in each.", "--rater"
        ),
    ] = None,
    videos: options.Videos = None,
    columns: options.Columns = None,
    unmarked_ends: options.UnmarkedEnds = None,
    json: options.Json = False,
) -> None:
    """Score how well two raters agree, or a model and a rater, on the time that both scored.

    Frame F1, kappa and event F1 compare frames and bouts; the ICC compares totals. 1 is perfect.

    Example: vidrift agreement labels.csv rater2.csv
    """
    from vidrift.analysis.results import format_agreement

    result = vidrift.agreement(
        first, second, raters=raters, videos=videos, columns=columns, unmarked_ends=unmarked_ends
    )
    summary = f"{result.seconds:,.1f} s of {result.recording_count:,} recording(s), scored by both."
    table = format_agreement(result.classes, ("first", "second"))
    print_result(json, result.to_json(), table, summary)
