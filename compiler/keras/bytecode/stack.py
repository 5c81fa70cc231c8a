"""The interpreter's stack, and the steps that need nothing else.

Each value travels with the text of its expression. After the first thing that is not understood,
only the text is built, so that the refusal can show the whole expression.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

from kcc.compiler.errors import DynamicSizeError, UnsupportedError, printable
from kcc.compiler.keras.bytecode.unmarshal import Code
from kcc.compiler.keras.functions.table import MISFITS

NULL = object()
"""An unset variable, or an empty place on the stack."""
_MAX_TEXT = 240


class Item(NamedTuple):
    value: Any
    text: str = ""
    compound: bool = False

    @property
    def operand(self) -> str:
        return f"({self.text})" if self.compound else self.text


class Unfinished(UnsupportedError):
    """A refusal that already shows its expression."""


def _listed(items: Iterable[Item]) -> str:
    return ", ".join(item.text for item in items)


def _spelt(constant: Any, depth: int = 0) -> str:
    if isinstance(constant, tuple | slice):
        if depth > 2:
            return "..."
        if isinstance(constant, tuple):
            return f"({', '.join(_spelt(x, depth + 1) for x in constant[:8])})"
        bounds = (constant.start, constant.stop, constant.step)
        return _slice_text([_spelt(x, depth + 1) for x in bounds])
    return "..." if constant is Ellipsis or isinstance(constant, Code) else repr(constant)[:40]


def _slice_text(bounds: Sequence[str]) -> str:
    start, stop, step = ("" if text == "None" else text for text in [*bounds, ""][:3])
    return f"{start}:{stop}:{step}" if step else f"{start}:{stop}"


class Stack:
    def __init__(self) -> None:
        self._stack: list[Item] = []
        self._failure: Exception | None = None
        self._shown = ""

    def give_up(self, error: Exception) -> NoReturn:
        """Refuses for the first thing that was not understood, or else for `error`."""
        where = f"in `{printable(self._shown)}`, " if self._shown else ""
        first = self._failure or error
        raise Unfinished(f"{where}{first}") from first

    def _pop_items(self, count: int) -> list[Item]:
        if count > len(self._stack):
            raise IndexError
        return [self._stack.pop() for _ in range(count)][::-1]

    def _push(self, value: Any, text: str = "", compound: bool = False) -> None:
        short = text if len(text) <= _MAX_TEXT else text[: _MAX_TEXT - 3] + "..."
        self._stack.append(Item(value, short, compound))

    def _compute(self, text: str, make: Callable[[], Any], compound: bool = False) -> None:
        value = None
        try:
            value = None if self._failure else make()
        except Unfinished:
            raise
        except (UnsupportedError, DynamicSizeError) as error:
            self._failure = error
        except MISFITS:
            self._failure = UnsupportedError("the operands do not fit")
        self._push(value, text, compound)
        if self._failure and self._shown in self._stack[-1].text:
            self._shown = self._stack[-1].text

    def _understood(self) -> Item:
        """The top of the stack, for a step that cannot go on with its text alone."""
        if self._failure:
            raise self._failure
        return self._stack.pop()

    def _pop(self, _: None) -> None:
        self._stack.pop()

    def _push_null(self, _: None) -> None:
        self._push(NULL)

    def _swap(self, depth: int) -> None:
        self._stack[-1], self._stack[-depth] = self._stack[-depth], self._stack[-1]

    def _copy(self, depth: int) -> None:
        self._stack.append(self._stack[-depth])

    def _constant(self, value: Any) -> None:
        self._push(value, _spelt(value))

    def _build_tuple(self, count: int) -> None:
        items = self._pop_items(count)
        self._push(tuple(item.value for item in items), f"({_listed(items)})")

    def _build_list(self, count: int) -> None:
        items = self._pop_items(count)
        self._push([item.value for item in items], f"[{_listed(items)}]")

    def _build_slice(self, count: int) -> None:
        items = self._pop_items(count)
        self._push(slice(*(x.value for x in items)), _slice_text([x.text for x in items]))
