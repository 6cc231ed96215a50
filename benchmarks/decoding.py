"""Decoding every frame of 1080p videos and resizing it to 224x224, against a commit and peers.

python -m benchmarks.decoding [--videos DIRECTORY] [--baseline cab2018] [--rounds 2]

Each reader runs in its own process, with one decoding thread, and is timed after its imports and
one warm-up frame. CPU time includes vidrift's worker process. A peer that cannot be imported is
skipped: for torchcodec, install it anywhere and add that directory to PYTHONPATH.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.measure import DATA_DIRECTORY, ROOT, export_source

SIZE = 224


def make_vidrift_reader():
    from vidrift import video
    from vidrift.recipe import Framing, Sampling

    job_class = getattr(video, "DecodeJob", None) or video.Job  # the baseline's names differ
    request_class = getattr(video, "TrackRequest", None) or video.Request
    pool = video.DecodePool(1)

    def read_video(path, is_warm_up):
        sampling = Sampling("every", 100_000 if is_warm_up else 1)
        jobs = [job_class(path, (request_class("clip"),))]
        events = pool.decode(jobs, sampling, Framing(SIZE, "squash"))
        return sum(len(event.frames) for event in events if isinstance(event, video.Chunk))

    return read_video


def make_decord_reader():
    from decord import VideoReader

    def read_video(path, is_warm_up):
        reader = VideoReader(path, width=SIZE, height=SIZE, num_threads=1)
        return len(reader.get_batch(range(1 if is_warm_up else len(reader))).asnumpy())

    return read_video


def make_torchcodec_reader():
    from torchcodec.decoders import VideoDecoder
    from torchcodec.transforms import Resize

    def read_video(path, is_warm_up):
        decoder = VideoDecoder(path, num_ffmpeg_threads=1, transforms=[Resize((SIZE, SIZE))])
        return len(decoder[: 1 if is_warm_up else None])

    return read_video


READERS = {
    "vidrift": make_vidrift_reader,
    "decord": make_decord_reader,
    "torchcodec": make_torchcodec_reader,
}


def get_cpu_seconds():
    children = psutil.Process().children(recursive=True)
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in children)


def measure_reader(name, paths):
    """Print the frame count, the elapsed seconds and the CPU seconds."""
    read_video = READERS[name]()
    read_video(paths[0], is_warm_up=True)
    start, cpu_start = time.perf_counter(), get_cpu_seconds()
    frame_count = sum(read_video(path, is_warm_up=False) for path in paths)
    print(frame_count, time.perf_counter() - start, get_cpu_seconds() - cpu_start)


def run_reader(name, source_root, videos):
    """Return (frame count, seconds, CPU seconds), or None if the reader is not installed."""
    search_path = [str(source_root / "pipeline"), *filter(None, [os.environ.get("PYTHONPATH")])]
    result = subprocess.run(
        [sys.executable, "-m", "benchmarks.decoding", "--reader", name, "--videos", videos],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(search_path), "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode and f"No module named '{name}'" not in result.stderr:
        raise subprocess.SubprocessError(f"{name} failed:\n{result.stderr}")
    return None if result.returncode else tuple(map(float, result.stdout.split()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--videos", type=Path, default=DATA_DIRECTORY / "hd")
    parser.add_argument("--baseline", default="cab2018")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--reader", choices=READERS, help="time one reader in this process")
    options = parser.parse_args()
    videos = options.videos.resolve()
    if not (paths := sorted(map(str, videos.glob("*.mp4")))):
        sys.exit(f"{videos} has no .mp4 files. Pass --videos.")
    if options.reader:
        measure_reader(options.reader, paths)
        return
    with tempfile.TemporaryDirectory() as baseline_root:
        export_source(options.baseline, Path(baseline_root))
        variants = {name: (name, ROOT) for name in READERS}
        variants[options.baseline] = ("vidrift", Path(baseline_root))
        rounds = [
            {title: run_reader(*variant, videos) for title, variant in variants.items()}
            for _ in range(options.rounds)
        ]
    print(f"{'':<12}{'frames':>8}{'ms/frame':>10}{'CPU ms':>8}   vidrift's speed-up (by CPU time)")
    medians = {}
    for title in variants:
        if None in (results := [results_by_title[title] for results_by_title in rounds]):
            print(f"{title:<12}not installed")
            continue
        medians[title] = count, seconds, cpu_seconds = [
            statistics.median(column) for column in zip(*results, strict=True)
        ]
        _, vidrift_seconds, vidrift_cpu_seconds = medians["vidrift"]
        elapsed_ms, cpu_ms = 1000 * seconds / count, 1000 * cpu_seconds / count
        print(
            f"{title:<12}{count:8.0f}{elapsed_ms:10.1f}{cpu_ms:8.1f}"
            f"   {seconds / vidrift_seconds:.2f}x ({cpu_seconds / vidrift_cpu_seconds:.2f}x)"
        )


if __name__ == "__main__":
    main()
