"""Extraction throughput against a baseline loop of decord and torch, on every frame.

python -m benchmarks.extraction [VIDEO...] [--backbone resnet50] [--device auto]
"""

import argparse
import itertools
import tempfile
import time
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import timm
import torch
from torchvision.transforms import v2

import vidrift
from benchmarks.measure import DATA_DIRECTORY, measure_interleaved, print_rates
from vidrift.backbones.assets import BackboneAssets
from vidrift.cache import CacheDirectory
from vidrift.datasets import Clip, Manifest
from vidrift.demo import render_dataset
from vidrift.extraction import CachePopulator, make_recipe
from vidrift.hardware import select_device
from vidrift.video import Chunk, DecodeJob, DecodePool, TrackRequest


def iter_baseline_batches(path: Path):
    """Yield batches of 16 frames. decord is imported lazily: it can crash if loaded before CUDA."""
    try:
        import decord
    except ImportError:
        frames = (rgb for _, rgb in vidrift.read_frames(path))
        for batch in itertools.batched(frames, 16):
            yield np.stack(batch)
        return
    reader = decord.VideoReader(str(path))
    for start in range(0, len(reader), 16):
        yield reader.get_batch(range(start, min(start + 16, len(reader)))).asnumpy()


@torch.no_grad()
def measure_baseline_rate(
    model: torch.nn.Module, paths: list[Path], device: torch.device, output_directory: Path
) -> float:
    transforms = [v2.Resize(256), v2.CenterCrop(224), v2.ToDtype(torch.float32, scale=True)]
    transform = v2.Compose(
        [*transforms, v2.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)]
    )
    frame_count, start = 0, time.perf_counter()
    with h5py.File(output_directory / "baseline.h5", "w") as file:
        for index, path in enumerate(paths):
            batches = (
                torch.from_numpy(rgb).permute(0, 3, 1, 2) for rgb in iter_baseline_batches(path)
            )
            features = torch.cat([model(transform(batch).to(device)).cpu() for batch in batches])
            file[str(index)] = features.numpy()
            frame_count += len(features)
    return frame_count / (time.perf_counter() - start)


def measure_extraction_rate(
    extractor: CachePopulator, paths: list[Path], output_directory: Path
) -> float:
    """Return frames per second. Duplicate frames are skipped and not counted."""
    manifest = Manifest("clips", [Clip(str(path), str(path)) for path in paths])
    result = extractor.populate_cache(
        CacheDirectory(Path(tempfile.mkdtemp(dir=output_directory))), manifest
    ).extraction
    return result.frames / result.seconds


def measure_decoding_rate(extractor: CachePopulator, paths: list[Path]) -> float:
    with DecodePool() as pool:
        pool.probe([str(path) for path in paths])
        jobs = [DecodeJob(str(path), (TrackRequest(str(path)),)) for path in paths]
        start = time.perf_counter()
        events = pool.decode(jobs, extractor.recipe.sampling, extractor.runner.framing)
        frame_count = sum(len(event.frames) for event in events if isinstance(event, Chunk))
        return frame_count / (time.perf_counter() - start)


def measure_inference_rate(extractor: CachePopulator) -> float:
    with extractor.runner as runner:
        batch = np.random.default_rng(0).integers(
            0, 256, (runner.batch_size, *runner.input_shape), np.uint8
        )
        for batch_count in (2 * len(runner.workers), 16 * len(runner.workers)):
            start = time.perf_counter()
            for future in [runner.submit(batch) for _ in range(batch_count)]:
                future.result()
        return batch_count * len(batch) / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="*", type=Path)
    parser.add_argument("--backbone", default="resnet50")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-int8", action="store_true")
    options = parser.parse_args()
    device = select_device(options.device)
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory, stride = Path(temporary_directory), 1 if device.type == "cuda" else 4
        shared_paths = sorted(DATA_DIRECTORY.glob("surveillance/*.mp4"))[:: stride // 2 or 1]
        shared_paths += sorted(DATA_DIRECTORY.glob("workouts/*/*.avi"))[:: stride**3]
        paths = (
            options.videos
            or shared_paths
            or sorted(render_dataset(output_directory / "synthetic").glob("*/*.mp4"))
        )
        extractors = {}
        for precision in ["auto"] + ["int8"] * (device.type == "cpu" and not options.no_int8):
            recipe = make_recipe(backbone=options.backbone, every=1, int8=precision == "int8")
            extractor = CachePopulator(
                recipe, BackboneAssets(output_directory), precision, options.device
            )
            start = time.perf_counter()
            extractors[f"vidrift, {extractor.runner.precision}"] = extractor
            print(f"Start-up, {extractor.runner.precision}: {time.perf_counter() - start:.1f} s")
        size = {"img_size": 224} if "vit" in recipe.weights else {}
        model = timm.create_model(recipe.weights, pretrained=True, num_classes=0, **size)
        measure_baseline = partial(
            measure_baseline_rate,
            model.eval().to(device),
            device=device,
            output_directory=output_directory,
        )
        measure_baseline(paths=paths[:1])
        variants = {"baseline loop": partial(measure_baseline, paths=paths)}
        for name, extractor in extractors.items():
            measure_inference_rate(extractor)
            variants[name] = partial(measure_extraction_rate, extractor, paths, output_directory)
            variants[f"{name}, inference only"] = partial(measure_inference_rate, extractor)
        variants["decoding only"] = partial(measure_decoding_rate, extractor, paths)
        title = f"{options.backbone} on {device}, {len(paths)} clips"
        rates = measure_interleaved(variants, options.rounds)
        print_rates(title, rates, "frames/s")
        for name in extractors:
            limit = min(rates[f"{name}, inference only"], rates["decoding only"])
            print(f"  {name}: {rates[name] / limit:.0%} of the slower of inference and decoding")


if __name__ == "__main__":
    main()
