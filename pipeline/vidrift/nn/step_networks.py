"""Trainable networks that give logits for every step."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vidrift.nn.padding import make_length_mask
from vidrift.nn.pic import Pic

SMOOTHING_WEIGHT, SMOOTHING_LIMIT = 0.15, 4.0  # λ and τ in the MS-TCN paper


class StagedNetwork(nn.Module):
    """A network whose stages each give logits. The last stage's are its output."""

    context: int  # the number of steps on each side that a logit depends on

    def compute_stages(self, steps: Tensor, lengths: Tensor) -> list[Tensor]:
        """(B, channels, T) -> a (B, classes, T) tensor for each stage."""
        raise NotImplementedError

    def forward(self, steps: Tensor, lengths: Tensor, positions: Tensor | None = None) -> Tensor:
        """(B, T, channels) -> (B, T, classes), or in training (stages, B, T, classes)."""
        stages = self.compute_stages(steps.mT, lengths)
        return (torch.stack(stages) if self.training else stages[-1]).mT


class DilatedStage(nn.Module):
    """Residual layers of dilated convolutions, whose dilation doubles with each layer."""

    def __init__(self, channels: int, width: int, class_count: int, layers: int) -> None:
        super().__init__()
        self.input, self.output = nn.Conv1d(channels, width, 1), nn.Conv1d(width, class_count, 1)
        self.layers = nn.ModuleList(
            nn.Sequential(
                nn.Conv1d(width, width, 3, padding=2**index, dilation=2**index),
                nn.ReLU(),
                nn.Conv1d(width, width, 1),
                nn.Dropout(),
            )
            for index in range(layers)
        )

    def forward(self, steps: Tensor, mask: Tensor) -> Tensor:
        hidden = self.input(steps) * mask
        for layer in self.layers:
            hidden = (hidden + layer(hidden)) * mask
        return self.output(hidden)


class MultiStageTcn(StagedNetwork):
    """MS-TCN (Abu Farha and Gall, 2019): each stage refines the previous one's probabilities."""

    def __init__(
        self,
        channels: int,
        class_count: int,
        activate: Callable[[Tensor, int], Tensor],
        stages: int = 4,
        layers: int = 10,
        width: int = 64,
    ) -> None:
        super().__init__()
        self.activate = activate  # from logits and their class axis to probabilities
        self.context = stages * (2**layers - 1)
        self.stages = nn.ModuleList(
            DilatedStage(class_count if index else channels, width, class_count, layers)
            for index in range(stages)
        )

    def compute_stages(self, steps: Tensor, lengths: Tensor) -> list[Tensor]:
        mask, outputs = make_length_mask(lengths, steps.shape[2])[:, None].to(steps.dtype), []
        for stage in self.stages:
            outputs.append(logits := stage(steps, mask))
            steps = self.activate(logits, 1)
        return outputs


class StepPic(StagedNetwork):
    """PIC layers that keep every step. The window doubles per layer, instead of the stride."""

    def __init__(
        self, channels: int, class_count: int, layers: int = 4, width: int = 128, window: int = 5
    ) -> None:
        super().__init__()
        windows = [(window - 1) * 2**index + 1 for index in range(layers)]
        self.context = sum(size // 2 for size in windows)
        self.input, self.output = nn.Conv1d(channels, width, 1), nn.Conv1d(width, class_count, 1)
        self.layers = nn.ModuleList(Pic(width, window=size) for size in windows)

    def compute_stages(self, steps: Tensor, lengths: Tensor) -> list[Tensor]:
        hidden = self.input(steps)
        for layer in self.layers:
            hidden = F.dropout(layer(hidden, lengths), 0.2, self.training)
            # Unlike batch norm, this does not depend on which events a batch contains.
            hidden = F.leaky_relu(F.layer_norm(hidden.mT, hidden.shape[1:2]).mT, 0.2)
        return [self.output(hidden)]


def compute_smoothing_loss(probabilities: Tensor) -> Tensor:
    """Return MS-TCN's truncated change of the logs of (stages, B, T, classes) probabilities."""
    logs = probabilities.clamp(min=1e-30).log()
    changes = (logs[:, :, 1:] - logs[:, :, :-1].detach()).square().clamp(max=SMOOTHING_LIMIT**2)
    return SMOOTHING_WEIGHT * changes.mean(3).sum() / logs[0, ..., 0].numel()
