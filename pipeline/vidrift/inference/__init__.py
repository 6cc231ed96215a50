"""Inference with a run or a model file: predictions, timelines, live streams and ONNX export."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from vidrift.inference.model import Model, load_model
from vidrift.inference.predictions import Prediction

if TYPE_CHECKING:
    from vidrift.inference.streaming import StreamPrediction
    from vidrift.segmentation.timeline import Timeline

__all__ = ["Model", "Prediction", "StreamPrediction", "Timeline", "load_model"]

# Imported lazily: classifying with a model file needs neither their torch nor their SciPy.
_LAZY_MODULES = {"StreamPrediction": "inference.streaming", "Timeline": "segmentation.timeline"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"vidrift.{_LAZY_MODULES[name]}"), name)
