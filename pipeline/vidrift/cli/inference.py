"""The commands that apply a trained run: `predict`, `evaluate`, `watch` and `onnx`."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

import vidrift
from vidrift.cli import options
from vidrift.cli.output import print_result, sanitize_text, serialize_failures
from vidrift.cli.results import ResultPrinter
from vidrift.cli.runs import format_evaluation, serialize_totals
from vidrift.errors import VideoError, VidriftError

if TYPE_CHECKING:
    from vidrift.recipe import ReadOptions
    from vidrift.segmentation.timeline import Timeline

logger = logging.getLogger(__name__)

STANDARD_INPUT = "-"

temporal = partial(options.make_option, "Long recordings")


def predict(
    run: Annotated[
        Path, Argument(help="A run, a directory of runs to use the latest, or an exported model.")
    ],
    sources: Annotated[
        list[str],
        Argument(
            help="Videos, directories, label files or caches. - reads their paths from stdin."
        ),
    ],
    head: options.SavedHead = None,
    crop: options.Crop = None,
    videos: options.Videos = None,
    columns: options.Columns = None,
    timeline: Annotated[
        bool, temporal("Output intervals, as segmentation runs do by default.", "--timeline")
    ] = False,
    window: Annotated[float | None, temporal("Window seconds.", show_default="as trained")] = None,
    hop: Annotated[float | None, temporal("Seconds from one window to the next.")] = None,
    smooth: Annotated[float | None, temporal("Radius in seconds.", show_default="a window")] = None,
    closed_set: Annotated[
        bool, temporal("Every moment shows one of the run's classes.", "--closed-set")
    ] = False,
    out: Annotated[
        Path | None, temporal("Write events.csv, totals.csv and a page.", metavar="DIR")
    ] = None,
    per_video: Annotated[
        bool, temporal("Also write each video's tables, subtitles and plot.", "--per-video")
    ] = False,
    draw: Annotated[
        bool, temporal("Also write each video with its labels drawn on it.", "--draw")
    ] = False,
    cache: options.CachePath = options.DEFAULT_CACHE,
    keep_features: options.KeepFeatures = False,
    precision: options.Precision = "auto",
    device: options.Device = "auto",
    csv: Annotated[bool, Option("--csv", help="Print csv on stdout.")] = False,
    json: options.Json = False,
) -> None:
    """Label videos with a run or an exported model. Cached videos are not decoded.

    Example: vidrift predict runs/first new.mp4 recordings/
    """
    if out is None and (per_video or draw):
        raise VidriftError(f"{'--draw' if draw else '--per-video'} requires --out DIR.")
    if csv and json:
        raise VidriftError("--csv and --json are mutually exclusive. Pass only one.")
    if out is not None and out.is_file():
        raise VidriftError(f"--out {out} is a file. Pass a directory.")
    if (is_streaming := STANDARD_INPUT in sources) and len(sources) > 1:
        raise VidriftError(f'"{STANDARD_INPUT}" reads paths from stdin. Pass no other source.')
    from vidrift.video.pool.process import prestart_worker

    prestart_worker()
    model = vidrift.load_model(
        run, head, device, cache=cache, keep_features=keep_features, precision=precision
    )
    timeline |= model.training.task == "segmentation"
    if out is not None and not timeline:
        raise VidriftError("--out requires --timeline. To save labels: --csv > predictions.csv")
    for name, value in {"window": window, "hop": hop, "smooth": smooth}.items():
        if value is not None and not timeline:
            raise VidriftError(f"--{name} requires --timeline.")
    windowing: dict[str, Any] = {"window": window, "hop": hop, "smooth": smooth}
    label: Callable[..., list[Any]] = (
        partial(model.predict_timelines, closed_set=closed_set, **windowing)
        if timeline
        else model.predict_all
    )
    # A stream of paths has no end at which to write combined tables.
    per_video |= is_streaming
    printer = ResultPrinter(
        model.classes,
        "csv" if csv else "json" if json else "table",
        None if is_streaming else out,
        is_streaming,
    )

    def label_sources(paths: list[str]) -> list[Any]:
        inputs = vidrift.read_manifest(paths, videos=videos, columns=columns) if columns else paths
        return label(inputs, crop=crop, videos=videos)

    for paths in _iter_stdin_paths() if is_streaming else [sources]:
        try:
            results = label_sources(paths)
        except VidriftError as error:
            if not is_streaming:
                raise
            logger.warning(f"Failed: {paths[0]}: {error}")
            results = [printer.make_failure(paths[0], str(error), timeline, model.multi_label)]
        (printer.print_timelines if timeline else printer.print_predictions)(results)
        sys.stdout.flush()
        if out is not None:
            reading = model.recipes[0].reading
            printer.has_failures |= not _write_recordings(results, out, per_video, draw, reading)
    raise Exit(1 if printer.has_failures else 0)


def _write_recordings(
    timelines: list["Timeline"], out: Path, per_video: bool, draw: bool, reading: "ReadOptions"
) -> bool:
    """Write the optional files of each recording, and return whether all could be written."""
    from vidrift.report.timeline_files import write_recording_files

    is_complete = True
    for timeline in (item for item in timelines if not item.error):
        paths = write_recording_files(timeline, out) if per_video else []
        if draw:
            from vidrift.inference.labelled_video import write_labelled_video

            try:
                paths.append(write_labelled_video(timeline, out, reading))
            except VideoError as error:
                logger.warning(f"No labelled video: {error}")
                is_complete = False
        for path in paths:
            logger.info(f"Wrote {path}")
    return is_complete


def _iter_stdin_paths() -> Iterator[list[str]]:
    """Yield each line as soon as it arrives. Empty lines are skipped."""
    lines = (os.fsdecode(line).rstrip("\r\n") for line in sys.stdin.buffer)
    return ([line] for line in lines if line.strip())


def evaluate(
    run: options.RunPath,
    source: Annotated[
        list[Path], Argument(help="Labelled clips: directories, label files or caches.")
    ],
    head: options.SavedHead = None,
    crop: options.Crop = None,
    videos: options.Videos = None,
    group_by: options.GroupBy = None,
    columns: options.Columns = None,
    unmarked_ends: options.UnmarkedEnds = None,
    cache: options.CachePath = options.DEFAULT_CACHE,
    keep_features: options.KeepFeatures = False,
    precision: options.Precision = "auto",
    device: options.Device = "auto",
    json: options.Json = False,
) -> None:
    """Score a trained run on labelled clips. Clips that it was fitted on are excluded.

    Example: vidrift evaluate runs/first other-camera/
    """
    model = vidrift.load_model(
        run, head, device, cache=cache, keep_features=keep_features, precision=precision
    )
    evaluation, excluded_count, failed = model.evaluate(
        source,
        crop=crop,
        videos=videos,
        group_by=group_by,
        columns=columns,
        unmarked_ends=unmarked_ends,
    )
    document = {
        "run": str(model.run.path),
        "results": [result.to_json() for result in evaluation.results],
        "classes": evaluation.classes,
        "scored": len(evaluation.tested),
        "left_out": excluded_count,
        "failed": serialize_failures(failed),
        "notes": evaluation.notes,
        **serialize_totals(evaluation),
    }
    print_result(json, document, *format_evaluation(evaluation))
    raise Exit(1 if failed else 0)


def watch(
    run: options.RunPath,
    source: Annotated[str, Argument(help="A camera index, a pipe, a file, or - for stdin.")],
    head: options.SavedHead = None,
    window: Annotated[
        float | None, Option(help="Context seconds.", show_default="as trained")
    ] = None,
    crop: options.Crop = None,
    drop: Annotated[
        bool | None,
        Option("--drop/--no-drop", help="Drop late steps.", show_default="unless a file"),
    ] = None,
    precision: options.Precision = "auto",
    device: options.Device = "auto",
    json: Annotated[bool, Option("--json", help="Print one JSON object per line.")] = False,
) -> None:
    """Label a video stream, one line per step. Ctrl-C stops it.

    Example: ffmpeg -re -i day.mp4 -f mpegts - | vidrift watch runs/first -
    """
    model = vidrift.load_model(run, head, device, precision=precision)
    steps = model.watch(source, window=window, crop=crop, drop=drop)
    labelled_count = dropped_count = 0
    logger.info(f"Watching {source} with {model.name}. Ctrl-C stops it.")
    with suppress(KeyboardInterrupt), closing(steps):
        for step in steps:
            labelled_count, dropped_count = labelled_count + 1, step.dropped
            line = dumps(step.to_json()) if json else f"{step.seconds:9.2f}  {step.prediction}"
            print(sanitize_text(line), flush=True)
    logger.info(f"{labelled_count:,} steps labelled, {dropped_count:,} dropped.")


def export_onnx(
    run: options.RunPath,
    out: Annotated[Path, Argument(help="The .onnx file to write.")],
    head: options.SavedHead = None,
    with_backbone: Annotated[
        bool, Option("--with-backbone", help="Write a self-contained model, for `predict`.")
    ] = False,
    steps: Annotated[int | None, Option(help="The input length.", show_default="dynamic")] = None,
    json: options.Json = False,
) -> None:
    """Export a run to ONNX: its head, or a complete model that predicts without torch.

    Example: vidrift onnx runs/first model.onnx --with-backbone
    """
    model = vidrift.load_model(run, head, "cpu")
    metadata = model.export_onnx(out, with_backbone=with_backbone, steps=steps)
    inputs, outputs = (
        ", ".join(f"{name} [{', '.join(map(str, shape))}]" for name, shape in metadata[key].items())
        for key in ("inputs", "outputs")
    )
    print_result(json, metadata, f"{out}: {inputs} -> {outputs}")
