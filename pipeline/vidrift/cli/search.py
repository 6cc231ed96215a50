"""`vidrift search`."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Option

import vidrift
from vidrift.cli import options
from vidrift.cli.output import print_result
from vidrift.errors import VidriftError

logger = logging.getLogger(__name__)


def search(
    text: Annotated[
        list[str] | None, Option(help="A description, for xclip or siglip2 features. Repeatable.")
    ] = None,
    example: Annotated[
        list[str] | None, Option(metavar="VIDEO[@START-END]", help="A clip to match. Repeatable.")
    ] = None,
    cache: options.CachePath = options.DEFAULT_CACHE,
    top: Annotated[int, Option(help="The number of results.")] = 20,
    duration: Annotated[
        float | None, Option(help="Seconds per result.", show_default="the example's, or 4")
    ] = None,
    out: Annotated[
        list[Path] | None,
        Option(help="Write a label file (.csv) or a page of thumbnails (.html). Repeatable."),
    ] = None,
    label: Annotated[
        str | None, Option(help="The class in the label file.", show_default="the first text")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace existing files.")] = False,
    json: options.Json = False,
) -> None:
    """Find clips, or spans of long recordings, by text or by example. No labels are needed.

    Example: vidrift search --text "a dog digs" --out digs.html
    """
    from vidrift.retrieval import export

    label = label or next(iter(text or ()), "")
    for path in out or ():
        if path.suffix.lower() not in (".csv", ".html"):
            raise VidriftError(f"--out {path} must end in .csv or .html.")
        if path.suffix.lower() == ".csv" and not label.strip():
            raise VidriftError(f"--out {path} needs the class of the results. Pass --label.")
        export.check_output_path(path, overwrite)
    opened = vidrift.open_cache(cache)
    results = vidrift.search(opened, text=text, example=example, top=top, duration=duration)
    for path in sorted(set(out or ()), key=lambda path: path.suffix.lower() == ".csv"):
        if path.suffix.lower() == ".csv":
            export.write_labels(results, path, label, overwrite=overwrite)
        else:
            title = ", ".join([*(text or ()), *(example or ())])
            export.write_thumbnail_page(
                results, path, title, reading=opened.recipe.reading, overwrite=overwrite
            )
        logger.info(f"Wrote {path}")
    rows = [[r.video, f"{r.start:.2f}", f"{r.end:.2f}", f"{r.score:.3f}"] for r in results]
    print_result(json, [r.to_json() for r in results], [["video", "start", "end", "score"], *rows])
