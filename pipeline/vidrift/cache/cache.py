"""The read-only view of a cache: a mapping from clip ids to features."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from vidrift.cache.directory import CacheDirectory
from vidrift.cache.index import ShardIndex
from vidrift.cache.sequences import Sequences
from vidrift.cache.track import Track, get_required_span, get_track_key
from vidrift.datasets import Clip, Manifest
from vidrift.errors import VidriftError
from vidrift.files import PathLike

PENDING_FINGERPRINT = (
    "unread"  # the placeholder fingerprint of a video whose partition has not started
)


@dataclass(frozen=True)
class ExtractionResult:
    """The statistics of one `extract` call.

    Attributes:
        extracted: The number of clips that were extracted.
        reused: The number of clips that were already cached.
        steps: The number of steps that were added.
        failed: The failure reason by clip id.
        cut_short: The ids of clips whose video file is truncated.
        frames: The number of frames that the backbone processed.
        seconds: The time spent on those frames, excluding start-up.

    Example:
        >>> vidrift.extract("videos/").extraction.failed
        {}
    """

    extracted: int
    reused: int
    steps: int
    failed: dict[str, str] = field(default_factory=dict)
    cut_short: list[str] = field(default_factory=list)
    frames: int = 0
    seconds: float = 0.0


class Cache(Mapping[str, np.ndarray]):
    """A lazy mapping from clip ids to float32 arrays, (steps, channels) or (steps, channels, h, w).

    Args:
        directory: The cache's directory.
        contents: A manifest and its videos' fingerprints by path. By default, the stored ones.

    Attributes:
        manifest: All listed clips. Each is in exactly one of `clips`, `failed` and `pending`.
        clips: The clips whose features are complete, by id. These ids are the mapping's keys.
        failed: The failure reason by clip id.
        pending: The ids of clips that are not extracted yet, or whose shard is corrupt.
        recipe: The settings that produced the features.
        extraction: The statistics of the `extract` call that returned this cache, or None.

    Example:
        >>> cache = vidrift.open_cache("features")
        >>> cache["spin/00.mp4"].shape
        (12, 512)
    """

    extraction: ExtractionResult | None = None

    def __init__(
        self, directory: CacheDirectory, contents: tuple[Manifest, dict[str, str]] | None = None
    ) -> None:
        self.directory, self.recipe = directory, directory.read_recipe()
        manifest, self.fingerprints = contents or directory.read_contents()
        self.index = ShardIndex(directory)
        self._set_manifest(manifest)

    def _set_manifest(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.clips: dict[str, Clip] = {}
        self.failed: dict[str, str] = {}
        self.pending: list[str] = []
        for clip in manifest.clips:
            key, span = self.get_key(clip), get_required_span(clip, self.recipe.sampling)
            if not self.index.find_missing(key, span):
                duration = self.index.tracks[key].duration
                if duration is not None and span[0] >= duration:
                    self.failed[clip.id] = format_out_of_range_error(span[0], duration)
                else:
                    self.clips[clip.id] = clip
            elif reason := self.directory.read_failure(key):
                self.failed[clip.id] = reason
            else:
                self.pending.append(clip.id)

    def with_manifest(self, manifest: Manifest) -> Self:
        """Return a view with other labels or intervals. The paths must be this cache's."""
        view = copy.copy(self)
        view._set_manifest(manifest)
        return view

    @property
    def path(self) -> Path:
        return self.directory.path

    @property
    def step_shape(self) -> tuple[int, ...]:
        return self.index.shards[0].shape[1:] if self.index.shards else ()

    @property
    def cut_short(self) -> list[str]:
        """The ids of clips whose file is truncated or corrupt. They have its decodable frames."""
        return [clip.id for clip in self.clips.values() if self.get_track(clip).cut_short]

    def get_key(self, clip: Clip) -> str:
        return get_track_key(
            self.fingerprints.get(clip.path, PENDING_FINGERPRINT), clip, self.recipe.sampling
        )

    def get_track(self, clip: Clip) -> Track:
        return self.index.tracks[self.get_key(clip)]

    def get_step_range(self, clip: Clip) -> range:
        """Return the indices of the clip's steps in its track."""
        # With `every`, positions are times, except that the first is 0 if the video starts late.
        span, mode = get_required_span(clip, self.recipe.sampling), self.recipe.sampling.mode
        return self.get_track(clip).get_step_range(span, by_time=mode == "every")

    def times(self, clip_id: str) -> np.ndarray:
        """Return the time of each step of a clip.

        Args:
            clip_id: A key of this cache.

        Returns:
            Seconds from the start of the video, with shape (steps,).

        Example:
            >>> cache.times("spin/00.mp4")[:3].round(1)
            array([0. , 0.2, 0.4])
        """
        steps = self.get_step_range(clip := self.clips[clip_id])
        return self.get_track(clip).times[steps.start : steps.stop].copy()

    def read(self, clip: Clip, steps: np.ndarray | None = None) -> np.ndarray:
        """Return a clip's features as float16, or only those at the indices `steps`."""
        try:
            return self._read_steps(clip, steps)
        except FileNotFoundError:  # a compaction has replaced the shard
            self.index = ShardIndex(self.directory)
        span = get_required_span(clip, self.recipe.sampling)
        if self.index.find_missing(self.get_key(clip), span):
            raise VidriftError(f'"{clip.id}" was removed from {self.path}. Extract it again.')
        return self._read_steps(clip, steps)

    def _read_steps(self, clip: Clip, steps: np.ndarray | None) -> np.ndarray:
        step_range = self.get_step_range(clip)
        indices = np.arange(step_range.start, step_range.stop)
        return self.get_track(clip).read(indices if steps is None else indices[steps])

    def dataset(self, clip_ids: Sequence[str] | None = None) -> Any:
        """Return the clips as a `vidrift.nn.CacheDataset`. Only this method imports torch.

        Args:
            clip_ids: The clips to include, in this order. By default, `list(cache)`.

        Returns:
            A torch Dataset of (steps, target) pairs, whose `collate` pads a batch.

        Example:
            >>> dataset = cache.dataset()
            >>> loader = torch.utils.data.DataLoader(dataset, 32, collate_fn=dataset.collate)
        """
        return import_module("vidrift.nn").CacheDataset(self, clip_ids)

    def sequences(self, clip_ids: Sequence[str] | None = None) -> Sequences:
        """Return a lazy view of clips, for use as `X` in heads and scikit-learn.

        Args:
            clip_ids: The clips to include, in this order. By default, `list(cache)`.

        Returns:
            A view that reads each clip when it is indexed.

        Example:
            >>> y = [clip.labels[0] for clip in cache.clips.values()]
            >>> head = vidrift.make_head("mean").fit(cache.sequences(), y)
        """
        ids = self.clips if clip_ids is None else clip_ids
        entries = [(self, self.clips[clip_id]) for clip_id in ids]
        return Sequences(CacheSource(entries, self.step_shape))

    def __getitem__(self, clip_id: str) -> np.ndarray:
        return self.read(self.clips[clip_id]).astype(np.float32)

    def __contains__(self, clip_id: object) -> bool:
        return clip_id in self.clips

    def __iter__(self) -> Iterator[str]:
        return iter(self.clips)

    def __len__(self) -> int:
        return len(self.clips)

    def __repr__(self) -> str:
        return f"Cache({str(self.path)!r}, {len(self):,} clips, steps of shape {self.step_shape})"


