"""The decode worker's entry point. It reads commands from stdin and responds on stdout."""

import os
import pickle
import signal
import sys
import threading
import time
from dataclasses import replace
from functools import partial

import numpy as np

from vidrift.errors import VideoError
from vidrift.video.chunking import iter_job_chunks
from vidrift.video.demuxing import translate_av_errors
from vidrift.video.jobs import Chunk
from vidrift.video.pool import protocol
from vidrift.video.pool.protocol import (
    SHARED_MEMORY_BYTES,
    ControlMessage,
    DecodeCommand,
    ProbeCommand,
)
from vidrift.video.sources import open_source, probe_source

_HEARTBEAT_INTERVAL_SECONDS = 0.25


class _DecodeServer:
    def __init__(self, memory_handle: str) -> None:
        self._shared_memory = np.frombuffer(protocol.map_shared_memory(memory_handle), np.uint8)
        self._send_message = partial(protocol.write_message, os.fdopen(os.dup(1), "wb"))
        self._last_heartbeat_time = 0.0
        null_descriptor = os.open(os.devnull, os.O_WRONLY)
        os.dup2(null_descriptor, 1)
        os.dup2(null_descriptor, 2)

    def serve_forever(self) -> None:
        self._send_message(ControlMessage.HEARTBEAT)
        while True:
            command = pickle.load(sys.stdin.buffer)
            try:
                with translate_av_errors(""):  # the parent adds the path
                    response = self._handle_command(command)
            except VideoError as error:
                response = error
            except Exception as error:  # any error fails only the current file
                response = VideoError("", " ".join(f"decoding failed: {error!r}".split()))
            self._send_message(response)

    def _handle_command(self, command: DecodeCommand | ProbeCommand) -> object:
        if isinstance(command, ProbeCommand):
            return probe_source(command.path, self._send_heartbeat, command.options)
        on_decord = self._send_message if command.use_decord else None
        source = open_source(command.job.path, self._send_heartbeat, on_decord, command.options)
        for result in iter_job_chunks(source, command.job, command.sampling, command.framing):
            if isinstance(result, Chunk):
                self._send_chunk(result)
            else:
                self._send_message(result)
        return source.decoder

    def _send_chunk(self, chunk: Chunk) -> None:
        self._send_message(replace(chunk, frames=np.array(chunk.frames.shape)))
        for start in range(0, chunk.frames.size, SHARED_MEMORY_BYTES):
            block = chunk.frames.reshape(-1)[start : start + SHARED_MEMORY_BYTES]
            self._shared_memory[: len(block)] = block
            self._send_message(ControlMessage.BLOCK_WRITTEN)
            pickle.load(sys.stdin.buffer)  # BLOCK_READ

    def _send_heartbeat(self) -> None:
        if (now := time.monotonic()) > self._last_heartbeat_time + _HEARTBEAT_INTERVAL_SECONDS:
            self._last_heartbeat_time = now
            self._send_message(ControlMessage.HEARTBEAT)


def _exit_with_parent(parent_pid: int) -> None:
    """Poll for the parent's exit, because a hung decoder does not detect the closed pipe."""
    while os.getppid() == parent_pid:
        time.sleep(0.25)
    os._exit(0)


def main() -> None:
    memory_handle, parent_pid = sys.argv[1:]
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "win32":  # there the parent is a launcher, and getppid() never changes
        threading.Thread(target=_exit_with_parent, args=(int(parent_pid),), daemon=True).start()
    try:
        _DecodeServer(memory_handle).serve_forever()
    except (EOFError, BrokenPipeError):
        os._exit(0)
