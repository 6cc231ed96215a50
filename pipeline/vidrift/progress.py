"""Progress reports. The library calls a callback, and draws nothing itself."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Protocol


@dataclass(frozen=True)
class ProgressEvent:
    """The state of one task, sent when it starts, advances and finishes. Tasks may nest."""

    title: str
    completed: float
    total: float
    unit: str
    is_finished: bool = False


class Advance(Protocol):
    def __call__(self, amount: float = 1, /) -> None: ...


ProgressCallback = Callable[[ProgressEvent], None]
_callback: ContextVar[ProgressCallback | None] = ContextVar("progress_callback", default=None)


@contextmanager
def report_progress(callback: ProgressCallback) -> Iterator[None]:
    """Send the progress of all vidrift calls in the block to a callback.

    Args:
        callback: Called with a `ProgressEvent`.

    Example:
        >>> with vidrift.report_progress(lambda event: print(event.title, event.completed)):
        ...     cache = vidrift.extract("videos/")
    """
    token = _callback.set(callback)
    try:
        yield
    finally:
        _callback.reset(token)


@contextmanager
def track_progress(title: str, total: float, unit: str) -> Iterator[Advance]:
    """Report a task of `total` units, and yield the function that advances it."""
    callback, event = _callback.get() or (lambda _: None), ProgressEvent(title, 0, total, unit)

    def advance(amount: float = 1, /) -> None:
        nonlocal event
        callback(event := replace(event, completed=event.completed + amount))

    callback(event)
    try:
        yield advance
    finally:
        callback(replace(event, is_finished=True))
