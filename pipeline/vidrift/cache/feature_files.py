"""Reads a directory of .npy features: their streams, metadata files, axis order and step times."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vidrift.cache.hashing import FileHashCache, hash_bytes
from vidrift.cache.shard import TrackChunk
from vidrift.cache.writer import UnstorableError, to_float16
from vidrift.datasets import Manifest, match_clips
from vidrift.datasets.matching import get_relative_path
from vidrift.datasets.scan import strip_video_extension
from vidrift.errors import VidriftError, check_choice, format_list
from vidrift.progress import track_progress
from vidrift.recipe import IMPORTED, Recipe, Sampling

logger = logging.getLogger(__name__)

EXTENSION = ".npy"
TIME_FIRST, CHANNELS_FIRST = LAYOUTS = ("time-first", "channels-first")
# The suffixes that video_features writes. Its `_fps` is the video's frame rate, not the steps'.
STREAMS, FPS_SUFFIX, TIMESTAMPS_SUFFIX = ("rgb", "flow"), "_fps", "_timestamps_ms"
_LOGIT_COUNTS = (400, 600, 700, 1000)  # of Kinetics and ImageNet classifiers
_RATE_TOLERANCE = 0.02


class VideoFiles(NamedTuple):
    """The files of one video, as absolute paths without their extension."""

    arrays: tuple[str, ...]  # concatenated along the channel axis
    timestamps: str | None = None


class FeatureFiles:
    """The arrays under a directory, by video path: a file's path without its suffixes.

    Args:
        root: The directory.
        names: The relative paths of its .npy files, without their extension.
        layout: One of LAYOUTS, or None to infer it from the shapes.
        stream: The only suffix to read, such as "rgb". By default, all are concatenated.
        fps: Steps per second. By default, the most common rate in the timestamp files, if any.
        is_export: Whether vidrift wrote the files, so that each is one clip with time first.
    """

    def __init__(
        self,
        root: Path,
        names: Sequence[str],
        layout: str | None = None,
        stream: str | None = None,
        fps: float | None = None,
        is_export: bool = False,
    ) -> None:
        if layout is not None:
            check_choice("`layout`", layout, LAYOUTS)
        self.root, self._given_fps = root, fps
        self._all_files = [f"{root}/{name}" for name in names]
        videos = {f: VideoFiles((f,)) for f in self._all_files} if is_export else None
        videos = videos or _group_files(self._all_files, stream)
        self.names = sorted(path.removeprefix(f"{root}/") for path in videos)
        # A label file may also name the file of one stream.
        streams = {f: v._replace(arrays=(f,)) for v in videos.values() for f in v.arrays}
        self.videos = streams | videos
        self.paths = list(self.videos)
        first_arrays = [files.arrays[0] for files in videos.values()]
        self.layout = layout or (TIME_FIRST if is_export else _infer_layout(first_arrays))

    @cached_property
    def _stored_rates(self) -> dict[str, float]:
        """The steps per second, for each video with one increasing timestamp per step."""
        rates = {}
        for path, (arrays, timestamps) in self.videos.items():
            times = _map_array(timestamps) if timestamps else None
            if times is not None and times.ndim == 1 and len(times) > 1:
                time_axis = LAYOUTS.index(self.layout)
                has_step_count = _read_shape(arrays[0])[time_axis:][:1] == times.shape
                if has_step_count and (np.diff(times) > 0).all():
                    rates[path] = 1000 * (len(times) - 1) / float(times[-1] - times[0])
        return rates

    @cached_property
    def fps(self) -> float | None:
        if self._given_fps is not None or not self._stored_rates:
            return self._given_fps
        counts = Counter(float(f"{rate:.5g}") for rate in self._stored_rates.values())
        return max(counts, key=lambda rate: (counts[rate], rate))

    def _has_step_times(self, path: str) -> bool:
        return self._given_fps is None and path in self._stored_rates

    def load_steps(self, path: str) -> tuple[np.ndarray, np.ndarray]:
        """Return a video's float16 features at `fps` steps per second, and each step's time."""
        files = self.videos[path]
        steps = _join_streams(files.arrays, [_load_array(f, self.layout) for f in files.arrays])
        if not self._has_step_times(path):
            return steps, (np.arange(len(steps)) / (self.fps or 1)).round(6)
        # The timestamp of a stack of frames is that of its end, so the first one is the offset.
        milliseconds = np.load(f"{files.timestamps}{EXTENSION}")[: len(steps)].astype(float)
        times, fps = (milliseconds - milliseconds[0]) / 1000, self.fps or 1
        count = max(1, round((times[-1] + 1 / self._stored_rates[path]) * fps))
        nearest = ((times[1:] + times[:-1]) / 2).searchsorted(np.arange(count) / fps)
        return steps[nearest], times[nearest].round(6)

    def count_steps(self, path: str) -> int:
        return len(self.load_steps(path)[0])

    def match_clips(self, manifest: Manifest) -> Manifest:
        """`a.mp4`, `a.npy` and `a` all refer to `a.mp4.npy` or `a.npy`."""
        queries, ids = [], []
        for clip in manifest.clips:
            name = get_relative_path(clip)
            stem, path = name.removesuffix(EXTENSION), clip.path.removesuffix(EXTENSION)
            ids.append(stem + clip.id.removeprefix(name))
            queries.append(clip._replace(id=strip_video_extension(stem), path=path, crop=None))
        matches = match_clips(replace(manifest, clips=queries), self.paths).clips
        pairs = zip(matches, ids, strict=True)
        return replace(manifest, clips=[clip._replace(id=clip_id) for clip, clip_id in pairs])

    def make_recipe(self, paths: Sequence[str]) -> Recipe:
        """Load and validate all `paths`, and return the recipe of their common step shape."""
        expected = self.load_steps(paths[0])[0].shape[1:]
        with track_progress("Checking", len(paths), "files") as advance:
            for path in paths:
                if (shape := self.load_steps(path)[0].shape[1:]) != expected:
                    file = self.videos[path].arrays[0] + EXTENSION
                    first_file = self.videos[paths[0]].arrays[0] + EXTENSION
                    raise VidriftError(
                        f"{file} has step shape {shape}, but {first_file} has {expected}. All "
                        "files must come from one network. If the arrays are (channels, steps), "
                        "pass `layout='channels-first'`."
                    )
                advance()
        sampling = Sampling("fps", self.fps or 1)
        return Recipe(IMPORTED, IMPORTED, "x".join(map(str, expected)), sampling)

    def _list_used_files(self, path: str) -> list[str]:
        arrays, timestamps = self.videos[path]
        return [*arrays, timestamps] if timestamps and self._has_step_times(path) else [*arrays]

    def compute_fingerprint(self, path: str, hashes: FileHashCache) -> str:
        """Return a digest of all that determines the steps: for one plain array, the file's."""
        parts = [hashes.get_digest(file + EXTENSION) for file in self._list_used_files(path)]
        parts += [self.layout] * (self.layout != TIME_FIRST)
        return parts[0] if len(parts) == 1 else hash_bytes(" ".join(parts).encode())

    def log_summary(self, paths: Collection[str], other_names: Iterable[str]) -> None:
        """Log one line on what was used for the videos `paths`, and on the files that were not."""
        used = {file for path in paths for file in self._list_used_files(path)}
        first_path, fps = next(iter(paths)), self.fps or 1
        suffixes = [file.removeprefix(first_path) for file in self.videos[first_path].arrays]
        timed_count = sum(map(self._has_step_times, paths))
        rate = f"{fps:g} step(s) per second" + (" (assumed; set `fps`)" if not self.fps else "")
        if timed_count:
            rate += f", by the *{TIMESTAMPS_SUFFIX}{EXTENSION} of {timed_count:,} video(s)"
        arrays = " + ".join(f"*{suffix}{EXTENSION}" for suffix in suffixes)
        axes = "(steps, channels)" if self.layout == TIME_FIRST else "(channels, steps)"
        unused = [file for file in self._all_files if file not in used]
        ignored = dict.fromkeys([*map(self._format_unused_file, unused), *other_names])
        logger.info(
            f"Used: {arrays} of {len(paths):,} video(s), as {axes}, at {rate}. "
            f"Ignored: {format_list(list(ignored)) or 'nothing'}."
        )
        rates = [self._stored_rates[p] for p in paths if p in self._stored_rates]
        others = [r for r in rates if not math.isclose(r, fps, rel_tol=_RATE_TOLERANCE)]
        if others and self._given_fps:
            logger.warning(
                f"`fps={fps:g}` overrides timestamp files with {others[0]:g} steps per second. "
                "Omit it to use the timestamps."
            )

    def _format_unused_file(self, file: str) -> str:
        for suffix in (FPS_SUFFIX, TIMESTAMPS_SUFFIX, *(f"_{name}" for name in STREAMS)):
            if file.endswith(suffix) and file not in self.videos:
                return f"*{suffix}{EXTENSION}"
        return file.removeprefix(f"{self.root}/") + EXTENSION


