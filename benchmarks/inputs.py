"""Synthetic inputs of any size."""

import io
from pathlib import Path

import av
import numpy as np

from vidrift.backbones.calibration_images import make_calibration_images
from vidrift.cache import CacheDirectory
from vidrift.cache.shard import TrackChunk
from vidrift.cache.writer import ShardWriter
from vidrift.datasets import Clip, Manifest
from vidrift.recipe import Recipe


def write_panning_video(
    path: Path, width: int, height: int, seconds: float, fps: int = 25, seed: int = 0
) -> Path:
    """Write an H.264 video. At most 20 s are encoded; a longer video repeats those packets."""
    tile = make_calibration_images(1, 256, seed)[0]
    texture = np.tile(tile, (height // 256 + 2, width // 256 + 2, 1))
    frame_count, encoded = min(round(seconds * fps), 20 * fps + 7), io.BytesIO()
    with av.open(encoded, "w", format="mp4") as container:
        stream = container.add_stream(
            "libx264", fps, options={"preset": "veryfast", "g": "50", "bf": "0"}
        )
        stream.width, stream.height = width, height
        for index in range(frame_count):
            x, y = 3 * index % 256, index // 2 % 256
            rgb = np.ascontiguousarray(texture[y : y + height, x : x + width])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb)))
        container.mux(stream.encode())
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as target:
        packet_count, output_stream = 0, None
        while packet_count < seconds * fps:
            with av.open(io.BytesIO(encoded.getvalue())) as source:
                output_stream = output_stream or target.add_stream_from_template(
                    source.streams.video[0]
                )
                for packet in source.demux():
                    if packet.size and packet_count < seconds * fps:
                        packet.pts = packet.dts = round(packet_count / fps / packet.time_base)
                        packet.stream, packet_count = output_stream, packet_count + 1
                        target.mux(packet)
    return path


def write_tiny_clips(directory: Path, count: int) -> Path:
    """Write `count` clips of three random 32x32 frames, in ten class directories."""
    rng = np.random.default_rng(0)
    for index in range(count):
        (directory / f"c{index % 10}").mkdir(parents=True, exist_ok=True)
        with av.open(directory / f"c{index % 10}" / f"{index}.mp4", "w") as container:
            stream = container.add_stream(
                "libx264", 5, options={"preset": "ultrafast", "threads": "1"}
            )
            stream.width = stream.height = 32
            for rgb in rng.integers(0, 256, (3, 32, 32, 3), np.uint8):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb)))
            container.mux(stream.encode())
    return directory


def write_simulated_cache(
    parent: Path, clip_count: int, step_count: int, channels: int = 2048
) -> Path:
    """Write features for ten classes, with four clips per recording and no group labels."""
    recipe, rng = Recipe("resnet50", "resnet50.tv_in1k"), np.random.default_rng(0)
    directory = CacheDirectory.from_recipe(parent, f"simulated-{clip_count}x{step_count}", recipe)
    manifest_clips = [Clip(str(n), str(n), (f"c{n // 4 % 10}",)) for n in range(clip_count)]
    directory.write_contents(
        recipe, Manifest("simulated", manifest_clips), {c.path: c.path for c in manifest_clips}
    )
    class_means = 0.06 * rng.standard_normal((10, channels), "f")
    times = (np.arange(step_count) / 5).round(6)
    noise = 0.5 * rng.standard_normal((10_000, channels), "f")
    with ShardWriter(directory, "fp32") as writer:
        for index in range(clip_count):
            if index % 4 == 0:
                recording_mean = class_means[index // 4 % 10] + rng.standard_normal(channels, "f")
            features = (recording_mean + noise[rng.integers(0, len(noise), step_count)]).clip(0)
            writer.add(TrackChunk(str(index), times, times, duration=step_count / 5), features)
    return directory.path
