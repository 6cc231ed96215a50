"""Scales thermal, 12-bit, 16-bit and floating-point frames to 8 bits, by one range per video."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from vidrift.recipe import Span

# The range is estimated from evenly spaced frames. Changing a constant changes feature values.
_SAMPLE_PIXELS, _MIN_SAMPLE_FRAMES, _MAX_SAMPLE_FRAMES = 2**27, 16, 1024
_OUTLIER_FRACTION = 0.001  # of a frame's values, at each end
_MAX_MEMO_ENTRIES = 256

_range_memo: dict[tuple[object, ...], Span] = {}


def select_sample_indices(frame_count: int, pixel_count: int) -> np.ndarray:
    """Return the indices of the frames that determine a video's range."""
    count = np.clip(_SAMPLE_PIXELS // pixel_count, _MIN_SAMPLE_FRAMES, _MAX_SAMPLE_FRAMES)
    return np.unique(np.linspace(0, frame_count - 1, count).round().astype(int))


def estimate_range(frames: Iterable[np.ndarray]) -> Span:
    """Return the minimum and the maximum of the frames, except for defective pixels.

    The inner range contains all but the outlier fraction of every frame. It replaces an extreme
    value that lies outside it by more than its width. A range of fewer than 255 integers is
    extended upwards, so that every count is the same number of grey levels.
    """
    rows, full_scale, is_float = [], 1.0, True
    for frame in frames:
        is_float = frame.dtype.kind == "f"
        full_scale = 1.0 if is_float else float(np.iinfo(frame.dtype).max)
        if (values := frame[np.isfinite(frame)] if is_float else frame.ravel()).size:
            rank = int(values.size * _OUTLIER_FRACTION)
            rows.append(np.sort(values)[[0, rank, -1 - rank, -1]].tolist())
    table = np.array(rows or [[0.0] * 4], float)
    (minimum, low), (high, maximum) = table[:, :2].min(0).tolist(), table[:, 2:].max(0).tolist()
    if minimum == maximum:
        return 0.0, full_scale
    width = high - low or np.inf
    low = low if low - minimum > width else minimum
    high = high if maximum - high > width else maximum
    gain = 0 if is_float else 255 // (high - low)
    return low, low + 255 / gain if gain else high


def get_memoized_range(
    files: Sequence[Path], iter_sample_frames: Callable[[], Iterable[np.ndarray]]
) -> Span:
    """Return `estimate_range` of the frames, which are not decoded again unless `files` change."""
    statuses = ((file.absolute(), file.stat()) for file in files)
    key = tuple((file, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for file, s in statuses)
    if (intensity_range := _range_memo.get(key)) is None:
        if len(_range_memo) >= _MAX_MEMO_ENTRIES:
            _range_memo.clear()
        intensity_range = _range_memo[key] = estimate_range(iter_sample_frames())
    return intensity_range


def scale_intensity(values: np.ndarray, intensity_range: Span) -> np.ndarray:
    """Map (height, width) or (height, width, 3) values linearly to RGB uint8. NaN becomes 0."""
    low, high = intensity_range
    scaled = np.subtract(values, low, dtype=np.result_type(values, np.float32))
    scaled *= 255 / (high - low)
    return convert_gray_to_rgb(np.nan_to_num(scaled.clip(0, 255)).round().astype(np.uint8))


def convert_gray_to_rgb(pixels: np.ndarray) -> np.ndarray:
    return np.dstack([pixels] * 3) if pixels.ndim == 2 else pixels
