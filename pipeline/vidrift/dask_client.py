"""Connects to a Dask scheduler that the user runs."""

from typing import Any

from vidrift.errors import VidriftError

CONNECT_TIMEOUT_SECONDS = 10


def connect_to_scheduler(address: str) -> Any:
    """Return a `distributed.Client`, which is a context manager."""
    try:
        from distributed import Client
    except ImportError as error:
        raise VidriftError(
            '`scheduler` requires Dask. In the vidrift directory, run: pip install ".[dask]"'
        ) from error
    try:
        return Client(address, timeout=CONNECT_TIMEOUT_SECONDS)
    except (OSError, ValueError) as error:
        raise VidriftError(
            f"Cannot connect to a Dask scheduler with `scheduler={address!r}`. Start one with "
            "`dask scheduler`, and pass the address that it prints."
        ) from error
