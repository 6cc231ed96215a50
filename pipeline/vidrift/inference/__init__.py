"""Inference with a run or a model file: predictions, timelines, live streams and ONNX export."""

from typing import TYPE_CHECKING, Any

from vidrift.inference.loading import load_model
from vidrift.lazy_exports import import_export

if TYPE_CHECKING:
    from vidrift.inference.model import Model
    from vidrift.inference.predictions import Prediction
    from vidrift.inference.streaming import StreamPrediction
    from vidrift.segmentation.timeline import Timeline

__all__ = ["Model", "Prediction", "StreamPrediction", "Timeline", "load_model"]

# Imported lazily, so that `load_model` can start to load a model file's backbone first.
_LAZY_MODULES = {
    "Model": "inference.model",
    "Prediction": "inference.predictions",
    "StreamPrediction": "inference.streaming",
    "Timeline": "segmentation.timeline",
}


def __getattr__(name: str) -> Any:
    return import_export(__name__, _LAZY_MODULES, name)
