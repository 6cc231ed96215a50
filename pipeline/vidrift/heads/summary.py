"""Heads that consist of a fixed summary of each clip and a linear readout."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted

from vidrift.cache import Sequences
from vidrift.heads.base import Head
from vidrift.heads.constraints import CLASS_WEIGHTS, Constraints
from vidrift.heads.storage import State, select_tensors, serialize_module
from vidrift.model_selection.targets import Targets
from vidrift.nn.batching import summarize
from vidrift.nn.summaries import Summary, SummaryClassifier

CHUNK_CLIPS = 4096  # whose summaries are copied at a time


def split_into_chunks(rows: np.ndarray) -> list[np.ndarray]:
    """Return consecutive parts of at most CHUNK_CLIPS indices, or one empty part for none."""
    return np.split(rows, range(CHUNK_CLIPS, len(rows), CHUNK_CLIPS))


class Readout(NamedTuple):
    """logits = summaries @ weight.T + bias"""

    weight: np.ndarray
    bias: np.ndarray

    def __call__(self, summaries: np.ndarray) -> np.ndarray:
        return summaries @ self.weight.T + self.bias


@dataclass(eq=False, repr=False, kw_only=True)
class SummaryHead(Head):
    """A summary depends only on its clip, so all splits reuse one pass without leakage."""

    class_weight: str | None = "balanced"

    constraints: ClassVar[Constraints] = {"class_weight": CLASS_WEIGHTS}
    required_methods: ClassVar[tuple[str, ...]] = ("make_summary",)

    def make_summary(self, step_shape: tuple[int, ...]) -> Summary:
        """Return the module that summarizes clips whose steps have this shape."""
        raise NotImplementedError

    def compute_summaries(self, X: object) -> np.ndarray:
        """Return the (clips, features) inputs of the readout."""
        return summarize(self.summary_, self._validate_clips(X), self.device)

    def module(self) -> torch.nn.Module:
        check_is_fitted(self)
        return SummaryClassifier(self.summary_, *map(torch.tensor, self.readout_)).eval()

    def _fit(self, clips: Sequences, targets: Targets) -> None:
        self.summary_ = self.make_summary(clips.step_shape)
        self._fit_summaries(summarize(self.summary_, clips, self.device), targets)

    def _fit_summaries(self, summaries: np.ndarray, targets: Targets) -> None:
        self.readout_ = self._fit_readout(summaries, self.summary_.blocks, targets)

    def _fit_readout(self, summaries: np.ndarray, blocks: list[int], targets: Targets) -> Readout:
        raise NotImplementedError

    def _logits(self, clips: Sequences) -> np.ndarray:
        chunks = split_into_chunks(np.arange(len(clips)))
        return np.vstack([self.readout_(self.compute_summaries(clips[rows])) for rows in chunks])

    def _state(self) -> State:
        # Random weights are stored too: another torch version may draw others from the same seed.
        state = serialize_module(self.summary_, "summary.")
        return state | {"weight": self.readout_.weight, "bias": self.readout_.bias}

    def _restore(self, state: State) -> None:
        self.summary_ = self.make_summary(self.step_shape_)
        self.summary_.load_state_dict(select_tensors(state, "summary."))
        self.readout_ = Readout(state["weight"], state["bias"])
