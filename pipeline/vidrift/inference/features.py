"""Looks up the features of clips in caches, by content, and extracts those that no cache has."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple

from vidrift.backbones.assets import BackboneAssets
from vidrift.cache import Cache, CacheDirectory, Sequences
from vidrift.cache.cache import PENDING_FINGERPRINT, CacheSource
from vidrift.cache.hashing import FileHashCache
from vidrift.cache.joining import JoinScaling, join_sequences
from vidrift.cache.pairing import has_imported, match_fingerprints
from vidrift.datasets import Clip, Manifest
from vidrift.errors import VidriftError, format_list
from vidrift.extraction import CachePopulator
from vidrift.extraction.planning import compute_fingerprints
from vidrift.extraction.read_options import has_outdated_tracks
from vidrift.files import PathLike
from vidrift.inference.sources import InputClip, filter_caches, list_caches
from vidrift.pose.skeleton import is_pose_recipe
from vidrift.runs.run import SavedModel

if TYPE_CHECKING:
    from vidrift.cache.pose_files import PosePopulator

logger = logging.getLogger(__name__)

# A subdirectory of the caches' parent, so that `train` does not take it for the latest cache.
PREDICTED_DIRECTORY = "predicted"
INCOMPLETE_REASON = "the cache lacks some of its steps; pass the video, or extract it in full"


class CachedClip(NamedTuple):
    """An input with the cache that contains it, for each of the model's recipes."""

    input: InputClip
    clip: Clip  # whose `path` is the video's fingerprint
    caches: list[Cache]
    join_scaling: JoinScaling | None = None  # the model's

    @property
    def duration(self) -> float:
        """The duration of a recording that is cached in full."""
        return self.caches[0].get_track(self.clip).duration or 0.0

    def slice_interval(self, start: float, end: float) -> "CachedClip":
        return self._replace(clip=self.clip._replace(start=start, end=end))


class FailedClip(NamedTuple):
    input: InputClip
    reason: str


def make_sequences(clips: Sequence[CachedClip]) -> Sequences:
    views = []
    for index, cache in enumerate(clips[0].caches):
        entries = [(item.caches[index], item.clip) for item in clips]
        views.append(Sequences(CacheSource(entries, cache.step_shape)))
    return join_sequences(views, clips[0].join_scaling)


@dataclass
class FeatureProvider:
    """Provides features for a saved model. The other fields are arguments of `load_model`."""

    saved: SavedModel
    cache: PathLike = "features"
    keep_features: bool = False
    precision: str = "auto"
    device: str = "auto"
    join_scaling: JoinScaling | None = None

    def __post_init__(self) -> None:
        self.extractors = []
        for recipe, directory in zip(self.saved.recipes, self.saved.backbones, strict=True):
            assets = BackboneAssets.from_directory(directory)
            device = "cpu" if recipe.int8 else self.device
            self.extractors.append(CachePopulator(recipe, assets, self.precision, device))

    @contextmanager
    def open_clips(self, inputs: Sequence[InputClip]) -> Iterator[list[CachedClip | FailedClip]]:
        """Yield a result for each input. New features are deleted on exit, unless they are kept."""
        directories, keep_features = self._list_caches(inputs), self.keep_features
        paths = {item.clip.path for item in inputs if item.cache is None}
        if has_outdated_tracks(self.saved.recipes, paths):  # decode the videos again
            given = {item.cache.directory for item in inputs if item.cache is not None}
            directories, keep_features = [d for d in directories if d in given], False
        # Identified by content only: a path may have had another video when a cache was written.
        clips = [
            inputs[index].clip._replace(id=str(index), path=fingerprint)
            for index, fingerprint in enumerate(self.get_fingerprints(inputs))
        ]
        with TemporaryDirectory(prefix="vidrift-") as temporary:
            root = self._predicted_directory if keep_features else Path(temporary)
            if len(self.saved.recipes) > 1 and has_imported(self.saved.recipes):
                located = _locate_paired_clips(self.saved.caches, inputs, clips)
            else:
                populators = map(_select_populator, self.extractors)
                located = [_locate_clips(p, inputs, clips, directories, root) for p in populators]
            results: list[CachedClip | FailedClip] = []
            truncated = []
            for item, clip, *caches in zip(inputs, clips, *located, strict=True):
                if reasons := [reason for reason in caches if isinstance(reason, str)]:
                    logger.warning(f"Failed: {item.name}: {reasons[0]}")
                    results.append(FailedClip(item, reasons[0]))
                else:
                    results.append(CachedClip(item, clip, caches, self.join_scaling))
                    truncated += [item.name] if caches[0].get_track(clip).cut_short else []
            if truncated:
                logger.warning(
                    f"Truncated, and used up to that point: {format_list(truncated, 20)}."
                )
            yield results

    def get_fingerprints(self, inputs: Sequence[InputClip]) -> list[str]:
        """Return each input's fingerprint. The caches' memos avoid hashing their videos again."""
        paths, hashes = {item.clip.path for item in inputs if item.cache is None}, FileHashCache()
        for directory in self._list_caches(inputs) if paths else ():
            hashes.load_memo(directory.get_video_memo_path())
        computed = compute_fingerprints(paths, hashes)
        return [
            (computed if cache is None else cache.fingerprints).get(clip.path, PENDING_FINGERPRINT)
            for _, clip, cache in inputs
        ]

    @property
    def _predicted_directory(self) -> Path:
        path = Path(self.cache).expanduser().resolve()
        is_single_cache = list_caches(path) == [CacheDirectory(path)]
        return (path.parent if is_single_cache else path) / PREDICTED_DIRECTORY

    def _list_caches(self, inputs: Sequence[InputClip]) -> list[CacheDirectory]:
        """Return the caches that may contain these clips, starting with those in the sources."""
        given = list({item.cache.path: None for item in inputs if item.cache is not None})
        parents = [path.parent for path in given] if len(self.saved.recipes) > 1 else []
        directories: list[CacheDirectory] = []
        for path in (*given, *self.saved.caches, self.cache, self._predicted_directory, *parents):
            with suppress(VidriftError, OSError):  # an unreadable cache only costs decoding time
                directories += filter_caches(list_caches(path), self.saved.recipes)
        return list(dict.fromkeys(directories))


