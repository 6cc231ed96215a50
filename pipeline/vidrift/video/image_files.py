"""Decodes one image or TIFF page: to RGB uint8, or to its own type if that has more bits."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image, ImageOps

from vidrift.datasets.tiff_stacks import TIFF_EXTENSIONS, is_stack
from vidrift.errors import VideoError
from vidrift.video.intensity import convert_gray_to_rgb
from vidrift.video.limits import check_frame_size

_IMAGE_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM")
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _YCBCR = 0, 1, 2, 3, 6  # TIFF 6.0
_ORIENTATION_TAG = 274
# By TIFF orientation: whether to transpose, then the step along the rows and along the columns.
_ORIENTATIONS = {
    2: (False, 1, -1), 3: (False, -1, -1), 4: (False, -1, 1),
    5: (True, 1, 1), 6: (True, 1, -1), 7: (True, -1, -1), 8: (True, -1, 1),
}  # fmt: skip


@contextmanager
def translate_image_errors(path: str, name: str) -> Iterator[None]:
    try:
        yield
    except (VideoError, MemoryError):
        raise
    except Exception as error:  # the decoders raise many types
        raise VideoError(path, f"{name} is unreadable; replace it") from error


def read_image(directory: str, name: str, *, is_legacy: bool = False) -> np.ndarray:
    """Return an upright image. With `is_legacy`, it has the 8 bits of preprocessing version 1."""
    file = Path(directory, name)
    with translate_image_errors(directory, f"the image {name}"):
        if name.lower().endswith(TIFF_EXTENSIONS):
            from tifffile import TiffFile, TiffFileError  # slow to import

            # Another format under this extension is left to Pillow.
            with suppress(TiffFileError), TiffFile(file) as tiff:
                if is_stack(tiff):
                    reason = f"{name} is a multi-page TIFF, which is a clip of its own"
                    raise VideoError(directory, f"{reason}; list that file, or move it")
                if tiff.pages.first.bitspersample > 8 and not is_legacy:
                    return read_page(directory, tiff.pages.first)
        with Image.open(file, formats=_IMAGE_FORMATS) as image:
            check_frame_size(directory, *image.size)
            if image.format in ("PNG", "WEBP") and getattr(image, "is_animated", False):
                raise VideoError(directory, f"{name} is an animation; transcode it to MP4")
            if not is_legacy and _has_16_bit_color(image):  # Pillow would keep the high 8 bits
                decoder: Any = av.CodecContext.create(str(image.format).lower(), "r")
                frames = decoder.decode(av.Packet(file.read_bytes())) or decoder.decode(None)
                return np.asarray(frames[0].to_ndarray(format="rgb48le"))
            ImageOps.exif_transpose(image, in_place=True)
            if not image.mode.startswith("I"):
                return np.asarray(image.convert("RGB"))
            values = np.asarray(image)
            if is_legacy:
                return convert_gray_to_rgb((values >> 8).clip(0, 255).astype(np.uint8))
            return values.astype(np.uint16)


def _has_16_bit_color(image: Any) -> bool:
    arguments = image.tile[0].args if image.tile and image.mode in ("RGB", "RGBA") else None
    if image.format == "PPM":
        return isinstance(arguments, tuple) and arguments[-1] > 255
    return image.format == "PNG" and ";16" in str(arguments)


def read_page(path: str, page: Any, values: np.ndarray | None = None) -> np.ndarray:
    """Return a `tifffile.TiffPage`, upright. `values` replaces the page's own samples."""
    check_frame_size(path, page.imagewidth, page.imagelength)
    is_jpeg = page.photometric == _YCBCR and "JPEG" in page.compression.name  # decodes to RGB
    is_color = page.photometric == _RGB or is_jpeg
    is_supported = is_color or page.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _PALETTE)
    channel_count = page.samplesperpixel - sum(
        kind in (1, 2) for kind in page.extrasamples
    )  # alpha
    if not is_supported or page.imagedepth > 1 or (channel_count > 1 and not is_color):
        reason = f"a TIFF page has the shape {page.shape} and is neither grayscale nor RGB"
        raise VideoError(path, f"{reason}; export one channel, or RGB")
    values = page.asarray(maxworkers=1) if values is None else values
    if "S" in page.axes:
        values = np.moveaxis(values, page.axes.index("S"), -1)
        values = values[..., :3] if is_color else values[..., 0]
    if page.photometric == _PALETTE:
        shift = 8 if page.colormap.max() > 255 else 0
        values = (page.colormap.T >> shift).astype(np.uint8)[values]
    elif page.bitspersample < 8:
        values = values.astype(np.uint8) * (255 // (2**page.bitspersample - 1))
    if page.photometric == _WHITE_IS_ZERO:
        values = -values if values.dtype.kind == "f" else ~values
    if orientation := _ORIENTATIONS.get(page.tags.valueof(_ORIENTATION_TAG)):
        is_transposed, row_step, column_step = orientation
        values = (values.swapaxes(0, 1) if is_transposed else values)[::row_step, ::column_step]
    return convert_gray_to_rgb(values) if values.dtype == np.uint8 else values
