"""The requests that the decode pool accepts, and the results that it returns."""

import math
from dataclasses import dataclass

import numpy as np

from vidrift.recipe import Box, Span

FULL_SPANS: tuple[Span, ...] = ((0.0, math.inf),)


@dataclass(frozen=True)
class TrackRequest:
    """A request for steps of one track, which is one video with one crop.

    Each step covers the range from its position to the next step's position; the last step
    extends to infinity. With `fps` and `every`, a position is a time on the video's grid, rounded
    to six decimals: k / fps, or the time of frame k * every. The first position is always 0. With
    `frames` and `segments`, a position is the step's index.

    Args:
        key: Identifies the request in results.
        spans: Sorted, disjoint ranges of positions. Every step that overlaps one is returned
            once, in order.
        crop: (x, y, width, height) in pixels of the upright display frame.
        interval: The seconds that `frames` and `segments` divide. None is the full video.

    Example:
        >>> TrackRequest("door", spans=((10.0, 20.0),), crop=(0, 0, 320, 240))
    """

    key: str
    spans: tuple[Span, ...] = FULL_SPANS
    crop: Box | None = None
    interval: Span | None = None


@dataclass(frozen=True)
class DecodeJob:
    """All requests for one file, which is decoded in one pass.

    Args:
        path: A video file, a TIFF stack or a directory of images.
        requests: Requests with distinct keys.

    Example:
        >>> DecodeJob("clip.mp4", (TrackRequest("clip"),))
    """

    path: str
    requests: tuple[TrackRequest, ...]


@dataclass(frozen=True)
class Chunk:
    """Consecutive steps of one request.

    Attributes:
        key: The request's key.
        positions: (steps,) float64 step positions.
        until: The position of the following step, or infinity if there is none.
        times: (steps,) float64 presentation time of each step's first frame, in seconds.
        frames: (distinct frames, size, size, 3) RGB uint8.
        digests: (distinct frames,) 16-byte hashes of the pixels.
        frame_indices: (steps, segment length) indices into `frames`.
        duration: The video's duration in seconds. Set only if `until` is infinity.
        cut_short: Whether truncation or corruption has been detected in the file so far.
        output_indices: (steps,) each step's index within its segment, if steps share segments.
        geometry: (steps, values) the subject's geometry in each step's first frame, with a focus.

    Example:
        >>> segments = chunk.frames[chunk.frame_indices]  # doctest: +SKIP
    """

    key: str
    positions: np.ndarray
    until: float
    times: np.ndarray
    frames: np.ndarray
    digests: np.ndarray
    frame_indices: np.ndarray
    duration: float | None = None
    cut_short: bool = False
    output_indices: np.ndarray | None = None
    geometry: np.ndarray | None = None


@dataclass(frozen=True)
class DecodeCompleted:
    """The event that follows a job's last chunk.

    Attributes:
        job: The completed job.
        decoder: "decord", "pyav" or "images".
    """

    job: DecodeJob
    decoder: str


@dataclass(frozen=True)
class DecodeFailure:
    """The event for failed requests. A job ends when all its requests have failed.

    Attributes:
        job: The job that contains the requests.
        keys: The keys of the failed requests.
        reason: A one-line error message without the path.
    """

    job: DecodeJob
    keys: tuple[str, ...]
    reason: str


@dataclass(frozen=True)
class VideoInfo:
    """A video's metadata, from its header or estimated where the header lacks it.

    Attributes:
        duration: In seconds.
        fps: The average frame rate.
        width: In pixels, after rotation and pixel aspect correction.
        height: In pixels, likewise.
        has_timestamps: False if `fps` is given or assumed: for raw streams and images.
        has_high_depth: Whether the values are sensor data of more than 8 bits.
        ignored_images: Globs for the images of a directory that are not frames.
        has_new_timing: Whether format-1 caches have other frames or times for this source. It is
            determined only with `ReadOptions.is_legacy`.
    """

    duration: float
    fps: float
    width: int
    height: int
    has_timestamps: bool = True
    has_high_depth: bool = False
    ignored_images: tuple[str, ...] = ()
    has_new_timing: bool = False
