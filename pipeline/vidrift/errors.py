"""Exceptions for invalid input, parameter validation, and helpers that format messages.

Messages name Python parameters in backticks, such as `fps` or `partial=True`.
"""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from contextvars import ContextVar
from difflib import get_close_matches
from numbers import Integral, Real

from vidrift.messages import MessageParts, Reference, split_message

# Applied to messages that are written into a report. A front end sets it to use its own syntax.
message_formatter = ContextVar[Callable[[str], str]]("message_formatter", default=str)


class VidriftError(ValueError):
    """Invalid input. The message gives the location, the value and the remedy.

    Example:
        >>> try:
        ...     vidrift.train(window=1, hop=2)
        ... except vidrift.VidriftError as error:
        ...     print(error.parameters)
        {'hop': 2, 'window': 1}
    """

    exit_status = 2

    @property
    def parts(self) -> MessageParts:
        """The message's text and references, which a front end writes in its own syntax."""
        return split_message(str(self))

    @property
    def parameters(self) -> dict[str, object]:
        """The parameters that the message names, each with the first value that it gives."""
        parameters: dict[str, object] = {}
        for part in self.parts:
            if isinstance(part, Reference):
                parameters |= {k: v for k, v in part.parameters.items() if k not in parameters}
        return parameters


class WriteError(VidriftError):
    """A file could not be written. Files that were saved earlier are intact."""

    exit_status = 1


class VideoError(VidriftError):
    """One video cannot be read. `reason` is a single line without the file's name."""

    def __init__(self, video: str, reason: str) -> None:
        super().__init__(video, reason)
        self.video, self.reason = video, reason

    def __str__(self) -> str:
        return f"{self.video}: {self.reason}"


def format_suggestion(value: str, choices: Iterable[str]) -> str:
    """Return ' Did you mean "x"?' for the closest of `choices`, or an empty string."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(value.lower(), by_lowercase, n=1)
    return f' Did you mean "{by_lowercase[matches[0]]}"?' if matches else ""


def format_list(items: Sequence[object], max_count: int = 5) -> str:
    """Return 'a, b, c and 7 more'. An item with a backtick is quoted, to mark it as data."""
    text = ", ".join(f'"{item}"' if "`" in str(item) else str(item) for item in items[:max_count])
    return text if len(items) <= max_count else f"{text} and {len(items) - max_count:,} more"


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if not any(value == choice for choice in choices):
        names = [str(choice) for choice in choices]
        hint = format_suggestion(str(value), names)
        raise VidriftError(f'Unknown {name} "{value}".{hint} Choose from: {", ".join(names)}.')


def check_number(
    name: str, value: object, low: float, high: float = math.inf, *, integer: bool = False
) -> None:
    """Raise VidriftError unless `value` is a finite number in the closed range [low, high]."""
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral if integer else Real)
        or not (low <= float(value) <= high and math.isfinite(value))
    ):
        kind = "an integer" if integer else "a number"
        bounds = f"of at least {low:,}" if high == math.inf else f"from {low:,} to {high:,}"
        raise VidriftError(f"{name} must be {kind} {bounds}, not {value!r}.")
