"""Heads that label every step of a recording."""

from vidrift.segmentation.heads.base import StepHead, StepPrediction
from vidrift.segmentation.heads.registry import load_step_head, make_step_head
from vidrift.segmentation.heads.reservoir import ReservoirStepHead
from vidrift.segmentation.heads.training_set import RecordingView

__all__ = [
    "RecordingView",
    "ReservoirStepHead",
    "StepHead",
    "StepPrediction",
    "load_step_head",
    "make_step_head",
]
