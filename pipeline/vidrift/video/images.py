"""Frame sources without timestamps: a directory of numbered images, or a TIFF stack."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from vidrift.datasets.scan import IMAGE_EXTENSIONS
from vidrift.datasets.tiff_stacks import count_contiguous_frames, iter_frame_pages
from vidrift.errors import VideoError
from vidrift.recipe import Framing, ReadOptions, Span
from vidrift.video.demuxing import DEFAULT_FRAME_RATE, Heartbeat
from vidrift.video.frames import DecodedFrame
from vidrift.video.image_files import read_image, read_page, translate_image_errors
from vidrift.video.image_series import select_frames
from vidrift.video.intensity import get_memoized_range, scale_intensity, select_sample_indices
from vidrift.video.limits import check_video_length
from vidrift.video.timestamps import FrameTimestamps

_MAX_CHANNELS = 4  # a longer channel axis is time: some writers label any third axis as channels


class ImageSource(ABC):
    """Images at a constant frame rate, with the interface of `VideoFile`."""

    decoder = "images"
    is_corrupt = False
    ignored_images: Sequence[str] = ()

    def __init__(self, path: str, heartbeat: Heartbeat, options: ReadOptions) -> None:
        self._path, self._heartbeat, self._options = path, heartbeat, options
        self.frame_rate = options.frame_rate or DEFAULT_FRAME_RATE
        seconds = np.arange(self._index_frames()) / self.frame_rate
        self.timestamps = FrameTimestamps.from_seconds(seconds, 1 / self.frame_rate)
        check_video_length(path, self.timestamps.duration)
        (first_image,) = self._iter_images([0])
        self.height, self.width = first_image.shape[:2]
        self.has_high_depth = first_image.dtype != np.uint8

    @abstractmethod
    def _index_frames(self) -> int:
        """Locate the frames, and return their count."""

    @abstractmethod
    def _iter_images(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        """Yield images as RGB uint8, or in their own type if that has more bits."""

    def _get_files(self, indices: Sequence[int]) -> list[Path]:
        return [Path(self._path)]

    @cached_property
    def _intensity_range(self) -> Span:
        frame_count = len(self.timestamps.times)
        indices = select_sample_indices(frame_count, self.width * self.height).tolist()
        return self._options.intensity_range or get_memoized_range(
            self._get_files(indices),
            lambda: (image for image in self._iter_images(indices) if image.dtype != np.uint8),
        )

    def iter_frames(
        self, indices: np.ndarray, framing: Framing | None = None
    ) -> Iterator[DecodedFrame]:
        for image in self._iter_images(indices.tolist()):
            rgb = (
                image if image.dtype == np.uint8 else scale_intensity(image, self._intensity_range)
            )
            yield DecodedFrame.from_rgb(rgb, (self.width, self.height))


class ImageSequence(ImageSource):
    """One series of images in a directory."""

    def _index_frames(self) -> int:
        names = [
            file.name
            for file in Path(self._path).iterdir()
            if file.suffix.lower() in IMAGE_EXTENSIONS and not file.name.startswith(".")
        ]
        if not names:
            expected = ", ".join(sorted(IMAGE_EXTENSIONS))
            raise VideoError(self._path, f"the directory has no images; expected one of {expected}")
        pattern = self._options.image_pattern
        self._names, self.ignored_images = select_frames(self._path, names, pattern)
        return len(self._names)

    def _get_files(self, indices: Sequence[int]) -> list[Path]:
        return [Path(self._path, self._names[index]) for index in indices]

    def _iter_images(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        for index in indices:
            self._heartbeat()
            yield read_image(self._path, self._names[index], is_legacy=self._options.is_legacy)


class TiffStack(ImageSource):
    """The pages of one TIFF file."""

    def _index_frames(self) -> int:
        from tifffile import TiffFile  # slow to import

        with translate_image_errors(self._path, "the TIFF file"), TiffFile(self._path) as tiff:
            self._page_offsets = []
            for page in iter_frame_pages(tiff):
                self._heartbeat()
                self._page_offsets.append(page.offset)
            self._contiguous_count = count_contiguous_frames(tiff)
            # In a complete file, the last page's link to the next one is 0.
            tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
            self.is_corrupt = tiff.filehandle.read(4) != bytes(4)
            if page.dataoffsets[-1] + page.databytecounts[-1] > tiff.filehandle.size:
                self.is_corrupt, self._page_offsets = True, self._page_offsets[:-1] or [page.offset]
            self._check_axes(tiff)
        return self._contiguous_count or len(self._page_offsets)

    def _check_axes(self, tiff: Any) -> None:
        """Reject a hyperstack, whose pages alternate between channels or focal planes."""
        if not (tiff.is_imagej or tiff.is_ome or tiff.is_shaped or tiff.is_lsm or tiff.is_stk):
            return
        if tiff.is_shaped and len(tiff.series) > 1 and any(s.is_truncated for s in tiff.series):
            reason = "the TIFF file has several stacks without page headers"
            raise VideoError(self._path, f"{reason}; save it without tifffile's truncate option")
        series = tiff.series[0]
        page_axis_count = len(tiff.pages.first.shape)
        axes = zip(series.axes, series.shape[:-page_axis_count], strict=False)
        lengths = [(axis, length) for axis, length in axes if length > 1]
        if len(lengths) > 1 or any(a == "C" and n <= _MAX_CHANNELS for a, n in lengths):
            reason = f"the TIFF stack has the axes {series.axes} of shape {series.shape}"
            raise VideoError(self._path, f"{reason}; export one channel and plane over time")

    def _iter_images(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        from tifffile import TiffFile, TiffPage

        with TiffFile(self._path) as tiff:
            first_page, file = tiff.pages.first, tiff.filehandle
            for index in indices:
                self._heartbeat()
                with translate_image_errors(self._path, f"page {index + 1} of the TIFF file"):
                    if self._contiguous_count:
                        file.seek(first_page.dataoffsets[0] + index * first_page.nbytes)
                        dtype = np.dtype(first_page.dtype).newbyteorder(tiff.byteorder)
                        values = file.read_array(dtype, first_page.size).reshape(first_page.shape)
                        image = read_page(self._path, first_page, values)
                    else:
                        file.seek(self._page_offsets[index])
                        image = read_page(self._path, TiffPage(tiff, index))
                yield image