def _select_populator(extractor: CachePopulator) -> "CachePopulator | PosePopulator":
    if not is_pose_recipe(extractor.recipe):
        return extractor
    from vidrift.cache.pose_files import PosePopulator  # imports SciPy, which is slow

    return PosePopulator(extractor.recipe)


def _locate_paired_clips(
    paths: Sequence[Path], inputs: Sequence[InputClip], clips: Sequence[Clip]
) -> list[list[Any]]:
    """Look the clips up by name in a joined run's own caches: recipes do not identify imports."""
    sources = {item.cache.path: item.cache for item in inputs if item.cache is not None}
    if any(item.cache is None for item in inputs) or not sources.keys() <= set(paths):
        raise VidriftError(
            f"This run joins imported features, and labels only its caches: {format_list(paths)}. "
            "Add the new arrays to each directory, import them again, and pass one of the caches."
        )
    located = []
    for directory in map(CacheDirectory, paths):
        target = Cache(directory)
        fingerprints = {
            source.fingerprints[path]: fingerprint
            for source in sources.values()
            for path, fingerprint in match_fingerprints(source, target).items()
        }
        cache = Cache(directory, (Manifest("new", list(clips)), fingerprints))
        located.append([cache if clip.id in cache else INCOMPLETE_REASON for clip in clips])
    return located


def _locate_clips(
    extractor: "CachePopulator | PosePopulator",
    inputs: Sequence[InputClip],
    clips: Sequence[Clip],
    directories: list[CacheDirectory],
    output_root: Path,
) -> list[Any]:
    """Return for each clip the `Cache` that has it with the extractor's recipe, or a reason."""
    recipe, fingerprints = extractor.recipe, {clip.path: clip.path for clip in clips}
    caches: dict[str, Cache] = {}
    reasons: dict[str, str] = {}

    def search_cache(directory: CacheDirectory) -> dict[str, str]:
        if not (remaining := [clip for clip in clips if clip.id not in caches]):
            return {}
        cache = Cache(directory, (Manifest("new", remaining), fingerprints))
        caches.update(dict.fromkeys(cache, cache))
        return cache.failed

    for directory in filter_caches(directories, [recipe]):
        reasons = search_cache(directory) | reasons
    new_clips = [
        clip._replace(id=item.name, path=item.clip.path)
        for item, clip in zip(inputs, clips, strict=True)
        if clip.id not in caches and item.cache is None
    ]
    if new_clips:
        directory = CacheDirectory.from_recipe(output_root, "new", recipe)
        extractor.populate_cache(directory, Manifest("new", new_clips))
        reasons |= search_cache(directory)
    return [caches.get(clip.id, reasons.get(clip.id, INCOMPLETE_REASON)) for clip in clips]
