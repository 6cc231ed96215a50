"""Runs batches of uint8 pixels through an optimized backbone, in worker threads.

On the CPU, single-core workers never wait for each other, so a decoder that briefly occupies a core
stalls only one of them. On CUDA, one worker copies its batch while another computes.
"""

import logging
import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property, partial
from queue import SimpleQueue
from typing import Any, Self

import joblib
import numpy as np
import torch

from vidrift.backbones.assets import ActivationRanges, BackboneAssets
from vidrift.backbones.backbone import Backbone
from vidrift.backbones.optimization.onnx_runtime import OnnxBackbone, read_graph
from vidrift.backbones.optimization.optimizer import PRECISION_NAMES, BackboneOptimizer, allows_onnx
from vidrift.backbones.registry import BUILTIN_SPECS, load_backbone
from vidrift.errors import VidriftError
from vidrift.hardware import MAX_CPU_WORKERS, create_thread_pool, select_device
from vidrift.recipe import Recipe

logger = logging.getLogger(__name__)

WORKERS_PER_GPU = 3
# Batch sizes, in frames of 224x224.
CPU_BATCH_SIZES = {"fp32": 4, "bf16": 8, "fp16": 8, "int8": 8}
CUDA_BATCH_SIZE = 128

InputBatch = Sequence[np.ndarray] | np.ndarray  # of frames or segments
InferenceWorker = Callable[[InputBatch], np.ndarray]


def _run_on_cpu(model: Backbone, batch_size: int, inputs: InputBatch) -> np.ndarray:
    # Padded to the batch size: kernels differ by shape, and features must be reproducible.
    pixels = np.stack([*inputs, *[inputs[0]] * (batch_size - len(inputs))])
    return model(torch.from_numpy(pixels))[: len(inputs)].numpy()


class CudaModel:
    """The model on one GPU, which is shared by that GPU's workers."""

    def __init__(
        self, optimizer: BackboneOptimizer, device: torch.device, precision: str, batch_size: int
    ) -> None:
        self.optimizer, self.device, self.batch_size = optimizer, device, batch_size
        self.model = optimizer.build_float_model(device, precision)
        self.launch_lock = threading.Lock()

    @cached_property
    def fp32_model(self) -> Backbone:
        return self.optimizer.build_float_model(self.device, "fp32")

    def compute_finite_features(self, pixels: torch.Tensor, count: int) -> np.ndarray:
        """Return the first `count` features, in fp32 again if half precision overflows."""
        features = self._compute_on_host(pixels, fp32=False)[:count]
        if not np.isfinite(features).all() and self.model.trunk_dtype != torch.float32:
            features = self._compute_on_host(pixels, fp32=True)[:count]
        return features

    def _compute_on_host(self, pixels: torch.Tensor, fp32: bool) -> np.ndarray:
        """Wait for the result outside the lock, so that another worker can launch meanwhile."""
        backend = torch.get_device_module(self.device)
        with self.launch_lock, torch.cuda.device_of(pixels):
            features = self.compute_features(pixels, fp32).to("cpu", non_blocking=True)
            copied = backend.Event()
            copied.record()
        copied.synchronize()
        return features.numpy().copy()

    def compute_features(self, pixels: torch.Tensor, fp32: bool = False) -> torch.Tensor:
        """Halve the batch size permanently whenever the GPU runs out of memory."""
        model = self.fp32_model if fp32 else self.model
        while self.batch_size:
            with suppress(torch.OutOfMemoryError):
                return torch.cat([model(batch) for batch in pixels.split(self.batch_size)])
            self.batch_size //= 2
            logger.warning(f"{self.device} ran out of memory; trying batches of {self.batch_size}.")
            torch.cuda.empty_cache()
        raise VidriftError(
            f"{self.device} has too little free memory for one step. Use a smaller `size` or "
            "`segment_length`, or `device='cpu'`."
        )


class CudaWorker:
    def __init__(self, gpu: CudaModel) -> None:
        self.gpu, shape = gpu, (gpu.batch_size, *gpu.model.input_shape)
        self.host_buffer = torch.empty(shape, dtype=torch.uint8, pin_memory=True)
        self.device_buffer = torch.zeros(shape, dtype=torch.uint8, device=gpu.device)
        self.copy_stream = torch.cuda.Stream(gpu.device)
        torch.cuda.synchronize(gpu.device)

    def __call__(self, inputs: InputBatch) -> np.ndarray:
        count = len(inputs)
        np.stack(list(inputs), out=self.host_buffer.numpy()[:count])
        with torch.cuda.stream(self.copy_stream):
            self.device_buffer[:count].copy_(self.host_buffer[:count], non_blocking=True)
        self.copy_stream.synchronize()
        return self.gpu.compute_finite_features(self.device_buffer, count)


