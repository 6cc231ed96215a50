"""Resolves the examples of a query to steps: from the cache, or else by decoding the video."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from vidrift.cache import Cache, CacheDirectory
from vidrift.cache.cache import format_out_of_range_error
from vidrift.cache.hashing import FileHashCache
from vidrift.cache.track import Track, get_required_span, get_track_key
from vidrift.datasets import Clip, Manifest
from vidrift.datasets.matching import get_relative_path
from vidrift.datasets.values import parse_time
from vidrift.errors import VidriftError, check_number, format_suggestion
from vidrift.recipe import IMPORTED

INTERVAL_SUFFIX = re.compile(r"(.+)@([^@/\\-]+)-([^@/\\-]+)", re.DOTALL)


class ExampleResolver:
    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        clips = cache.manifest.clips[::-1]  # so that a video's first clip takes precedence
        self.videos = {get_relative_path(c): c for c in clips} | {c.path: c for c in clips}

    def parse_example(self, example: Any) -> Clip:
        """Return the clip that "VIDEO[@START-END]", a clip id or a `Clip` denotes."""
        if isinstance(example, Clip):
            clip = example
        elif isinstance(example, str | os.PathLike):
            clip = self.cache.clips.get(os.fspath(example)) or self._parse_text(os.fspath(example))
        else:
            raise VidriftError(f'`example` must be "VIDEO" or "VIDEO@START-END", not {example!r}.')
        if clip.start is not None:
            check_number("The start of `example`", clip.start, 0)
        if clip.end is not None and clip.end <= (clip.start or 0):
            raise VidriftError(f'`example` "{clip.id}" must end after it starts.')
        return clip

    def _parse_text(self, text: str) -> Clip:
        name, start, end = text, None, None
        if not self._find_video(text) and (match := INTERVAL_SUFFIX.fullmatch(text)):
            name, start = match[1], parse_time(match[2])
            end = None if match[3] == "end" else parse_time(match[3])
        if not (video := self._find_video(name)):
            names = {get_relative_path(clip) for clip in self.cache.manifest.clips}
            raise VidriftError(
                f'`example` "{name}" is neither a file nor a video of {self.cache.path.name}.'
                f"{format_suggestion(name, names)} The form is VIDEO or VIDEO@START-END."
            )
        return Clip(text, video.path, (), start, end, video.crop)

    def _find_video(self, name: str) -> Clip | None:
        path = os.path.abspath(os.path.expanduser(name))  # noqa: PTH100, PTH111 (never raise)
        if os.path.exists(path) and name:  # noqa: PTH110 (Path's raises without access)
            if self.cache.recipe.backbone == IMPORTED:
                return self.videos.get(name) or self.videos.get(path.removesuffix(".npy"))
            crops = {clip.crop for clip in self.cache.manifest.clips}
            new_video = Clip(name, path, crop=crops.pop() if len(crops) == 1 else None)
            return self.videos.get(path) or new_video
        return self.videos.get(name) or self.videos.get(path)

    @contextmanager
    def open_steps(self, clip: Clip) -> Iterator[tuple[Track, range, float]]:
        """Yield the clip's track, its steps in that track, and its duration in seconds."""
        cache, sampling = self.cache, self.cache.recipe.sampling
        key = get_track_key(self._get_fingerprint(clip.path), clip, sampling)
        span = get_required_span(clip, sampling)
        if not cache.index.find_missing(key, span):
            yield _locate_steps(clip, cache.index.tracks[key], span)
            return
        if cache.recipe.backbone == IMPORTED or not Path(clip.path).exists():
            raise VidriftError(
                f'{cache.path.name} lacks the features of `example` "{clip.id}", and cannot '
                "compute them without its video. Choose an example that is cached."
            )
        from vidrift.backbones.assets import BackboneAssets
        from vidrift.extraction import CachePopulator  # imports the decoders

        assets = BackboneAssets.from_directory(cache.directory.backbone)
        with TemporaryDirectory(prefix="vidrift-") as temporary:
            directory, manifest = CacheDirectory(Path(temporary)), Manifest("example", [clip])
            extracted = CachePopulator(cache.recipe, assets).populate_cache(directory, manifest)
            if reason := extracted.failed.get(clip.id):
                raise VidriftError(f'Cannot read `example` "{clip.id}": {reason}.')
            yield _locate_steps(clip, extracted.get_track(clip), span)

    def _get_fingerprint(self, path: str) -> str:
        """A listed video is used as it was extracted. Another file may be a copy of one."""
        if path in self.cache.fingerprints:
            return self.cache.fingerprints[path]
        try:
            return FileHashCache().get_digest(path)
        except OSError as error:
            raise VidriftError(f'Cannot read `example` "{path}": {error.strerror}.') from error


def _locate_steps(
    clip: Clip, track: Track, span: tuple[float, float]
) -> tuple[Track, range, float]:
    start, duration = clip.start or 0.0, track.duration or math.inf
    if start >= duration:
        raise VidriftError(f'`example` "{clip.id}": {format_out_of_range_error(start, duration)}.')
    return track, track.get_step_range(span), min(clip.end or math.inf, duration) - start
