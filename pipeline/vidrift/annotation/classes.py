"""The classes of a session, with their keys and colours, and the validation of their names."""

import re
from collections.abc import Iterable, Sequence
from itertools import count
from typing import NamedTuple

from vidrift.datasets import BACKGROUND, UNWATCHED
from vidrift.datasets.class_names import fold_name
from vidrift.datasets.values import NULLS, normalize_text, quote_text
from vidrift.errors import VidriftError

CLASS_KEYS = "123456789qwtyuiopadfghjklzxvbnm"  # the page's commands use 0, c, e, r and s
MAX_NAME_LENGTH = 80
# Label readers split cells at these separators, and parse brackets as a list.
_INVALID_NAME = re.compile(r"[;|,]|^[\['\"]")


class LabelClass(NamedTuple):
    name: str
    key: str  # empty if all keys are in use
    color_index: int


def add_classes(classes: Sequence[LabelClass], names: Iterable[str]) -> list[LabelClass]:
    """Append the `names` that are new, each with an unused key and colour."""
    result = list(classes)
    for name in sorted(set(names) - {BACKGROUND, UNWATCHED, *(item.name for item in result)}):
        keys, colors = {item.key for item in result}, {item.color_index for item in result}
        key = next((key for key in CLASS_KEYS if key not in keys), "")
        result.append(LabelClass(name, key, next(i for i in count() if i not in colors)))
    return result


def validate_class_name(name: str, other_names: Iterable[str]) -> str:
    """Return the normalized `name`, if a label file would store it as a distinct class."""
    name = normalize_text(name)
    if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable():
        raise VidriftError(f"A class name requires 1 to {MAX_NAME_LENGTH} printable characters.")
    if _INVALID_NAME.search(name):
        raise VidriftError(
            f"{quote_text(name)} cannot be a class name. Omit commas, semicolons and bars, and do "
            "not start with a quotation mark or a bracket."
        )
    if fold_name(name) in {BACKGROUND, UNWATCHED, *map(fold_name, NULLS)}:
        raise VidriftError(f"{quote_text(name)} is reserved in label files. Choose another name.")
    for other in other_names:
        if fold_name(other) == fold_name(name):
            raise VidriftError(f"The class {quote_text(other)} already exists.")
    return name


def assign_key(classes: Sequence[LabelClass], name: str, key: str) -> list[LabelClass]:
    """Give `key` to the class `name`. A class that has this key receives the other's."""
    previous_key = next(item.key for item in classes if item.name == name)
    if key == previous_key:
        return list(classes)
    if len(key) != 1 or key not in CLASS_KEYS:
        raise VidriftError("A class's key must be 1 to 9, or a letter other than c, e, r and s.")
    return [
        item._replace(key=key if item.name == name else previous_key)
        if item.name == name or item.key == key
        else item
        for item in classes
    ]
