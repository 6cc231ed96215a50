"""A directory of pose tracks as a source of features, with the interface of `FeatureFiles`."""

import logging
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vidrift.cache.directory import CacheDirectory
from vidrift.cache.feature_files import make_whole_chunk
from vidrift.cache.hashing import FileHashCache
from vidrift.cache.writer import ShardWriter
from vidrift.datasets import Manifest
from vidrift.errors import VidriftError, format_list
from vidrift.pose.features import compute_features
from vidrift.pose.file_names import match_track_files
from vidrift.pose.readers import read_tracks
from vidrift.pose.skeleton import Skeleton
from vidrift.pose.tracks import PoseTracks
from vidrift.progress import track_progress
from vidrift.recipe import IMPORTED, Recipe

logger = logging.getLogger(__name__)


class PoseFiles:
    """The track files `names` under `root`, of videos with `fps` frames per second."""

    def __init__(self, root: Path, names: Sequence[str], fps: float) -> None:
        self.root, self.names, self.fps = root, list(names), fps
        self.paths = [f"{root}/{name}" for name in names]
        self._frame_counts: dict[str, int] = {}
        self._skeleton: Skeleton

    def match_clips(self, manifest: Manifest) -> Manifest:
        return match_track_files(manifest, self.paths)

    def count_steps(self, path: str) -> int:
        if path not in self._frame_counts:
            self._read_tracks(path)
        return self._frame_counts[path]

    def make_recipe(self, paths: Sequence[str]) -> Recipe:
        """Read and validate all `paths`, and return the recipe of their common skeleton."""
        with track_progress("Checking", len(paths), "files") as advance:

            def read_and_advance(path: str) -> PoseTracks:
                advance()
                return self._read_tracks(path)

            self._skeleton = Skeleton.fit(map(read_and_advance, paths))
        return self._skeleton.make_recipe(self.fps)

    def compute_fingerprint(self, path: str, hashes: FileHashCache) -> str:
        return hashes.get_digest(path)

    def load_steps(self, path: str) -> tuple[np.ndarray, None]:
        """Return float16 features, which have no timestamps. Call `make_recipe` first."""
        return compute_features(read_tracks(path), self._skeleton, self.fps), None

    def log_summary(self, paths: Collection[str], other_names: Iterable[str]) -> None:
        skeleton = self._skeleton
        unused = [
            name for name, path in zip(self.names, self.paths, strict=True) if path not in paths
        ]
        ignored = [*unused, *(name for name in other_names if name not in self.names)]
        logger.info(
            f"Used: the tracks of {len(paths):,} video(s) at {self.fps:g} frames per second, with "
            f"{skeleton.individual_count} individual(s) of {len(skeleton.body_points)} point(s). "
            f"Static points: {format_list(skeleton.static_points, 10) or 'none'}. "
            f"Ignored: {format_list(ignored) or 'nothing'}."
        )

    def _read_tracks(self, path: str) -> PoseTracks:
        tracks = read_tracks(path)
        self._frame_counts[path] = len(tracks.coordinates)
        return tracks


@dataclass(frozen=True)
class PosePopulator:
    """Computes the features of new track files for a model, as `CachePopulator` does for videos."""

    recipe: Recipe

    def populate_cache(self, directory: CacheDirectory, manifest: Manifest) -> None:
        """Store each clip's features or, if its file is invalid, the reason."""
        skeleton, fps = Skeleton.from_recipe(self.recipe), self.recipe.sampling.amount
        hashes = FileHashCache()
        paths = [clip.path for clip in manifest.clips]
        fingerprints = {path: hashes.get_digest(path) for path in paths}
        directory.write_contents(self.recipe, manifest, fingerprints)
        with ShardWriter(directory, IMPORTED) as writer:
            for key, path in {key: path for path, key in fingerprints.items()}.items():
                try:
                    steps = compute_features(read_tracks(path), skeleton, fps)
                except VidriftError as error:
                    directory.record_failure(key, str(error))
                else:
                    writer.add(make_whole_chunk(key, len(steps), fps), steps)
