"""Creates ONNX Runtime sessions, without importing torch."""

import os
from typing import Any


def import_runtime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # the official builds send usage data by default
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # in case that the program had already loaded it
    return onnxruntime


def create_session(graph: bytes, thread_count: int = 1) -> Any:
    """Return a CPU session for a serialized `graph`, which uses `thread_count` cores per call."""
    onnxruntime = import_runtime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
