"""`vidrift extract`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

import vidrift
from vidrift.cli import options
from vidrift.cli.output import print_result, serialize_failures

network, sampling, image, hardware = (
    partial(options.make_option, panel) for panel in ("Backbone", "Sampling", "Image", "Hardware")
)


def extract(
    source: options.SourcePaths,
    cache: options.CachePath = options.DEFAULT_CACHE,
    backbone: Annotated[
        str | None,
        network("xclip, a timm name, hf:ORG/NAME or MODULE:FACTORY.", show_default="resnet50"),
    ] = None,
    preset: Annotated[str | None, network("fast, balanced or accurate.")] = None,
    weights: Annotated[Path | None, network("A weights file, such as finetune's.")] = None,
    layer: Annotated[str | None, network("Take features from this earlier stage.")] = None,
    grid: Annotated[int | None, network("Keep an N x N map.", show_default="1")] = None,
    fps: Annotated[float | None, sampling("Steps per second.", show_default="5")] = None,
    every: Annotated[int | None, sampling("One step every K frames.")] = None,
    frames: Annotated[int | None, sampling("N evenly spaced frames per clip.")] = None,
    segments: Annotated[int | None, sampling("N evenly spaced segments per clip.")] = None,
    segment_length: Annotated[int | None, sampling("Frames per segment.", show_default="8")] = None,
    segment_stride: Annotated[int | None, sampling("Their spacing.", show_default="1")] = None,
    whole: Annotated[bool, sampling("Full recordings, for train --window.", "--whole")] = False,
    size: Annotated[int | None, image("Pixels per edge.", show_default="the backbone's")] = None,
    resize: Annotated[str | None, image("squash, pad or crop.", show_default="squash")] = None,
    crop: Annotated[str | None, image("Crop frames to this box.", metavar="X,Y,W,H")] = None,
    focus: Annotated[str | None, image("motion or none.")] = None,
    mirror: Annotated[bool | None, image("Average with the mirror image.", "--mirror")] = None,
    frame_rate: Annotated[
        float | None, sampling("Of images and raw streams.", show_default="25")
    ] = None,
    image_pattern: Annotated[str | None, image("The frames' series.", metavar="GLOB")] = None,
    intensity_range: Annotated[
        str | None, image("Of 16-bit input.", metavar="LOW,HIGH", show_default="each video's")
    ] = None,
    videos: options.Videos = None,
    group_by: options.GroupBy = None,
    split: options.SplitName = None,
    columns: options.Columns = None,
    precision: Annotated[str, hardware("auto, fp32, bf16, fp16 or int8.")] = "auto",
    device: Annotated[str, hardware("auto, cpu, cuda:N, cuda:0,cuda:1 or all.")] = "auto",
    workers: options.Workers = None,
    shard: Annotated[str | None, hardware("Extract part I of N, from 0.", metavar="I/N")] = None,
    scheduler: options.Scheduler = None,
    reset: Annotated[bool, Option("--reset", help="Ignore the source's last options.")] = False,
    json: options.Json = False,
) -> None:
    """Stage one: decode each video once and cache its features. Cached steps are reused.

    Without backbone, sampling or image flags, the source's last options are used again.

    Example: vidrift extract videos/ --fps 10
    """
    arguments = {name: value for name, value in locals().items() if name != "json"}
    opened = vidrift.extract(**arguments)
    result = opened.extraction
    assert result is not None
    document = {
        "cache": str(opened.path),
        "extracted": result.extracted,
        "reused": result.reused,
        "steps": result.steps,
        "failed": serialize_failures(result.failed),
        "cut_short": result.cut_short,
        "frames": result.frames,
        "seconds": result.seconds,
    }
    summary = (
        f"{result.extracted:,} clips extracted ({result.steps:,} steps), "
        f"{result.reused:,} reused, {len(result.failed):,} failed."
    )
    print_result(json, document, summary, f"Cache: {opened.path}")
    raise Exit(1 if result.failed else 0)
