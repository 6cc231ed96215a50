"""A decoded frame, and the one choice of how it is resized to a backbone's input."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np
from PIL import Image

from vidrift.recipe import Box, Framing
from vidrift.video.subject import Subject
from vidrift.video.transforms import (
    Size,
    check_crop,
    compute_scaled_size,
    crop_frame,
    frame_picture,
)

# A larger frame is scaled inside the colour conversion. Changing this changes feature values.
MAX_FULL_SIZE_PIXELS = 640 * 480
OUTLINE_COLOR = (255, 230, 0)
OUTLINE_FRACTION = 0.008  # of the longer side, so that the outline is visible in a thumbnail


def is_scaled_in_conversion(size: Size, framing: Framing | None) -> bool:
    """Whether a video frame of this display size is resized without a full-size RGB copy."""
    return bool(framing and framing.preprocessing > 1 and size[0] * size[1] > MAX_FULL_SIZE_PIXELS)


class DecodedFrame:
    """A frame that is converted to RGB on demand.

    Args:
        convert: Returns (height, width, 3) uint8. With `scalable_size`, it also accepts an output
            size and the name of an interpolation.
        source_size: The (width, height) of the video's first frame, which crop boxes refer to.
        scalable_size: This frame's (width, height), if `convert` can scale it.

    Attributes:
        subjects: The subject within each crop, if the frame was read with a focus.
    """

    def __init__(
        self,
        convert: Callable[..., np.ndarray],
        source_size: Size,
        scalable_size: Size | None = None,
    ) -> None:
        self._convert, self.source_size, self._scalable_size = convert, source_size, scalable_size
        self.subjects: dict[Box | None, Subject] = {}

    @classmethod
    def from_rgb(cls, rgb: np.ndarray, source_size: Size) -> Self:
        return cls(lambda: rgb, source_size)

    @cached_property
    def _rgb(self) -> np.ndarray:
        return self._convert()

    def to_rgb(self, crop: Box | None = None) -> np.ndarray:
        """Return the frame, or its crop, at full resolution. Results share their memory."""
        check_crop("frame", crop, *self.source_size)
        return crop_frame(self._rgb, crop, *self.source_size) if crop else self._rgb

    def draw_subject_box(self, crop: Box | None = None) -> np.ndarray:
        """Return a copy of `to_rgb(crop)` with the subject's box outlined."""
        rgb = self._rgb.copy()
        box = self.subjects[crop].box or (0, 0, *self.source_size)
        region = crop_frame(rgb, box, *self.source_size)
        result = crop_frame(rgb, crop, *self.source_size) if crop else rgb
        width = math.ceil(OUTLINE_FRACTION * max(result.shape))
        for edge in (region[:width], region[-width:], region[:, :width], region[:, -width:]):
            edge[:] = OUTLINE_COLOR
        return result

    def make_thumbnail(self, size: Size, crop: Box | None = None) -> np.ndarray:
        """Return the frame, or its crop, reduced to `size` by averaging."""
        is_large = self._scalable_size and math.prod(self._scalable_size) > MAX_FULL_SIZE_PIXELS
        if is_large and not crop:
            return self._convert(size, "box")
        return np.asarray(Image.fromarray(self.to_rgb(crop)).resize(size, Image.Resampling.BOX))

    def resize(self, framing: Framing, crop: Box | None = None) -> np.ndarray:
        """Return the backbone's input, of shape (framing.size, framing.size, 3)."""
        size = self._scalable_size
        crop = self.subjects[crop].box if framing.has_focus else crop
        if crop or not size or not is_scaled_in_conversion(size, framing):
            return frame_picture(self.to_rgb(crop), framing)
        rgb = self._convert(compute_scaled_size(size, framing), framing.interpolation)
        if framing.resize == "squash":
            return rgb
        return frame_picture(rgb, framing)  # at this size, it only crops or pads
