"""Import and export of features as one .npy file per clip."""

import io
import logging
import math
import re
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from vidrift.cache.cache import Cache
from vidrift.cache.directory import CacheDirectory
from vidrift.cache.feature_files import EXTENSION, FeatureFiles
from vidrift.cache.hashing import FileHashCache, hash_bytes
from vidrift.cache.index import ShardIndex
from vidrift.cache.provenance import PROVENANCE_FILE, Provenance, read_provenance
from vidrift.cache.relabelling import describe_arrays
from vidrift.cache.shard import TrackChunk
from vidrift.cache.track import FULL_SPAN
from vidrift.cache.writer import ShardWriter
from vidrift.datasets.assembly import assemble_manifest
from vidrift.datasets.durations import check_durations
from vidrift.datasets.formats.directories import read_directory
from vidrift.datasets.manifest import Manifest
from vidrift.datasets.matching import get_relative_path, match_clips
from vidrift.datasets.overrides import ColumnOverrides, Columns
from vidrift.datasets.rows import ReadContext
from vidrift.datasets.scan import (
    DirectoryScan,
    get_extension,
    scan_directory,
    strip_video_extension,
)
from vidrift.errors import VidriftError, format_list
from vidrift.files import PathLike, write_atomically, write_csv
from vidrift.labels import LabelSource, read_manifest
from vidrift.progress import track_progress
from vidrift.recipe import IMPORTED, Recipe, Sampling

logger = logging.getLogger(__name__)

LABEL_FILE = "labels.csv"
OTHER_ARRAY_EXTENSIONS = (".npz", ".pkl", ".pickle", ".pt", ".pth", ".h5", ".hdf5", ".mat")


def import_features(
    source: PathLike,
    cache: PathLike = "features",
    *,
    labels: LabelSource | None = None,
    fps: float | None = None,
    group_by: str | None = None,
    split: str | None = None,
    columns: Columns | None = None,
    layout: str | None = None,
    stream: str | None = None,
) -> Cache:
    """Create a cache from features that were computed elsewhere, one .npy file per video.

    An array has shape (steps, channels), (steps, channels, h, w) or (steps, h, w, channels), or
    (channels,) for a single step. All arrays must have the same step shape, and are stored as
    float16. Every file is validated before anything is written, and a repeated call stores only
    new or changed files. A model trained on imported features predicts from caches only.

    `a_rgb.npy` and `a_flow.npy` are streams of the video `a`, and are concatenated. Its
    `a_timestamps_ms.npy` gives the steps' times. One line is logged with what was used and ignored.

    Args:
        source: The directory that contains the .npy files, at any depth.
        cache: The parent directory of caches, or one existing cache of the same `fps` and shape.
        labels: A label file in any format that `read_manifest` reads. The name `a.mp4` in it
            refers to `a.npy` or `a.mp4.npy`. By default, `labels.csv` in `source` if it exists,
            and otherwise the subdirectories' names.
        fps: The number of steps per second. By default, that of the timestamp files, or else 1.
            Intervals in `labels` require one of the two.
        group_by: A regular expression that finds each clip's group in its relative path.
        split: A published split of Breakfast, UCF-101 or HMDB51, if `labels` is such a list.
        columns: The roles of the label files' columns, as in `read_manifest`.
        layout: "time-first", or "channels-first" for (channels, steps[, h, w]). By default it is
            inferred from the shapes, and ambiguous shapes are an error.
        stream: The one stream to import, such as "rgb".

    Returns:
        The cache, ready for `train`.

    Raises:
        VidriftError: If `source` has no .npy files, an array is invalid or not finite in float16,
            a row of `labels` matches no file, or intervals are given without `fps`.

    Example:
        >>> cache = vidrift.import_features("arrays/", labels="labels.csv", fps=3)
        >>> run = vidrift.train(cache)
    """
    root = Path(source).expanduser().resolve()
    files = scan_directory(str(root)).other_files if root.is_dir() else []
    if not (names := [file.removesuffix(EXTENSION) for file in files if file.endswith(EXTENSION)]):
        raise VidriftError(f"{source} has no .npy files. Pass a directory with one per video.")
    if labels is None and LABEL_FILE in files:
        labels = root / LABEL_FILE
    if fps is not None:
        fps = Sampling("fps", fps).amount
    arrays = FeatureFiles(root, names, layout, stream, fps, is_export=PROVENANCE_FILE in files)
    fps = arrays.fps
    if labels is None:
        context = ReadContext(str(source), group_by, overrides=ColumnOverrides(columns))
        context.summary.add_used("labels", "from the directory names")
        rows = read_directory(context.source, DirectoryScan(arrays.names, [], []))
        manifest = assemble_manifest(root.name, rows, "folder", root, context)
    else:
        stems = list(arrays.videos)
        known = describe_arrays(stems, arrays.count_steps, fps or 1)
        options: dict[str, Any] = {"group_by": group_by, "split": split, "columns": columns}
        manifest = read_manifest(labels, **options, check_files=False, cache_context=known)
        manifest = _match_arrays(manifest, stems)
    if fps is None and any(clip.interval for clip in manifest.clips):
        raise VidriftError(f"{labels} has intervals. Set `fps` to the number of steps per second.")

    paths = list(dict.fromkeys(clip.path for clip in manifest.clips))
    shape, sampling = _validate_arrays(arrays, paths), Sampling("fps", 1 if fps is None else fps)
    timed_paths = {clip.path for clip in manifest.clips if clip.interval}
    check_durations(
        manifest.clips, {p: arrays.count_steps(p) / sampling.amount for p in timed_paths}
    )
    # The line on labels accounts for label files.
    arrays.log_summary(paths, [f for f in files if get_extension(f) in OTHER_ARRAY_EXTENSIONS])
    recipe = Recipe(IMPORTED, IMPORTED, "x".join(map(str, shape)), sampling)
    directory = CacheDirectory.from_recipe(cache, root.name, recipe, hash_bytes(bytes(root))[:6])
    directory.check_format_version()
    digests, index = FileHashCache(directory.get_video_memo_path()), ShardIndex(directory)
    fingerprints = {path: arrays.compute_fingerprint(path, digests) for path in paths}
    new = {key: path for path, key in fingerprints.items() if index.find_missing(key, FULL_SPAN)}
    provenance = Provenance.read(root)
    directory.write_contents(recipe, manifest, fingerprints)
    provenance.merge_into(directory.path)
    index.quarantine_corrupt_shards()
    with (
        ShardWriter(directory, IMPORTED, index.digests) as writer,
        track_progress("Importing", len(new), "files") as advance,
    ):
        for key, path in new.items():
            steps, times = arrays.load_steps(path)
            positions = (np.arange(len(steps)) / sampling.amount).round(6)
            duration = len(steps) / sampling.amount
            writer.add(TrackChunk(key, positions, times, math.inf, duration), steps)
            advance()
    digests.save()
    index.digests.save()
    return Cache(directory)


