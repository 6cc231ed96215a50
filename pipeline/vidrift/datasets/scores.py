"""Label columns of numbers, which are passed on as strings that `float` accepts."""

from vidrift.datasets.columns import ColumnMapping
from vidrift.datasets.label_file import Record
from vidrift.datasets.overrides import format_override
from vidrift.datasets.rows import ErrorCollector
from vidrift.datasets.values import (
    NULLS,
    UNWATCHED,
    DecimalFormat,
    is_number,
    normalize_number,
    normalize_text,
    quote_text,
)
from vidrift.errors import VidriftError


def parse_scores(
    columns: ColumnMapping, records: list[Record], errors: ErrorCollector
) -> dict[str, tuple[str, ...]] | None:
    """Map each distinct label cell to its number, or return None if the labels are class names."""
    locations = {cells[i]: location for location, cells in records for i in columns.label_indices}
    texts = {cell: normalize_text(cell) for cell in locations}
    values = {text for text in texts.values() if text not in NULLS and text.lower() != UNWATCHED}
    if not _is_score_column(values, columns):
        return None
    decimal_format = DecimalFormat(values, columns.header.delimiter)
    scores: dict[str, tuple[str, ...]] = {}
    for cell, text in texts.items():
        scores[cell] = () if text in NULLS else (normalize_number(text),)
        if text not in values:
            continue
        with errors.catch(locations[cell]):
            decimal_format.check_ambiguity(text.lstrip("+-"))
            if not is_number(text):
                name = columns.get_name(columns.label_indices[0])
                raise VidriftError(
                    f"{quote_text(text)} in column {quote_text(name)} is not a number. Correct it "
                    f"or, if the column has class names, pass {format_override('label', name)}."
                )
    return scores


def _is_score_column(values: set[str], columns: ColumnMapping) -> bool:
    """In a comma-separated file, or under a plural heading, `1,2` is a list of two classes."""
    number_count = sum(map(is_number, values))
    if columns.has_score_heading and columns.explicit.isdisjoint(columns.label_indices):
        return 2 * number_count > len(values)
    has_decimal_commas = columns.header.delimiter != "," and not columns.is_plural
    is_list = not (has_decimal_commas or columns.has_score_heading) and "," in "".join(values)
    return 0 < number_count == len(values) and not is_list
