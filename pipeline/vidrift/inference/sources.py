"""Expands the sources of a prediction (videos, directories, label files, caches) into clips."""

import glob
import logging
import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from vidrift.cache import Cache, CacheDirectory
from vidrift.cache.directory import METADATA_FILE
from vidrift.datasets import Clip, Manifest, parse_crop
from vidrift.datasets.overrides import Columns
from vidrift.datasets.scan import is_video, scan_directory
from vidrift.errors import VidriftError, format_list
from vidrift.files import PathLike
from vidrift.labels import CacheContext, read_manifest
from vidrift.pose.file_names import detect_format, select_track_files
from vidrift.pose.skeleton import is_pose_recipe
from vidrift.recipe import Box, Recipe

logger = logging.getLogger(__name__)

InputSource = PathLike | Cache | Manifest
InputSources = InputSource | Iterable[InputSource]
NO_CROP = "none"


class InputClip(NamedTuple):
    name: str  # in results and messages
    clip: Clip
    cache: Cache | None = None  # if the source is a cache, whose clips are never decoded


def list_caches(path: PathLike) -> list[CacheDirectory]:
    """Return the cache at `path` or the caches in it, if there are any."""
    root = glob.escape(os.path.expanduser(path))  # noqa: PTH111 (Path's raises on "~nobody")
    patterns = (f"{root}/{METADATA_FILE}", f"{root}/*/{METADATA_FILE}")
    return CacheDirectory.find_all(path) if root and any(map(glob.glob, patterns)) else []


def filter_caches(caches: list[CacheDirectory], recipes: Sequence[Recipe]) -> list[CacheDirectory]:
    """Return the caches whose recipe is equivalent to one of `recipes`."""
    return [cache for cache in caches if any(map(cache.read_recipe().is_equivalent, recipes))]


def select_crop(crop: Box | str | None, training_crops: Collection[Box | None]) -> Box | None:
    """Return the box for new videos: `crop`, or else the one that all training clips had."""
    if crop is not None:
        text = crop if isinstance(crop, str) else _format_crop(crop)
        return None if text.strip().lower() == NO_CROP else parse_crop(text)
    if len(training_crops) > 1:
        boxes = format_list(sorted(map(_format_crop, training_crops)))
        raise VidriftError(
            f"The training clips had several crop boxes ({boxes}). Pass the box for these videos "
            f"as `crop`, or `crop={NO_CROP!r}` for full frames."
        )
    return next(iter(training_crops))


@dataclass
class SourceReader:
    """Reads sources for a model that was trained on `recipes` and `training_crops`."""

    recipes: Sequence[Recipe]
    training_crops: Collection[Box | None]
    crop: Box | str | None = None
    videos: PathLike | None = None
    group_by: str | None = None
    columns: Columns | None = None
    manifests: list[Manifest] = field(default_factory=list, init=False)  # those read so far

    def read_clips(self, sources: InputSources) -> list[InputClip]:
        sources = (
            [sources] if isinstance(sources, str | os.PathLike | Cache | Manifest) else sources
        )
        if not (inputs := [item for source in sources for item in self._read_source(source)]):
            raise VidriftError("The sources contain no video.")
        return inputs

    def _read_source(self, source: InputSource) -> list[InputClip]:
        if isinstance(source, Manifest):
            return self._read_manifest(source)
        if isinstance(source, Cache):
            self._select_cache([source.directory])
            return self._read_cache(source)
        if not isinstance(source, str | os.PathLike):
            raise VidriftError(
                f"A source must be a path or a cache, not {type(source).__name__}. Pass feature "
                "arrays to `model.probabilities`."
            )
        if caches := list_caches(source):
            return self._read_cache(Cache(self._select_cache(caches)))
        if all(map(is_pose_recipe, self.recipes)):
            return self._read_tracks(source)
        manifest = read_manifest(
            source,
            videos=self.videos,
            group_by=self.group_by,
            columns=self.columns,
            cache_context=CacheContext(reading=self.recipes[0].reading),
        )
        inputs = self._read_manifest(manifest)
        if manifest.form == "video":
            return [inputs[0]._replace(name=os.fspath(source))]
        if manifest.form == "folder":
            return [item._replace(name=str(Path(source, item.name))) for item in inputs]
        return inputs

    def _read_tracks(self, source: PathLike) -> list[InputClip]:
        """Read a track file, a directory of them, or a label file that refers to some."""
        # These import SciPy, which is slow.
        from vidrift.cache.npy_io import read_import_labels
        from vidrift.cache.pose_files import PoseFiles

        path = Path(source).expanduser().absolute()
        if not path.exists():
            raise VidriftError(f"{source} does not exist.")
        if detect_format(str(path)):
            return self._read_manifest(Manifest(path.stem, [Clip(os.fspath(source), str(path))]))
        if is_video(path.name):
            raise VidriftError(
                f"The model was trained on pose tracks, but {source} is a video. Pass its "
                "DeepLabCut or SLEAP file."
            )
        root = path if path.is_dir() else Path(self.videos or path.parent).expanduser().absolute()
        if not (names := select_track_files(root, scan_directory(str(root)).other_files)):
            raise VidriftError(f"{root} has no DeepLabCut or SLEAP file, which the model needs.")
        files = PoseFiles(root, names, self.recipes[0].sampling.amount)
        if path.is_dir():
            manifest = read_import_labels(files, None, self.group_by, self.columns)
            inputs = self._read_manifest(manifest)
            return [item._replace(name=str(Path(source, item.name))) for item in inputs]
        return self._read_manifest(read_import_labels(files, path, self.group_by, self.columns))

    def _read_manifest(self, manifest: Manifest, cache: Cache | None = None) -> list[InputClip]:
        self.manifests.append(manifest)
        clips = manifest.clips
        if (cache is None or self.crop is not None) and any(clip.crop is None for clip in clips):
            box = select_crop(self.crop, self.training_crops)
            clips = [clip._replace(crop=clip.crop or box) for clip in clips]
        return [InputClip(clip.id, clip, cache) for clip in clips]

    def _read_cache(self, cache: Cache) -> list[InputClip]:
        has_full_frames = any(clip.crop is None for clip in cache.manifest.clips)
        if has_full_frames and self.crop is None and None not in self.training_crops:
            boxes = format_list(sorted(map(_format_crop, self.training_crops)))
            raise VidriftError(
                f"{cache.path} has full frames, but the model was trained with `crop` {boxes}. "
                f"Pass the videos instead, or `crop={NO_CROP!r}` if they show only that region."
            )
        return self._read_manifest(cache.manifest, cache)

    def _select_cache(self, caches: list[CacheDirectory]) -> CacheDirectory:
        if not (matching := filter_caches(caches, self.recipes)):
            actual, expected = str(caches[0].read_recipe()), str(self.recipes[0])
            if actual == expected:
                actual = "other weights, or by another version of vidrift,"
            raise VidriftError(
                f"{caches[0].path} was extracted with {actual} but the model needs {expected}. "
                "Pass the videos instead, or extract them with the model's options."
            )
        if len(caches) > 1:
            logger.info(f"Using {matching[0].path.name}, the latest cache with the model's recipe.")
        return matching[0]


def _format_crop(box: Box | None) -> str:
    return NO_CROP if box is None else ",".join(map(str, box))
