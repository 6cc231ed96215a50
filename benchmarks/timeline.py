"""Timeline accuracy on recordings that are synthesized from real clips.

python -m benchmarks.timeline ../shared/data/workouts.csv

1. A model trained on trimmed clips classifies test clips, separately and concatenated.
2. A model trained with --window detects events in a recording that is 90% background: a static
   scene with noise and varying brightness, on which clips are overlaid at random times.
"""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from PIL import Image

import vidrift
from vidrift.cache import Cache
from vidrift.datasets import BACKGROUND, Clip
from vidrift.files import write_csv
from vidrift.video import write_video

TEST_GROUPS = ("_g01_", "_g02_", "_g03_", "_g04_")  # UCF101's first test split has these groups
FPS = 25
IDLE_FPS, EVENT_SECONDS, IDLE_FRACTION, EVENT_CLASS_COUNT = 5, 3, 0.9, 3


def select_one_per_group(clips: Sequence[Clip]) -> list[Clip]:
    selected = list({clip.group: clip for clip in reversed(clips)}.values())
    return [selected[index] for index in np.random.default_rng(0).permutation(len(selected))]


def run_concatenated_clips_benchmark(
    cache: Cache, heads: list[str], output_directory: Path
) -> None:
    clips = cache.manifest.clips
    train_clips = [clip for clip in clips if not any(group in clip.id for group in TEST_GROUPS)]
    test_clips = select_one_per_group([clip for clip in clips if clip not in train_clips])
    train_cache = cache.with_manifest(replace(cache.manifest, clips=train_clips))
    run = vidrift.train(train_cache, heads, keep_all=True, out=output_directory / "clips")
    ends = [0.0]

    def iter_frames() -> Iterator[np.ndarray]:
        count = 0
        for clip in test_clips:
            for _, rgb in vidrift.read_frames(clip.path, fps=FPS):
                count += 1
                yield rgb
            ends.append(count / FPS)

    write_video(output_directory / "joined.mp4", iter_frames(), FPS)
    print(f"{len(train_clips)} training clips; {len(test_clips)} test clips, {ends[-1]:.0f} s")
    for head in heads:
        model = vidrift.load_model(run, head, cache=output_directory, keep_features=True)
        predictions = model.predict(replace(cache.manifest, clips=test_clips))
        is_correct = [
            prediction.label == clip.labels[0]
            for prediction, clip in zip(predictions, test_clips, strict=True)
        ]
        correct_seconds = sum(
            max(min(interval.end, end) - max(interval.start, start), 0)
            for interval in model.timeline(output_directory / "joined.mp4").intervals
            for clip, start, end in zip(test_clips, ends, ends[1:], strict=False)
            if interval.label == clip.labels[0]
        )
        print(
            f"  {head}: per clip {np.mean(is_correct):.1%} "
            f"({np.average(is_correct, weights=np.diff(ends)):.1%} weighted by length), "
            f"timeline {correct_seconds / ends[-1]:.1%} per second"
        )


def write_idle_recording(path: Path, scene: np.ndarray, clips: Sequence[Clip], seed: int) -> Path:
    """Overlay each clip at a random time within its time slot, and return the label file."""
    rng, length = np.random.default_rng(seed), EVENT_SECONDS * IDLE_FPS
    slot = round(length / (1 - IDLE_FRACTION))
    starts = rng.integers(length, slot - 2 * length, len(clips))

    def render_frames() -> Iterator[np.ndarray]:
        for index, (clip, start) in enumerate(zip(clips, starts, strict=True)):
            event_frames = islice(cycle(vidrift.read_frames(clip.path, fps=IDLE_FPS)), length)
            insets = [np.array(Image.fromarray(rgb).resize((160, 120))) for _, rgb in event_frames]
            left, top = rng.integers(50, 110), rng.integers(20, 100)
            for step in range(slot):
                frame = scene.astype(np.float32)
                if start <= step < start + length:
                    frame[top : top + 120, left : left + 160] = insets[step - start]
                brightness = 1 + 0.15 * np.sin(seed + (index * slot + step) / 400)
                noise = 3 * rng.standard_normal(frame.shape, np.float32)
                yield (frame * brightness + noise).clip(0, 255).astype(np.uint8)

    write_video(path, render_frames(), IDLE_FPS)
    seconds = (starts + slot * np.arange(len(clips))) / IDLE_FPS
    rows = [
        [path.name, clip.labels[0], start, start + EVENT_SECONDS]
        for clip, start in zip(clips, seconds, strict=True)
    ]
    write_csv(path.with_suffix(".csv"), [["path", "label", "start", "end"], *rows])
    return path.with_suffix(".csv")


def run_event_detection_benchmark(
    clips: Sequence[Clip], heads: list[str], output_directory: Path
) -> None:
    classes = sorted({clip.labels[0] for clip in clips})
    events = select_one_per_group([c for c in clips if c.labels[0] in classes[:EVENT_CLASS_COUNT]])
    test_clips = [clip for clip in events if any(group in clip.id for group in TEST_GROUPS)]
    train_clips = [clip for clip in events if clip not in test_clips]
    _, scene = next(vidrift.read_frames(next(c for c in clips if c.labels[0] == classes[-1]).path))
    train_labels = write_idle_recording(output_directory / "day1.mp4", scene, train_clips, seed=1)
    test_labels = write_idle_recording(output_directory / "day2.mp4", scene, test_clips, seed=2)
    cache = vidrift.extract(train_labels, output_directory, "resnet18", whole=True)
    run = vidrift.train(
        cache, heads, window=2, hop=0.4, keep_all=True, out=output_directory / "events"
    )
    print(f"{len(train_clips)} training events; {len(test_clips)} test events in a new recording")
    for head in heads:
        model = vidrift.load_model(run, head, cache=output_directory, keep_features=True)
        scores = model.evaluate(test_labels, unmarked_ends=BACKGROUND).evaluation.best.extra
        print(f"  {head}:", ", ".join(f"{title} {value:.1%}" for title, value in scores.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", help="workouts.csv")
    parser.add_argument("--cache", help="an existing feature cache of the labels")
    parser.add_argument("--heads", default="mean,esn-ridge,motion")
    parser.add_argument("--keep", type=Path, help="a directory in which to keep videos and runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = arguments.keep or Path(temporary_directory)
        heads = arguments.heads.split(",")
        if arguments.cache:
            cache = vidrift.open_cache(arguments.cache)
        else:
            cache = vidrift.extract(arguments.labels, output_directory)
        run_concatenated_clips_benchmark(cache, heads, output_directory)
        run_event_detection_benchmark(
            vidrift.read_manifest(arguments.labels).clips, heads, output_directory
        )


if __name__ == "__main__":
    main()