def make_whole_chunk(
    key: str, step_count: int, fps: float, times: np.ndarray | None = None
) -> TrackChunk:
    """Describe all steps of an imported video. By default, `times` are evenly spaced."""
    positions = (np.arange(step_count) / fps).round(6)
    times = positions if times is None else times
    return TrackChunk(key, positions, times, math.inf, step_count / fps)


def _group_files(files: Sequence[str], stream: str | None) -> dict[str, VideoFiles]:
    """Group `a_rgb`, `a_flow`, `a_fps` and `a_timestamps_ms` as the video `a`."""
    timestamps = {f.removesuffix(TIMESTAMPS_SUFFIX): f for f in files}
    timestamps = {path: file for path, file in timestamps.items() if path != file}
    rate_files = [f for f in files if f.endswith(FPS_SUFFIX) and _read_shape(f) in ((), (1,))]
    metadata_files = {*timestamps.values(), *rate_files}
    described = {*timestamps, *(file.removesuffix(FPS_SUFFIX) for file in rate_files)}
    parts = {file: file.rpartition("_")[::2] for file in files if file not in metadata_files}
    # One suffix is no evidence of streams: a video can be named "water_flow".
    counts = Counter(stem for stem, suffix in parts.values() if suffix in STREAMS)
    has_streams = stream or max(counts.values(), default=0) > 1 or counts.total() == len(parts)
    by_video: dict[str, dict[str, str]] = defaultdict(dict)
    for file, (stem, suffix) in parts.items():
        is_stream = stem in described or (has_streams and suffix in (*STREAMS, stream))
        path, name = (stem, suffix) if is_stream and file not in described else (file, "")
        by_video[path][name] = file
    names = {name for streams in by_video.values() for name in streams} - {""}
    expected = [stream] if stream else sorted(names, key=lambda name: (name != "rgb", name))
    videos: dict[str, VideoFiles] = {}
    for path, streams in by_video.items():
        if streams.keys() == {""}:
            videos |= {} if stream else {path: VideoFiles((streams[""],), timestamps.get(path))}
        elif missing := [name for name in expected if name not in streams]:
            raise VidriftError(
                f"{path}_{missing[0]}{EXTENSION} is missing. Add it, or import one stream with "
                f"`stream={max(streams)!r}`."
            )
        else:
            videos[path] = VideoFiles(tuple(streams[n] for n in expected), timestamps.get(path))
    if not videos:
        suffix = f"_{stream}" if stream else ""
        raise VidriftError(f"There are no features in *{suffix}{EXTENSION} files. Check the names.")
    return videos


