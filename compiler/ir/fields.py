"""Makes an op from its fields as written, guided by the annotations of its class."""

from __future__ import annotations

import dataclasses
import inspect
import re
import typing
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal

from kcc.compiler import ops
from kcc.compiler.errors import InputError, unknown_name
from kcc.compiler.ir import syntax
from kcc.compiler.ir.graph import Graph
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.printer import class_name
from kcc.compiler.ir.scanner import Scanner, Term
from kcc.compiler.ops.elementwise import UNARY_FUNCTIONS

_INTEGER = re.compile(r"-?\d{1,19}", re.ASCII)
_REAL = re.compile(r"-?(\d++\.?\d*+([eE][+-]?\d+)?|inf)|nan", re.ASCII)
_WORDS = {bool: "true or false", int: "an integer", float: "a number", str: "a name"}
_WORDS |= {NoneType: "None", ops.SizeOf: "a size such as $0[1]", ops.Unary: "an activation"}
_NO_FIT = object()


class UnknownOpError(InputError):
    """The text names a class that no module imported so far defines."""


@cache
def field_types(kind: type) -> dict[str, Any]:
    if not dataclasses.is_dataclass(kind):
        return {}
    try:
        hints = typing.get_type_hints(kind)
    except NameError:  # a plugin's annotation names what only a type checker imports
        hints = {}
    return {f.name: hints.get(f.name, Any) for f in dataclasses.fields(kind) if f.init}


def body_names(kind: type) -> list[str]:
    return [name for name, hint in field_types(kind).items() if hint is Graph]


class FieldReader:
    def __init__(self, scanner: Scanner) -> None:
        self._error = scanner.error
        self._classes: dict[tuple[type, str], type] = {}

    def find_class(self, base: type, name: str, at: int) -> type:
        if (base, name) not in self._classes:
            known = syntax.subclasses(base)
            # A class that a notebook has defined again counts once, in its last form.
            found = {
                (kind.__module__, kind.__qualname__): kind
                for kind in known
                if name == kind.__name__ == class_name(kind).strip('"') or name == class_name(kind)
            }
            if not found:
                names = sorted({k.__name__ for k in known if dataclasses.is_dataclass(k)})
                problem = unknown_name("op" if base is Op else base.__name__, name, names)
                raise self._error(
                    f"{problem} (a plugin's op needs its --plugin)", at, UnknownOpError
                )
            if len(found) > 1:
                modules = " and ".join(module for module, _ in found)
                raise self._error(f"{modules} each define {name}; load only one of them", at)
            self._classes[base, name] = found.popitem()[1]
        return self._classes[base, name]

    def build(self, kind: type, fields: dict[str, Term], at: int, **given: object) -> Any:
        """An instance of `kind`. `given` are the fields that are not written between < and >."""
        hints = {key: hint for key, hint in field_types(kind).items() if key not in given}
        values = self.values(kind.__name__, fields, hints)
        try:
            return kind(**values, **given)
        except Exception as error:
            needed = (
                p for p in inspect.signature(kind).parameters.values() if p.default is p.empty
            )
            missing = ", ".join(p.name for p in needed if p.name not in values | given)
            problem = f"needs {missing}" if missing else f"does not take these fields: {error}"
            raise self._error(f"{kind.__name__} {problem}", at) from None

    def values(self, owner: str, fields: dict[str, Term], hints: dict[str, Any]) -> dict[str, Any]:
        for key, term in fields.items():
            if key not in hints:
                problem = unknown_name(f"field of {owner}", key, list(hints))
                raise self._error(problem if hints else f"{owner} takes no fields", term.at)
        return {key: self.value(key, term, hints[key]) for key, term in fields.items()}

    def value(self, key: str, term: Term, hint: Any) -> Any:
        value = self._convert(term, hint)
        if value is _NO_FIT:
            raise self._error(f"{key} must be {_describe(hint)}", term.at)
        return value

    def _convert(self, term: Term, hint: Any) -> Any:
        origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
        if origin in (UnionType, typing.Union, Any, object):
            choices = arguments or (NoneType, bool, int, float, str, tuple)
            attempts = (self._convert(term, choice) for choice in choices)
            return next((value for value in attempts if value is not _NO_FIT), _NO_FIT)
        if term.items is not None:
            return self._sequence(term.items, origin, arguments)
        if term.fields is not None:
            if not isinstance(origin, type) or origin.__module__ == "builtins":
                return _NO_FIT
            return _checked(
                self.build(self.find_class(origin, term.text, term.at), term.fields, term.at)
            )
        if origin is Literal:
            value = self._convert(term, Any)
            return value if value in arguments else _NO_FIT
        return _scalar(term, origin)

    def _sequence(self, items: list[Term], origin: Any, hints: tuple[Any, ...]) -> Any:
        if origin is not list and not (isinstance(origin, type) and issubclass(tuple, origin)):
            return _NO_FIT
        if origin is not tuple or not hints or hints[-1] is ...:
            hints = (hints[0] if hints else Any,) * len(items)
        values = [self._convert(item, hint) for item, hint in zip(items, hints, strict=False)]
        if len(items) != len(hints) or _NO_FIT in values:
            return _NO_FIT
        return values if origin is list else tuple(values)


def _scalar(term: Term, kind: Any) -> Any:
    text = term.text
    word = "" if term.quoted else text
    if kind is str:
        return text
    if (kind is bool and word in ("true", "false")) or (kind is NoneType and word == "None"):
        return syntax.KEYWORDS[word]
    if (kind is int and _INTEGER.fullmatch(word)) or (kind is float and _REAL.fullmatch(word)):
        return kind(word)
    if kind is ops.SizeOf and (size := syntax.SIZE_OF.fullmatch(word)):
        return ops.SizeOf(*map(int, size.groups("1")))
    if isinstance(kind, type) and issubclass(kind, Enum):
        return next((member for member in kind if member.name.lower() == text), _NO_FIT)
    if isinstance(kind, type) and list(field_types(kind))[:1] == ["fn"]:
        return _checked(kind(text))
    return _NO_FIT


def _checked(value: object) -> object:
    """An activation is no node, so no type rule looks at its function."""
    is_unknown = type(value) is ops.Unary and value.fn not in UNARY_FUNCTIONS
    return _NO_FIT if is_unknown else value


def _describe(hint: Any) -> str:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (UnionType, typing.Union):
        return " or ".join(map(_describe, arguments))
    if origin is Literal:
        return " or ".join(map(str, arguments))
    if arguments:
        return f"[{', '.join('...' if each is ... else _describe(each) for each in arguments)}]"
    if isinstance(hint, type) and issubclass(hint, Enum):
        return " or ".join(member.name.lower() for member in hint)
    return _WORDS.get(hint) or f"a {getattr(hint, '__name__', hint)}(...)"
