"""Encodes frames as an H.264 MP4 file."""

from collections.abc import Iterable
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
import numpy as np

from vidrift.errors import VidriftError, check_number
from vidrift.files import PathLike

_ENCODER_OPTIONS = {"crf": "18", "preset": "veryfast", "g": "50"}


def write_video(path: PathLike, frames: Iterable[np.ndarray], fps: float) -> None:
    """Write frames to an H.264 MP4 file.

    Args:
        path: The output file. Missing parent directories are created.
        frames: RGB uint8 arrays of one shape, (height, width, 3).
        fps: The frame rate.

    Raises:
        VidriftError: `frames` is empty, or `fps` is out of range.

    Example:
        >>> write_video("black.mp4", np.zeros((50, 240, 320, 3), np.uint8), fps=25)
    """
    check_number("`fps`", fps, 0.001, 1000)
    frames = iter(frames)
    if (first_frame := next(frames, None)) is None:
        raise VidriftError(f"Cannot write {path}: `frames` is empty. Pass at least one frame.")
    output_path = Path(path).absolute()
    output_path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(f"file:{output_path}", "w", format="mp4") as container:
        rate = Fraction(fps).limit_denominator(1001)
        stream = container.add_stream("libx264", rate=rate, options=_ENCODER_OPTIONS)
        codec = stream.codec_context
        codec.height, codec.width = first_frame.shape[:2]
        # 4:2:0 chroma subsampling requires even dimensions.
        codec.pix_fmt = "yuv444p" if codec.height % 2 or codec.width % 2 else "yuv420p"
        codec.thread_count = 1  # makes the output independent of the CPU count
        for rgb in chain([first_frame], frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), format="rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
