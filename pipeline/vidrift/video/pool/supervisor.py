"""Distributes tasks over threads, each of which drives one worker process."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

from vidrift.video.pool.process import WorkerProcess

_POLL_SECONDS = 0.1
_THREAD_FINISHED = object()

AcquireWorker = Callable[[], WorkerProcess]  # returns a live worker, replacing a dead one
TaskHandler = Callable[[Any, AcquireWorker], Iterator[Any]]


class WorkerSupervisor:
    """Runs one call of the pool. Takes workers from `idle_workers`, and returns healthy ones."""

    def __init__(self, worker_count: int, idle_workers: deque[WorkerProcess]) -> None:
        self._idle_workers = idle_workers
        self._workers: list[WorkerProcess | None] = [None] * worker_count
        self._results: queue.Queue[Any] = queue.Queue(max(8, 2 * worker_count))
        self._stop_event = threading.Event()
        self._lock = threading.RLock()  # the garbage collector may call `stop` at any point
        self._threads: list[threading.Thread] = []

    def run_tasks(self, tasks: Iterable[Any], handler: TaskHandler) -> Iterator[Any]:
        """Yield the results of `handler` for all tasks. The caller must call `stop` afterwards."""
        active_count = len(self._workers)
        pending = deque([*tasks, *[None] * active_count])  # one sentinel per thread
        self._start_thread(self._run_watchdog)
        for worker_index in range(active_count):
            self._start_thread(self._consume_tasks, worker_index, pending, handler)
        while active_count:
            if self._stop_event.is_set():
                raise RuntimeError("The decode pool was closed while a call was in progress.")
            try:
                result = self._results.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                continue
            if result is _THREAD_FINISHED:
                active_count -= 1
            elif isinstance(result, BaseException):
                raise result
            else:
                yield result

    def stop(self) -> None:
        """Kill the busy workers and join the threads."""
        with self._lock:
            self._stop_event.set()
            for worker in filter(None, self._workers):
                worker.kill()
        for thread in self._threads:
            # The garbage collector may finalize an abandoned iterator in any thread.
            if thread is not threading.current_thread():
                thread.join(timeout=5)

    def _start_thread(self, target: Callable[..., None], *args: Any) -> None:
        thread = threading.Thread(target=target, args=args, name="vidrift-decode", daemon=True)
        thread.start()
        self._threads.append(thread)

    def _consume_tasks(self, worker_index: int, pending: deque[Any], handler: TaskHandler) -> None:
        with suppress(CancelledError):
            try:
                for task in iter(pending.popleft, None):
                    for result in handler(task, lambda: self._acquire_worker(worker_index)):
                        self._put_result(result)
                self._release_worker(worker_index, is_healthy=True)
                self._put_result(_THREAD_FINISHED)
            except Exception as error:
                self._release_worker(worker_index, is_healthy=False)
                self._put_result(error)

    def _put_result(self, result: object) -> None:
        while not self._stop_event.is_set():
            with suppress(queue.Full):
                return self._results.put(result, timeout=_POLL_SECONDS)
        raise CancelledError

    def _acquire_worker(self, worker_index: int) -> WorkerProcess:
        while (worker := self._workers[worker_index]) is None or not worker.is_alive:
            self._release_worker(worker_index, is_healthy=False)
            if self._stop_event.is_set():
                raise CancelledError
            try:
                worker = self._idle_workers.pop()
            except IndexError:
                worker = WorkerProcess()
            with self._lock:
                self._workers[worker_index] = worker
                if self._stop_event.is_set():
                    raise CancelledError
            worker.wait_until_started()
        return worker

    def _release_worker(self, worker_index: int, is_healthy: bool) -> None:
        with self._lock:
            worker, self._workers[worker_index] = self._workers[worker_index], None
            if worker and is_healthy and not self._stop_event.is_set():
                self._idle_workers.append(worker)
                return
        if worker:
            worker.close()

    def _run_watchdog(self) -> None:
        # Counts poll intervals, not wall time, so that a suspended process causes no timeout.
        while not self._stop_event.wait(_POLL_SECONDS):
            for worker in filter(None, self._workers):
                worker.check_timeout(_POLL_SECONDS)
