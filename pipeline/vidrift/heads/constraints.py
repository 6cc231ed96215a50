"""The entries of a head's `constraints` table, which maps each setting to its valid values."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass

from vidrift.errors import check_number

# A function of the name and the value that raises VidriftError, the valid choices, or None for any.
Constraints = dict[str, Callable[[str, object], None] | Collection[object] | None]
BOOLEAN = (True, False)
CLASS_WEIGHTS = ("balanced", None)


@dataclass(frozen=True)
class Real:
    """A finite number in [low, high], or one of the values in `also`."""

    low: float
    high: float = math.inf
    also: tuple[object, ...] = ()

    def __call__(self, name: str, value: object) -> None:
        if value not in self.also:
            check_number(name, value, self.low, self.high, integer=isinstance(self, Integer))


class Integer(Real):
    """An integer in [low, high], or one of the values in `also`."""
