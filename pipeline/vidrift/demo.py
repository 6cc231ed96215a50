"""The demo: renders clips whose classes differ only in motion, then extracts and trains."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import vidrift
from vidrift.files import write_csv
from vidrift.runs import Run
from vidrift.video import write_video

logger = logging.getLogger(__name__)

MOTIONS = ("grow", "shrink", "pulse", "spin")
HEADS = ("mean", "esn-ridge", "esn-softmax", "pic", "motion")
FRAME_SIZE, FPS, CLIP_SECONDS = 160, 15, 2.4
BEHAVIOURS, MAX_EVENT_SECONDS = ("pulse", "shake", "spin"), 4

Event = tuple[str, float, float]  # label, start and end in seconds


class Star:
    """A star on a plain background. Its colours, position and number of tips are random."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.colors = [tuple(rng.integers(low, low + 90, 3).tolist()) for low in (20, 150)]
        self.tip_count = int(rng.integers(3, 6))
        self.center = FRAME_SIZE * rng.uniform(0.45, 0.55, 2)

    def render_frame(self, scale: float, angle: float, shift: float = 0) -> np.ndarray:
        """`scale` is from 0 to 1, `angle` is in radians, and `shift` is horizontal, in pixels."""
        angles = angle + np.arange(2 * self.tip_count) * np.pi / self.tip_count
        radii = FRAME_SIZE * (0.12 + 0.28 * scale) * np.tile([1, 0.45], self.tip_count)
        offsets = radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
        image = Image.new("RGB", (FRAME_SIZE, FRAME_SIZE), self.colors[0])
        vertices = self.center + offsets + np.array([shift, 0])
        ImageDraw.Draw(image).polygon(vertices.ravel().tolist(), fill=self.colors[1])
        return np.asarray(image)


def render_clip(motion: str, seed: int) -> Iterator[np.ndarray]:
    """Yield the frames of a moving star. Its appearance depends on `seed`, not on `motion`."""
    rng = np.random.default_rng(seed)
    star = Star(rng)
    rotation, phase = rng.uniform(0, 2 * np.pi, 2)
    for progress in np.linspace(0, 1, round(FPS * CLIP_SECONDS)):
        pulse = 0.5 + 0.5 * np.sin(6 * np.pi * progress + phase)
        scale = {"grow": progress, "shrink": 1 - progress, "pulse": pulse, "spin": 0.5}[motion]
        yield star.render_frame(scale, rotation + (motion == "spin") * 5 * progress)


def render_recording(events: Sequence[Event], seconds: float, seed: int) -> Iterator[np.ndarray]:
    """Yield the frames of a star that rotates slowly, except during `events`."""
    star, angle = Star(np.random.default_rng(seed)), 0.0
    for time in np.arange(round(seconds * FPS)) / FPS:
        label, start = next(((n, a) for n, a, b in events if a <= time < b), (None, 0.0))
        angle += (3.5 if label == "spin" else 0.05) / FPS
        wave = np.sin(2 * np.pi * (time - start))
        scale, shift = 0.5 + 0.5 * wave * (label == "pulse"), 30 * wave * (label == "shake")
        yield star.render_frame(scale, angle, shift)


def render_recordings(output_directory: Path, count: int = 4, seconds: float = 60) -> Path:
    """Write long videos in which a star occasionally pulses, shakes or spins, and their events.

    Args:
        output_directory: For day1.mp4, day2.mp4, ... and events.csv. Videos are not overwritten.
        count: The number of videos.
        seconds: The duration of each.

    Returns:
        The path of events.csv, whose columns are path, label, start and end.

    Example:
        >>> render_recordings(Path("recordings"), count=2, seconds=16).name
        'events.csv'
    """
    rows: list[Sequence[object]] = [["path", "label", "start", "end"]]
    for index in range(count):
        rng, events, end = np.random.default_rng(index), list[Event](), 0.0
        labels = (label for _ in itertools.count() for label in rng.permutation(BEHAVIOURS))
        while (start := round(end + rng.uniform(2, 8), 1)) + MAX_EVENT_SECONDS <= seconds:
            end = round(start + rng.uniform(2, MAX_EVENT_SECONDS), 1)
            events.append((str(next(labels)), start, end))
        path = output_directory / f"day{index + 1}.mp4"
        _write_new_video(path, render_recording(events, seconds, index))
        rows += [[path.name, *event] for event in events]
    write_csv(output_directory / "events.csv", rows)
    return output_directory / "events.csv"


def _write_new_video(path: Path, frames: Iterator[np.ndarray]) -> None:
    if not path.exists():
        temporary_path = path.with_name(f".{path.name}")
        write_video(temporary_path, frames, FPS)
        temporary_path.replace(path)


def render_dataset(output_directory: Path, clips_per_class: int = 15) -> Path:
    """Write one subdirectory of videos per motion. Existing files are not overwritten."""
    for index in range(clips_per_class * len(MOTIONS)):
        motion = MOTIONS[index % len(MOTIONS)]
        path = output_directory / motion / f"{index // len(MOTIONS):02}.mp4"
        _write_new_video(path, render_clip(motion, seed=index))
    return output_directory


def run_demo(output_directory: Path) -> Run:
    """Write videos/, features/ and run/ under `output_directory`, and return the run."""
    video_directory = output_directory / "videos"
    logger.info(f"Rendering clips of shapes that {', '.join(MOTIONS)} into {video_directory}.")
    cache = vidrift.extract(
        render_dataset(video_directory), output_directory / "features", "resnet18"
    )
    return vidrift.train(cache, HEADS, out=output_directory / "run")
