"""Names that a package imports on first use, because their libraries are slow to import."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any


def import_export(package: str, modules: Mapping[str, str], name: str) -> Any:
    """Implement the `__getattr__` of `package`. `modules` has each name's module within vidrift."""
    if name not in modules:
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    return getattr(import_module(f"vidrift.{modules[name]}"), name)
