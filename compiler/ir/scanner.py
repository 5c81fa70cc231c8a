"""Reads the small parts of a graph's text, and says where an error is."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from kcc.compiler import limits
from kcc.compiler.errors import InputError, printable
from kcc.compiler.ir import syntax
from kcc.compiler.ir.types import UNKNOWN_TYPE, Dim, Sym, TensorType

T = TypeVar("T")

_SPACE = re.compile(r"(?:[ \t\r\n]++|//[^\n]*+)*+")
_COMMENT = re.compile(r"[ \t]*+//([^\n]*+)")
_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*+"')
_NAME = re.compile(f"{_STRING.pattern}|{syntax.WORD.pattern}", re.ASCII)
_NAMES = re.compile(rf"(?:{_NAME.pattern})(?:, *(?:{_NAME.pattern}))*+", re.ASCII)
_ATOM = re.compile(rf"{syntax.SIZE_OF.pattern}|(?:[\w.+-]|/(?!/))++", re.ASCII)
_INTEGER = re.compile(r"-?\d{1,18}(?!\d)", re.ASCII)
_OFFSET = re.compile(r"[+-]\d{1,18}(?!\d)", re.ASCII)
_INDEX = re.compile(r"#(\d{1,9})", re.ASCII)
_DTYPES = {name: dtype for dtype, name in syntax.TYPE_NAMES.items()}
_EXCERPT = 60


class Reference(NamedTuple):
    """`%name`, or `%name#position` for one of a node's several results."""

    at: int
    name: str
    position: int | None

    def __str__(self) -> str:
        return f"%{printable(self.name)}" + ("" if self.position is None else f"#{self.position}")


class Term(NamedTuple):
    """A field's value as written: a word, a string, `[items]`, or `text(fields)`."""

    at: int
    text: str = ""
    quoted: bool = False
    items: list[Term] | None = None
    fields: dict[str, Term] | None = None


