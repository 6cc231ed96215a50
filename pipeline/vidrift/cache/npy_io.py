"""Import of .npy features and pose tracks, and export as one .npy file per clip."""

import io
import logging
import re
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from vidrift.cache.cache import Cache
from vidrift.cache.directory import CacheDirectory
from vidrift.cache.feature_files import EXTENSION, FeatureFiles, make_whole_chunk
from vidrift.cache.hashing import FileHashCache, hash_bytes
from vidrift.cache.index import ShardIndex
from vidrift.cache.pose_files import PoseFiles
from vidrift.cache.provenance import PROVENANCE_FILE, Provenance, read_provenance
from vidrift.cache.relabelling import describe_arrays
from vidrift.cache.track import FULL_SPAN
from vidrift.cache.writer import ShardWriter
from vidrift.datasets.assembly import assemble_manifest
from vidrift.datasets.durations import check_durations
from vidrift.datasets.formats.directories import read_directory
from vidrift.datasets.manifest import Manifest
from vidrift.datasets.matching import get_relative_path
from vidrift.datasets.overrides import ColumnOverrides, Columns
from vidrift.datasets.rows import ReadContext
from vidrift.datasets.scan import (
    DirectoryScan,
    get_extension,
    scan_directory,
)
from vidrift.errors import VidriftError, format_list
from vidrift.files import PathLike, write_atomically, write_csv
from vidrift.labels import LabelSource, read_manifest
from vidrift.pose.file_names import select_track_files
from vidrift.progress import track_progress
from vidrift.recipe import IMPORTED, Sampling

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
    """Create a cache from features that were computed elsewhere, or from pose tracks.

    `source` has one .npy file per video or else one DeepLabCut or SLEAP file, whose features are
    derived at every frame. A model trained on tracks predicts from track files.

    An array has shape (steps, channels), (steps, channels, h, w) or (steps, h, w, channels), or
    (channels,) for a single step. All arrays must have the same step shape, and are stored as
    float16. Every file is validated before anything is written, and a repeated call stores only
    new or changed files. A model trained on arrays predicts from caches only.

    `a_rgb.npy` and `a_flow.npy` are streams of the video `a`, and are concatenated. Its
    `a_timestamps_ms.npy` gives the steps' times. One line is logged with what was used and ignored.

    Args:
        source: The directory that contains the files, at any depth.
        cache: The parent directory of caches, or one existing cache of the same `fps` and shape.
        labels: A label file in any format that `read_manifest` reads. The name `a.mp4` in it
            refers to `a.npy`, `a.mp4.npy` or the tracks of `a`. By default, `labels.csv` in
            `source` if it exists, and otherwise the subdirectories' names.
        fps: The number of steps per second. By default, that of the timestamp files, or else 1.
            Intervals in `labels` require one of the two. For tracks, the videos' frame rate.
        group_by: A regular expression that finds each clip's group in its relative path.
        split: A published split of Breakfast, UCF-101 or HMDB51, if `labels` is such a list.
        columns: The roles of the label files' columns, as in `read_manifest`.
        layout: "time-first", or "channels-first" for (channels, steps[, h, w]). By default it is
            inferred from the shapes, and ambiguous shapes are an error.
        stream: The one stream to import, such as "rgb".

    Returns:
        The cache, ready for `train`.

    Raises:
        VidriftError: If `source` has no such files, a file is invalid or not finite in float16,
            a row of `labels` matches no file, or intervals are given without `fps`.

    Example:
        >>> cache = vidrift.import_features("arrays/", fps=5)
        >>> run = vidrift.train(cache, "mean")
    """
    root = Path(source).expanduser().resolve()
    files = scan_directory(str(root)).other_files if root.is_dir() else []
    if labels is None and LABEL_FILE in files:
        labels = root / LABEL_FILE
    if fps is not None:
        fps = Sampling("fps", fps).amount
    arrays = _open_files(root, files, layout, stream, fps)
    manifest = read_import_labels(arrays, labels, group_by, columns, split)
    if arrays.fps is None and any(clip.interval for clip in manifest.clips):
        raise VidriftError(f"{labels} has intervals. Set `fps` to the number of steps per second.")

    paths = list(dict.fromkeys(clip.path for clip in manifest.clips))
    recipe = arrays.make_recipe(paths)
    rate = recipe.sampling.amount
    timed_paths = {clip.path for clip in manifest.clips if clip.interval}
    check_durations(manifest.clips, {path: arrays.count_steps(path) / rate for path in timed_paths})
    # The line on labels accounts for label files.
    arrays.log_summary(paths, [f for f in files if get_extension(f) in OTHER_ARRAY_EXTENSIONS])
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
            writer.add(make_whole_chunk(key, len(steps), rate, times), steps)
            advance()
    digests.save()
    index.digests.save()
    return Cache(directory)


def read_import_labels(
    files: FeatureFiles | PoseFiles,
    labels: LabelSource | None,
    group_by: str | None,
    columns: Columns | None,
    split: str | None = None,
) -> Manifest:
    """Return the clips of `labels` with the paths of `files`. By default, directories label."""
    if labels is None:
        context = ReadContext(str(files.root), group_by, overrides=ColumnOverrides(columns))
        context.summary.add_used("labels", "from the directory names")
        rows = read_directory(context.source, DirectoryScan(files.names, [], []))
        return assemble_manifest(files.root.name, rows, "folder", files.root, context)
    known = describe_arrays(files.paths, files.count_steps, files.fps or 1)
    options: dict[str, Any] = {"group_by": group_by, "split": split, "columns": columns}
    manifest = read_manifest(labels, **options, check_files=False, cache_context=known)
    return files.match_clips(manifest)


def _open_files(
    root: Path, files: list[str], layout: str | None, stream: str | None, fps: float | None
) -> FeatureFiles | PoseFiles:
    """Return the .npy files among `files` or, if there are none, the track files."""
    if names := [file.removesuffix(EXTENSION) for file in files if file.endswith(EXTENSION)]:
        return FeatureFiles(root, names, layout, stream, fps, is_export=PROVENANCE_FILE in files)
    if not (names := select_track_files(root, files)):
        raise VidriftError(
            f"{root} has no .npy files, and no DeepLabCut or SLEAP files. Pass a directory with "
            "one per video."
        )
    if fps is None:
        raise VidriftError(f"{root} has pose tracks. Set `fps` to their videos' frame rate.")
    if layout or stream:
        raise VidriftError(f"`layout` and `stream` apply to .npy files, but {root} has tracks.")
    return PoseFiles(root, names, fps)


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
        >>> export_features(vidrift.open_cache("features"), "exported/")
        20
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
