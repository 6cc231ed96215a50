"""Clips with their steps reordered, for the PIC paper's Table 1."""

from collections.abc import Callable

import numpy as np

from vidrift.cache import Sequences

COARSE_PARTS = 4
FINE_BLOCK_STEPS = 8  # about one window of PIC


def permute_coarsely(length: int, rng: np.random.Generator) -> np.ndarray:
    """Permute the clip's quarters, and keep the order within each."""
    parts = np.array_split(np.arange(length), min(COARSE_PARTS, length))
    order = identity = np.arange(len(parts))
    while len(parts) > 1 and (order == identity).all():
        order = rng.permutation(len(parts))
    return np.concatenate([parts[part] for part in order])


def permute_finely(length: int, rng: np.random.Generator) -> np.ndarray:
    """Shuffle the steps within each block of FINE_BLOCK_STEPS."""
    return np.lexsort((rng.random(length), np.arange(length) // FINE_BLOCK_STEPS))


ORDERS: dict[str, Callable[[int, np.random.Generator], np.ndarray]] = {
    "uniform": lambda length, _: np.arange(length),
    "coarse": permute_coarsely,
    "fine": permute_finely,
}


def permute_clips(clips: Sequences) -> Sequences:
    """Return a lazy copy of all clips for each of `ORDERS`. The permutations are deterministic."""
    return Sequences(_PermutedSource(clips))


class _PermutedSource:
    def __init__(self, clips: Sequences) -> None:
        self.clips, self.step_shape = clips, clips.step_shape
        self.lengths = np.tile(clips.lengths, len(ORDERS))

    def read(self, index: int, steps: np.ndarray | None) -> np.ndarray:
        order_index, row = divmod(index, len(self.clips))
        permute = list(ORDERS.values())[order_index]
        order = permute(self.lengths[index], np.random.default_rng(index))
        return self.clips.read(row, order if steps is None else order[steps])
