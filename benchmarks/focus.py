"""The cost and the benefit of `--focus motion`.

python -m benchmarks.focus speed [--preset NAME]... [--baseline COMMIT] [--seconds N]
python -m benchmarks.focus insets [--preset NAME] [--clips N] [--cache DIRECTORY]

`speed` compares extraction with the same preset at a commit that has no focus, at 400 pixels and
at 1080p. `insets` compares the accuracy on workouts with that on the same clips as small, moving
insets in static scenes that differ between training and test.
"""

import argparse
import json
import os
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

import vidrift
from benchmarks.measure import DATA_DIRECTORY, ROOT, build_command, export_source, profile_command
from vidrift.datasets import Clip, Manifest
from vidrift.extraction.recipes import PRESETS
from vidrift.model_selection.targets import encode_targets
from vidrift.video import write_video

FOLD_COUNT = 5
CLIP_FPS, CLIP_FRAME_COUNT = 4, 16
SCENE_SIZE, INSET_SIZE = (640, 360), (160, 120)


def measure_extraction(source: Path, videos: Path, preset: str) -> tuple[float, float, float]:
    """Return the seconds without start-up, the CPU seconds with it, and the peak memory in GB."""
    with tempfile.TemporaryDirectory() as cache:
        command = build_command("extract", videos, "--preset", preset, "--cache", cache, "--json")
        start_seconds = sum(os.times()[2:4])
        profile = profile_command(["env", f"PYTHONPATH={source / 'pipeline'}", *command])
    cpu_seconds = sum(os.times()[2:4]) - start_seconds
    return json.loads(profile.stdout)["seconds"], cpu_seconds, max(profile.memory_gb)


def link_videos(paths: list[Path], seconds: float, output_directory: Path) -> Path:
    """Link the first `paths` that together last `seconds`."""
    output_directory.mkdir()
    for path in paths:
        (output_directory / path.name).symlink_to(path)
        seconds -= vidrift.video.read_frame_times(path)[-1]
        if seconds <= 0:
            break
    return output_directory


def report_speed(arguments: argparse.Namespace, directory: Path) -> None:
    export_source(arguments.baseline, directory)
    inputs = {
        title: link_videos(
            sorted((DATA_DIRECTORY / name).glob("*.mp4")), arguments.seconds, directory / name
        )
        for title, name in {"400 pixels": "falls", "1080p": "hd"}.items()
    }
    print("Ratios to the baseline. A first run includes its one-time optimization in CPU time.")
    print("| Preset | Video | Time | CPU time with start-up | Peak memory, GB |")
    print("|---|---|--:|--:|--:|")
    for preset in arguments.preset or ["balanced"]:
        for title, videos in inputs.items():
            baseline = measure_extraction(directory, videos, preset)
            focused = measure_extraction(ROOT, videos, preset)
            time_ratio, cpu_ratio, _ = np.divide(focused, baseline)
            memory = f"{focused[2]:.2f}, against {baseline[2]:.2f}"
            cells = [preset, title, f"{time_ratio:.2f}", f"{cpu_ratio:.2f}", memory]
            print(f"| {' | '.join(cells)} |", flush=True)


def render_inset(frames: list[np.ndarray], scene: np.ndarray, seed: int) -> list[np.ndarray]:
    """Return `scene` with `frames` in an inset that moves in a straight line."""
    start, end = np.random.default_rng(seed).random((2, 2)) * np.subtract(SCENE_SIZE, INSET_SIZE)
    background, results = Image.fromarray(scene).resize(SCENE_SIZE), []
    for frame, origin in zip(frames, np.linspace(start, end, len(frames)), strict=True):
        image = background.copy()
        image.paste(Image.fromarray(frame).resize(INSET_SIZE), tuple(origin.astype(int).tolist()))
        results.append(np.array(image))
    return results


def report_insets(arguments: argparse.Namespace, directory: Path) -> None:
    """Each fold has its own recordings and its own scenes."""
    by_group = {
        clip.group: clip for clip in vidrift.read_manifest(DATA_DIRECTORY / "workouts.csv").clips
    }
    clips = list(by_group.values())
    clips = [
        clips[i] for i in np.unique(np.linspace(0, len(clips) - 1, arguments.clips).astype(int))
    ]
    scene_paths = sorted((DATA_DIRECTORY / "surveillance").glob("*.mp4"))
    scenes = [next(vidrift.read_frames(path))[1] for path in scene_paths]
    folds = np.arange(len(clips)) % FOLD_COUNT
    variants: dict[str, list[Clip]] = {"clips": [], "insets": []}
    for index, clip in enumerate(clips):
        frames = [
            rgb for _, rgb in islice(vidrift.read_frames(clip.path, fps=CLIP_FPS), CLIP_FRAME_COUNT)
        ]
        fold_scenes = scenes[folds[index] :: FOLD_COUNT]
        scene = fold_scenes[index // FOLD_COUNT % len(fold_scenes)]
        for name, images in {"clips": frames, "insets": render_inset(frames, scene, index)}.items():
            write_video(path := directory / name / f"{index}.mp4", images, CLIP_FPS)
            variants[name].append(clip._replace(path=str(path)))
    targets = encode_targets([clip.labels[0] for clip in clips], None, len(clips))[1]
    splits = [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(FOLD_COUNT)]
    for preset in arguments.preset or ["balanced"]:
        for name, variant in variants.items():
            cache = vidrift.extract(
                Manifest(name, variant), arguments.cache or directory / "features", preset=preset
            )
            sequences = cache.sequences([clip.id for clip in variant])
            results = vidrift.make_head("motion").cross_validate(sequences, targets, splits)
            is_correct = [
                targets.matrix[test, result.logits.argmax(1)]
                for result, (_, test) in zip(results, splits, strict=True)
            ]
            print(
                f"{preset}, {len(clips)} {name}: {100 * np.concatenate(is_correct).mean():.1f}%",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    reports = {"speed": report_speed, "insets": report_insets}
    parser.add_argument("report", nargs="?", choices=reports, default="speed")
    parser.add_argument("--preset", action="append", choices=list(PRESETS))
    parser.add_argument("--baseline", default="deca0f9")
    parser.add_argument("--seconds", type=float, default=40, help="of video, for each size")
    parser.add_argument("--clips", type=int, default=140, help="at most one of each recording")
    parser.add_argument("--cache", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        reports[arguments.report](arguments, Path(directory))


if __name__ == "__main__":
    main()
