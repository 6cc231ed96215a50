"""The commands that train heads: `train`, `replay`, `study` and `demo`."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import vidrift
from vidrift.cli import options
from vidrift.cli.messages import translate_message
from vidrift.cli.options import make_option, parse_heads, parse_settings
from vidrift.cli.output import print_result
from vidrift.cli.runs import print_run
from vidrift.errors import check_choice

Out = Annotated[Path | None, Option(help="The output directory.", show_default="runs/NAME-TIME")]
Labels = Annotated[
    list[Path] | None,
    make_option("Labels", "Use this file's labels, groups and spans. Repeatable."),
]
ProtocolName = Annotated[str, make_option("Scoring", "auto, split, folds, blocks, random or cdn.")]
FoldCount = Annotated[int, make_option("Scoring", "The number of folds.")]
Partial = Annotated[
    bool, make_option("Advanced", "Skip clips that are not extracted yet.", "--partial")
]


def train(
    cache: Annotated[
        list[Path] | None,
        Option(help="A cache, or their directory. Repeat it to compare.", show_default="features"),
    ] = None,
    task: Annotated[
        str | None,
        Option(
            help="classification labels clips, regression predicts a number for each clip, and "
            "segmentation finds events in long recordings.",
            show_default="classification",
        ),
    ] = None,
    head: options.Heads = None,
    settings: options.Settings = None,
    labels: Labels = None,
    columns: options.Columns = None,
    merge_labels: Annotated[
        bool, make_option("Labels", "Keep the labels that --labels omits.", "--merge-labels")
    ] = False,
    unmarked_ends: options.UnmarkedEnds = None,
    group_by: options.GroupBy = None,
    split: options.SplitName = None,
    protocol: ProtocolName = "auto",
    folds: FoldCount = 5,
    repeats: Annotated[int | None, make_option("Scoring", "Repeat the folds, reshuffled.")] = None,
    metric: Annotated[
        str | None, make_option("Scoring", "Select the best head by this score, such as f1.")
    ] = None,
    window: Annotated[
        float | None, make_option("Advanced", "Slide clip heads over windows of this many seconds.")
    ] = None,
    hop: Annotated[
        float | None, make_option("Advanced", "Seconds from one window to the next.")
    ] = None,
    join: Annotated[
        bool, make_option("Advanced", "Concatenate the caches' features.", "--join")
    ] = False,
    partial: Partial = False,
    keep_all: Annotated[
        bool, make_option("Advanced", "Save all heads, not the best.", "--keep-all")
    ] = False,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    jobs: Annotated[int | None, make_option("Advanced", "Parallel processes.")] = None,
    scheduler: options.Scheduler = None,
    out: Out = None,
    json: options.Json = False,
) -> None:
    """Train models on the extracted features, score them on unseen videos, and save the best.

    Example: vidrift train --task segmentation
    """
    arguments = {name: value for name, value in locals().items() if name != "json"}
    arguments |= {"cache": cache or "features", "head": parse_heads(head)}
    arguments["settings"] = parse_settings(settings)
    print_run(vidrift.train(**arguments), json)


def replay(
    run: options.RunPath,
    cache: Annotated[
        list[Path] | None, Option(help="Use this cache. Repeatable.", show_default="the run's")
    ] = None,
    device: options.Device = "auto",
    out: Out = None,
    json: options.Json = False,
) -> None:
    """Train again with a run's options, on the current contents of its caches.

    Example: vidrift replay runs/first
    """
    print_run(vidrift.training.replay_run(run, cache=cache, device=device, out=out), json)


def run_study(
    name: Annotated[str, Argument(help="permutation, depth, window, concepts or cost.")],
    cache: options.CachePath = options.DEFAULT_CACHE,
    head: options.Heads = None,
    settings: options.Settings = None,
    labels: Labels = None,
    columns: options.Columns = None,
    protocol: ProtocolName = "auto",
    folds: FoldCount = 5,
    partial: Partial = False,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    jobs: Annotated[int, Option(help="Parallel processes.")] = 1,
    out: Out = None,
    json: options.Json = False,
) -> None:
    """Run one of the PIC paper's studies on a cache, and write a table and a plot.

    Example: vidrift study depth --head pic --head timeception --set layers=1,2,3
    """
    from vidrift.model_selection.splits import CrossValidationConfig
    from vidrift.training import studies

    check_choice("study", name, studies.STUDIES)
    heads, values = parse_heads(head), parse_settings(settings)
    config = CrossValidationConfig(protocol, folds, seed=seed)
    task = studies.Task.from_cache(cache, config, labels, partial, columns)
    out = out or Path("runs") / f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
    study = studies.run_study(
        name, task, heads, values, seed=seed, device=device, jobs=jobs, out=out
    )
    document = {"out": str(out), "results": study.records(), "notes": study.notes}
    notes = map(translate_message, study.notes)
    print_result(json, document, study.table(), "", *notes, f"Tables and plot: {out}")


def run_demo(
    out: Annotated[Path, Option(help="The output directory.")] = Path("vidrift-demo"),
    json: options.Json = False,
) -> None:
    """Render a small labelled data set, extract it, and compare several heads. Requires no data.

    Example: vidrift demo
    """
    from vidrift import demo

    print_run(demo.run_demo(out), json)