def _map_array(file: str) -> np.ndarray | None:
    """Return a numeric array without reading it, or None. `_load_array` reports invalid files."""
    with suppress(OSError, ValueError, EOFError):
        array = np.load(file + EXTENSION, mmap_mode="r", allow_pickle=False)
        return array if isinstance(array, np.ndarray) and array.dtype.kind in "fiu" else None
    return None


def _read_shape(file: str) -> tuple[int, ...]:
    return (0,) if (array := _map_array(file)) is None else array.shape


def _is_channels_last(shape: tuple[int, ...]) -> bool:
    return len(shape) == 4 and shape[3] > shape[1] and shape[3] != shape[2]


def _is_typical_width(length: int) -> bool:
    return length >= 128 and length % 64 == 0


def _infer_layout(files: Sequence[str]) -> str:
    """The channel count is the same in all files, and is usually a multiple of 64."""
    shapes = {file: _read_shape(file) for file in files}
    shapes = {f: s for f, s in shapes.items() if len(s) in (2, 4) and not _is_channels_last(s)}
    if not shapes:
        return TIME_FIRST
    first_lengths, second_lengths = (Counter(s[axis] for s in shapes.values()) for axis in (0, 1))
    (first, first_count), (second, second_count) = (
        lengths.most_common(1)[0] for lengths in (first_lengths, second_lengths)
    )
    if second_count > first_count or not _is_typical_width(first):
        return TIME_FIRST
    could_be_widths = all(_is_typical_width(n) or n in _LOGIT_COUNTS for n in second_lengths)
    if first_count > second_count and not could_be_widths:
        return CHANNELS_FIRST
    if could_be_widths and first <= second:
        return TIME_FIRST
    file = next(file for file, shape in shapes.items() if shape[0] == first)
    raise VidriftError(
        f"{file}{EXTENSION} has shape {shapes[file]}, and the axis order is ambiguous. Pass "
        f"`layout={CHANNELS_FIRST!r}` for (channels, steps), or `layout={TIME_FIRST!r}`."
    )


