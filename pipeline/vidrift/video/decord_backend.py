"""Decodes with decord. It runs only in worker processes: it can hang, and conflicts with CUDA."""

import os
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from vidrift.video.conversion import FrameConverter
from vidrift.video.packet_index import PacketIndex

_IS_INSTALLED = find_spec("decord") is not None
# An idle decord reader prefetches without bound, so all frames are read in one call and the
# reader is then closed. That requires limits on the RGB size of the video and of the batch.
MAX_VIDEO_BYTES = 2**30
MAX_BATCH_BYTES = 2**27


def is_supported(index: PacketIndex, converter: FrameConverter, batch_size: int) -> bool:
    """Whether decord returns the correct frames and pixels for this file, in bounded memory."""
    frame_bytes = 3 * converter.width * converter.height
    return (
        _IS_INSTALLED
        and index.format in ("mov", "matroska")
        and index.codec_name in ("h264", "hevc")  # in others, resolution changes are undetected
        and index.is_reliable
        and index.has_closed_gops
        and index.has_constant_parameters
        and converter.matches_decord
        and index.packet_count * frame_bytes <= MAX_VIDEO_BYTES
        and batch_size * frame_bytes <= MAX_BATCH_BYTES
    )


def read_batch(
    path: str, frame_indices: np.ndarray, expected_count: int, expected_first_frame: np.ndarray
) -> np.ndarray | None:
    """Return the frames, or None if decord reports an error or disagrees with PyAV.

    Leaves standard error redirected, so it must be called only in a worker, which discards it.
    """
    try:
        import decord

        decord.logging.set_level(decord.logging.ERROR)
        with tempfile.TemporaryFile() as log:
            os.dup2(log.fileno(), 2)  # decord ignores corrupt data, but FFmpeg logs it to stderr
            reader = decord.VideoReader(str(Path(path).absolute()), num_threads=1)
            if len(reader) != expected_count:
                return None
            batch = reader.get_batch(np.union1d([0], frame_indices))
            del reader
            if os.fstat(log.fileno()).st_size:
                return None
        frames = batch.asnumpy()
    except Exception:  # decord raises many types, and PyAV is the fallback for all of them
        return None
    is_consistent = np.array_equal(frames[0], expected_first_frame)
    return frames[-len(frame_indices) :] if is_consistent else None