def select_devices(names: str, int8: bool) -> list[torch.device]:
    """Return the devices for one name, "all", or a list such as "cuda:0,cuda:1"."""
    if int8 and names not in ("auto", "cpu"):
        raise VidriftError(f"`precision='int8'` runs on the CPU, not on `device={names!r}`.")
    if names == "all":
        names = ",".join(f"cuda:{index}" for index in range(torch.cuda.device_count())) or "cpu"
    devices = [select_device("cpu" if int8 else name.strip()) for name in names.split(",")]
    if len(set(devices)) > 1 and any(device.type != "cuda" for device in devices):
        raise VidriftError(f"`device={names!r}`: a list may contain only CUDA devices.")
    return list(dict.fromkeys(devices))


class BackboneRunner:
    """Optimizes `backbone` for `devices`. Its workers run inside a `with` block."""

    def __init__(
        self,
        backbone: Backbone,
        devices: list[torch.device],
        precision: str = "auto",
        int8_ranges: ActivationRanges | None = None,
        batch_size: int | None = None,
        graph: bytes | None = None,
    ) -> None:
        """With a stored ONNX `graph`, only the recipe of `backbone` is used."""
        self.framing, self.input_shape = backbone.framing, backbone.input_shape
        self.takes_segments = backbone.takes_segments
        if graph is None:
            optimizer = BackboneOptimizer(backbone)
            self.step_shape = tuple(optimizer.expected.shape[1:])
        self.int8_ranges, self._cores_per_worker = int8_ranges, 1
        self.workers: list[InferenceWorker]
        frames_per_input = math.prod(backbone.input_shape) / (224 * 224 * 3)
        if devices[0].type == "cuda":
            self.batch_size = batch_size or max(int(CUDA_BATCH_SIZE / frames_per_input), 1)
            gpus = [CudaModel(optimizer, device, precision, self.batch_size) for device in devices]
            self.workers = [CudaWorker(gpu) for gpu in gpus for _ in range(WORKERS_PER_GPU)]
            self.precision = PRECISION_NAMES[gpus[-1].model.trunk_dtype]
            return
        core_count = min(joblib.cpu_count(), torch.get_num_threads())
        self._cores_per_worker = math.ceil(core_count / MAX_CPU_WORKERS)
        model: Any = (
            OnnxBackbone(graph, self._cores_per_worker)
            if graph
            else optimizer.build_onnx_model(precision, self._cores_per_worker)
        )
        if model is not None:
            self.precision, self.step_shape = (
                "int8" if backbone.recipe.int8 else "fp32",
                model.step_shape,
            )
            batch_size = batch_size if model.takes_batches else 1
        elif backbone.recipe.int8:
            self.int8_ranges = optimizer.calibrate_int8() if int8_ranges is None else int8_ranges
            model, self.precision = optimizer.build_int8_model(self.int8_ranges), "int8"
        else:
            model = optimizer.build_float_model(devices[0], precision)
            self.precision = PRECISION_NAMES[model.trunk_dtype]
        frame_count = CPU_BATCH_SIZES[self.precision]
        self.batch_size = batch_size or max(int(frame_count / frames_per_input), 1)
        worker = partial(_run_on_cpu, model, self.batch_size)
        self.workers = [worker] * (core_count // self._cores_per_worker)

    def __enter__(self) -> Self:
        self._idle_workers: SimpleQueue[InferenceWorker] = SimpleQueue()
        for worker in self.workers:
            self._idle_workers.put(worker)
        self._pool_context = create_thread_pool(len(self.workers), self._cores_per_worker)
        self._pool = self._pool_context.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._pool_context.__exit__(None, None, None)

    def submit(self, inputs: InputBatch) -> Future[np.ndarray]:
        """Up to `batch_size` inputs -> float32 (inputs, *step_shape)."""
        return self._pool.submit(self._run_batch, inputs)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Any number of inputs -> float32 (inputs, *step_shape)."""
        batches = np.split(inputs, range(self.batch_size, len(inputs), self.batch_size))
        return np.concatenate(list(self._pool.map(self._run_batch, batches)))

    @torch.no_grad()
    def _run_batch(self, inputs: InputBatch) -> np.ndarray:
        worker = self._idle_workers.get()
        try:
            return worker(inputs)
        finally:
            self._idle_workers.put(worker)


def create_runner(
    recipe: Recipe, assets: BackboneAssets, device: str, precision: str, batch_size: int | None
) -> BackboneRunner:
    """Return a runner. With a built-in backbone's stored graph, its library is never imported."""
    devices, spec = select_devices(device, recipe.int8), BUILTIN_SPECS.get(recipe.backbone)
    is_cpu = devices[0].type == "cpu" and (recipe.int8 or allows_onnx(precision))
    if spec and is_cpu and not assets.weights_file:
        resolved = spec.resolve_transform(recipe)
        if graph := read_graph(resolved):
            backbone = Backbone(torch.nn.Identity(), resolved, spec.takes_segments)
            return BackboneRunner(backbone, devices, precision, None, batch_size, graph)
    backbone = load_backbone(recipe, assets.weights_file)
    return BackboneRunner(backbone, devices, precision, assets.read_int8_ranges(), batch_size)
