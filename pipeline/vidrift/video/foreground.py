"""Finds the part of a thumbnail that differs from reference thumbnails of the same video."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

CONTRAST_WINDOW = 9  # in thumbnail pixels
DARK_OFFSET = 24  # added to 0..255 values before the logarithm, to limit noise in shadows
LOG_SCALE = 50  # int8 units per natural log unit
CHANGE_THRESHOLD = 5  # in int8 units: a change of 10%
MAX_CHANGED_FRACTION = 0.4  # above it, a reference shows another view or other lighting
MIN_REFERENCE_COUNT = 2
PEAK_WINDOW = 7  # in thumbnail pixels; larger than the digits of a clock overlay
MIN_RELATIVE_SCORE = 0.3  # of the peak
MIN_AREA_FRACTION = 0.002
MIN_RELATIVE_MASS = 0.4  # of the largest component
MIN_CONTRAST_RATIO = 0.6
TRIMMED_MASS = 0.02  # on each side of the bounds


def describe_pixels(thumbnail: np.ndarray) -> np.ndarray:
    """(height, width, 3) uint8 -> (2, 3, height, width) int8: local contrast, and log intensity."""
    pixels = thumbnail.transpose(2, 0, 1).astype(np.float32, order="C")
    logs = LOG_SCALE * np.log1p(pixels / DARK_OFFSET)
    contrast = logs - ndimage.uniform_filter(logs, CONTRAST_WINDOW, axes=(1, 2))
    return np.rint([contrast.clip(-63, 63), logs]).astype(np.int8)  # differences fit in int8


def detect_changes(descriptor: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return a ([references,] height, width) mask of the pixels that differ from `descriptor`.

    Both parts must differ: lighting changes only the intensity, and a subject changes only the
    local contrast of the pixels beside it.
    """
    return np.abs(references - descriptor).max(-3).min(-3) > CHANGE_THRESHOLD


def find_foreground_bounds(
    descriptor: np.ndarray, references: Sequence[np.ndarray]
) -> np.ndarray | None:
    """Return (left, top, right, bottom) as fractions of the size, or None without a foreground.

    The references are a sample-based background model: a pixel's score is the number of them
    that it differs from. If it equals any, only stable ones count, because the others show the
    subject passing. The bounds enclose the largest connected components of high scores. A
    component with much less contrast than the references had there is background that the subject
    has uncovered, and is excluded. The arrays come from `describe_pixels`.
    """
    if len(references) < MIN_REFERENCE_COUNT:
        return None
    stacked = np.stack(references)
    changes = detect_changes(descriptor, stacked)
    max_changed_count = MAX_CHANGED_FRACTION * changes[0].size
    is_comparable = [np.count_nonzero(mask) < max_changed_count for mask in changes]
    stacked, changes = stacked[is_comparable], changes[is_comparable]
    changes &= _find_stable_pixels(stacked) | changes.all(0)
    counts = changes.sum(0, dtype=np.uint8)
    scores = (counts * (counts >= MIN_REFERENCE_COUNT)).astype(np.float32)
    peak = ndimage.uniform_filter(scores, PEAK_WINDOW).max()
    weights = (ndimage.uniform_filter(scores, 3) - max(MIN_RELATIVE_SCORE * peak, 1)).clip(0)
    components, _ = ndimage.label(ndimage.maximum_filter(weights > 0, 3))

    def sum_by_component(values: np.ndarray) -> np.ndarray:
        return np.bincount(components.ravel(), values.ravel())

    current = sum_by_component(np.abs(descriptor[0]).max(0) * counts.astype(np.int16))
    previous = sum_by_component((np.abs(stacked[:, 0]).max(1) * changes).sum(0, dtype=np.int16))
    is_large = sum_by_component(weights > 0) >= MIN_AREA_FRACTION * weights.size
    is_uncovered = current < MIN_CONTRAST_RATIO * previous
    # With the square root, a resting subject outweighs a small region that always changes.
    masses = sum_by_component(np.sqrt(weights)) * (is_large & ~is_uncovered)
    if not masses.any():
        return None
    weights = weights**2 * (masses >= MIN_RELATIVE_MASS * masses.max())[components]
    left, right = _find_central_range(weights.sum(0))
    top, bottom = _find_central_range(weights.sum(1))
    return np.array([left, top, right, bottom])


def _find_stable_pixels(references: np.ndarray) -> np.ndarray:
    """Return a (references, height, width) mask of the pixels that equal an adjacent reference."""
    is_equal = ~detect_changes(references[1:], references[:-1])
    is_stable = np.zeros((len(references), *references.shape[-2:]), bool)
    is_stable[1:] |= is_equal
    is_stable[:-1] |= is_equal
    return is_stable


def _find_central_range(weights: np.ndarray) -> np.ndarray:
    cumulative = np.pad(weights.cumsum(dtype=float), (1, 0))
    quantiles = np.array([TRIMMED_MASS, 1 - TRIMMED_MASS]) * cumulative[-1]
    return np.interp(quantiles, cumulative, np.linspace(0, 1, len(cumulative)))
