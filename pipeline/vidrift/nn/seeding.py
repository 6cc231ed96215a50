"""Seeded randomness, also for networks that train in several threads at once."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

import torch
from torch import Tensor, nn

# If it is set, this thread's training neither reads nor seeds torch's global generator.
thread_generator: ContextVar[torch.Generator | None] = ContextVar("generator", default=None)
_global_generator_lock = threading.Lock()


@contextmanager
def set_temporary_seed(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch's generators within a block, and restore their state after it."""
    if (generator := thread_generator.get()) is not None:
        generator.manual_seed(int(seed))
        yield
        return
    gpus = [device] if device is not None and device.type == "cuda" else []
    deterministic = torch.backends.cudnn.flags(enabled=True, deterministic=True)
    with torch.random.fork_rng(gpus), deterministic if gpus else nullcontext():
        torch.default_generator.manual_seed(int(seed))
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(int(seed))
        yield


@contextmanager
def set_thread_generator(generator: torch.Generator | None) -> Iterator[None]:
    token = thread_generator.set(generator)
    try:
        yield
    finally:
        thread_generator.reset(token)


@contextmanager
def lock_global_generator(seed: int) -> Iterator[None]:
    """Seed torch's global generator, which layers initialize from, for this thread alone."""
    with _global_generator_lock, set_thread_generator(None), set_temporary_seed(seed):
        yield


def draw_normal(shape: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.randn(shape, device=device, generator=thread_generator.get())


def draw_uniform(shape: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.rand(shape, device=device, generator=thread_generator.get())


class SeededDropout(nn.Dropout):
    """Dropout that draws from this thread's generator."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self.p):
            return input
        return input * (draw_uniform(input.shape, input.device) >= self.p) / (1 - self.p)
