"""The messages and the shared memory between a decode worker and its parent process.

The parent sends a `ProbeCommand`, whose response is a `VideoInfo`, or a `DecodeCommand`. The
responses to that are chunks, a (key, reason) pair for each invalid request, and finally the
decoder's name. A `VideoError` ends either exchange. Between responses, the worker sends
heartbeats, and a bool whenever decord starts (True) or finishes (False).
"""

import mmap
import os
import pickle
import sys
import tempfile
import uuid
from dataclasses import dataclass
from enum import Enum, auto
from typing import IO

from vidrift.recipe import Framing, ReadOptions, Sampling
from vidrift.video.jobs import DecodeJob

SHARED_MEMORY_BYTES = 2**23  # a larger chunk is transferred in several blocks


@dataclass(frozen=True)
class ProbeCommand:
    path: str
    options: ReadOptions


@dataclass(frozen=True)
class DecodeCommand:
    job: DecodeJob
    sampling: Sampling
    framing: Framing
    options: ReadOptions
    use_decord: bool = True


class ControlMessage(Enum):
    HEARTBEAT = auto()
    BLOCK_WRITTEN = auto()  # the shared memory contains the next block of a chunk's pixels
    BLOCK_READ = auto()


def write_message(pipe: IO[bytes], message: object) -> None:
    """Pickle a message to a pipe. Both ends of the pipe are vidrift's processes."""
    pipe.write(pickle.dumps(message))
    pipe.flush()


def create_shared_memory() -> str:
    """Return a handle to anonymous memory, which is freed when its last process exits."""
    if sys.platform == "win32":
        return uuid.uuid4().hex
    if hasattr(os, "memfd_create"):  # not counted against the size of /dev/shm
        descriptor = os.memfd_create("vidrift-frames")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, SHARED_MEMORY_BYTES)
    return str(descriptor)


def map_shared_memory(handle: str) -> mmap.mmap:
    """Map the memory, and close `handle`."""
    if sys.platform == "win32":
        return mmap.mmap(-1, SHARED_MEMORY_BYTES, tagname=handle)
    try:
        return mmap.mmap(int(handle), SHARED_MEMORY_BYTES)
    finally:
        os.close(int(handle))
