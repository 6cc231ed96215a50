"""Prints log messages, errors and progress bars on stderr, so that stdout has only results."""

import logging
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from rich import progress as bars
from rich.console import Console
from rich.table import Column
from rich.text import Text

from vidrift.cli.messages import format_parts, translate_message
from vidrift.cli.output import sanitize_text
from vidrift.errors import VidriftError
from vidrift.progress import ProgressEvent

# Messages contain users' names, so markup is disabled.
stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

LOG_INTERVAL_SECONDS = 30


class ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        message = sanitize_text(translate_message(record.getMessage()))
        if record.levelno >= logging.WARNING:
            stderr.print(f"Warning: {message}", style="yellow")
        else:
            stderr.print(message)


def configure_logging() -> None:
    logger = logging.getLogger("vidrift")
    logger.handlers = [ConsoleHandler()]
    logger.setLevel(logging.INFO)


def print_error(error: Exception) -> None:
    message = format_parts(error.parts) if isinstance(error, VidriftError) else str(error)
    stderr.print(f"Error: {sanitize_text(message)}", style="red")


def format_duration(seconds: float) -> str:
    """Round up, so that a positive duration is never displayed as zero."""
    minutes = math.ceil(seconds / 60)
    if seconds < 120:
        return f"{math.ceil(seconds)} s"
    return f"{minutes} min" if minutes < 120 else f"{minutes // 60:,} h {minutes % 60} min"


def format_progress(completed: float, total: float, elapsed: float, unit: str) -> str:
    """Return the counts and the elapsed time, then the rate and the remaining time if known."""
    parts = [f"{int(completed):,} of {math.ceil(total):,} {unit} in {format_duration(elapsed)}"]
    if completed > 0 and elapsed > 0:
        rate = completed / elapsed
        parts.append(f"{rate:,.1f}/s" if rate >= 1 else f"{format_duration(1 / rate)} each")
        if completed < total:
            parts.append(f"about {format_duration((total - completed) / rate)} left")
    return ", ".join(parts)


class _StatusColumn(bars.ProgressColumn):
    def render(self, task: bars.Task) -> Text:
        unit = task.fields["unit"]
        return Text(format_progress(task.completed, task.total or 0, task.elapsed or 0, unit))


class ProgressDisplay:
    """A progress callback that shows a bar for each running task."""

    def __init__(self) -> None:
        self._tasks: dict[str, tuple[ExitStack, Callable[..., None]]] = {}

    def __call__(self, event: ProgressEvent) -> None:
        if event.title not in self._tasks:
            stack = ExitStack()
            self._tasks[event.title] = stack, stack.enter_context(_render_bar(event))
        self._tasks[event.title][1](completed=event.completed)
        if event.is_finished:
            self._tasks.pop(event.title)[0].close()


@contextmanager
def _render_bar(event: ProgressEvent) -> Iterator[Callable[..., None]]:
    """If stderr is redirected, print a status line every LOG_INTERVAL_SECONDS instead."""
    status = _StatusColumn(Column(no_wrap=True))  # a narrow terminal shrinks the bar first
    columns = (bars.TextColumn("{task.description}", markup=False), bars.BarColumn(), status)
    is_live, stopped = stderr.is_interactive, threading.Event()
    with bars.Progress(*columns, console=stderr, transient=True, disable=not is_live) as bar:
        task_id = bar.add_task(event.title, total=event.total, unit=event.unit)

        def log_status() -> None:
            while not is_live and not stopped.wait(LOG_INTERVAL_SECONDS):
                stderr.print(f"{event.title}: {status.render(bar.tasks[0])}")

        thread = threading.Thread(target=log_status, daemon=True)
        thread.start()
        try:
            yield partial(bar.update, task_id)
        finally:
            stopped.set()
            thread.join()
