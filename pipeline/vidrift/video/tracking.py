"""Follows the subject through a video, for `focus="motion"`.

A video is analysed at SAMPLE_RATE samples per second. The subject at a sample depends only on a
set of samples that its index determines, whose size is logarithmic in that index. So a pass that
starts anywhere in a file needs few earlier frames, and equals a full pass or a live stream.
A change that alters the boxes or the geometry changes feature values.
"""

import math
from typing import Any

import numpy as np

from vidrift.recipe import Box
from vidrift.video.frames import DecodedFrame
from vidrift.video.subject import Subject, compute_geometry
from vidrift.video.timestamps import START_TOLERANCE

SAMPLE_RATE = 4
THUMBNAIL_PIXELS = 128 * 72
WINDOW_SAMPLES = 12  # over which the box is stabilized; a video's first samples share one window
REFERENCES_PER_SPACING = 4
MAX_PERMANENT_INDEX = 32
BOX_MARGIN = 1.05
MAX_BOX_ASPECT = 1.4
MIN_BOX_LENGTH = 0.25  # of the frame's shorter side
MAX_BOX_AREA = 0.7  # of the frame; a larger box is replaced by the frame
FULL_BOUNDS = np.array([0.0, 0.0, 1.0, 1.0])


def is_sample(time: Any, next_time: Any) -> Any:
    """Whether a frame is displayed at a multiple of 1 / SAMPLE_RATE. Accepts arrays."""
    start, end = (np.ceil(SAMPLE_RATE * (value - START_TOLERANCE)) for value in (time, next_time))
    return start < end


def is_reference(index: Any, later_index: Any) -> Any:
    """Whether sample `index` is in the background model at `later_index`. Accepts arrays.

    The model has the latest multiples of each power of two, so some references predate a rest of
    any length. A few of the first samples are permanent, for a subject that rests from early on.
    """
    spacing = index & -index  # the largest power of two that divides `index`
    is_permanent = (index == spacing) & (index <= MAX_PERMANENT_INDEX)
    is_recent = later_index < index + REFERENCES_PER_SPACING * spacing
    return (index <= later_index) & (is_permanent | is_recent)


def find_required_samples(indices: np.ndarray, sample_count: int) -> np.ndarray:
    """Return the increasing indices of the samples that determine the subject at `indices`."""
    window_ends = np.unique(indices.clip(WINDOW_SAMPLES - 1))
    candidates = np.arange(min(window_ends[-1] + 1, sample_count))
    next_ends = window_ends[window_ends.searchsorted(candidates)]
    first_uses = np.maximum(candidates, next_ends - WINDOW_SAMPLES + 1)
    return candidates[is_reference(candidates, first_uses)]


class SubjectTracker:
    """Locates the subject within `crop`, or within the full frame, from samples added in order."""

    def __init__(self, crop: Box | None) -> None:
        from vidrift.video import foreground  # SciPy is slow to import

        self._foreground, self.crop = foreground, crop
        self._descriptors: dict[int, np.ndarray] = {}  # by sample index, as are the next two
        self._bounds: dict[int, np.ndarray] = {}
        self._subjects: dict[int, Subject] = {}

    def add_sample(self, index: int, frame: DecodedFrame) -> None:
        self._region = self.crop or (0, 0, *frame.source_size)
        scale = math.sqrt(THUMBNAIL_PIXELS / math.prod(self._region[2:]))
        width, height = (max(round(scale * length), 1) for length in self._region[2:])
        thumbnail = frame.make_thumbnail((width, height), self.crop)
        self._descriptors[index] = self._foreground.describe_pixels(thumbnail)
        self._window = range(max(index - WINDOW_SAMPLES + 1, 0), index + 1)
        start = self._window.start
        self._descriptors = {
            key: value
            for key, value in self._descriptors.items()
            if is_reference(key, max(key, start))
        }
        self._bounds = {key: value for key, value in self._bounds.items() if key >= start}
        self._subjects.clear()

    def locate_subject(self, index: int) -> Subject:
        """Return the subject at the latest sample, or at any sample of the first window."""
        if index not in self._subjects:
            window_bounds = np.array([self._find_bounds(other) for other in self._window])
            bounds = self._find_bounds(index)
            box = _compute_box(bounds, window_bounds, self._region) or self.crop
            adjacent = self._descriptors[index - 1 if index else min(self._window[-1], 1)]
            changes = self._foreground.detect_changes(self._descriptors[index], adjacent)
            self._subjects[index] = Subject(box, compute_geometry(bounds, changes.mean()))
        return self._subjects[index]

    def _find_bounds(self, index: int) -> np.ndarray:
        if index not in self._bounds:
            model_index = max(index, WINDOW_SAMPLES - 1)
            references = [
                descriptor
                for other, descriptor in self._descriptors.items()
                if other != index and is_reference(other, model_index)
            ]
            bounds = self._foreground.find_foreground_bounds(self._descriptors[index], references)
            self._bounds[index] = FULL_BOUNDS if bounds is None else bounds
        return self._bounds[index]


def _compute_box(bounds: np.ndarray, window_bounds: np.ndarray, region: Box) -> Box | None:
    """Return a box in `region` that contains `bounds`, or None if it would be most of `region`.

    It has the typical size and centre of `window_bounds`. So it stays still around a subject that
    moves in place, and the backbone sees that movement.
    """
    region_size = np.array(region[2:])
    low, high = bounds.reshape(2, 2) * region_size
    lows, highs = window_bounds.reshape(-1, 2, 2).swapaxes(0, 1) * region_size
    typical_size = np.sort(highs - lows, axis=0)[len(lows) * 3 // 4]
    size = np.maximum(BOX_MARGIN * typical_size, high - low)
    min_length = max(size.max() / MAX_BOX_ASPECT, MIN_BOX_LENGTH * region_size.min())
    size = np.ceil(size).clip(math.ceil(min_length), region_size)
    if size.prod() > MAX_BOX_AREA * region_size.prod():
        return None
    centered = (np.median(lows + highs, axis=0) - size) / 2
    origin = centered.clip(high - size, low).round().clip(0, region_size - size) + region[:2]
    return int(origin[0]), int(origin[1]), int(size[0]), int(size[1])
