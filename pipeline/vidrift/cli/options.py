"""Options that several commands share, and their parsers."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from vidrift.errors import VidriftError

DEFAULT_CACHE = Path("features")
LITERALS = {"none": None, "true": True, "false": False}


def make_option(panel: str, help: str, *flags: str, **attributes: Any) -> Any:
    """Return an option that `--help` lists in `panel`."""
    return Option(*flags, help=help, rich_help_panel=panel, **attributes)


Json = Annotated[bool, Option("--json", help="Print one JSON document on stdout.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Seed = Annotated[int, Option(help="The same seed gives the same result.")]
CachePath = Annotated[Path, Option("--cache", help="The directory of caches, or one cache in it.")]
Workers = Annotated[int | None, Option(help="Decoding processes.", show_default="one per core")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")]
RunPath = Annotated[Path, Argument(help="A run, or a directory of runs to use the latest.")]
SourcePaths = Annotated[
    list[Path],
    Argument(help="A directory with a subdirectory per class, label files, or one video."),
]
Heads = Annotated[list[str] | None, Option("--head", help="A name or MODULE:CLASS. Repeatable.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="A head's setting. Values with commas are swept."),
]
Videos = Annotated[Path | None, make_option("Labels", "The directory of a label file's videos.")]
GroupBy = Annotated[
    str | None, make_option("Labels", "Take each clip's group from its path.", metavar="REGEX")
]
UnmarkedEnds = Annotated[
    str | None,
    make_option(
        "Labels", "background or unwatched: the time before the first row and after the last."
    ),
]
SplitName = Annotated[str | None, make_option("Labels", "One of a data set's published splits.")]
Columns = Annotated[
    list[str] | None,
    make_option(
        "Labels",
        "A column's or tier's role, such as start=t_in or ignore=notes. Repeatable.",
        "--column",
        metavar="ROLE=HEADING",
    ),
]

SavedHead = Annotated[str | None, Option(help="One of the run's heads.", show_default="the best")]
Crop = Annotated[
    str | None, Option(help="A crop box, or none.", metavar="X,Y,W,H", show_default="as trained")
]
Precision = Annotated[str, Option(help="The backbone's: auto, fp32, bf16 or fp16.")]
KeepFeatures = Annotated[
    bool, Option("--keep-features", help="Store the features of new videos under --cache.")
]


def parse_heads(values: Iterable[str] | None) -> list[str] | None:
    return [name for value in values or () for name in value.split(",")] or None


def parse_settings(assignments: Iterable[str] | None) -> dict[str, Any]:
    """Parse `--set`: `units=600,1200` is a list of values to sweep, and `interval=0.5:1` a pair."""
    settings: dict[str, Any] = {}
    for assignment in assignments or ():
        key, _, text = (part.strip() for part in assignment.partition("="))
        if not key or not text:
            raise VidriftError(f'--set takes KEY=VALUE, such as units=1200, not "{assignment}".')
        settings.setdefault(key, []).extend(_parse_value(part.strip()) for part in text.split(","))
    return {key: values if len(values) > 1 else values[0] for key, values in settings.items()}


def _parse_value(text: str) -> Any:
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(text)
    with suppress(ValueError):
        return tuple(float(part) for part in text.split(":"))
    return LITERALS.get(text.lower(), text)
