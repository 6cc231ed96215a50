"""Heads that label every step of a recording."""

from vidrift.segmentation.heads.base import StepHead, StepPrediction
from vidrift.segmentation.heads.reservoir import ReservoirStepHead
from vidrift.segmentation.sections import RecordingView

__all__ = ["RecordingView", "ReservoirStepHead", "StepHead", "StepPrediction"]