def export_features(cache: Cache, output_directory: PathLike) -> int:
    """Write one float16 .npy file per clip, and a labels.csv that `import_features` reads.

    Args:
        cache: The cache to export. Clips that are pending or failed are skipped, with a warning.
        output_directory: A new or empty directory.

    Returns:
        The number of clips written.

    Raises:
        VidriftError: If `output_directory` is a file or is not empty.

    Example:
        >>> export_features(vidrift.open_cache("features"), "arrays/")
        40
    """
    root = Path(output_directory).expanduser()
    if root.exists() and (root.is_file() or any(root.iterdir())):
        raise VidriftError(f"{root} is not empty. Pass a new or empty output directory.")
    rows, used_names = [["path", "label", "group", "split"]], set[str]()
    provenance, excerpts = read_provenance([cache.path]), {}
    with track_progress("Exporting", len(cache), "clips") as advance:
        for clip in cache.clips.values():
            name = _allocate_file_name(clip.id, used_names)
            np.save(data := io.BytesIO(), cache.read(clip))
            write_atomically(root / name, data.getbuffer())
            excerpt = provenance.get_excerpt(cache.fingerprints[clip.path], clip.interval)
            excerpts[hash_bytes(data.getbuffer())] = excerpt
            # For tools that read only the table, the group keeps a video's intervals together.
            group = clip.group or (get_relative_path(clip) if clip.interval else "")
            rows.append([f"./{name}", ";".join(clip.labels), group, clip.split or ""])
            advance()
    if any(sources := [clip.source or "" for clip in cache.clips.values()]):
        rows = [[*row, name] for row, name in zip(rows, ["source", *sources], strict=True)]
    Provenance(excerpts, provenance.backbone_record).write(root)
    write_csv(root / LABEL_FILE, rows)
    if ids := [*cache.pending, *cache.failed]:
        logger.warning(f"Skipped {len(ids):,} clip(s) without features: {format_list(ids)}.")
    return len(cache)


def _allocate_file_name(clip_id: str, used_names: set[str]) -> str:
    """Return a portable relative path that is unique regardless of case, and mark it as used."""
    components = [part.lstrip(".") for part in PurePosixPath(clip_id).parts if part.strip("./")]
    name = re.sub(r'[<>:"\\|?*]', "_", "/".join(components))
    while name.lower() in used_names:
        name += "_"
    used_names.add(name.lower())
    return name + EXTENSION


def _match_arrays(manifest: Manifest, paths: list[str]) -> Manifest:
    """Match clips to `paths`. `a.mp4`, `a.npy` and `a` all refer to `a.mp4.npy` or `a.npy`."""
    queries, ids = [], []
    for clip in manifest.clips:
        name = get_relative_path(clip)
        stem, path = name.removesuffix(EXTENSION), clip.path.removesuffix(EXTENSION)
        ids.append(stem + clip.id.removeprefix(name))
        queries.append(clip._replace(id=strip_video_extension(stem), path=path, crop=None))
    pairs = zip(match_clips(replace(manifest, clips=queries), paths).clips, ids, strict=True)
    return replace(manifest, clips=[clip._replace(id=clip_id) for clip, clip_id in pairs])


def _validate_arrays(arrays: FeatureFiles, paths: list[str]) -> tuple[int, ...]:
    """Load every array before any is stored, and return their common step shape."""
    expected = arrays.load_steps(paths[0])[0].shape[1:]
    with track_progress("Checking", len(paths), "files") as advance:
        for path in paths:
            if (shape := arrays.load_steps(path)[0].shape[1:]) != expected:
                file, first_file = (
                    arrays.videos[p].arrays[0] + EXTENSION for p in (path, paths[0])
                )
                raise VidriftError(
                    f"{file} has step shape {shape}, but {first_file} has {expected}. All files "
                    "must come from one network. If the arrays are (channels, steps), pass "
                    "`layout='channels-first'`."
                )
            advance()
    return expected
