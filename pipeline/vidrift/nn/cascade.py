"""Stacks of temporal layers that propagate each clip's length along with its steps."""

from collections.abc import Callable, Iterable

from torch import Tensor, nn

from vidrift.nn.padding import max_over_clip

NEGATIVE_SLOPE = 0.2  # of the leaky ReLU in PIC and Timeception


class Cascade(nn.Module):
    """Layers in sequence, each called as `layer(steps, lengths)`.

    A layer that changes the step count must have an `output_lengths` method.
    """

    def __init__(self, layers: Iterable[nn.Module]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, steps: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(B, C, T, ...) -> (B, C', T', ...), with `output_lengths(lengths)` valid steps."""
        for layer in self.layers:
            steps = layer(steps, lengths)
            lengths = None if lengths is None else _get_output_lengths(layer, lengths)
        return steps

    def output_lengths(self, lengths: Tensor) -> Tensor:
        """Return the (B,) step counts of the output, given those of the input."""
        for layer in self.layers:
            lengths = _get_output_lengths(layer, lengths)
        return lengths


def _get_output_lengths(layer: nn.Module, lengths: Tensor) -> Tensor:
    return getattr(layer, "output_lengths", lambda unchanged: unchanged)(lengths)


class PooledCascade(nn.Module):
    """A cascade followed by global pooling."""

    def __init__(self, cascade: Cascade, pool: Callable[..., Tensor] = max_over_clip) -> None:
        super().__init__()
        self.cascade, self.pool = cascade, pool

    def forward(self, steps: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(B, C, T, ...) -> (B, C')."""
        output_lengths = None if lengths is None else self.cascade.output_lengths(lengths)
        return self.pool(self.cascade(steps, lengths), output_lengths)
