"""PIC and its three ablations as heads: the paper's cascade, pooling and two-layer classifier."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import nn

from vidrift.cache import Sequences
from vidrift.hardware import map_folds, select_device
from vidrift.heads.constraints import Constraints, Integer
from vidrift.heads.trained import AUTO, TrainedHead
from vidrift.model_selection.folds import Split
from vidrift.model_selection.targets import FoldResult, Targets
from vidrift.nn.batching import MAX_IN_MEMORY_VALUES, iter_inference_batches
from vidrift.nn.cascade import PooledCascade
from vidrift.nn.classifier import make_mlp_readout
from vidrift.nn.padding import as_cells
from vidrift.nn.pic import Pic, PicGlobal, PicInferred, PicLayer, PicOrdered, pic_cascade
from vidrift.nn.seeding import set_thread_generator

LAYER_SETTINGS = ("layers", "stride", "keys", "values", "window", "bottleneck")


@dataclass(eq=False, repr=False, kw_only=True)
class PicFamilyHead(TrainedHead):
    layers: int = AUTO
    stride: int = 2
    bottleneck: int = 4
    hidden: int = AUTO

    layer_class: ClassVar[type[PicLayer]]
    has_short_schedule = True
    constraints: ClassVar[Constraints] = {
        "stride": Integer(1, 64),
        "bottleneck": Integer(1, 4096),
        "keys": Integer(1, 4096),
        "values": Integer(1, 4096),
        "window": Integer(1, 255),
    }

    def cross_validate(
        self, clips: Sequences, targets: Targets, splits: Sequence[Split]
    ) -> Iterator[FoldResult]:
        if not self.shares_work_across_folds(clips):
            return super().cross_validate(clips, targets, splits)

        def evaluate_split(split: Split) -> FoldResult:
            with set_thread_generator(torch.Generator()):
                return self._evaluate_split(clips, targets, split)

        return map_folds(evaluate_split, splits)

    def shares_work_across_folds(self, clips: Sequences) -> bool:
        """Small folds train side by side. A subclass's layers might use the global generator."""
        is_small = clips.lengths.sum() * math.prod(clips.step_shape) <= MAX_IN_MEMORY_VALUES
        is_builtin = type(self).__module__ == __name__
        return bool(is_small) and is_builtin and select_device(self.device).type == "cpu"

    @torch.inference_mode()
    def concept_activations(self, X: Any) -> list[np.ndarray]:
        """Compute the first layer's similarity s between each cached step and each key.

        Args:
            X: Clips, as in `fit`.

        Returns:
            One (steps, keys) array per clip. On a grid, it is the maximum over the cells.

        Example:
            >>> head = vidrift.make_head("pic", epochs=2).fit(clips, labels)
            >>> peak_steps = head.concept_activations(clips)[0].argmax(0)
        """
        check_is_fitted(self)
        clips, embedding = self._validate_clips(X), self.network_.embedding
        layer = next(module for module in self.network_.modules() if isinstance(module, PicLayer))
        padded: dict[int, np.ndarray] = {}
        for indices, (steps, lengths) in iter_inference_batches(clips, embedding.mean.device):
            similarity = layer.compute_similarity(as_cells(embedding(steps)), lengths)
            padded.update(zip(indices, similarity.amax(3).mT.cpu().numpy(), strict=True))
        return [padded[index][:length] for index, length in enumerate(clips.lengths)]

    def _layers(self, channels: int, classes: int) -> tuple[nn.Module, nn.Module]:
        settings = {name: self.setting(name) for name in LAYER_SETTINGS if hasattr(self, name)}
        cascade = pic_cascade(channels, layer=self.layer_class, **settings)
        readout = make_mlp_readout(channels, self.setting("hidden"), classes, self.dropout)
        return PooledCascade(cascade), readout


@dataclass(eq=False, repr=False, kw_only=True)
class PicHead(PicFamilyHead):
    """Detects which concepts co-occur within a window, in any order."""

    keys: int = AUTO
    values: int = AUTO
    window: int = 9

    layer_class = Pic


class PicOrderedHead(PicHead):
    """PIC with a convolution instead of the maximum, so that order within a window matters."""

    layer_class = PicOrdered


@dataclass(eq=False, repr=False, kw_only=True)
class PicGlobalHead(PicFamilyHead):
    """PIC whose window is the entire clip."""

    keys: int = AUTO
    values: int = AUTO

    layer_class = PicGlobal


@dataclass(eq=False, repr=False, kw_only=True)
class PicInferredHead(PicFamilyHead):
    """PIC whose keys and values are computed from each window, one pair per step."""

    window: int = 9

    layer_class = PicInferred
