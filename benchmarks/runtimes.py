"""Each preset's extraction, decoding included, against the network alone in other runtimes.

python -m benchmarks.runtimes [--preset NAME]... [--compile] [--clips N]

OpenVINO is included if it is installed. --compile adds torch.compile, which needs a C++ compiler.
"""

import argparse
import math
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import joblib
import numpy as np
import torch

import vidrift
from benchmarks.measure import DATA_DIRECTORY
from vidrift.backbones import load_backbone
from vidrift.backbones.optimization.onnx_runtime import (
    OnnxBackbone,
    export_backbone,
)
from vidrift.datasets import Clip, Manifest
from vidrift.extraction import PRESETS, make_recipe

CORE_COUNT = joblib.cpu_count()
MEASURE_SECONDS = 3


def build_openvino(backbone):
    sys.modules["openvino_telemetry"] = None  # makes its import fail, so that nothing is sent
    import openvino

    core = openvino.Core()
    model = core.read_model(export_backbone(backbone), b"")
    options = {"PERFORMANCE_HINT": "THROUGHPUT", "INFERENCE_PRECISION_HINT": "f32"}
    compiled = core.compile_model(model, "CPU", options)
    return lambda pixels: [compiled.create_infer_request().infer(p[None]) for p in pixels.numpy()]


def measure_network(build_model, backbone):
    """Return the start-up seconds and the frames per second, with one thread on each core."""
    shape, start = backbone.input_shape, time.perf_counter()
    pixels = torch.from_numpy(np.random.default_rng(0).integers(0, 256, (2, *shape), np.uint8))
    model = torch.no_grad()(build_model(backbone))
    model(pixels)
    startup_seconds, start = time.perf_counter() - start, time.perf_counter()

    def measure_rate(_):
        torch.set_num_threads(1)
        count = 0
        while time.perf_counter() < start + MEASURE_SECONDS:
            model(pixels)
            count += len(pixels) * math.prod(shape[:-3])
        return count / (time.perf_counter() - start)

    with ThreadPoolExecutor(CORE_COUNT) as pool:
        rate = sum(pool.map(measure_rate, range(CORE_COUNT)))
    torch.set_num_threads(CORE_COUNT)
    return startup_seconds, rate


def measure_extraction(manifest, preset, precision):
    with tempfile.TemporaryDirectory() as directory:
        start = time.perf_counter()
        options = {"preset": preset, "precision": precision, "device": "cpu"}
        result = vidrift.extract(manifest, directory, **options).extraction
        return time.perf_counter() - start - result.seconds, result.frames / result.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", action="append", choices=list(PRESETS))
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--clips", type=int, default=12)
    options = parser.parse_args()
    paths = sorted(Path(DATA_DIRECTORY).glob("workouts/*/*.avi"))
    manifest = Manifest(
        "clips", [Clip(str(p), str(p)) for p in paths[:: len(paths) // options.clips]]
    )
    runtimes = {
        "torch": lambda backbone: backbone,
        "ONNX Runtime": lambda backbone: OnnxBackbone(export_backbone(backbone)),
    }
    runtimes |= {"OpenVINO": build_openvino} if find_spec("openvino") else {}
    runtimes |= {"torch.compile": torch.compile} if options.compile else {}
    for preset in options.preset or PRESETS:
        backbone = load_backbone(make_recipe(preset=preset)).requires_grad_(False)
        rows = {
            f"{name}, network only": measure_network(build, backbone)
            for name, build in runtimes.items()
        }
        fastest = max(rate for _, rate in rows.values())
        rows |= {
            f"vidrift extract, {p}": measure_extraction(manifest, preset, p)
            for p in ("fp32", "int8")
        }
        print(f"{preset}: start-up, rate, and ratio to the fastest fp32 network")
        for name, (seconds, rate) in rows.items():
            print(
                f"  {name:<30}{seconds:6.1f} s{rate:8.1f} frames/s{rate / fastest:6.2f}x",
                flush=True,
            )


if __name__ == "__main__":
    main()
