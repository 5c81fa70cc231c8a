"""The words of a graph's text, on which the printer and the parser agree."""

from __future__ import annotations

import re

from kcc.compiler.ir.types import DType

CONTAINER = "IR text"
"""The `info.container` of a graph that was read from text."""

WORD = re.compile(r"(?:[\w.-]|/(?!/))++", re.ASCII)
"""A name that needs no quotes."""

SIZE_OF = re.compile(r"\$(\d{1,9})\[(\d{1,9})\](?:\*(\d{1,18}))?", re.ASCII)
KEYWORDS = {"None": None, "true": True, "false": False, "inf": float("inf"), "nan": float("nan")}
NO_LAYER = "no layer"
TYPE_NAMES = {
    DType.FLOAT32: "f32",
    DType.INT32: "i32",
    DType.INT64: "i64",
    DType.UINT8: "u8",
    DType.INT8: "i8",
    DType.BOOL: "bool",
}

_IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_FORMULA = re.compile(r"\([\w()+*/:|\[\]-]{0,64}", re.ASCII)
_LAYER = re.compile(r"(.*?)(?:\.\d{1,9})?(?:/|\Z)", re.ASCII | re.DOTALL)


def symbol_end(text: str, start: int) -> int | None:
    """Where the name of a symbolic size ends: an identifier, or a formula in parentheses."""
    if found := _IDENTIFIER.match(text, start):
        return found.end()
    depth = 0
    formula = _FORMULA.match(text, start)
    for position in range(start, formula.end() if formula else start):
        depth += (text[position] == "(") - (text[position] == ")")
        if not depth:
            return position + 1
    return None


def implied_layers(name: str, in_body: bool) -> tuple[str, ...]:
    """The Keras layers of a node whose line names none: `%conv/kernel` is from "conv"."""
    found = _LAYER.match(name)
    return (found[1],) if found and not in_body else ()


def subclasses(kind: type) -> list[type]:
    """The class and all that derive from it."""
    children: list[type] = kind.__subclasses__()
    return [kind, *(each for child in children for each in subclasses(child))]
