"""The Python parameters and calls that a message refers to, as data for a front end.

The library writes them in backticks: `fps`, `partial=True`, `size=96, resize='crop'` or
`vidrift.extract('a.csv', whole=True)`. Anything else is text, and so is what users wrote: whatever
is in double quotes or adjoins a path.
"""

import ast
import re
from typing import Any, NamedTuple

STRING_LITERAL = r""""(?:\\.|[^"\\\n])*+"|'(?:\\.|[^'\\\n])*+'"""
CODE_OR_QUOTATION = re.compile(
    rf"""(?<![^\s(])(?:"[^"\n]*"|`((?:[^`'"\n]|{STRING_LITERAL})++)`(?![\w/\\]|\.\w))"""
)


class Reference(NamedTuple):
    """Some parameters, a function, or a call of one."""

    source: str  # as the message has it
    function: str | None  # such as "vidrift.train"
    arguments: list[Any]
    parameters: dict[str, Any]  # one that is only named has the value `...`


MessageParts = list[str | Reference]


def split_message(message: str) -> MessageParts:
    """Return the text and the references of a message, in order."""
    parts: MessageParts = []
    position = 0
    for match in CODE_OR_QUOTATION.finditer(message):
        if match[1] and (reference := _read_reference(match[1])):
            parts += [message[position : match.start()], reference]
            position = match.end()
    return [*parts, message[position:]]


def _read_reference(code: str) -> Reference | None:
    source, has_function = f"`{code}`", code.startswith("vidrift.")
    if code.isidentifier():
        return Reference(source, None, [], {code: ...})
    try:
        call = ast.parse(code if has_function else f"f({code})", mode="eval").body
        if isinstance(call, ast.Attribute):
            return Reference(source, code, [], {})
        if not isinstance(call, ast.Call) or (call.args and not has_function):
            return None
        function = ast.unparse(call.func) if has_function else None
        parameters = {str(item.arg): _evaluate_node(item.value) for item in call.keywords}
        return Reference(source, function, list(map(_evaluate_node, call.args)), parameters)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return None


def _evaluate_node(node: ast.expr) -> Any:
    if isinstance(node, ast.Call):  # the repr of a path or of a numpy scalar
        (node,) = node.args
    is_placeholder = isinstance(node, ast.Name) or ast.unparse(node) == "..."
    return ast.unparse(node) if is_placeholder else ast.literal_eval(node)
