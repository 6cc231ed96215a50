"""The `zero-shot` head, which compares clips with the text embeddings of the class names."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vidrift.cache import Sequences
from vidrift.errors import VidriftError
from vidrift.heads.base import Head
from vidrift.heads.storage import State
from vidrift.model_selection.target_types import CLASSES, LABEL_SETS
from vidrift.model_selection.targets import Targets
from vidrift.nn.batching import summarize
from vidrift.nn.summaries import Summary, SummaryClassifier, mean_over_cells

LOGIT_SCALE = 100.0  # CLIP's


class MeanEmbedding(Summary):
    """The unit vector of the sum of the steps' unit embeddings, which are their last channels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.blocks = [width]

    def forward(self, steps: Tensor, lengths: Tensor) -> Tensor:
        embeddings = mean_over_cells(steps.float())[..., -self.blocks[0] :]
        return F.normalize(F.normalize(embeddings, dim=2).sum(1))  # the padding is zero


@dataclass(eq=False, repr=False, kw_only=True)
class ZeroShotHead(Head):
    """Fits nothing. `train` and `load_model` supply the classes' embeddings."""

    embeddings: np.ndarray | None = field(default=None, init=False)  # (classes, width)

    target_types = (CLASSES, LABEL_SETS)

    def clone_with_embeddings(self, embeddings: np.ndarray | None) -> Self:
        head = super().__sklearn_clone__()
        head.embeddings = embeddings
        return head

    def __sklearn_clone__(self) -> Self:
        return self.clone_with_embeddings(self.embeddings)

    def module(self) -> nn.Module:
        weight = LOGIT_SCALE * torch.tensor(self.weight_)
        summary = MeanEmbedding(weight.shape[1])
        return SummaryClassifier(summary, weight, torch.zeros(len(weight))).eval()

    def _fit(self, clips: Sequences, targets: Targets) -> None:
        if self.embeddings is None:
            raise VidriftError(
                "The zero-shot head needs the embeddings of the class names. Use it through "
                "`vidrift.train`, or load the run zero-shot:NAME,NAME."
            )
        self.weight_ = self.embeddings

    def _logits(self, clips: Sequences) -> np.ndarray:
        summaries = summarize(MeanEmbedding(self.weight_.shape[1]), clips, self.device)
        return LOGIT_SCALE * summaries @ self.weight_.T

    def _state(self) -> State:
        return {"embeddings": self.weight_}

    def _restore(self, state: State) -> None:
        self.weight_ = state["embeddings"]
