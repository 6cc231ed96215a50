"""Registries of heads and backbones, which users and installed plugins can extend.

Only a name that the user gives is ever imported. A name that is read from a run or a cache is
looked up among what is already registered, installed or imported.
"""

import pkgutil
import sys
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from vidrift.errors import VidriftError, format_suggestion

imported_plugins: dict[str, Any] = {}


def import_plugin(reference: str) -> Any:
    """Import `MODULE` or `MODULE:ATTRIBUTE` on the user's request, and return it.

    The working directory is searched last, so that no file in it shadows an installed package.
    """
    if (working_directory := str(Path.cwd())) not in sys.path:
        sys.path.append(working_directory)
    try:
        imported_plugins[reference] = pkgutil.resolve_name(reference)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise VidriftError(
            f'Cannot import "{reference}": {error}. Pass MODULE:ATTRIBUTE, with the module '
            "installed or in the working directory."
        ) from error
    return imported_plugins[reference]


class Registry(dict[str, Any]):
    """Maps names to heads or backbones. `kind` is "head" or "backbone"."""

    def __init__(self, kind: str, builtins: dict[str, Any]) -> None:
        super().__init__(builtins)
        self.kind = kind

    def find(self, name: str) -> Any:
        """Return what is registered, installed or already imported as `name`, or None."""
        if name in self or name in imported_plugins:
            return self.get(name) or imported_plugins[name]
        for entry_point in entry_points(group=f"vidrift.{self.kind}s", name=name):
            return self.setdefault(name, entry_point.load())
        return None

    def require(self, name: str) -> Any:
        """Like `find`, but raise VidriftError that says what to register."""
        if (found := self.find(name)) is None:
            reference = name if ":" in name else "MODULE"
            raise VidriftError(
                f'Unknown {self.kind} "{name}".{format_suggestion(name, self)} Choose from: '
                f"{', '.join(self)}. A custom {self.kind} must first be registered with "
                f'vidrift.register_{self.kind}("{name}", ...), or imported with '
                f"`vidrift.plugins.import_plugin({reference!r})`."
            )
        return found
