"""The backbone of a model file, in ONNX Runtime."""

import math
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

import joblib
import numpy as np

from vidrift.backbones.optimization.onnx_session import create_session, import_runtime
from vidrift.inference.model_file import ModelFile
from vidrift.recipe import Framing

MAX_THREADS = 8  # each holds its activations; beyond this, a thread gets several cores


class OnnxRunner:
    """The part of `BackboneRunner` that extraction uses, for a graph that takes one input."""

    batch_size = 1
    precision = "fp32"
    int8_ranges = None

    def __init__(self, graph: bytes, weights: dict[str, np.ndarray], framing: Framing) -> None:
        core_count = joblib.cpu_count()
        cores_per_thread = math.ceil(core_count / MAX_THREADS)
        self.framing = framing
        self.workers = range(core_count // cores_per_thread)
        import_runtime()  # here, so that the loader does not import concurrently with the caller
        # ONNX Runtime releases the GIL while it loads a graph, so the caller continues meanwhile.
        loader = ThreadPoolExecutor(1)
        self._session = loader.submit(create_session, graph, cores_per_thread, weights)
        loader.shutdown(wait=False)

    def wait_until_loaded(self) -> None:
        """Afterwards, `weights` are no longer read."""
        self._session.result()

    @property
    def takes_segments(self) -> bool:
        return len(self._session.result().get_inputs()[0].shape) == 4

    @property
    def step_shape(self) -> tuple[int, ...]:
        return tuple(self._session.result().get_outputs()[0].shape)

    def __enter__(self) -> Self:
        self._pool = ThreadPoolExecutor(len(self.workers))
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def submit(self, inputs: Sequence[np.ndarray]) -> Future[np.ndarray]:
        return self._pool.submit(self._run_batch, inputs)

    def _run_batch(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        session = self._session.result()
        name = session.get_inputs()[0].name
        return np.stack([session.run(None, {name: item})[0] for item in inputs])


def create_file_runner(file: ModelFile) -> OnnxRunner | None:
    """Return None for a model of pose tracks, which has no backbone."""
    if file.backbone_graph is None:
        return None
    framing = Framing(**file.description["framing"])
    return OnnxRunner(file.backbone_graph, file.backbone_weights, framing)
