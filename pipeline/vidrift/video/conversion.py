"""Converts decoded frames to RGB arrays, with the corrections that a player applies."""

from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from typing import Any

import av
import numpy as np
from av.filter import Graph
from av.video.reformatter import Interpolation, VideoReformatter

from vidrift.recipe import Span
from vidrift.video.demuxing import Demuxer
from vidrift.video.frames import DecodedFrame
from vidrift.video.hdr import HLG, PQ, apply_tone_mapping
from vidrift.video.intensity import scale_intensity
from vidrift.video.limits import check_frame_size
from vidrift.video.transforms import Size

_BT601_OR_UNTAGGED = (2, 5, 6)
_BT709_PRIMARIES = 1
_FULL_RANGE = 2
_ASPECT_TOLERANCE = 0.02
_SCALERS = {
    "nearest": Interpolation.POINT, "box": Interpolation.AREA, "bilinear": Interpolation.BILINEAR,
    "hamming": Interpolation.BILINEAR, "bicubic": Interpolation.BICUBIC,
    "lanczos": Interpolation.LANCZOS,
}  # fmt: skip
_PLANAR_FORMATS = {"yuv420p": "yuv444p", "yuvj420p": "yuvj444p"}
# Chroma at the output's full resolution, and the same result on every processor.
_SCALER_FLAGS = Interpolation.FULL_CHR_H_INT | Interpolation.ACCURATE_RND | Interpolation.BITEXACT