class StepTiming(NamedTuple):
    """When a clip's steps begin, in seconds of its video."""

    starts: np.ndarray
    step_seconds: float  # the mean distance between steps
    duration: float | None  # of the video, if its end is cached
    description: str  # names the clip and its cache


class CacheSource:
    """The source of a `Sequences` whose clips are in caches of one recipe."""

    def __init__(self, entries: Sequence[tuple[Cache, Clip]], step_shape: tuple[int, ...]) -> None:
        self.entries = entries
        self.step_shape = step_shape
        self.lengths = np.array([len(cache.get_step_range(clip)) for cache, clip in entries], int)

    def read(self, index: int, steps: np.ndarray | None) -> np.ndarray:
        cache, clip = self.entries[index]
        return cache.read(clip, steps)

    def get_timing(self, index: int) -> StepTiming:
        cache, clip = self.entries[index]
        track = cache.get_track(clip)
        steps = cache.get_step_range(clip)
        sampling = cache.recipe.sampling
        starts = track.positions if sampling.mode == "fps" else track.times
        if sampling.mode == "fps":
            step_seconds = 1 / sampling.amount
        elif len(starts) > 1:
            step_seconds = float(starts[-1] - starts[0]) / (len(starts) - 1)
        else:
            step_seconds = track.duration or 0.0
        description = f'"{clip.id}" in {cache.path.name}'
        return StepTiming(
            starts[steps.start : steps.stop], step_seconds, track.duration, description
        )


def format_out_of_range_error(start: float, duration: float) -> str:
    return f"the interval starts at {start:g} s, but the video ends at {duration:g} s"


def open_cache(path: PathLike | Cache = "features") -> Cache:
    """Open a feature cache for reading.

    Args:
        path: A cache directory, or a parent directory of caches, in which case the most recently
            extracted one is opened. A `Cache` is returned unchanged.

    Returns:
        A lazy mapping from clip ids to features.

    Raises:
        VidriftError: If `path` has no cache, or its metadata is corrupt or of a newer format.

    Example:
        >>> cache = vidrift.open_cache("features")
        >>> features = cache[list(cache)[0]]
    """
    return path if isinstance(path, Cache) else Cache(CacheDirectory.find_latest(path))
