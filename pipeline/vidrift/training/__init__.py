"""Stage two: cross-validates heads on a cache, fits the best one and saves a run."""

from vidrift.training.api import replay_run, train
from vidrift.training.fitting import FitResult, fit
from vidrift.training.saving import save_run
from vidrift.training.validation import CrossValidationResult, cross_validate

__all__ = [
    "CrossValidationResult",
    "FitResult",
    "cross_validate",
    "fit",
    "replay_run",
    "save_run",
    "train",
]
