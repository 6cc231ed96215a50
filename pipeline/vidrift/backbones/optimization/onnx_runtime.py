"""Runs a backbone in ONNX Runtime, in fp32 or int8. Exported graphs are kept between runs."""

import io
import json
import logging
import os
import tempfile
import warnings
from contextlib import redirect_stderr, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash
from torch import Tensor

from vidrift import __version__
from vidrift.backbones.backbone import Backbone
from vidrift.backbones.optimization.onnx_session import create_session
from vidrift.errors import VidriftError
from vidrift.files import delete_oldest_files, write_atomically
from vidrift.recipe import ReadOptions, Recipe

logger = logging.getLogger(__name__)

MAX_DIRECTORY_BYTES = 2**32


class OnnxBackbone:
    """Maps pixels to features with a serialized `graph`, on `thread_count` cores per call."""

    def __init__(self, graph: bytes, thread_count: int = 1) -> None:
        self.session = create_session(graph, thread_count)
        self.takes_batches = self.session.get_inputs()[0].shape[0] != 1
        self.step_shape = tuple(map(int, self.session.get_outputs()[0].shape[1:]))

    def __call__(self, pixels: Tensor) -> Tensor:
        batches = [pixels] if self.takes_batches else pixels.split(1)
        outputs = [self.session.run(None, {"pixels": batch.numpy()})[0] for batch in batches]
        return torch.from_numpy(np.concatenate(outputs))


def export_backbone(backbone: Backbone) -> bytes:
    """Return `backbone` as a serialized graph, quantized if its recipe is int8.

    An int8 graph takes one input at a time, so that no scale depends on the rest of a batch. So
    does that of a segment backbone, whose single input fills the cores' caches.
    """
    is_single = backbone.recipe.int8 or backbone.takes_segments
    pixels = torch.zeros(1 if is_single else 2, *backbone.input_shape, dtype=torch.uint8)
    shapes = None if is_single else ({0: torch.export.Dim.DYNAMIC},)
    torch_logger = logging.getLogger("torch.onnx")
    previous_level = torch_logger.level
    torch_logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            program: Any = torch.onnx.export(
                backbone, (pixels,), input_names=["pixels"], dynamic_shapes=shapes, verbose=False
            )
    finally:
        torch_logger.setLevel(previous_level)
    graph = program.model_proto
    return _quantize_graph(graph) if backbone.recipe.int8 else graph.SerializeToString()


def read_graph(recipe: Recipe, weights_digest: str = "*") -> bytes | None:
    """Return an intact stored graph of `recipe`, by default whatever its weights' digest."""
    for path in _get_directory().glob(f"{_hash_recipe(recipe)}-{weights_digest}-*.onnx"):
        with suppress(OSError):
            if path.stem.endswith(xxhash.xxh3_128_hexdigest(graph := path.read_bytes())):
                os.utime(path)
                return graph
    return None


def store_graph(graph: bytes, recipe: Recipe, weights_digest: str) -> None:
    name = f"{_hash_recipe(recipe)}-{weights_digest}-{xxhash.xxh3_128_hexdigest(graph)}.onnx"
    try:
        write_atomically(_get_directory() / name, graph)
        delete_oldest_files(_get_directory().glob("*.onnx"), MAX_DIRECTORY_BYTES)
    except (VidriftError, OSError) as error:
        logger.warning(f"{recipe.backbone} will be optimized again by the next command. {error}")


def hash_weights(backbone: Backbone) -> str:
    hasher = xxhash.xxh3_64()
    for tensor in backbone.state_dict().values():
        hasher.update(tensor.flatten().view(torch.uint8).numpy().data)
    return hasher.hexdigest()


def _hash_recipe(recipe: Recipe) -> str:
    """The sampling rate, the focus and the read options do not change the graph."""
    sampling = replace(recipe.sampling, mode="fps", amount=1)
    identity = [
        __version__,
        torch.__version__,
        replace(recipe, sampling=sampling, reading=ReadOptions(), focus="none").to_json(),
    ]
    return xxhash.xxh3_64_hexdigest(json.dumps(identity).encode())


def _get_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "vidrift").expanduser()


def _quantize_graph(graph: Any) -> bytes:
    """Quantize the matrix products with constant weights. Activations are scaled at run time."""
    from onnxruntime.quantization import QuantType, quantize_dynamic

    del graph.graph.value_info[:]  # the exporter's shapes conflict with the quantizer's
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)  # the quantizer logs advice through the root logger
    try:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "int8.onnx")
            # 7-bit weights keep the sums from saturating on processors without VNNI.
            quantize_dynamic(
                graph,
                path,
                op_types_to_quantize=["MatMul"],
                per_channel=True,
                reduce_range=True,
                weight_type=QuantType.QInt8,
            )
            return path.read_bytes()
    finally:
        logging.disable(previous_level)
