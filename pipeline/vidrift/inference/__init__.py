"""Inference with a trained run: predictions, timelines, live streams and ONNX export."""

from vidrift.inference.model import Model, load_model
from vidrift.inference.predictions import Prediction
from vidrift.inference.streaming import StreamPrediction
from vidrift.segmentation.timeline import Timeline

__all__ = ["Model", "Prediction", "StreamPrediction", "Timeline", "load_model"]