class FrameConverter:
    """Applies colour matrix, range, deinterlacing, pixel aspect ratio, tone mapping and rotation.

    The first frame determines the orientation and the size. No other frame affects a result, so
    results are the same after a seek.

    Attributes:
        matches_decord: Whether the conversion is the default one, which decord also performs.
        sample_format: For high-depth sensor data, the pixel format that preserves its values.
    """

    def __init__(self, demuxer: Demuxer, first_frame: av.VideoFrame) -> None:
        self._name, self.sample_format = demuxer.name, _get_sample_format(first_frame)
        # One per output size and format, because a change reinitializes the scaler.
        self._reformatters: dict[tuple[Size, str], VideoReformatter] = defaultdict(VideoReformatter)
        self._rotation_filters = _get_rotation_filters(first_frame)
        self._codec_aspect = float(demuxer.codec.sample_aspect_ratio or 1)
        self._pixel_aspect = float(demuxer.stream.sample_aspect_ratio or self._codec_aspect)
        self._size = self._compute_display_size(first_frame, self._pixel_aspect)
        self._output_sizes = {(first_frame.width, first_frame.height): self._size}  # by coded size
        self.width, self.height = self._get_rotated_size(self._size)
        self.matches_decord = (
            first_frame.format.name == "yuv420p"
            and first_frame.colorspace in _BT601_OR_UNTAGGED
            and first_frame.color_range != _FULL_RANGE
            and first_frame.color_trc not in (PQ, HLG)
            and not first_frame.interlaced_frame
            and self.width == first_frame.width
            and not self._rotation_filters
        )

    def wrap_frame(
        self, frame: av.VideoFrame, codec: av.VideoCodecContext, intensity_range: Span | None = None
    ) -> DecodedFrame:
        """Defer the conversion. `codec` is the context that has just decoded the frame."""
        source_size = self.width, self.height
        if intensity_range:
            values = self.read_samples(frame, codec)
            return DecodedFrame(partial(scale_intensity, values, intensity_range), source_size)
        size = self._get_rotated_size(self._resolve_size(frame, codec))

        def convert_frame(output_size: Size = size, interpolation: str | None = None) -> np.ndarray:
            flags = _SCALERS[interpolation] | _SCALER_FLAGS if interpolation else None
            rgb = self._convert_frame(
                frame, self._get_rotated_size(output_size), "rgb24", flags
            ).to_ndarray()
            if (transfer := frame.color_trc) in (PQ, HLG):
                return apply_tone_mapping(rgb, transfer, frame.color_primaries != _BT709_PRIMARIES)
            return rgb

        return DecodedFrame(convert_frame, source_size, size)

    def read_samples(self, frame: av.VideoFrame, codec: av.VideoCodecContext) -> np.ndarray:
        """Return a high-depth frame's unscaled values, (height, width) or (height, width, 3)."""
        pixel_format = str(self.sample_format)
        frame = self._convert_frame(frame, self._resolve_size(frame, codec), pixel_format)
        if not pixel_format.startswith("gray"):
            return frame.to_ndarray(format=pixel_format)
        plane: Any = frame.reformat(format=pixel_format).planes[0]
        dtype = np.dtype("<f4" if pixel_format == "grayf32le" else "<u2")
        rows = np.frombuffer(plane, dtype).reshape(frame.height, -1)
        return rows[:: -1 if plane.line_size < 0 else 1, : frame.width]

    def _convert_frame(
        self, frame: av.VideoFrame, size: Size, pixel_format: str, flags: int | None = None
    ) -> av.VideoFrame:
        """Deinterlace, scale to `size` and convert, then rotate."""
        if frame.interlaced_frame and frame.height % 2 == 0:
            frame = _apply_filters(frame, ["separatefields"])  # returns the first field
        # swscale's vertical filter is vectorized only for planar output, so two stages are faster.
        planar_format = _PLANAR_FORMATS.get(frame.format.name) if flags else None
        for name in filter(None, [planar_format, pixel_format]):
            reformatter = self._reformatters[size, name]
            frame = reformatter.reformat(frame, *size, name, interpolation=flags, threads=1)
        return _apply_filters(frame, self._rotation_filters) if self._rotation_filters else frame

    def _get_rotated_size(self, size: Size) -> Size:
        return (size[1], size[0]) if "transpose" in self._rotation_filters else size

    def _compute_display_size(self, frame: av.VideoFrame, pixel_aspect: float) -> tuple[int, int]:
        size = max(1, round(frame.width * pixel_aspect)), frame.height
        check_frame_size(self._name, *size)
        return size

    def _resolve_size(self, frame: av.VideoFrame, codec: av.VideoCodecContext) -> tuple[int, int]:
        """Return the first frame's size, unless this frame has a different display aspect ratio."""
        if (coded_size := (frame.width, frame.height)) not in self._output_sizes:
            aspect = float(codec.sample_aspect_ratio or 1)
            aspect = self._pixel_aspect if aspect == self._codec_aspect else aspect
            size = self._compute_display_size(frame, aspect)
            change = abs(size[0] / size[1] * self._size[1] / self._size[0] - 1)
            self._output_sizes[coded_size] = self._size if change < _ASPECT_TOLERANCE else size
        return self._output_sizes[coded_size]


def _get_sample_format(frame: av.VideoFrame) -> str | None:
    """Colour video of up to 12 bits and HDR video are graded for display, so have none."""
    name, bit_count = frame.format.name, max(c.bits for c in frame.format.components)
    if bit_count <= 8 or frame.color_trc in (PQ, HLG):
        return None
    if name.startswith("gray"):
        return f"gray{bit_count}le" if bit_count <= 16 and "f" not in name else "grayf32le"
    return "rgb48le" if bit_count >= 16 else None


def _get_rotation_filters(frame: av.VideoFrame) -> list[str]:
    """Return the filters that apply the display matrix: (x, y) -> (ax + cy, bx + dy)."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return []
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    is_transposed = abs(b) > abs(a)
    x_scale, y_scale = (c, b) if is_transposed else (a, d)
    return ["transpose"] * is_transposed + ["hflip"] * (x_scale < 0) + ["vflip"] * (y_scale < 0)


def _apply_filters(frame: av.VideoFrame, filters: Sequence[str]) -> av.VideoFrame:
    graph = Graph()
    graph.threads = 1
    source = graph.add_buffer(
        width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1, 1000)
    )
    graph.link_nodes(source, *map(graph.add, filters), graph.add("buffersink")).configure()
    graph.vpush(frame)
    return graph.vpull()
