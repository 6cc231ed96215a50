"""Rewrites the library's messages, which name parameters, in terms of flags and commands.

A message marks Python with backticks: `fps`, `partial=True`, `size=96, resize='crop'` or
`vidrift.extract('a.csv', whole=True)`. Any other text in backticks is left unchanged. So is users'
text: whatever is in double quotes, adjoins a path, or occurs in the command line's arguments.
"""

import ast
import re
import shlex
import sys
from typing import Any

# Filled when the commands are registered.
flags: dict[str, list[str]] = {"head_settings": ["--set"]}  # by parameter: flag, negated flag
commands = {"vidrift.import_features": "import", "vidrift.export_features": "export"}

PLUGIN_FUNCTION = "vidrift.plugins.import_plugin"
STRING_LITERAL = r""""(?:\\.|[^"\\\n])*+"|'(?:\\.|[^'\\\n])*+'"""
CODE_OR_QUOTATION = re.compile(
    rf"""(?<![^\s(])(?:"[^"\n]*"|`((?:[^`'"\n]|{STRING_LITERAL})++)`(?![\w/\\]|\.\w))"""
)


def translate_message(message: str) -> str:
    return CODE_OR_QUOTATION.sub(_translate_match, message)


def _translate_match(match: re.Match[str]) -> str:
    if match[1] is None or any(match[0] in argument for argument in sys.argv):
        return match[0]
    try:
        return _translate_code(match[1]) or match[0]
    except (SyntaxError, ValueError, TypeError, LookupError, RecursionError, MemoryError):
        return match[0]  # not Python, or without an equivalent on the command line


def _translate_code(code: str) -> str | None:
    if code in flags:
        return flags[code][0]
    if code in commands:
        return f"`vidrift {commands[code]}`"
    is_call = code.startswith("vidrift.")
    call = ast.parse(code if is_call else f"f({code})", mode="eval").body
    if not isinstance(call, ast.Call) or (call.args and not is_call):
        return None
    words = [_format_value(_evaluate_node(argument)) for argument in call.args]
    words += [_format_flag(str(item.arg), _evaluate_node(item.value)) for item in call.keywords]
    if not is_call:
        return " ".join(words)
    if (function := ast.unparse(call.func)) == PLUGIN_FUNCTION:
        return " ".join(["--plugin", *words])
    return f"`{' '.join(['vidrift', commands[function], *words])}`"


def _evaluate_node(node: ast.expr) -> Any:
    if isinstance(node, ast.Call):  # the repr of a path or of a numpy scalar
        (node,) = node.args
    is_placeholder = isinstance(node, ast.Name) or ast.unparse(node) == "..."
    return ast.unparse(node) if is_placeholder else ast.literal_eval(node)


def _format_flag(parameter: str, value: object) -> str:
    flag, *negations = flags[parameter]
    if isinstance(value, bool):
        return flag if value else next(iter(negations), f"no {flag}")
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    values = value if isinstance(value, list) else [value]
    return " ".join(f"{flag} {_format_value(item)}" for item in values)


def _format_value(value: object) -> str:
    text = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
    return "none" if value is None else shlex.quote(text)
