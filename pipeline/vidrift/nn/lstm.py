"""A plain LSTM over a clip's steps."""

import torch
from torch import Tensor, nn

from vidrift.nn.padding import as_cells, average_over_clip, fill_padding


class MeanLstm(nn.Module):
    """The time average of an LSTM's outputs. A spatial grid is averaged first.

    Args:
        channels: The input's channel count.
        units: The hidden size.
        layers: The number of stacked LSTM layers.

    Example:
        >>> MeanLstm(64, units=16)(torch.randn(2, 64, 20)).shape
        torch.Size([2, 16])
    """

    def __init__(self, channels: int, units: int = 128, layers: int = 1) -> None:
        super().__init__()
        self.lstm = nn.LSTM(channels, units, layers, batch_first=True)

    def forward(self, steps: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(B, C, T, ...) -> (B, units)."""
        vectors = fill_padding(as_cells(steps).mean(3), lengths).mT
        # Not every processor that has half-precision products has a half-precision LSTM.
        with torch.autocast(steps.device.type, enabled=False):
            # The padding is at the end, so it cannot affect the output at a valid step.
            outputs, _ = self.lstm(vectors.to(next(self.parameters()).dtype))
        return average_over_clip(outputs.mT, lengths)
