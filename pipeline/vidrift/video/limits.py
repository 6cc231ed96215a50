"""Input size limits. A larger input is rejected before it is decoded."""

from vidrift.errors import VideoError

MAX_DIMENSION = 16_384
MAX_PIXELS = 8192 * 8192
MAX_HOURS = 100
MAX_FRAMES = 20_000_000  # also the maximum step count of one video


def check_frame_size(path: str, width: int, height: int) -> None:
    if max(width, height) > MAX_DIMENSION or width * height > MAX_PIXELS:
        raise VideoError(
            path,
            f"the frame size {width}x{height} exceeds the limit of {MAX_DIMENSION:,} pixels per "
            f"dimension or {MAX_PIXELS // 10**6} megapixels; downscale the video",
        )


def check_video_length(path: str, seconds: float = 0, frame_count: int = 0) -> None:
    if seconds > MAX_HOURS * 3600 or frame_count > MAX_FRAMES:
        length = f"{seconds / 3600:,.1f} hours" if seconds else f"at least {frame_count:,} frames"
        limit = f"{MAX_HOURS} hours or {MAX_FRAMES:,} frames"
        raise VideoError(path, f"the length of {length} exceeds {limit}; split the video")
