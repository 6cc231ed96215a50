"""Device selection, CPU capabilities and thread pools."""

import logging
import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import chain, islice

import joblib
import torch
from threadpoolctl import ThreadpoolController

from vidrift.errors import VidriftError

logger = logging.getLogger(__name__)

MAX_CPU_WORKERS = 8  # each holds its activations; beyond this, a worker gets several cores
# The values of ONEDNN_MAX_CPU_ISA that disable an instruction set.
ISA_LIMITS = {
    "avx512_vnni": "SSE41 AVX AVX2 AVX512_CORE",
    "avx512_bf16": "SSE41 AVX AVX2 AVX512_CORE AVX2_VNNI AVX2_VNNI_2 AVX512_CORE_VNNI",
}
LINEAR_OPERATORS = ("mkldnn._linear_pointwise", "mkldnn._reorder_linear_weight")


def select_device(name: str = "auto") -> torch.device:
    """Return the device for "auto", "cpu", "cuda" or "cuda:N", or raise if it is unavailable."""
    _apply_cpu_quota()
    if name == "auto":
        return torch.device("cuda" if has_usable_gpu() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        device = torch.device("meta")
    if device.type not in ("cpu", "cuda"):
        raise VidriftError(f'Unknown `device` "{name}". Use auto, cpu, cuda or cuda:N.')
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        raise VidriftError(f"`device={name!r}`: found {count} CUDA device(s). Use `device='cpu'`.")
    return device


@cache
def has_usable_gpu() -> bool:
    """Return whether there is a CUDA device for which the installed torch has kernels."""
    if not torch.cuda.is_available():
        return False
    try:
        torch.ones(1, device="cuda").add_(1).item()
    except RuntimeError as error:
        if "no kernel image" not in str(error):
            raise
        logger.warning("This build of torch has no kernels for the GPU, so the CPU is used.")
        return False
    return True


@cache
def _apply_cpu_quota() -> None:
    """torch and BLAS count the host's cores, and ignore a container's quota. joblib reads it."""
    if (core_count := joblib.cpu_count()) < torch.get_num_threads():
        torch.set_num_threads(core_count)
        get_threadpool_controller().limit(limits=core_count, user_api="blas")


@cache
def has_onednn(*operators: str) -> bool:
    """Return whether torch has oneDNN's x86 kernels, and these private `torch.ops` operators."""
    for namespace, name in (operator.split(".") for operator in operators):
        if not hasattr(getattr(torch.ops, namespace), name):
            logger.info(f"torch has no operator {namespace}.{name}; using slower public operators.")
            return False
    return torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()


def has_cpu_instructions(name: str) -> bool:
    """Return whether oneDNN can use the instruction set `name`, a key of ISA_LIMITS."""
    if not hasattr(torch.cpu, "get_capabilities"):
        logger.debug(f"torch cannot list the CPU's capabilities; assuming that it has no {name}.")
        return False
    is_disabled = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper() in ISA_LIMITS[name].split()
    return has_onednn() and torch.cpu.get_capabilities().get(name, False) and not is_disabled


def get_inference_dtype(device: torch.device) -> torch.dtype:
    """Return the fastest dtype that `device` supports natively: emulation is slower than fp32."""
    if device.type == "cuda":
        return torch.float16 if torch.cuda.get_device_capability(device)[0] >= 7 else torch.float32
    return torch.bfloat16 if has_cpu_instructions("avx512_bf16") else torch.float32


def get_training_dtype(device: torch.device) -> torch.dtype:
    """Prefer bf16 where it is as fast as fp16, because gradients cannot overflow it."""
    if device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0):
        return torch.bfloat16
    return get_inference_dtype(device)


@contextmanager
def create_thread_pool(thread_count: int, core_count: int = 1) -> Iterator[ThreadPoolExecutor]:
    """Yield a pool whose threads each run torch operators on `core_count` cores."""
    previous_count = torch.get_num_threads()
    pool = ThreadPoolExecutor(thread_count, initializer=lambda: torch.set_num_threads(core_count))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(previous_count)


@cache
def get_threadpool_controller() -> ThreadpoolController:
    return ThreadpoolController()


def map_folds[T, R](work: Callable[[T], R], folds: Sequence[T]) -> Iterator[R]:
    """Yield `work(fold)` in order, from about one thread per core.

    Intra-op threads wait for each other after every small operator, so one busy core stalls them
    all. These threads never wait. If the cores do not divide the folds, extra threads keep them
    busy in the last round.
    """
    core_count = torch.get_num_threads()
    if min(core_count, len(folds)) <= 1:
        yield from map(work, folds)
        return
    round_count = max(len(folds) // core_count, 1)
    thread_count = min(math.ceil(len(folds) / round_count), MAX_CPU_WORKERS)
    with (
        get_threadpool_controller().limit(limits=1, user_api="blas"),
        create_thread_pool(thread_count, max(core_count // thread_count, 1)) as pool,
    ):
        yield from pool.map(work, folds)


def map_batches[T](work: Callable[[T], None], batches: Iterator[T], device: torch.device) -> None:
    """Call `work` on one batch per core: small products gain little from intra-op threads."""
    core_count = torch.get_num_threads() if device.type == "cpu" else 1
    first = list(islice(batches, min(core_count, MAX_CPU_WORKERS)))
    worker_count = len(first)
    batches = chain((first.pop() for _ in range(worker_count)), batches)  # releases each after use
    if worker_count <= 1 or sys.version_info < (3, 14):  # which added `buffersize`
        list(map(work, batches))
        return
    with create_thread_pool(worker_count, core_count // worker_count) as pool:
        list(pool.map(work, batches, buffersize=worker_count))