class Scanner:
    """Between its calls, `at` is where the next token starts."""

    def __init__(self, text: str, source: str) -> None:
        self.text = text
        self.source = source
        self.at = self._last_end = 0
        self._advance(1 if text.startswith("\ufeff") else 0)

    def error(
        self, problem: str, at: int | None = None, kind: type[InputError] = InputError
    ) -> InputError:
        at = self.at if at is None else at
        start = self.text.rfind("\n", 0, at) + 1
        line = self.text.count("\n", 0, at) + 1
        before = printable(self.text[max(start, at - _EXCERPT) : at])
        after = printable(self.text[at : at + _EXCERPT].partition("\n")[0].rstrip())
        excerpt = f"\n  {before}{after}\n  {' ' * len(before)}^" if before or after else ""
        return kind(f"{self.source}:{line}:{at - start + 1}: {printable(problem)}{excerpt}")

    def expected(self, what: str) -> InputError:
        return self.error(f"expected {what}" + ", but the text ends" * self.at_end)

    @property
    def at_end(self) -> bool:
        return self.at == len(self.text)

    def _advance(self, end: int) -> None:
        space = _SPACE.match(self.text, end)
        self._last_end, self.at = end, space.end() if space else end

    def sees(self, token: str) -> bool:
        return self.text.startswith(token, self.at)

    def accept(self, token: str) -> bool:
        if seen := self.sees(token):
            self._advance(self.at + len(token))
        return seen

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.expected(repr(token))

    def accept_word(self, word: str) -> bool:
        found = syntax.WORD.match(self.text, self.at)
        return found is not None and found[0] == word and self.accept(word)

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.at):
            self._advance(found.end())
        return found

    def separated(self, read: Callable[[], T], separator: str = ",") -> list[T]:
        items = [read()]
        while self.accept(separator):
            items.append(read())
        return items

    def until(self, closing: str, read: Callable[[], T]) -> list[T]:
        """Items with commas between them, perhaps none, and then the closing bracket."""
        items = [] if self.sees(closing) else self.separated(read)
        if not self.accept(closing):
            raise self.expected(f"',' or {closing!r}")
        return items

    def name(self, what: str) -> str:
        if found := self._match(_NAME):
            return self._unquoted(found[0], found.start())
        raise self.error("this string has no end") if self.sees('"') else self.expected(what)

    def _unquoted(self, name: str, at: int) -> str:
        try:
            return str(json.loads(name)) if name.startswith('"') else name
        except json.JSONDecodeError as error:
            raise self.error(
                "a string cannot hold this; write it as JSON does", at + error.pos
            ) from None

    def reference(self) -> Reference:
        at = self.at
        if not self.accept("%"):
            raise self.expected("a value, such as %x")
        name = self.name("a value's name")
        index = self._match(_INDEX)
        return Reference(at, name, int(index[1]) if index else None)

    def layers(self) -> tuple[str, ...] | None:
        """The names in the comment after the last token; None if there is none, or it is prose."""
        comment = _COMMENT.match(self.text, self._last_end)
        if comment is None:
            return None
        if comment[1].strip() == syntax.NO_LAYER:
            return ()
        if not _NAMES.fullmatch(comment[1].strip()):
            return None
        names = _NAME.finditer(self.text, *comment.span(1))
        return tuple(self._unquoted(name[0], name.start()) for name in names)

    def type(self) -> TensorType:
        at = self.at
        if self.accept("?"):
            return UNKNOWN_TYPE
        dtype = _DTYPES.get(self.name("a type, such as f32[N,3]"))
        if dtype is None:
            raise self.error(f"a type starts with one of {', '.join(_DTYPES)}", at)
        self.expect("[")
        shape = self.until("]", self._size)
        if len(shape) > limits.MAX_RANK:
            raise self.error(f"a tensor has at most {limits.MAX_RANK} axes", at)
        return TensorType(tuple(shape), dtype)

    def _size(self) -> Dim:
        at = self.at
        scale = self._match(_INTEGER)
        if scale and not self.accept("*"):
            if not 0 < int(scale[0]) <= limits.MAX_SIZE:
                raise self.error(f"a size is from 1 to {limits.MAX_SIZE:,}", at)
            return int(scale[0])
        names = self.separated(self._symbol, "*")
        if len(names) > limits.MAX_RANK or (scale and int(scale[0]) < 1):
            raise self.error(
                f"a size is a positive multiple of up to {limits.MAX_RANK} symbols", at
            )
        offset = self._match(_OFFSET)
        return Sym(tuple(names), int(scale[0]) if scale else 1, int(offset[0]) if offset else 0)

    def _symbol(self) -> str:
        if self.sees('"'):
            return self.name("a size")
        start, end = self.at, syntax.symbol_end(self.text, self.at)
        if end is None:
            raise self.expected("a size, such as 3 or N")
        self._advance(end)
        return self.text[start:end]

    def fields(self, depth: int = 0) -> dict[str, Term]:
        """`key=value, ...`. A key by itself means `key=true`."""
        fields: dict[str, Term] = {}
        while not fields or self.accept(","):
            at, key = self.at, self.name("a field's name")
            if key in fields:
                raise self.error(f"{key!r} is given twice", at)
            fields[key] = self.term(depth) if self.accept("=") else Term(at, "true")
        return fields

    def term(self, depth: int = 0) -> Term:
        at = self.at
        if depth > limits.MAX_MODEL_DEPTH:
            raise self.error("this is nested too deeply")
        if self.accept("["):
            return Term(at, items=self.until("]", lambda: self.term(depth + 1)))
        if self.accept("?"):
            raise self.error(
                f"this field held a {self.name('a class')}, which has no text form", at
            )
        word = self._match(_ATOM)
        text = word[0] if word else self.name("a field's value")
        if not self.accept("("):
            return Term(at, text, quoted=not word)
        fields = {} if self.sees(")") else self.fields(depth + 1)
        self.expect(")")
        return Term(at, text, fields=fields)
