"""Padded batches of clips, prefetched from the cache."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from vidrift.cache import Sequences, as_sequences
from vidrift.errors import VidriftError
from vidrift.hardware import map_batches, select_device
from vidrift.nn.summaries import Summary
from vidrift.nn.training import Batch

MAX_IN_MEMORY_VALUES = 2**26  # a larger training set is streamed
PREFETCH_COUNT = 2
MAX_BATCH_VALUES = 2**23  # in inference, unless a single clip has more
MAX_SUMMARY_BATCH_VALUES = 15 * 2**20  # the allocator reuses blocks of this size: no page faults
MIN_BATCH_VALUES = 2**21  # below this, another batch costs more than the padding
MIN_LENGTH_RATIO = 0.7  # to a batch's longest clip; bounds the work spent on padding

PaddedBatch = tuple[Tensor, Tensor | None]  # (clips, time, *step_shape); lengths unless all equal
BatchPlan = tuple[np.ndarray, list[np.ndarray | None]]  # clip indices; each one's step indices


def map_with_prefetch[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `map`, with up to PREFETCH_COUNT further results computed in threads meanwhile.

    joblib's generator has no bound on unconsumed results, so it would read an entire epoch.
    """
    with ThreadPoolExecutor(PREFETCH_COUNT) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > PREFETCH_COUNT:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def choose_steps(
    length: int, max_steps: int | None, rng: np.random.Generator | None = None
) -> np.ndarray | None:
    """Return one index from each of `max_steps` equal intervals, or None for all of a shorter clip.

    The index is the interval's center, as in `sample_center_steps`, or with `rng` a random one.
    """
    if max_steps is None or length <= max_steps:
        return None
    if rng is None:
        return (2 * np.arange(max_steps) + 1) * length // (2 * max_steps)
    edges = np.arange(max_steps + 1) * length // max_steps
    return rng.integers(edges[:-1], edges[1:])


def read_padded_batch(clips: Sequences, plan: BatchPlan, pin_memory: bool = False) -> PaddedBatch:
    """Read and zero-pad a batch. float16 is kept, since the network converts it on its device."""
    indices, selections = plan
    pairs = zip(clips[indices].lengths, selections, strict=True)
    lengths = [int(length) if steps is None else len(steps) for length, steps in pairs]
    shape = (len(indices), max(lengths), *clips.step_shape)
    for row, clip in enumerate(map(clips.read, indices, selections)):
        dtype = torch.float16 if clip.dtype == np.float16 else torch.float32
        if row == 0:
            padded = torch.empty(shape, dtype=dtype, pin_memory=pin_memory)
            target = padded.numpy()
        elif dtype.itemsize > target.itemsize:
            padded = padded.to(dtype)
            target = padded.numpy()
        target[row, : len(clip)] = clip
        target[row, len(clip) :] = 0
    return padded, None if min(lengths) == max(lengths) else torch.tensor(lengths)


class ClipBatches:
    """Shuffled training batches whose sizes differ by at most one, so that none is very small.

    Clips are resampled by weight: one of weight 2.5 occurs two or three times per epoch. Weighting
    the loss instead would leave the classes unbalanced for batch norm and mixup.
    """

    def __init__(
        self,
        clips: Sequences,
        targets: np.ndarray,
        clip_weights: np.ndarray,
        batch_size: int,
        max_steps: int | None = None,
        pin_memory: bool = False,
    ) -> None:
        self.is_streamed = clips.lengths.sum() * math.prod(clips.step_shape) > MAX_IN_MEMORY_VALUES
        self.clips = clips if self.is_streamed else as_sequences(map(clips.read, range(len(clips))))
        self.targets, self.cumulative_weights = targets, clip_weights.cumsum(dtype=float)
        self.batch_size, self.max_steps, self.pin_memory = batch_size, max_steps, pin_memory

    def __len__(self) -> int:
        return math.ceil(len(self.clips) / self.batch_size)

    def iter_epoch(self, rng: np.random.Generator) -> Iterator[Batch]:
        lengths, boundaries = self.clips.lengths, self.cumulative_weights[:-1]
        sampled = boundaries.searchsorted(np.arange(len(lengths)) + rng.random(), "right")
        plans = (
            (indices, [choose_steps(length, self.max_steps, rng) for length in lengths[indices]])
            for indices in np.array_split(rng.permutation(sampled), len(self))
        )
        return (map_with_prefetch if self.is_streamed else map)(self._read_batch, plans)

    def _read_batch(self, plan: BatchPlan) -> Batch:
        targets = torch.tensor(self.targets[plan[0]])
        inputs = read_padded_batch(self.clips, plan, self.pin_memory)
        return Batch(inputs, targets, torch.ones(len(targets)))


def iter_inference_batches(
    clips: Sequences,
    device: torch.device | str = "cpu",
    max_steps: int | None = None,
    max_values: int = MAX_BATCH_VALUES,
) -> Iterator[tuple[np.ndarray, PaddedBatch]]:
    """Yield every clip once, with its index, in batches of similar length and bounded size."""
    lengths, plans = clips.lengths, []
    sizes = lengths.clip(max=max_steps) * math.prod(clips.step_shape)
    remaining = np.argsort(-lengths, kind="stable")
    while len(remaining):
        max_size = sizes[remaining[0]]
        candidates = remaining[: max(max_values // max_size, 1)]
        similar_count = (sizes[candidates] >= MIN_LENGTH_RATIO * max_size).sum()
        indices = candidates[: max(similar_count, MIN_BATCH_VALUES // max_size)]
        plans.append((indices, [choose_steps(length, max_steps) for length in lengths[indices]]))
        remaining = remaining[len(indices) :]
    batches = map_with_prefetch(lambda plan: read_padded_batch(clips, plan), plans)
    for (indices, _), (steps, step_counts) in zip(plans, batches, strict=True):
        yield indices, (steps.to(device), None if step_counts is None else step_counts.to(device))


def summarize(summary: Summary, clips: Sequences, device: str) -> np.ndarray:
    """Return the (clips, sum(summary.blocks)) summaries. `summary` is left on the CPU."""
    target = select_device(device)
    summary.to(target)
    result = np.empty((len(clips), sum(summary.blocks)), np.float32)

    @torch.no_grad()
    def summarize_batch(batch: tuple[np.ndarray, PaddedBatch]) -> None:
        indices, (steps, _) = batch
        values = summary(steps, torch.tensor(clips[indices].lengths, device=target)).cpu()
        if not values.abs().max() < 1e15:  # above this, the readout's squares overflow
            raise VidriftError(
                "The clips' summaries overflow. For a ReLU reservoir, use a spectral_radius "
                "below 1, or activation=tanh."
            )
        result[indices] = values.numpy()

    batches = iter_inference_batches(clips, target, max_values=MAX_SUMMARY_BATCH_VALUES)
    map_batches(summarize_batch, batches, target)
    summary.cpu()
    return result
