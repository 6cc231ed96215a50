"""Operations on padded batches of shape (batch, channels, time, ...) that ignore the padding.

`lengths` holds each clip's step count, or is None when no clip is padded. A cell is one position
of the spatial grid.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.compiler import is_exporting
from torch.nn import functional as F


def check_layout(steps: Tensor, channels: int, lengths: Tensor | None) -> None:
    if steps.ndim not in (3, 5) or steps.shape[1] != channels:
        raise ValueError(
            f"Expected (batch, {channels}, time) or (batch, {channels}, time, h, w), not "
            f"{tuple(steps.shape)}. If time comes before the channels, use .transpose(1, 2)."
        )
    if lengths is not None and getattr(lengths, "shape", None) != steps.shape[:1]:
        raise ValueError(f"lengths must be a tensor of {len(steps)} step counts, one per clip.")


def as_cells(steps: Tensor) -> Tensor:
    """View (B, C, T) or (B, C, T, H, W) as (B, C, T, cells)."""
    return steps.unsqueeze(3) if steps.ndim == 3 else steps.flatten(3)


def restore_grid(cells: Tensor, steps: Tensor) -> Tensor:
    """Invert `as_cells(steps)` on a result, whose channel and step counts may differ."""
    return cells.squeeze(3) if steps.ndim == 3 else cells.unflatten(3, steps.shape[3:])


def resolve_lengths(steps: Tensor, lengths: Tensor | None, time_axis: int = 2) -> Tensor:
    """Return `lengths` on the device of `steps`, or if it is None the full length of each clip."""
    if lengths is None:
        return torch.full((steps.shape[0],), steps.shape[time_axis], device=steps.device)
    return lengths.to(steps.device)


def make_length_mask(lengths: Tensor, step_count: int) -> Tensor:
    """Return a (B, step_count) mask that is True at valid steps and False at padding."""
    return torch.arange(step_count, device=lengths.device) < lengths[:, None]


def sample_center_steps(steps: Tensor, lengths: Tensor, count: int) -> Tensor:
    """(B, T, ...) -> (B, count, ...): the center step of each of `count` equal intervals."""
    indices = (2 * torch.arange(count, device=steps.device) + 1) * lengths[:, None] // (2 * count)
    return steps[torch.arange(steps.shape[0], device=steps.device)[:, None], indices]


def fill_padding(steps: Tensor, lengths: Tensor | None, value: float = 0.0) -> Tensor:
    if lengths is None:
        return steps
    mask = make_length_mask(lengths.to(steps.device), steps.shape[2])
    mask = mask.view(-1, 1, steps.shape[2], *[1] * (steps.ndim - 3))
    # With channels moved last, `where` preserves a channels-last memory layout.
    return torch.where(mask.movedim(1, -1), steps.movedim(1, -1), value).movedim(-1, 1)


def map_valid_steps(
    function: Callable[[Tensor], Tensor], steps: Tensor, lengths: Tensor | None
) -> Tensor:
    """Apply `function` to the valid steps of (B, T, ...), stacked as (steps, ...). Pad with 0."""
    rows = steps.flatten(0, 1)
    if lengths is None:
        return function(rows).unflatten(0, steps.shape[:2])
    indices = make_length_mask(lengths.to(steps.device), steps.shape[1]).flatten().nonzero()[:, 0]
    result = function(rows.index_select(0, indices))
    padded = result.new_zeros(rows.shape[0], *result.shape[1:]).index_copy_(0, indices, result)
    return padded.unflatten(0, steps.shape[:2])


def project_channels(cells: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """(B, C, T, cells) and a (C', C) weight -> (B, C', T, cells), with no transposed copy."""
    if cells.stride(1) == 1:
        return F.linear(cells.movedim(1, -1), weight, bias).movedim(-1, 1)
    weights = weight.expand(cells.shape[0], -1, -1)
    return torch.baddbmm(bias[:, None], weights, cells.flatten(2)).unflatten(2, cells.shape[2:])


def max_over_clip(steps: Tensor, lengths: Tensor | None) -> Tensor:
    """Take each channel's maximum over all valid steps and cells.

    Args:
        steps: (batch, channels, time) or (batch, channels, time, h, w).
        lengths: (batch,) step counts, or None if there is no padding.

    Returns:
        A (batch, channels) tensor.

    Example:
        >>> max_over_clip(torch.tensor([[[1.0, 2.0, 9.0]]]), torch.tensor([2]))
        tensor([[2.]])
    """
    return fill_padding(as_cells(steps), lengths, -torch.inf).amax((2, 3))


def average_over_clip(steps: Tensor, lengths: Tensor | None) -> Tensor:
    """(B, C, T, ...) -> (B, C)."""
    by_step = fill_padding(as_cells(steps).mean(3), lengths)
    return by_step.mean(2) if lengths is None else by_step.sum(2) / lengths.to(by_step)[:, None]


def pool_sliding_max(cells: Tensor, lengths: Tensor | None, window: int) -> Tensor:
    """Take the maximum from (window - 1) // 2 steps before each step to window // 2 after it."""
    masked = fill_padding(cells, lengths, -torch.inf)
    pooled = F.max_pool2d(masked, (window, 1), stride=1, padding=(window // 2, 0))
    return fill_padding(pooled if window % 2 else pooled[:, :, 1:], lengths)


def pool_strided_max(cells: Tensor, lengths: Tensor | None, stride: int) -> Tensor:
    """Take the maximum of every `stride` steps, including an incomplete last window."""
    if stride == 1:
        return fill_padding(cells, lengths)
    masked = fill_padding(cells, lengths, -torch.inf)
    if is_exporting():  # the kernel size cannot depend on a dynamic length
        pooled = F.max_pool2d(F.pad(masked, (0, 0, 0, stride - 1), value=-torch.inf), (stride, 1))
    else:
        pooled = F.max_pool2d(masked, (min(stride, cells.shape[2]), 1), ceil_mode=True)
    return fill_padding(pooled, None if lengths is None else (lengths + stride - 1) // stride)


class PaddedBatchNorm(nn.BatchNorm1d):
    """Batch norm of (B, C, ...) whose statistics exclude the padding.

    A training batch with a single value per channel is normalized by the running statistics.
    """

    def forward(self, input: Tensor, lengths: Tensor | None = None) -> Tensor:
        if lengths is None or not self.training:
            return self._normalize(input)
        return map_valid_steps(self._normalize_rows, input.movedim(1, -1), lengths).movedim(-1, 1)

    def _normalize_rows(self, rows: Tensor) -> Tensor:
        return self._normalize(rows.flatten(0, -2)).view(rows.shape)

    def _normalize(self, values: Tensor) -> Tensor:
        momentum = self.momentum or 0.0
        if is_training := self.training and values.numel() > self.num_features:
            batch_count = self.get_buffer("num_batches_tracked").add_(1)
            momentum = 1 / int(batch_count) if self.momentum is None else momentum
        statistics = (self.running_mean, self.running_var, self.weight, self.bias)
        return F.batch_norm(values, *statistics, is_training, momentum, self.eps)
