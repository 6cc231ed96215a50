"""Concatenation of several backbones' features of the same clips."""

from collections.abc import Sequence

import numpy as np

from vidrift.cache.sequences import Sequences
from vidrift.errors import VidriftError


def join_steps(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenate one clip's features from several backbones along the channel axis.

    Each array's steps are L2-normalized first, so that no backbone dominates by its scale.

    Args:
        parts: One array per backbone, of (steps, channels) or (steps, channels, h, w). They may
            differ only in their number of channels.

    Returns:
        The concatenation as float32. A single array is returned unchanged.

    Example:
        >>> join_steps([np.array([[3.0, 4.0]]), np.array([[2.0]])])
        array([[0.6, 0.8, 1. ]], dtype=float32)
    """
    if len(parts) == 1:
        return parts[0]
    arrays = [part.astype(np.float32) for part in parts]
    normalized = [a / np.linalg.norm(a, axis=1, keepdims=True).clip(1e-12) for a in arrays]
    return np.concatenate(normalized, axis=1)


class _JoinedSource:
    def __init__(self, views: Sequence[Sequences]) -> None:
        self.views, self.lengths = views, views[0].lengths
        grid = views[0].step_shape[1:]
        if any(v.step_shape[1:] != grid or (v.lengths != self.lengths).any() for v in views):
            raise VidriftError("`join` requires caches with the same sampling and `grid`.")
        self.step_shape = (sum(view.step_shape[0] for view in views), *grid)

    def read(self, index: int, steps: np.ndarray | None) -> np.ndarray:
        return join_steps([view.read(index, steps) for view in self.views])


def join_sequences(views: Sequence[Sequences]) -> Sequences:
    """Return a lazy view that applies `join_steps` to each clip."""
    return views[0] if len(views) == 1 else Sequences(_JoinedSource(views))
