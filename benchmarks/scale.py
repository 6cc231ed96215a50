"""Time and memory of complete commands as the input grows tenfold.

python -m benchmarks.scale [videos] [resolutions] [sparse] [training] [huge] [regression] [pose]
"""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import vidrift
from benchmarks.inputs import write_panning_video, write_simulated_cache, write_tiny_clips
from benchmarks.measure import (
    DATA_DIRECTORY,
    build_command,
    measure_interleaved,
    measure_seconds,
    profile_command,
)
from vidrift.files import write_csv

SMALL_BACKBONE_FLAGS = ("--backbone", "resnet18", "--size", "64")  # minimizes the inference time


def profile_extraction(title: str, source: Path, *flags: str) -> None:
    cache_directory = source.parent / "features"
    command = build_command("extract", source, "--cache", cache_directory, "--json", *flags)
    profile = profile_command(command)
    result, memory = json.loads(profile.stdout), profile.memory_gb
    rate = f", {result['steps'] / result['seconds']:,.0f} steps/s" if result["steps"] else ""
    samples = ", ".join(f"{memory[len(memory) * n // 100]:.2f} at {n}%" for n in (60, 90))
    print(f"  {title:<34}{profile} ({samples}){rate}", flush=True)


def run_video_scaling_benchmark(output_directory: Path) -> None:
    for minutes in (12, 120):
        path = write_panning_video(output_directory / f"{minutes}.mp4", 320, 240, 60 * minutes)
        profile_extraction(f"{minutes} minutes at 320x240", path, *SMALL_BACKBONE_FLAGS)
    for count in (2000, 20_000):
        directory = write_tiny_clips(output_directory / f"tiny{count}", count)
        profile_extraction(f"{count:,} tiny clips", directory, *SMALL_BACKBONE_FLAGS)
        profile_extraction("  again, fully cached", directory, *SMALL_BACKBONE_FLAGS)


def run_resolutions_benchmark(output_directory: Path) -> None:
    for name, width, height, seconds in [("1080p", 1920, 1080, 80), ("4K", 3840, 2160, 12)]:
        path = write_panning_video(output_directory / f"{name}.mp4", width, height, seconds)
        profile_extraction(f"{name}, one file, ResNet-50", path)
    path = output_directory / "1080p.mp4"
    profile_extraction("1080p, VGG-16", path, "--backbone", "vgg16", "--fps", "2")
    profile_extraction("1080p, DINOv2-S", path, "--backbone", "dinov2-small")
    profile_extraction("1080p, ResNet-50 3D", path, "--backbone", "resnet50-3d", "--segments", "16")


def run_sparse_sampling_benchmark(output_directory: Path) -> None:
    import decord

    from vidrift.backbones.assets import BackboneAssets
    from vidrift.cache import CacheDirectory
    from vidrift.extraction import CachePopulator, make_recipe
    from vidrift.labels import read_manifest

    path = write_panning_video(output_directory / "long.mp4", 1280, 720, 600)
    extractor = CachePopulator(
        make_recipe(frames=64), BackboneAssets(output_directory), device="cpu"
    )

    def run_baseline() -> None:
        reader = decord.VideoReader(str(path), width=224, height=224)
        frames = reader.get_batch((np.arange(64) * 2 + 1) * len(reader) // 128).asnumpy()
        with extractor.runner as runner:
            for future in [
                runner.submit(batch) for batch in np.split(frames, 64 // runner.batch_size)
            ]:
                future.result()

    def measure_extraction() -> float:
        directory = CacheDirectory(Path(tempfile.mkdtemp(dir=output_directory)))
        return extractor.populate_cache(directory, read_manifest(path)).extraction.seconds

    variants = {
        "decord's get_batch, then inference": partial(measure_seconds, run_baseline),
        "vidrift": measure_extraction,
    }
    for name, seconds in measure_interleaved(variants).items():
        print(f"  64 frames of 10 minutes at 720p, {name}: {seconds:.2f} s")


def run_training_benchmark(
    output_directory: Path,
    sizes=((300, 30), (3000, 30), (300, 300)),
    heads=("esn-ridge", "auto", "pic"),
    folds=5,
) -> None:
    for clip_count, step_count in sizes:
        cache = write_simulated_cache(output_directory, clip_count, step_count)
        title = f"{clip_count:>7,} clips x {step_count:>3} steps"
        for head in heads:
            flags = ["--cache", cache, "--head", head, "--folds", folds, "--json"]
            profile = profile_command(build_command("train", *flags), output_directory)
            score = json.loads(profile.stdout)["results"][0]["mean"]
            print(f"  {title}, {head:<10}{profile}, accuracy {score:.2f}", flush=True)
        print(f"  {'':>27}{'info':<10}{profile_command(build_command('info', cache))}", flush=True)


def run_regression_benchmark(output_directory: Path) -> None:
    rng = np.random.default_rng(0)
    for clip_count in (300, 3000):
        cache = write_simulated_cache(output_directory, clip_count, 30, channels=512)
        rows = [(index, index // 4 % 10 + rng.normal()) for index in range(clip_count)]
        write_csv(labels := output_directory / "scores.csv", [("path", "score"), *rows])
        options = {"labels": labels, "task": "regression", "out": output_directory / "run"}
        flags = [item for name, value in options.items() for item in (f"--{name}", value)]
        profile = profile_command(build_command("train", "--cache", cache, *flags))
        seconds = measure_seconds(vidrift.train, cache, **options)
        print(f"  {clip_count:>5,} clips: {profile}; in Python, {seconds:.1f} s", flush=True)


def run_pose_benchmark(output_directory: Path) -> None:
    paths = sorted((DATA_DIRECTORY / "open-field").glob("OFT_*.csv"))
    for file_count, repeat_count in [(2, 1), (20, 1), (2, 10)]:
        (source := output_directory / f"{file_count}x{repeat_count}").mkdir()
        for path in paths[:file_count]:
            lines = path.read_text().splitlines()
            values = [line.partition(",")[2] for line in lines[3:]] * repeat_count
            rows = [f"{index},{row}" for index, row in enumerate(values)]
            (source / path.name).write_text("\n".join(lines[:3] + rows))
        flags = ["--fps", 25, "--cache", f"{source}-command"]
        profile = profile_command(build_command("import", source, *flags))
        seconds = measure_seconds(vidrift.import_features, source, f"{source}-python", fps=25)
        title = f"{file_count} files of {len(rows):,} frames"
        print(f"  {title}: {profile}; in Python, {seconds:.1f} s", flush=True)


CASES = {
    "videos": run_video_scaling_benchmark,
    "resolutions": run_resolutions_benchmark,
    "sparse": run_sparse_sampling_benchmark,
    "training": run_training_benchmark,
    "huge": partial(run_training_benchmark, sizes=[(100_000, 10)], heads=["auto"], folds=2),
    "regression": run_regression_benchmark,
    "pose": run_pose_benchmark,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        print(name, flush=True)
        with tempfile.TemporaryDirectory() as temporary_directory:
            CASES[name](Path(temporary_directory))
