"""Distributes work over a Dask cluster."""

import itertools
import math
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from vidrift.dask_client import connect_to_scheduler
from vidrift.errors import VidriftError

TASKS_PER_WORKER = 8
MAX_ITEMS_PER_TASK = 256


def map_on_cluster[T, R](
    scheduler: str, function: Callable[[Sequence[T]], R], items: Sequence[T]
) -> Iterator[R]:
    """Yield `function(batch)` for batches of `items`. Dask reruns the task of a dead worker."""
    with connect_to_scheduler(scheduler) as client:
        from distributed import KilledWorker, as_completed
        from distributed.comm import get_address_host

        worker_counts = Counter(map(get_address_host, client.nthreads()))
        task = partial(_run_on_cores, function, worker_counts)
        task_count = TASKS_PER_WORKER * max(worker_counts.total(), 1)
        batch_size = min(math.ceil(len(items) / task_count), MAX_ITEMS_PER_TASK)
        futures = client.map(task, list(itertools.batched(items, batch_size)), pure=False)
        try:
            yield from (future.result() for future in as_completed(futures))
        except KilledWorker as error:
            raise VidriftError(
                "Dask workers terminated repeatedly, perhaps for lack of memory. Completed work "
                "is saved: give the workers more memory and run the command again."
            ) from error


def _run_on_cores[T, R](
    function: Callable[[T], R], worker_counts: Mapping[str, int], batch: T
) -> R:
    """Give torch this worker's share of its host's cores. Dask's nanny sets OMP_NUM_THREADS=1."""
    import joblib
    import torch
    from distributed import get_worker
    from distributed.comm import get_address_host

    if os.environ.get("OMP_NUM_THREADS") == "1":  # any other value is the user's choice
        worker_count = worker_counts.get(get_address_host(get_worker().address), 1)
        torch.set_num_threads(max(joblib.cpu_count() // worker_count, 1))
    return function(batch)
