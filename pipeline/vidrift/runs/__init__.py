"""A saved run, and the serializers of its files. Opening one does not import torch."""

from vidrift.runs.run import Run, open_run

__all__ = ["Run", "open_run"]
