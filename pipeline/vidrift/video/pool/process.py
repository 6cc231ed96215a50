"""The parent's handle to one decode worker process."""

import atexit
import os
import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from vidrift.errors import VideoError
from vidrift.video.jobs import Chunk
from vidrift.video.pool import protocol
from vidrift.video.pool.protocol import SHARED_MEMORY_BYTES, ControlMessage

HEARTBEAT_TIMEOUT_SECONDS = 30.0
MAX_CACHED_WORKERS = 2
_STARTUP_TIMEOUT_SECONDS = 300
_WORKER_SCRIPT = "from vidrift.video.pool.worker import main; main()"
# Frame buffers come from a heap of huge pages that is kept between files, not from new mappings.
_MALLOC_TUNABLES = ":".join(
    f"glibc.malloc.{setting}"
    for setting in ("hugetlb=1", f"mmap_threshold={2**25}", f"trim_threshold={2**27}")
)
_THREADED_LIBRARIES = ("OMP", "OPENBLAS", "MKL", "DECORD")


class WorkerProcess:
    """A worker that one thread communicates with. Any thread may call `kill` or `check_timeout`.

    If the process dies, `send_message` and `receive_response` raise a `VideoError` without a path.
    """

    def __init__(self) -> None:
        self.is_in_decord = self._has_started = self._is_blocked = False
        self._blocked_seconds = 0.0
        self._exit_reason = "the decoder crashed or ran out of memory; retry, or transcode the file"
        handle = protocol.create_shared_memory()
        environment = os.environ | {f"{name}_NUM_THREADS": "1" for name in _THREADED_LIBRARIES}
        environment.setdefault("GLIBC_TUNABLES", _MALLOC_TUNABLES)
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _WORKER_SCRIPT, handle, str(os.getpid())],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=environment,
                cwd=os.sep,  # on Windows, a process's working directory cannot be deleted
                pass_fds=() if sys.platform == "win32" else (int(handle),),
                # A separate process group, so that only the parent receives Ctrl-C.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        finally:
            self._shared_memory = np.frombuffer(protocol.map_shared_memory(handle), np.uint8)
        assert self._process.stdin and self._process.stdout
        self._stdin, self._stdout = self._process.stdin, self._process.stdout

    def wait_until_started(self) -> None:
        try:
            if not self._has_started:
                self._read_message()
        except VideoError:
            raise RuntimeError("A decode worker failed to start; see standard error.") from None
        self._has_started = True

    def send_message(self, message: object) -> None:
        self._call_with_timeout(protocol.write_message, self._stdin, message)

    def receive_response(self) -> Any:
        """Return the next response, or raise it if it is an error. A chunk owns its frames."""
        while isinstance(message := self._read_message(), ControlMessage | bool):
            if isinstance(message, bool):
                self.is_in_decord = message
        if isinstance(message, VideoError):
            raise message
        if not isinstance(message, Chunk):
            return message
        frames = np.empty(message.frames, np.uint8)  # the message contains only their shape
        for start in range(0, frames.size, SHARED_MEMORY_BYTES):
            self._read_message()
            block = frames.reshape(-1)[start : start + SHARED_MEMORY_BYTES]
            block[:] = self._shared_memory[: len(block)]
            self.send_message(ControlMessage.BLOCK_READ)
        return replace(message, frames=frames)

    def _read_message(self) -> Any:
        return self._call_with_timeout(pickle.load, self._stdout)

    def _call_with_timeout(self, pipe_operation: Callable[..., Any], *args: object) -> Any:
        self._blocked_seconds, self._is_blocked = 0.0, True
        try:
            return pipe_operation(*args)
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            self.close()
            raise VideoError("", self._exit_reason) from error
        finally:
            self._is_blocked = False

    def check_timeout(self, elapsed_seconds: float) -> None:
        """Add to the time spent blocked on a pipe, and kill the process if that times out."""
        timeout = HEARTBEAT_TIMEOUT_SECONDS if self._has_started else _STARTUP_TIMEOUT_SECONDS
        if self._is_blocked:
            self._blocked_seconds += elapsed_seconds
            if self._blocked_seconds > timeout:
                self._exit_reason = f"the decoder timed out after {timeout:g} s; transcode the file"
                self.kill()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self.kill()
        self._process.wait()
        self._stdout.close()
        with suppress(OSError):
            self._stdin.close()


_cached_workers: deque[WorkerProcess] = deque()


def prestart_worker() -> None:
    """Start and cache a worker now, so that its imports overlap those of the parent."""
    if not _cached_workers:
        _cached_workers.append(WorkerProcess())


def pop_cached_workers() -> Iterator[WorkerProcess]:
    with suppress(IndexError):
        while True:
            yield _cached_workers.pop()


def cache_worker(worker: WorkerProcess) -> None:
    """Keep an idle worker for a later pool: a new one takes longer than decoding a short clip."""
    if len(_cached_workers) < MAX_CACHED_WORKERS:
        _cached_workers.append(worker)
    else:
        worker.close()


@atexit.register
def close_cached_workers() -> None:
    for worker in pop_cached_workers():
        worker.close()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_cached_workers.clear)  # their pipes belong to the parent
