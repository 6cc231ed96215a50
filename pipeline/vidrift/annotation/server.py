"""Serves a session on the loopback interface, from a background thread."""

import os
import socket
import threading
from contextvars import copy_context
from typing import Self

import uvicorn

from vidrift.annotation.access import AccessGuard, create_token
from vidrift.annotation.routes import create_app
from vidrift.annotation.session import AnnotationSession
from vidrift.errors import VidriftError, check_number

HOST = "127.0.0.1"


def open_listener(port: int = 0) -> socket.socket:
    """Return a listening socket. Port 0 selects a free port."""
    check_number("`port`", port, 0, 65535, integer=True)
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise VidriftError(
            f"Cannot use `port={port}`: {reason}. Choose another, or omit it."
        ) from None
    # Connections inherit this. Without it, a response's body waits 40 ms for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class AnnotationServer:
    """A context manager that serves `session` through `listener`.

    Example:
        >>> with AnnotationServer(session, open_listener()) as server:  # doctest: +SKIP
        ...     print(server.url)
        ...     server.wait()
    """

    def __init__(self, session: AnnotationSession, listener: socket.socket) -> None:
        token, self._origin = create_token(), f"http://{HOST}:{listener.getsockname()[1]}"
        self.url, self._guard = (
            f"{self._origin}/{token}/",
            AccessGuard(create_app(session, token), token),
        )
        config = uvicorn.Config(
            self._guard, lifespan="off", ws="none", log_config=None, access_log=False,
            proxy_headers=False, server_header=False, timeout_graceful_shutdown=2,
        )  # fmt: skip
        self._server = uvicorn.Server(config)
        arguments = [self._server.run, [listener]]
        self._thread = threading.Thread(target=copy_context().run, args=arguments, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.should_exit = True
        self._thread.join()

    def create_launch_url(self) -> str:
        """Return a URL that opens the page once."""
        self._guard.launch_token = create_token()
        return f"{self._origin}/{self._guard.launch_token}"

    def wait(self) -> None:
        while self._thread.is_alive():
            self._thread.join(0.5)  # without a timeout, Windows would not deliver Ctrl+C
