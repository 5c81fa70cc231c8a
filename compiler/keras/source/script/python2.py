"""Python 2: its spellings, turned line for line into Python 3's, and its meanings."""

import re
from collections.abc import Callable
from functools import reduce
from numbers import Integral
from typing import Any

import numpy as np

_STRING_OR_COMMENT = re.compile(
    r"""\#[^\n]*|(?:\b[uU](?=[rR]['"]))?("""
    r"""(?:\b[uUbB]?[rR]?)?(\"{3}|'{3}|"|')(?:\\.|(?!\2)[^\\])*\2)""",
    re.DOTALL,
)
_START = r"((?:^|[:;])[ \t]*)"
_SPELLINGS = [
    (r"<>", "!="),
    (r"\b(\d+|0[xX][\da-fA-F]+)[lL]\b", r"\1"),
    (r"(?<![\w.])(?<![eE][-+])0([0-7]+)\b(?!\.)", r"0o\1"),
    (r"`([^`\n]+)`", r"repr(\1)"),
    (r"^([ \t]*except[ \t]+(?:[\w.]+|\([^)]*\)))[ \t]*,[ \t]*(\w+)[ \t]*:", r"\1 as \2:"),
]
_BARE_CALL = re.compile(
    _START + r"(print\b(?![ \t]*[=.])|exec\b(?![ \t]*\()|raise[ \t]+[\w.]+(?=[ \t]*,))"
    r"[ \t]*(?:>>|,)?",
    re.MULTILINE,
)


def to_python3(text: str) -> str:
    """The same program in Python 3's syntax, with every statement on its old line."""
    strings: list[str] = []

    def hide(match: re.Match[str]) -> str:
        if match[1] is None:
            return ""
        strings.append(match[1])
        return "\0"

    text = _STRING_OR_COMMENT.sub(hide, text).expandtabs(8)
    for old, new in _SPELLINGS:
        text = re.sub(old, new, text, flags=re.MULTILINE)
    for match in reversed(list(_BARE_CALL.finditer(text))):
        end = _end_of_statement(text, match.end())
        text = f"{text[: match.end(2)]}({text[match.end() : end]}){text[end:]}"
    hidden = iter(strings)
    return re.sub("\0", lambda _: next(hidden), text)


def _end_of_statement(text: str, start: int) -> int:
    depth = 0
    for at in range(start, len(text)):
        depth += (text[at] in "([{") - (text[at] in ")]}")
        if depth < 0 or (depth == 0 and text[at] in ";\n" and text[at - 1] != "\\"):
            return at
    return len(text)


def divide(a: Any, b: Any) -> Any:
    """`/`, which rounds down between whole numbers."""

    def is_whole(x: object) -> bool:
        return isinstance(x, Integral) or (isinstance(x, np.ndarray) and x.dtype.kind in "iu")

    return a // b if is_whole(a) and is_whole(b) else a / b


def _listed(function: Callable[..., Any]) -> Callable[..., list[Any]]:
    return lambda *args: list(function(*args))


def _round(number: Any, digits: int = 0) -> Any:
    """Halves go away from zero."""
    if not isinstance(number, int | float):
        return round(number, digits)
    return float(np.sign(number) * np.floor(abs(number) * 10**digits + 0.5) / 10**digits)


def dict_method(mapping: dict[Any, Any], name: str) -> Any:
    if name == "has_key":
        return mapping.__contains__
    return _listed(getattr(mapping, name.removeprefix("iter")))


DICT_METHODS = {"has_key", "keys", "values", "items", "iterkeys", "itervalues", "iteritems"}
ONLY_NAMES = {"xrange": range, "unicode": str, "basestring": str, "long": int, "reduce": reduce}
CHANGED_NAMES: dict[str, Callable[..., Any]] = {
    "range": _listed(range),
    "map": _listed(map),
    "filter": _listed(filter),
    "zip": _listed(zip),
    "round": _round,
}