def _load_array(file: str, layout: str) -> np.ndarray:
    """Return the file's features as float16, with time on axis 0 and channels on axis 1."""
    file += EXTENSION
    try:
        steps = np.load(file, allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise VidriftError(f"{file} is not a numeric array. Save it with numpy.save.") from error
    has_valid_rank = getattr(steps, "ndim", 0) in (1, 2, 4)
    if not (has_valid_rank and steps.size and steps.dtype.kind in "fiu"):
        remedy = "Average over any crop axis first." if np.ndim(steps) > 2 else "Move it elsewhere."
        raise VidriftError(
            f"{file} must be a numeric array of (steps, channels), (steps, channels, h, w) or "
            f"(steps, h, w, channels), not {np.shape(steps)}. {remedy}"
        )
    if layout == CHANNELS_FIRST and steps.ndim > 1:
        steps = steps.swapaxes(0, 1)
    elif _is_channels_last(steps.shape):
        steps = np.moveaxis(steps, 3, 1)
    try:
        return to_float16(steps[:, :, 0, 0] if steps.shape[2:] == (1, 1) else np.atleast_2d(steps))
    except UnstorableError as error:
        raise VidriftError(f"{file}: {error}. Rescale the features, or remove it.") from error


def _join_streams(files: Sequence[str], arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Optical flow needs pairs of frames, so a stream may be one step shorter than another."""
    count = min(map(len, arrays))
    if any(len(a) > count + 1 or a.shape[2:] != arrays[0].shape[2:] for a in arrays):
        shapes = (f"{file}{EXTENSION} has {a.shape}" for file, a in zip(files, arrays, strict=True))
        raise VidriftError(
            f"The streams of a video must have the same steps, but {' and '.join(shapes)}. Import "
            f"one stream with `stream={files[0].rpartition('_')[2]!r}`."
        )
    return arrays[0] if len(arrays) == 1 else np.concatenate([a[:count] for a in arrays], axis=1)
