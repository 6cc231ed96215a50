"""The pool's public interface, and the parent's side of the probe and decode exchanges."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

from vidrift.errors import VideoError, check_number
from vidrift.files import PathLike
from vidrift.recipe import Framing, ReadOptions, Sampling
from vidrift.video.jobs import Chunk, DecodeCompleted, DecodeFailure, DecodeJob, VideoInfo
from vidrift.video.pool.process import WorkerProcess, cache_worker, pop_cached_workers
from vidrift.video.pool.protocol import DecodeCommand, ProbeCommand
from vidrift.video.pool.supervisor import AcquireWorker, TaskHandler, WorkerSupervisor

MAX_WORKERS = 256

DecodeEvent = Chunk | DecodeCompleted | DecodeFailure


class DecodePool(AbstractContextManager["DecodePool"]):
    """A context manager for decode worker processes, which start on demand and are reused.

    Args:
        workers: The maximum number of processes per call. Defaults to the CPU count.
        options: How sources are read. For a recipe, pass its `read_options`.
        reuse_workers: Whether to take over the idle workers of earlier such pools, and to leave
            up to two running for later ones. They exit with this process.

    Example:
        >>> from vidrift.video.jobs import TrackRequest
        >>> with DecodePool(2) as pool:
        ...     job = DecodeJob("clip.mp4", (TrackRequest("clip"),))
        ...     events = list(pool.decode([job], Sampling("fps", 5), Framing(224)))
    """

    def __init__(
        self,
        workers: int | None = None,
        options: ReadOptions | None = None,
        *,
        reuse_workers: bool = False,
    ) -> None:
        if workers is None:
            from joblib import cpu_count  # slow to import, and every worker imports this module

            workers = min(cpu_count(), MAX_WORKERS)
        check_number("`workers`", workers, 1, MAX_WORKERS, integer=True)
        self.workers, self.options = workers, options or ReadOptions()
        self._reuse_workers = reuse_workers
        self._idle_workers: deque[WorkerProcess] = deque()
        self._supervisors: set[WorkerSupervisor] = set()

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Cancel all running calls and terminate all workers that are not cached."""
        for supervisor in list(self._supervisors):
            supervisor.stop()
        release_worker = cache_worker if self._reuse_workers else WorkerProcess.close
        while self._idle_workers:
            release_worker(self._idle_workers.pop())

    def probe(self, paths: Iterable[PathLike]) -> list[VideoInfo | VideoError]:
        """Read the metadata of several videos.

        Args:
            paths: Video files or directories of images.

        Returns:
            For each path, in order, its metadata or the error that makes it unreadable.
        """
        commands = [ProbeCommand(os.fspath(path), self.options) for path in paths]
        results = dict(self._run_tasks(list(enumerate(commands)), _handle_probe))
        return [results[index] for index in range(len(results))]

    def decode(
        self, jobs: Iterable[DecodeJob], sampling: Sampling, framing: Framing
    ) -> Iterator[DecodeEvent]:
        """Decode jobs in parallel.

        Args:
            jobs: One job per file.
            sampling: Selects the frames of each step.
            framing: How each frame is resized.

        Returns:
            An iterator over the interleaved events of all jobs. A job's last event is a
            `DecodeCompleted`, or a `DecodeFailure` that covers all its remaining keys.
        """
        commands = [DecodeCommand(job, sampling, framing, self.options) for job in jobs]
        return self._run_tasks(commands, _handle_decode)

    def _run_tasks(self, tasks: Sequence[Any], handler: TaskHandler) -> Iterator[Any]:
        if self._reuse_workers:
            self._idle_workers.extend(pop_cached_workers())
        supervisor = WorkerSupervisor(min(self.workers, len(tasks)), self._idle_workers)
        self._supervisors.add(supervisor)
        try:
            yield from supervisor.run_tasks(tasks, handler)
        finally:
            supervisor.stop()
            self._supervisors.discard(supervisor)


def _handle_probe(task: tuple[int, ProbeCommand], acquire_worker: AcquireWorker) -> Iterator[Any]:
    (index, command), worker = task, acquire_worker()
    try:
        worker.send_message(replace(command, path=str(Path(command.path).absolute())))
        yield index, worker.receive_response()
    except VideoError as error:
        yield index, VideoError(command.path, error.reason)


def _handle_decode(command: DecodeCommand, acquire_worker: AcquireWorker) -> Iterator[DecodeEvent]:
    job = command.job
    remaining = {request.key: request for request in job.requests}
    for use_decord in (True, False):
        worker = acquire_worker()
        remaining_job = DecodeJob(str(Path(job.path).absolute()), tuple(remaining.values()))
        try:
            worker.send_message(replace(command, job=remaining_job, use_decord=use_decord))
            while not isinstance(response := worker.receive_response(), str):
                if isinstance(response, Chunk):
                    yield response
                else:
                    key, reason = response
                    del remaining[key]
                    yield DecodeFailure(job, (key,), reason)
            last_event: DecodeEvent = DecodeCompleted(job, decoder=response)
        except VideoError as error:
            last_event = DecodeFailure(job, tuple(remaining), error.reason)
        if not worker.is_in_decord:  # decord returns before the first chunk, so no chunk repeats
            break
    if remaining or not job.requests:
        yield last_event
