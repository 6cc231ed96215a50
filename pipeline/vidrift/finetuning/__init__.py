"""Trains a backbone on video, and records which recordings it was trained on."""

from vidrift.finetuning.api import FineTuneResult, finetune

__all__ = ["FineTuneResult", "finetune"]
