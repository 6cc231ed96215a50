"""Prints results on stdout. Users' names are printed verbatim, and never parsed as markup."""

import io
import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from vidrift.cli.messages import translate_message

REDIRECTED_WIDTH = 10_000  # a table in a file or a pipe keeps each row on one line
CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
MESSAGE_KEYS = ("notes", "reason", "error")  # JSON keys whose strings are library messages


def configure_streams() -> None:
    """Write UTF-8 to files and pipes. A terminal gets escapes for characters that it lacks."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def sanitize_text(text: str) -> str:
    """Replace control characters, so that a file name cannot send commands to the terminal."""
    return CONTROL_CHARACTERS.sub("?", text).encode(errors="backslashreplace").decode()


def print_result(
    as_json: bool, document: object, *blocks: str | Sequence[Sequence[object]]
) -> None:
    """Print `document` as JSON, or else each of `blocks`: a line, or the rows of a table."""
    if as_json:
        print(json.dumps(translate_document(document), indent=2))
        return
    for block in blocks:
        if isinstance(block, str):
            print(sanitize_text(block))
        else:
            print_table(block)


def print_table(rows: Iterable[Sequence[object]]) -> None:
    """Print a header and rows. Numeric columns are right-aligned."""
    header, *body = ([sanitize_text(str(cell)) for cell in row] for row in rows)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, title in enumerate(header):
        is_numeric = all(re.fullmatch(r"[-\d.,% ]*( to [\d.]+)?", row[index]) for row in body)
        table.add_column(title, justify="right" if is_numeric else "left", overflow="fold")
    for row in body:
        table.add_row(*row)
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = REDIRECTED_WIDTH
    console.print(table)


def serialize_failures(reasons: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"video": video, "reason": reason} for video, reason in reasons.items()]


def translate_document(value: Any, key: object = None) -> Any:
    if isinstance(value, dict):
        return {name: translate_document(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [translate_document(item, key) for item in value]
    return translate_message(value) if key in MESSAGE_KEYS and isinstance(value, str) else value
