"""`vidrift annotate`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import vidrift
from vidrift.cli import options

features = partial(options.make_option, "Features")


def annotate(
    source: Annotated[Path, Argument(help="A directory of videos, one video, or a label file.")],
    labels: Annotated[
        Path | None, Option(help="The csv file to save labels in.", show_default="labels.csv")
    ] = None,
    task: Annotated[
        str | None,
        Option(help="classification (clips) or segmentation (intervals).", show_default="detected"),
    ] = None,
    run: Annotated[Path | None, Option(help="Review this run's held-out mistakes.")] = None,
    port: Annotated[int, Option(help="The port on 127.0.0.1.", show_default="a free one")] = 0,
    browser: Annotated[bool, Option(help="Open the page in the default browser.")] = True,
    cache: options.CachePath = options.DEFAULT_CACHE,
    preset: Annotated[str | None, features("fast, balanced or accurate.")] = None,
    backbone: Annotated[str | None, features("As for extract; xclip adds text search.")] = None,
    fps: Annotated[float | None, features("Steps per second.")] = None,
    size: Annotated[int | None, features("Pixels per edge.")] = None,
    device: options.Device = "auto",
    videos: options.Videos = None,
    group_by: options.GroupBy = None,
    columns: options.Columns = None,
) -> None:
    """Label videos in a local web page, while a model learns from each label. Prints the URL.

    Missing features are extracted first, by default with the source's last options.

    Example: vidrift annotate recordings/ --preset fast
    """
    vidrift.annotate(**locals(), on_ready=partial(print, flush=True))
