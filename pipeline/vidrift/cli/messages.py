"""Writes the parameters and calls that the library's messages refer to as flags and commands."""

import shlex
import sys

from vidrift.messages import MessageParts, Reference, split_message

# Filled when the commands are registered.
flags: dict[str, list[str]] = {"head_settings": ["--set"]}  # by parameter: flag, negated flag
commands = {"vidrift.import_features": "import", "vidrift.export_features": "export"}

PLUGIN_FUNCTION = "vidrift.plugins.import_plugin"


def translate_message(message: str) -> str:
    return format_parts(split_message(message))


def format_parts(parts: MessageParts) -> str:
    return "".join(part if isinstance(part, str) else _format_reference(part) for part in parts)


def _format_reference(reference: Reference) -> str:
    """It is unchanged if the command line has no equivalent, or if the user typed it."""
    source, function, arguments, parameters = reference
    is_known = parameters.keys() <= flags.keys() and function in (None, PLUGIN_FUNCTION, *commands)
    if not is_known or any(source in argument for argument in sys.argv):
        return source
    words = [*map(_format_value, arguments), *map(_format_flag, parameters, parameters.values())]
    if function is None:
        return " ".join(words) or source
    if function == PLUGIN_FUNCTION:
        return " ".join(["--plugin", *words])
    return f"`{' '.join(['vidrift', commands[function], *words])}`"


def _format_flag(parameter: str, value: object) -> str:
    flag, *negations = flags[parameter]
    if value is ...:
        return flag
    if isinstance(value, bool):
        return flag if value else next(iter(negations), f"no {flag}")
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    values = value if isinstance(value, list) else [value]
    return " ".join(f"{flag} {_format_value(item)}" for item in values)


def _format_value(value: object) -> str:
    text = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
    return "none" if value is None else shlex.quote(text)
