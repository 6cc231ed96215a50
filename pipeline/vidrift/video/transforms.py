"""Crops and resizes a frame to a backbone's square input."""

import math

import numpy as np
from PIL import Image

from vidrift.errors import VideoError
from vidrift.recipe import Box, Framing

Size = tuple[int, int]  # width, height

# Above a scale factor of twice this value, Pillow first downsamples by averaging pixel blocks.
_REDUCING_GAP = 3.0
_MAX_FILTER_RADIUS = 3  # of Lanczos, in output pixels


def frame_picture(rgb: np.ndarray, framing: Framing, crop: Box | None = None) -> np.ndarray:
    """Crop and resize a frame as extraction does.

    Extraction scales an uncropped video frame above 640x480 before it is RGB, which differs from
    this by about one level of 255 on average. `read_frames(framing=...)` gives exactly its pixels.

    Args:
        rgb: A uint8 array of shape (height, width, 3).
        framing: The output size, the resize mode and the interpolation.
        crop: (x, y, width, height) in pixels, applied before the resize.

    Returns:
        A uint8 array of shape (framing.size, framing.size, 3).

    Raises:
        VideoError: `crop` extends outside the frame.

    Example:
        >>> frame_picture(np.zeros((480, 640, 3), np.uint8), Framing(224, "squash")).shape
        (224, 224, 3)
    """
    check_crop("frame", crop, rgb.shape[1], rgb.shape[0])
    rgb = rgb if crop is None else crop_frame(rgb, crop, rgb.shape[1], rgb.shape[0])
    size, dimensions = framing.size, (rgb.shape[1], rgb.shape[0])
    scaled_size = compute_scaled_size(dimensions, framing)
    if framing.resize == "squash":
        return np.array(_resize_image(rgb, scaled_size, framing))
    if framing.resize != "crop":
        return _resize_and_pad(rgb, scaled_size, framing, (0, 0, 0))
    if framing.crop_mode == "border":
        return _resize_and_pad(rgb, scaled_size, framing, tuple(framing.border_color))
    (columns, left, right), (rows, top, bottom) = (
        _locate_center_crop(length, scaled_length, size, framing.crop_mode == "center-floor")
        for length, scaled_length in zip(dimensions, scaled_size, strict=True)
    )
    box = left, top, right, bottom
    return np.array(_resize_image(rgb[rows, columns], (size, size), framing, box))


def compute_scaled_size(dimensions: Size, framing: Framing) -> Size:
    """Return the size that a frame is scaled to, before it is padded or cropped to a square."""
    size, target = framing.size, math.floor(framing.size / framing.crop_share)
    if framing.resize == "squash":
        return size, size
    if framing.resize != "crop":
        lengths = [round(size * length / max(dimensions)) for length in dimensions]
    elif framing.crop_mode == "border":  # as in timm, the longer dimension is scaled to `target`
        lengths = [round(length / (max(dimensions) / target)) for length in dimensions]
    else:  # crop_mode="center" scales the shorter dimension to `target`, and "squash" scales both
        shorter = min(dimensions) if framing.crop_mode.startswith("center") else None
        lengths = [max(size, int(target * length / (shorter or length))) for length in dimensions]
    return max(1, lengths[0]), max(1, lengths[1])


def _resize_and_pad(
    rgb: np.ndarray, scaled_size: Size, framing: Framing, color: tuple[int, ...]
) -> np.ndarray:
    """Resize to `scaled_size`, then pad or crop symmetrically to `framing.size`."""
    size = framing.size
    left, top = ((size - n) // 2 if n < size else -round((n - size) / 2) for n in scaled_size)
    canvas = Image.new("RGB", (size, size), color)
    canvas.paste(_resize_image(rgb, scaled_size, framing), (left, top))
    return np.array(canvas)


def _locate_center_crop(
    length: int, scaled_length: int, size: int, rounds_down: bool
) -> tuple[slice, float, float]:
    """Map the central `size` pixels of a resized axis back to the source axis.

    Returns the source pixels that the filter reads, and the crop's bounds relative to them.
    """
    scale = length / scaled_length
    start = (math.floor if rounds_down else round)((scaled_length - size) / 2) * scale
    end = min(length, start + size * scale)
    margin = _MAX_FILTER_RADIUS * max(1, scale) + 1
    offset = max(0, math.floor(start - margin))
    return slice(offset, math.ceil(end + margin)), start - offset, end - offset


def _resize_image(
    rgb: np.ndarray,
    size: tuple[int, int],
    framing: Framing,
    box: tuple[float, float, float, float] | None = None,
) -> Image.Image:
    resampling = Image.Resampling[framing.interpolation.upper()]
    return Image.fromarray(rgb).resize(size, resampling, box, _REDUCING_GAP)


def crop_frame(rgb: np.ndarray, crop: Box, width: int, height: int) -> np.ndarray:
    """Return a view of `crop`, scaled from a `width` x `height` frame to the size of `rgb`."""
    (x, y, w, h), (rows, columns) = crop, rgb.shape[:2]
    x, y = x * columns // width, y * rows // height
    return rgb[y : y + max(1, h * rows // height), x : x + max(1, w * columns // width)]


def check_crop(name: str, crop: Box | None, width: int, height: int) -> None:
    x, y, w, h = (0, 0, width, height) if crop is None else crop
    if not (0 <= x < x + w <= width and 0 <= y < y + h <= height):
        reason = f"the crop {x},{y},{w},{h} is not inside the {width}x{height} frame"
        raise VideoError(name, f"{reason}; give x,y,width,height in pixels")
