"""A lazy view of clips' features, indexed by position."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from vidrift.errors import VidriftError


class SequenceSource(Protocol):
    """The storage that a `Sequences` view reads from."""

    lengths: np.ndarray
    step_shape: tuple[int, ...]

    def read(self, index: int, steps: np.ndarray | None) -> np.ndarray: ...


class Sequences:
    """A lazy list of clips, each an array of (steps, channels) or (steps, channels, h, w).

    An integer index reads one clip as float32. A slice, a mask or an index array returns another
    lazy view, so scikit-learn can split the clips without reading them.

    Args:
        source: The storage to read from.
        rows: The indices of the view's clips in `source`. By default, all clips.

    Example:
        >>> X = vidrift.open_cache("features").sequences()
        >>> X[:10].lengths.shape, X[0].shape
        ((10,), (12, 512))
    """

    def __init__(self, source: SequenceSource, rows: np.ndarray | None = None) -> None:
        self.source = source
        self.rows = np.arange(len(source.lengths)) if rows is None else rows

    @property
    def shape(self) -> tuple[int]:
        return (len(self.rows),)

    @property
    def lengths(self) -> np.ndarray:
        return self.source.lengths[self.rows]

    @property
    def step_shape(self) -> tuple[int, ...]:
        return self.source.step_shape

    def read(self, index: int, steps: np.ndarray | None = None) -> np.ndarray:
        """Return one clip, or only the indices `steps`, in its stored dtype."""
        return self.source.read(int(self.rows[index]), steps)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, int | np.integer):
            return self.read(int(key)).astype(np.float32, copy=False)
        return Sequences(self.source, self.rows[key])

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"Sequences({len(self):,} clips, steps of shape {self.step_shape})"


class _ArraySource:
    def __init__(self, clips: Any) -> None:
        self.clips = [np.asarray(clip) for clip in clips]
        if not self.clips:
            raise VidriftError("X is empty. Pass at least one clip.")
        self.step_shape: tuple[int, ...] = self.clips[0].shape[1:]
        for index, clip in enumerate(self.clips):
            if clip.ndim not in (2, 4) or not clip.size or clip.dtype.kind not in "fiub":
                raise VidriftError(
                    f"X[{index}] has shape {clip.shape} and dtype {clip.dtype}. Expected a "
                    "non-empty numeric array of (steps, channels) or (steps, channels, h, w)."
                )
            if clip.shape[1:] != self.step_shape:
                raise VidriftError(
                    f"X[{index}] has step shape {clip.shape[1:]}, but X[0] has {self.step_shape}."
                )
            if not np.isfinite(clip).all():
                raise VidriftError(f"X[{index}] contains NaN or infinity. Remove or replace it.")
        self.lengths = np.array([len(clip) for clip in self.clips])

    def read(self, index: int, steps: np.ndarray | None) -> np.ndarray:
        return self.clips[index] if steps is None else self.clips[index][steps]


def as_sequences(clips: Any) -> Sequences:
    """Validate clips and wrap them in a `Sequences` view.

    Args:
        clips: Arrays of (steps, channels) or (steps, channels, h, w), or a `Sequences`.

    Returns:
        A view of the arrays, without a copy. A `Sequences` is returned unchanged.

    Raises:
        VidriftError: If a clip is empty, is not finite, or differs in its step shape.

    Example:
        >>> as_sequences([np.zeros((3, 8)), np.zeros((5, 8))]).lengths
        array([3, 5])
    """
    return clips if isinstance(clips, Sequences) else Sequences(_ArraySource(clips))
