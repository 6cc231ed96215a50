"""`vidrift extract`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

import vidrift
from vidrift.cli import options
from vidrift.cli.output import print_result, serialize_failures

backbone_option = partial(options.make_option, "Backbone")
sampling = partial(options.make_option, "Sampling")
framing = partial(options.make_option, "Framing")
image_input = partial(options.make_option, "Image sequences and sensor data")
hardware = partial(options.make_option, "Hardware")


def extract(
    source: options.SourcePaths,
    preset: Annotated[
        str | None, Option(help="fast, balanced or accurate. Start with balanced.")
    ] = None,
    fps: Annotated[
        float | None, Option(help="Steps per second.", show_default="the preset's, or 5")
    ] = None,
    cache: options.CachePath = options.DEFAULT_CACHE,
    reset: Annotated[bool, Option("--reset", help="Ignore the source's last options.")] = False,
    json: options.Json = False,
    videos: options.Videos = None,
    group_by: options.GroupBy = None,
    split: options.SplitName = None,
    columns: options.Columns = None,
    whole: Annotated[
        bool | None,
        options.make_option(
            "Labels",
            "Also extract the time between a table's intervals, for segmentation.",
            show_default="if a video has several events",
        ),
    ] = None,
    focus: Annotated[
        str | None,
        framing("motion follows the subject; none does not.", show_default="set by --preset"),
    ] = None,
    crop: Annotated[str | None, framing("Crop frames to this box.", metavar="X,Y,W,H")] = None,
    resize: Annotated[str | None, framing("squash, pad or crop.", show_default="squash")] = None,
    size: Annotated[int | None, framing("Pixels per edge.", show_default="the backbone's")] = None,
    mirror: Annotated[bool | None, framing("Average with the mirror image.", "--mirror")] = None,
    backbone: Annotated[
        str | None,
        backbone_option(
            "xclip, a timm name, hf:ORG/NAME or MODULE:FACTORY.", show_default="resnet50"
        ),
    ] = None,
    weights: Annotated[Path | None, backbone_option("A weights file, such as finetune's.")] = None,
    layer: Annotated[str | None, backbone_option("Take features from this earlier stage.")] = None,
    grid: Annotated[int | None, backbone_option("Keep an N x N map.", show_default="1")] = None,
    every: Annotated[int | None, sampling("One step every K frames.")] = None,
    frames: Annotated[int | None, sampling("N evenly spaced frames per clip.")] = None,
    segments: Annotated[int | None, sampling("N evenly spaced segments per clip.")] = None,
    segment_length: Annotated[int | None, sampling("Frames per segment.", show_default="8")] = None,
    segment_stride: Annotated[int | None, sampling("Their spacing.", show_default="1")] = None,
    frame_rate: Annotated[
        float | None, image_input("Of images and raw streams.", show_default="25")
    ] = None,
    image_pattern: Annotated[str | None, image_input("The frames' series.", metavar="GLOB")] = None,
    intensity_range: Annotated[
        str | None, image_input("Of 16-bit input.", metavar="LOW,HIGH", show_default="each video's")
    ] = None,
    precision: Annotated[str, hardware("auto, fp32, bf16, fp16 or int8.")] = "auto",
    device: Annotated[str, hardware("auto, cpu, cuda:N, cuda:0,cuda:1 or all.")] = "auto",
    workers: Annotated[
        int | None, hardware("Decoding processes.", show_default="one per core")
    ] = None,
    shard: Annotated[str | None, hardware("Extract part I of N, from 0.", metavar="I/N")] = None,
    scheduler: Annotated[
        str | None, hardware("Run on this Dask cluster.", metavar="ADDRESS")
    ] = None,
) -> None:
    """Read each video once and cache its features, for train. Cached steps are reused.

    Without flags that change the features, the source's last options are used again.

    Example: vidrift extract videos/ --preset balanced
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
