"""Reads a marshalled code object as plain data. Python's reader is unsafe, and knows one layout."""

from __future__ import annotations

import struct
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any, TypeVar

T = TypeVar("T")

SLASH, BACKSLASH = 0x2F, 0x5C
_MAX_DEPTH = 24
_REFERENCED = 0x80
_FREE_VARIABLE = 0x80
_SINGLETONS = {"N": None, "F": False, "T": True, ".": Ellipsis}
_PENDING = object()


class Malformed(Exception):
    """The bytes are not what this version of Python writes."""


class Layout(Enum):
    """The forms that a code object has had, by the first Python to write each."""

    PY27 = (2, 7)
    PY35 = (3, 5)
    PY38 = (3, 8)
    PY311 = (3, 11)


@dataclass(frozen=True, eq=False)
class Code:
    positional: int
    keyword_only: int
    flags: int
    bytecode: bytes
    constants: tuple[Any, ...]
    names: tuple[str, ...]
    variables: tuple[str, ...]
    """Arguments, other locals, `cells`, and last the `free` variables."""
    cells: int
    """How many variables are cells from the start. From 3.11 the bytecode makes them instead."""
    free: int
    filename: str
    line_table: bytes


def read_code(data: bytes, layout: Layout) -> tuple[Code, bool]:
    """The code object, and whether a number in it holds a byte that may once have been 0x5C."""
    reader = _Reader(data, layout)
    code = reader.expect(Code)
    if reader.position != len(data):
        raise Malformed
    return code, reader.slash_in_number


class _Reader:
    def __init__(self, data: bytes, layout: Layout) -> None:
        self.data = data
        self.layout = layout
        self.position = 0
        self.slash_in_number = False
        self._depth = 0
        self._references: list[Any] = []
        self._interned: list[bytes] = []

    def expect(self, kind: type[T]) -> T:
        value = self._object()
        if not isinstance(value, kind):
            raise Malformed
        return value

    def _take(self, count: int) -> bytes:
        if not 0 <= count <= len(self.data) - self.position:
            raise Malformed
        self.position += count
        return self.data[self.position - count : self.position]

    def _count(self, width: int = 4) -> int:
        return int.from_bytes(self._take(width), "little")

    def _number(self, width: int) -> int:
        raw = self._take(width)
        self.slash_in_number |= SLASH in raw
        return int.from_bytes(raw, "little", signed=True)

    def _object(self) -> Any:
        tag = self._count(1)
        slot = len(self._references)
        if tag & _REFERENCED:
            if self.layout is Layout.PY27:
                raise Malformed
            self._references.append(_PENDING)
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise Malformed
        value = self._payload(chr(tag & ~_REFERENCED))
        self._depth -= 1
        if tag & _REFERENCED:
            self._references[slot] = value
        return value

    def _payload(self, kind: str) -> Any:
        if kind in _SINGLETONS:
            return _SINGLETONS[kind]
        if kind not in _READERS:
            raise Malformed
        return _READERS[kind](self)

    def _float(self) -> float:
        raw = self._take(8)
        self.slash_in_number |= SLASH in raw[4:]  # the lower bytes are at float32's last digit
        return float(struct.unpack("<d", raw)[0])

    def _long(self) -> int:
        digits = self._number(4)
        if abs(digits) > 8:
            raise Malformed
        size = sum(self._number(2) << 15 * place for place in range(abs(digits)))
        return -size if digits < 0 else size

    def _text(self, width: int) -> str:
        return self._take(self._count(width)).decode("utf-8", "replace")

    def _interned_text(self) -> str | bytes:
        if self.layout is not Layout.PY27:
            return self._text(4)
        self._interned.append(self._take(self._count()))
        return self._interned[-1]

    def _earlier(self, table: list[Any]) -> Any:
        index = self._number(4)
        if not 0 <= index < len(table) or table[index] is _PENDING:
            raise Malformed
        return table[index]

    def _tuple(self, width: int) -> tuple[Any, ...]:
        items = (self._object() for _ in range(self._count(width)))
        if self.layout is Layout.PY27:
            return tuple(x.decode("latin-1") if isinstance(x, bytes) else x for x in items)
        return tuple(items)

    def _names(self) -> tuple[str, ...]:
        names = self.expect(tuple)
        if not all(isinstance(name, str) for name in names):
            raise Malformed
        return names

    def _name(self) -> str:
        if self.layout is Layout.PY27:
            return self.expect(bytes).decode("latin-1")
        return self.expect(str)

    def _code(self) -> Code:
        positional = self._count()
        if self.layout in (Layout.PY38, Layout.PY311):
            self._count()  # how many of them are positional only
        keyword_only = 0 if self.layout is Layout.PY27 else self._count()
        self._take(4 if self.layout is Layout.PY311 else 8)  # the sizes of the frame
        flags = self._count()
        bytecode, constants, names = self.expect(bytes), self.expect(tuple), self._names()
        variables, cells, free = self._variables()
        filename = self._name()
        for _ in range(2 if self.layout is Layout.PY311 else 1):
            self._name()
        self._count()  # the first line
        line_table = self.expect(bytes)
        if self.layout is Layout.PY311:
            self.expect(bytes)  # exception handlers, which are never reached
        return Code(
            *(positional, keyword_only, flags, bytecode, constants, names),
            *(variables, cells, free, filename, line_table),
        )

    def _variables(self) -> tuple[tuple[str, ...], int, int]:
        plain = self._names()
        if self.layout is Layout.PY311:
            kinds = self.expect(bytes)
            if len(kinds) != len(plain):
                raise Malformed
            return plain, 0, sum(bool(kind & _FREE_VARIABLE) for kind in kinds)
        free, cells = self._names(), self._names()
        return (*plain, *cells, *free), len(cells), len(free)


_READERS: dict[str, Callable[[_Reader], Any]] = {
    "i": lambda r: r._number(4),
    "I": lambda r: r._number(8),
    "l": _Reader._long,
    "g": _Reader._float,
    "y": lambda r: complex(r._float(), r._float()),
    "s": lambda r: r._take(r._count()),
    "t": _Reader._interned_text,
    "R": lambda r: r._earlier(r._interned),
    "r": lambda r: r._earlier(r._references),
    "(": lambda r: r._tuple(4),
    ")": lambda r: r._tuple(1),
    ":": lambda r: slice(r._object(), r._object(), r._object()),
    "c": _Reader._code,
    **dict.fromkeys("uaA", lambda r: r._text(4)),
    **dict.fromkeys("zZ", lambda r: r._text(1)),
}
