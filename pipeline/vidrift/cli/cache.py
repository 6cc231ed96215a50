"""`vidrift cache`, `vidrift import` and `vidrift export`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Exit, Option, Typer

import vidrift
from vidrift.cli import options
from vidrift.cli.messages import translate_message
from vidrift.cli.options import DEFAULT_CACHE, CachePath, Json
from vidrift.cli.output import print_result

if TYPE_CHECKING:
    from vidrift.cache import Cache

app = Typer(help="List, verify, prune and compact caches.\n\nExample: vidrift cache verify")
CacheArgument = Annotated[Path | None, Argument(help="The same as --cache.")]


@app.callback(invoke_without_command=True)
def _list_by_default(context: Context) -> None:
    if context.invoked_subcommand is None:
        list_caches()


def summarize_cache(cache: "Cache") -> dict[str, Any]:
    """Return the library's description of `cache`, with flags instead of parameters."""
    from vidrift.cache.description import describe_cache

    summary = describe_cache(cache)
    summary["made_with"] = translate_message(summary["made_with"]).strip("`")
    summary["failed"] = {clip: translate_message(text) for clip, text in summary["failed"].items()}
    return summary


def list_caches(
    path: CacheArgument = None, cache: CachePath = DEFAULT_CACHE, json: Json = False
) -> None:
    """List the caches in a directory, the most recently extracted first.

    Example: vidrift cache list
    """
    from vidrift.cache import Cache, CacheDirectory

    summaries = [summarize_cache(Cache(found)) for found in CacheDirectory.find_all(path or cache)]
    rows = [["cache", "clips", "missing", "MB", "made with"]]
    for item in summaries:
        name, missing = Path(item["cache"]).name, len(item["not_extracted"]) + len(item["failed"])
        rows.append([name, item["clips"], str(missing), item["megabytes"], item["made_with"]])
    print_result(json, summaries, rows)


def verify_cache(
    path: CacheArgument = None, cache: CachePath = DEFAULT_CACHE, json: Json = False
) -> None:
    """Read every shard and list the corrupt ones. The next `extract` recomputes their clips.

    Example: vidrift cache verify features
    """
    from vidrift.cache import CacheDirectory, maintenance

    directories = CacheDirectory.find_all(path or cache)
    corrupt = [
        str(shard) for directory in directories for shard in maintenance.verify_cache(directory)
    ]
    document = {"caches": [str(directory.path) for directory in directories], "damaged": corrupt}
    status = "Run `vidrift extract` again." if corrupt else f"{len(directories)} cache(s) verified."
    print_result(json, document, *(f"Corrupt: {shard}" for shard in corrupt), status)
    raise Exit(1 if corrupt else 0)


def prune_cache(
    path: CacheArgument = None,
    cache: CachePath = DEFAULT_CACHE,
    dry_run: Annotated[bool, Option("--dry-run", help="Count, but delete nothing.")] = False,
    all_unlisted: Annotated[bool, Option("--all", help="Delete all unlisted features.")] = False,
    json: Json = False,
) -> None:
    """Delete the features of videos that were removed from the source, or edited.

    Example: vidrift cache prune --dry-run
    """
    from vidrift.cache import maintenance

    opened = vidrift.open_cache(path or cache)
    unused = maintenance.count_unused_steps(opened, all_unlisted=all_unlisted)
    kept_count = len(maintenance.count_unused_steps(opened, all_unlisted=True)) - len(unused)
    if not dry_run:
        maintenance.prune_cache(opened.directory, all_unlisted=all_unlisted)
    step_count, verb = sum(unused.values()), "Would delete" if dry_run else "Deleted"
    lines = [f"{verb} {step_count:,} steps of {len(unused):,} video(s) in {opened.path}."]
    if kept_count:
        lines.append(
            f"The features of {kept_count:,} unlisted video(s) are kept: their file failed in the "
            "last extract, or they may belong to another source. --all deletes them too."
        )
    counts = {"videos": len(unused), "steps": step_count, "kept": kept_count}
    print_result(json, {"cache": str(opened.path), **counts}, *lines)


def compact_cache(
    path: CacheArgument = None, cache: CachePath = DEFAULT_CACHE, json: Json = False
) -> None:
    """Merge small shards into large ones. Feature values do not change.

    Example: vidrift cache compact
    """
    from vidrift.cache import Cache, maintenance

    opened = vidrift.open_cache(path or cache)
    maintenance.compact_cache(opened.directory)
    before, after = len(opened.index.shards), len(Cache(opened.directory).index.shards)
    document = {"cache": str(opened.path), "shards_before": before, "shards": after}
    print_result(json, document, f"{opened.path}: {before:,} shard(s) merged into {after:,}.")


def import_cache(
    directory: Annotated[
        Path, Argument(help="A directory of .npy features, or DeepLabCut or SLEAP tracks.")
    ],
    labels: Annotated[
        list[Path] | None,
        Option(help="A label file. Repeatable.", show_default="its labels.csv, or subdirectories"),
    ] = None,
    cache: CachePath = DEFAULT_CACHE,
    fps: Annotated[
        float | None,
        Option(
            help="Steps per second, or the frame rate of tracks.",
            show_default="the timestamp files', or 1",
        ),
    ] = None,
    group_by: options.GroupBy = None,
    split: options.SplitName = None,
    columns: options.Columns = None,
    layout: Annotated[
        str | None, Option(help="time-first or channels-first.", show_default="by the shapes")
    ] = None,
    stream: Annotated[
        str | None, Option(help="Only the files NAME_STREAM.npy.", show_default="rgb and flow")
    ] = None,
    json: Json = False,
) -> None:
    """Create a cache from features that were computed elsewhere, or from pose tracks.

    Example: vidrift import i3d/ --labels Charades_v1_train.csv --fps 3
    """
    new = vidrift.import_features(
        directory,
        cache,
        labels=labels,
        fps=fps,
        group_by=group_by,
        split=split,
        columns=columns,
        layout=layout,
        stream=stream,
    )
    document = {"cache": str(new.path), "clips": len(new)}
    print_result(json, document, f"{len(new):,} clips imported.", f"Cache: {new.path}")


def export_cache(
    out: Annotated[Path, Argument(help="A new or empty directory.")],
    cache: CachePath = DEFAULT_CACHE,
    json: Json = False,
) -> None:
    """Write one .npy file per clip, and a labels.csv.

    Example: vidrift export arrays/
    """
    from vidrift.cache.npy_io import export_features

    count = export_features(vidrift.open_cache(cache), out)
    print_result(json, {"out": str(out), "clips": count}, f"{count:,} clips written to {out}.")


SUBCOMMANDS: dict[str, Callable[..., None]] = {
    "list": list_caches,
    "verify": verify_cache,
    "prune": prune_cache,
    "compact": compact_cache,
}
