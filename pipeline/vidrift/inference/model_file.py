"""The self-contained model file: an ONNX graph whose metadata has all else that prediction needs.

The graph's first nodes compute features from frames, and the others are the head. Prediction runs
the two separately, because windows, novelty and caches need the features. Both are sliced from
the graph, so the file stores each weight once.
"""

import base64
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import xxhash

from vidrift.errors import VidriftError
from vidrift.inference.protobuf import encode_field, get_payloads, iter_fields
from vidrift.schema import get_field

MODEL_FORMAT = 1
DESCRIPTION_KEY, ARRAYS_KEY, CHECKSUM_KEY = "vidrift", "vidrift_arrays", "vidrift_checksum"
# Field numbers of onnx.proto.
MODEL_GRAPH, MODEL_METADATA = 7, 14
GRAPH_NODE, GRAPH_NAME, GRAPH_INITIALIZER = 1, 2, 5
NODE_ATTRIBUTE, ATTRIBUTE_GRAPH = 5, 6
ENTRY_KEY, ENTRY_VALUE = 1, 2
TENSOR_RAW_DATA, TENSOR_EXTERNAL_DATA = 9, 13
EXTERNAL_LOCATION_FIELD = bytes([8 * 14, 1])  # data_location = EXTERNAL
MIN_EXTERNAL_BYTES = 4096  # shape inference reads small tensors, which must be in the graph


@dataclass(frozen=True)
class HeadInterface:
    """Locates the head in the graph."""

    first_node: int
    signature: bytes  # a serialized graph that has only the head's inputs and its `logits` output


@dataclass(frozen=True)
class ModelFile:
    description: dict[str, Any]
    arrays: dict[str, np.ndarray]
    head_graph: bytes  # `features`, `valid_length` -> `logits`
    backbone_graph: bytes | None  # one step's or segment's pixels -> features; None for pose tracks
    backbone_weights: dict[str, np.ndarray]  # that graph's external data: views of the file


def encode_model_file(
    model: bytes, head: HeadInterface, description: dict[str, Any], arrays: dict[str, np.ndarray]
) -> bytes:
    """Return the serialized ONNX `model` with more metadata. Every value is JSON."""
    description = {"format": MODEL_FORMAT, "first_head_node": head.first_node, **description}
    arrays = {"head_signature": np.frombuffer(head.signature, np.uint8), **arrays}
    stored = safetensors.numpy.save({key: np.array(a, order="C") for key, a in arrays.items()})
    metadata = {
        DESCRIPTION_KEY: json.dumps(description).encode(),
        ARRAYS_KEY: json.dumps(base64.b64encode(stored).decode()).encode(),
    }
    (graph,) = get_payloads(memoryview(model), MODEL_GRAPH)
    metadata[CHECKSUM_KEY] = _compute_checksum(graph, metadata)
    parts: list[bytes | memoryview] = [model]
    for key, value in metadata.items():
        parts += _encode_entry(MODEL_METADATA, key, value)
    return b"".join(parts)


def read_model_file(path: Path) -> ModelFile:
    """Read and verify a model file. It contains only graphs, JSON and numeric arrays."""
    if not path.is_file():
        raise VidriftError(f"{path} does not exist. Pass a run, or an exported model.")
    try:
        model = np.memmap(path, np.uint8, "r").data
        (graph,) = get_payloads(model, MODEL_GRAPH)
        metadata = _read_metadata(model)
        description = json.loads(metadata.get(DESCRIPTION_KEY, "null"))
    except ValueError as error:
        raise VidriftError(
            f"{path} is not an ONNX file, or is truncated. Copy or export it again."
        ) from error
    if description is None:
        raise VidriftError(
            f"{path} is not self-contained. Export its run again, with `with_backbone=True`."
        )
    if (version := get_field(description, "format", int)) > MODEL_FORMAT:
        raise VidriftError(
            f"{path} has model format {version}; this vidrift reads up to {MODEL_FORMAT}. "
            "Upgrade vidrift."
        )
    if metadata.get(CHECKSUM_KEY) != _compute_checksum(graph, metadata):
        raise VidriftError(f"{path} is corrupt or was modified. Copy or export it again.")
    arrays = safetensors.numpy.load(base64.b64decode(json.loads(metadata[ARRAYS_KEY])))
    head = HeadInterface(description["first_head_node"], arrays.pop("head_signature").tobytes())
    head_graph = _replace_graph(model, *_slice_head(graph, head))
    if (backbone := _find_backbone(graph)) is None:
        return ModelFile(description, arrays, head_graph, None, {})
    backbone_parts, weights = _separate_weights(backbone)
    backbone_graph = _replace_graph(model, *backbone_parts)
    return ModelFile(description, arrays, head_graph, backbone_graph, weights)


