"""Creates ONNX Runtime sessions, without importing torch."""

import os
from typing import Any

import numpy as np


def import_runtime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # the official builds send usage data by default
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # in case that the program had already loaded it
    return onnxruntime


def create_session(
    graph: bytes, thread_count: int = 1, external_data: dict[str, np.ndarray] | None = None
) -> Any:
    """Return a CPU session for a serialized `graph`, which uses `thread_count` cores per call.

    `external_data` has the bytes of each location that the graph names. The session copies them.
    """
    onnxruntime = import_runtime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if external_data:
        buffers = list(external_data.values())
        options.add_external_initializers_from_files_in_memory(
            list(external_data), buffers, list(map(len, buffers))
        )
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
