"""`vidrift finetune`."""

import shlex
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

import vidrift
from vidrift.cli import options
from vidrift.cli.output import print_result, serialize_failures
from vidrift.plugins import imported_plugins

network, training, frames = (
    partial(options.make_option, panel) for panel in ("Network", "Training", "Frames")
)


def finetune(
    source: options.SourcePaths,
    out: Annotated[Path, Option(help="The weights file to write.")] = Path("finetuned.safetensors"),
    overwrite: Annotated[bool, Option("--overwrite", help="Replace that file.")] = False,
    backbone: Annotated[str | None, network("As for extract.", show_default="resnet50")] = None,
    weights: Annotated[Path | None, network("Start from this weights file.")] = None,
    blocks: Annotated[str, network("Train the last N blocks, or all.", metavar="N|all")] = "2",
    head: Annotated[str | None, network("Train through this head.", show_default="linear")] = None,
    settings: Annotated[
        list[str] | None, network("A setting of that head.", "--set", metavar="KEY=VALUE")
    ] = None,
    epochs: Annotated[int, training("Passes over the training clips.")] = 10,
    batch_size: Annotated[int, training("Clips per update.")] = 8,
    learning_rate: Annotated[float, training("AdamW's peak learning rate.")] = 1e-4,
    precision: Annotated[str, training("auto, fp32, bf16 or fp16.")] = "auto",
    samples: Annotated[int | None, frames("Frames or segments decoded per clip.")] = None,
    steps: Annotated[int | None, frames("How many of them each epoch samples.")] = None,
    segment_length: Annotated[int | None, frames("Frames per segment.")] = None,
    segment_stride: Annotated[int | None, frames("Their spacing.")] = None,
    size: Annotated[int | None, frames("Pixels per edge.")] = None,
    resize: Annotated[str | None, frames("squash, pad or crop.", show_default="squash")] = None,
    crop: Annotated[str | None, frames("Crop frames to this box.", metavar="X,Y,W,H")] = None,
    mirror: Annotated[bool, frames("Also train on mirror images.", "--mirror")] = False,
    videos: options.Videos = None,
    group_by: options.GroupBy = None,
    split: options.SplitName = None,
    columns: options.Columns = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    workers: options.Workers = None,
    json: options.Json = False,
) -> None:
    """Train a backbone on the training clips, and write a weights file for extract.

    Example: vidrift finetune videos/ --backbone resnet18 --out tuned.safetensors
    """
    arguments = {name: v for name, v in locals().items() if name not in ("json", "settings")}
    arguments["blocks"] = int(blocks) if blocks.isdecimal() else blocks.lower()
    result = vidrift.finetune(**arguments, head_settings=options.parse_settings(settings))
    # The weights file supplies the size, the resize mode and the segments.
    flags = {"--videos": videos, "--group-by": group_by, "--split": split, "--crop": crop}
    words = [str(word) for flag, value in flags.items() if value for word in (flag, value)]
    words += [word for reference in imported_plugins for word in ("--plugin", reference)]
    words += [word for assignment in columns or () for word in ("--column", assignment)]
    command = shlex.join(
        ["vidrift", "extract", *map(str, source), "--weights", str(result.path), *words]
    )
    fitted, held_out, failed = len(result.fitted), len(result.held_out), result.failed
    counts = {"fitted": fitted, "held_out": held_out, "failed": serialize_failures(failed)}
    print_result(
        json,
        {"weights": str(result.path), **counts, "losses": result.losses},
        f"{fitted:,} clips fitted, {held_out:,} held out, {len(failed):,} failed.",
        f"Weights: {result.path}",
        f"Next: {command}",
    )
    raise Exit(1 if failed else 0)
