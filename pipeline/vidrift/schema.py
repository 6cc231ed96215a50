"""Type checks for stored JSON, which report an invalid value before it is used."""

import math
import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vidrift.errors import VidriftError

TYPE_NAMES = {
    str: "a string", int: "an integer", float: "a number", bool: "true or false", list: "a list",
    dict: "an object",
}  # fmt: skip


def check_type(name: str, value: Any, expected: type) -> Any:
    """Return `value` if it has this JSON type. `float` accepts integers too, but not NaN."""
    if type(value) is int:
        is_valid = expected in (int, float) and value.bit_length() <= 64
    else:
        is_valid = type(value) is expected and not (isinstance(value, float) and math.isnan(value))
    if not is_valid:
        raise VidriftError(f"{name} must be {TYPE_NAMES[expected]}, not {reprlib.repr(value)}.")
    return value


def check_list(name: str, value: Any, item_type: type, length: int | None = None) -> tuple:
    """Return a JSON list as a tuple, if its length and the type of its items are as expected."""
    if len(check_type(name, value, list)) != length and length is not None:
        raise VidriftError(f"{name} must have {length} items, not {len(value)}.")
    return tuple(check_type(f"An item of {name}", item, item_type) for item in value)


def get_field(document: Any, key: str, expected: type, *, optional: bool = False) -> Any:
    """Return a checked field of a JSON object. An `optional` field may be null or absent."""
    if type(document) is not dict:
        raise VidriftError(f'Expected an object with "{key}", not {reprlib.repr(document)}.')
    value = document.get(key)
    if value is None and optional:
        return None
    if key not in document:
        raise VidriftError(f'"{key}" is missing.')
    return check_type(f'"{key}"', value, expected)


def get_list(
    document: Any, key: str, item_type: type, length: int | None = None, *, optional: bool = False
) -> Any:
    """Return a checked list field of a JSON object, as a tuple."""
    value = get_field(document, key, list, optional=optional)
    return None if value is None else check_list(f'"{key}"', value, item_type, length)


@contextmanager
def locate_errors(path: Path, remedy: str) -> Iterator[None]:
    """Add the file's path and the remedy to validation errors raised in the block."""
    try:
        yield
    except VidriftError as error:
        raise VidriftError(f"{path} is corrupt: {error} {remedy}") from error
