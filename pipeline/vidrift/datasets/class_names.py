"""Splitting of cells into class names, and unification of the spellings of one name."""

import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable

from vidrift.datasets.values import (
    MISSING_VALUES,
    UNWATCHED,
    normalize_text,
    quote_text,
)
from vidrift.errors import format_list

logger = logging.getLogger(__name__)

_LIST_LITERAL = re.compile(r"\[.*\]")  # as written by pandas and JSON
_INTEGER_AS_FLOAT = re.compile(r"(-?\d+)\.0+")


def fold_name(name: str) -> str:
    """Return the key under which the spellings of one name compare equal."""
    if integer := _INTEGER_AS_FLOAT.fullmatch(name):
        return integer[1]
    return unicodedata.normalize("NFKC", name).casefold().replace(" ", "").rstrip(".") or name


def _split_names(text: str, separator: str) -> tuple[str, ...]:
    names = (normalize_text(token).strip(", ") for token in re.split(separator, text))
    return tuple(name for name in names if name not in MISSING_VALUES)


def split_cells(source: str, cells: Iterable[str], is_plural: bool) -> dict[str, tuple[str, ...]]:
    """Map each distinct cell to its labels. `is_plural`: the heading is a plural, as in "labels".

    Semicolons and bars always separate labels, and spaces never do. Commas do only if the tokens
    also occur as classes, because "sitting, eyes closed" may be one name.
    """
    labels = {
        cell: tuple(name.strip("'\"") for name in _split_names(cell[1:-1], ","))
        if _LIST_LITERAL.fullmatch(cell)
        else _split_names(cell, "[;|]")
        for cell in dict.fromkeys(cells)
    }
    classes = {fold_name(name): name for names in labels.values() for name in names}
    tokens = {n: [*map(fold_name, _split_names(n, ","))] for n in classes.values() if "," in n}
    counts = Counter(key for folded, name in classes.items() for key in tokens.get(name, [folded]))
    recurring = [name for name, keys in tokens.items() if any(counts[key] > 1 for key in keys)]
    if any(classes.keys() >= set(keys) for keys in tokens.values()) or (is_plural and recurring):
        return {cell: _split_names(",".join(names), ",") for cell, names in labels.items()}
    phrases = (name for name in classes.values() if " " in name)
    compounds = [name for name in phrases if classes.keys() >= set(map(fold_name, name.split()))]
    if ambiguous := [
        quote_text(name) for name in [*(tokens if is_plural else recurring), *compounds]
    ]:
        logger.warning(
            f"{source}: parsed as one class each: {format_list(ambiguous, 3)}. "
            "To give a clip several labels, separate them with semicolons."
        )
    return labels


def find_canonical_names(source: str, kind: str, names: Iterable[str]) -> dict[str, str]:
    """Map names that differ only by case or spacing to their commonest spelling; 1.0 to 1."""
    spellings = defaultdict(list)
    for name, _ in Counter(names).most_common():
        spellings[fold_name(name)].append(name)
    for key, variants in spellings.items():
        if key in variants and any(map(_INTEGER_AS_FLOAT.fullmatch, variants)):
            variants.sort(key=len)
    unwatched = spellings.pop(UNWATCHED, []) if kind == "labels" else []
    canonical = {name: first for first, *others in spellings.values() for name in others}
    if pairs := [f"{quote_text(old)} as {quote_text(new)}" for old, new in canonical.items()]:
        logger.warning(f"{source}: {kind} differ only in spelling. Read {format_list(pairs)}.")
    return canonical | {name: UNWATCHED for name in unwatched if name != UNWATCHED}
