"""Writes a recording with its labels and its timeline drawn below the frame."""

import io
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from matplotlib.colors import to_rgb
from PIL import Image

from vidrift.datasets import BACKGROUND
from vidrift.errors import VideoError
from vidrift.files import TEMPORARY_SUFFIX, PathLike
from vidrift.progress import track_progress
from vidrift.recipe import ReadOptions
from vidrift.report.ethogram import BACKGROUND_COLOR, COLORS, select_classes, truncate_name
from vidrift.report.figures import create_figure, render_figure
from vidrift.report.timeline_files import choose_recording_paths, make_ethogram_row
from vidrift.segmentation.timeline import Interval, Timeline
from vidrift.video import read_frame_times, read_frames, write_video

MIN_WIDTH = 320  # a narrower frame is padded, to leave room for the caption
CAPTION_HEIGHT_RATIO = 1 / 16  # of the width
MAX_FPS = 60


def write_labelled_video(timeline: Timeline, directory: PathLike, reading: ReadOptions) -> Path:
    """Write NAME.labelled.mp4: the recording's crop box, at a constant rate and without sound.

    Raises:
        VideoError: If the recording is not a video that can be read.
    """
    if timeline.clip is None:
        raise VideoError(timeline.video, "its timeline has no video")
    source = timeline.clip.path
    times = read_frame_times(
        source, frame_rate=reading.frame_rate, image_pattern=reading.image_pattern
    )
    fps = min((len(times) - 1) / float(times[-1]), MAX_FPS)
    frames = read_frames(
        source,
        fps=fps,
        crop=timeline.clip.crop,
        frame_rate=reading.frame_rate,
        image_pattern=reading.image_pattern,
        intensity_range=reading.intensity_range,
    )
    (path,) = choose_recording_paths(timeline, directory, ["labelled.mp4"])
    temporary = path.with_name(f".{path.name}{TEMPORARY_SUFFIX}")
    try:
        write_video(temporary, _iter_labelled_frames(frames, timeline, fps), fps)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    return path


def _iter_labelled_frames(
    frames: Iterator[tuple[float, np.ndarray]], timeline: Timeline, fps: float
) -> Iterator[np.ndarray]:
    classes = select_classes([make_ethogram_row(timeline)])
    colors = dict(zip(classes, map(to_rgb, COLORS), strict=False))
    duration = max(interval.end for interval in timeline.intervals)
    pending, active = sorted(timeline.intervals, reverse=True), list[Interval]()
    strip = None
    with track_progress("Drawing", round(duration * fps), "frames") as advance:
        for index, (_, rgb) in enumerate(frames):
            seconds = min((index + 0.5) / fps, duration - 1e-6)
            while pending and pending[-1].start <= seconds:
                active.append(pending.pop())
            active = [interval for interval in active if seconds < interval.end]
            labels = sorted(interval.label for interval in active if interval.label != BACKGROUND)
            frame = _pad_frame(rgb)
            width = frame.shape[1]
            caption_color = colors.get(labels[0] if labels else BACKGROUND, to_rgb("0.45"))
            caption = _render_caption(truncate_name(", ".join(labels)), caption_color, width)
            if strip is None:
                strip = _render_strip(timeline, colors, duration, width, len(caption) // 4 * 2)
            cursor, with_cursor = int(seconds / duration * (width - 1)), strip.copy()
            with_cursor[:, cursor : cursor + 2] = 0
            yield np.concatenate([frame, caption, with_cursor])
            advance(1)


def _pad_frame(rgb: np.ndarray) -> np.ndarray:
    """Pad to MIN_WIDTH and to even sizes, without which most players cannot show H.264."""
    height, width = rgb.shape[:2]
    padding = max(MIN_WIDTH - width, width % 2)
    return np.pad(rgb, [(0, height % 2), (padding // 2, padding - padding // 2), (0, 0)])


@lru_cache(maxsize=64)
def _render_caption(text: str, color: tuple[float, float, float], width: int) -> np.ndarray:
    """Return (height, width, 3) pixels. Matplotlib finds a font for any script."""
    height = 2 * round(width * CAPTION_HEIGHT_RATIO / 2)
    figure = create_figure(1, 1)
    figure.set(size_inches=(width / figure.dpi, height / figure.dpi))
    figure.set_facecolor(color if text else BACKGROUND_COLOR)
    points = 0.6 * height * 72 / figure.dpi
    figure.text(
        0.5, 0.47, text, size=points, color="white", weight="bold", ha="center", va="center"
    )
    image = Image.open(io.BytesIO(render_figure(figure, "png")))
    return np.asarray(image.convert("RGB").resize((width, height)))


def _render_strip(
    timeline: Timeline,
    colors: dict[str, tuple[float, float, float]],
    duration: float,
    width: int,
    height: int,
) -> np.ndarray:
    """Return the (height, width, 3) timeline. Unscored time is white."""
    strip = np.full((height, width, 3), 255, np.uint8)

    def fill_span(span: Sequence[float], color: Sequence[float]) -> None:
        start, stop = (int(seconds / duration * width) for seconds in span)
        strip[2:, start : max(stop, start + 1)] = np.multiply(color, 255)

    for span in timeline.scored_spans:
        fill_span(span, to_rgb(BACKGROUND_COLOR))
    for start, end, label, _ in timeline.intervals:
        if label in colors:
            fill_span((start, end), colors[label])
    return strip