def _encode_entry(field_number: int, key: str, value: bytes) -> list[bytes | memoryview]:
    entry = [*encode_field(ENTRY_KEY, key.encode()), *encode_field(ENTRY_VALUE, value)]
    return encode_field(field_number, *entry)


def _read_metadata(model: memoryview) -> dict[str, bytes]:
    metadata = {}
    for entry in get_payloads(model, MODEL_METADATA):
        key = b"".join(get_payloads(entry, ENTRY_KEY)).decode()
        metadata[key] = b"".join(get_payloads(entry, ENTRY_VALUE))
    return metadata


def _compute_checksum(graph: memoryview, metadata: dict[str, bytes]) -> bytes:
    hasher = xxhash.xxh3_128(graph)
    for key in (DESCRIPTION_KEY, ARRAYS_KEY):
        hasher.update(metadata.get(key, b""))
    return json.dumps(hasher.hexdigest()).encode()


def _find_backbone(graph: memoryview) -> memoryview | None:
    """Return the innermost of the two Scan bodies, over clips and over steps, in the first node."""
    for _ in range(2):
        attributes = get_payloads(get_payloads(graph, GRAPH_NODE)[0], NODE_ATTRIBUTE)
        bodies = [body for item in attributes for body in get_payloads(item, ATTRIBUTE_GRAPH)]
        if not bodies:
            return None
        graph = bodies[0]
    return graph


def _separate_weights(graph: memoryview) -> tuple[list[bytes | memoryview], dict[str, np.ndarray]]:
    """Return the graph's fields and external data. Inline weights would be copied repeatedly."""
    parts: list[bytes | memoryview] = []
    weights: dict[str, np.ndarray] = {}
    for number, tensor, field in iter_fields(graph):
        data = get_payloads(tensor, TENSOR_RAW_DATA) if number == GRAPH_INITIALIZER else []
        if not data or len(data[0]) < MIN_EXTERNAL_BYTES:
            parts.append(field)
            continue
        location = str(len(weights))
        weights[location] = np.frombuffer(data[0], np.uint8)
        header = [item for key, _, item in iter_fields(tensor) if key != TENSOR_RAW_DATA]
        entry = _encode_entry(TENSOR_EXTERNAL_DATA, "location", location.encode())
        parts += encode_field(GRAPH_INITIALIZER, *header, *entry, EXTERNAL_LOCATION_FIELD)
    return parts, weights


def _slice_head(graph: memoryview, head: HeadInterface) -> list[bytes | memoryview]:
    """Return the head's fields. Concatenation merges protobuf messages."""
    fields = list(iter_fields(graph))
    nodes = [field for number, _, field in fields if number == GRAPH_NODE]
    others = [field for number, _, field in fields if number in (GRAPH_NAME, GRAPH_INITIALIZER)]
    return [*nodes[head.first_node :], *others, head.signature]


def _replace_graph(model: memoryview, *graph_parts: bytes | memoryview) -> bytes:
    """Return a serialized model with the versions of `model`, and another graph."""
    omitted = (MODEL_GRAPH, MODEL_METADATA)
    header = [field for number, _, field in iter_fields(model) if number not in omitted]
    return b"".join([*header, *encode_field(MODEL_GRAPH, *graph_parts)])
