"""A Python function as a value: its code, its defaults and its closure."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kcc.compiler.errors import MissingCodeError
from kcc.compiler.keras.bytecode.stack import NULL, Item
from kcc.compiler.keras.bytecode.translate import CLOSURE, DEFAULTS, KEYWORD_DEFAULTS
from kcc.compiler.keras.bytecode.unmarshal import Code
from kcc.compiler.keras.functions.values import refuse

Caller = Callable[[Any, Sequence[Any], Mapping[str, Any]], Any]
"""Interprets a call, given the callee, the positional arguments and the keywords."""

_TAKES_REST, _TAKES_KEYWORDS = 0x4, 0x8


@dataclass(eq=False)
class Cell:
    item: Item


@dataclass(eq=False)
class Function:
    caller: Caller
    code: Code
    defaults: Sequence[Any] = ()
    closure: Sequence[Any] = ()
    keyword_defaults: Mapping[str, Any] = field(default_factory=dict)

    @property
    def parameters(self) -> tuple[str, ...]:
        return self.code.variables[: self.code.positional]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """For known functions that take a function, such as `K.switch`."""
        return self.caller(self, args, kwargs)

    def set_attribute(self, part: int, value: Any) -> None:
        """As Python's SET_FUNCTION_ATTRIBUTE. Annotations are dropped."""
        if part == CLOSURE:
            self.closure = tuple(value)
        elif part == DEFAULTS:
            self.defaults = tuple(value)
        elif part == KEYWORD_DEFAULTS:
            self.keyword_defaults = {**value}


def bind_arguments(
    function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[Item]:
    """The variables that a call starts with, as Python binds them."""
    code, positional = function.code, function.parameters
    names = code.variables[: code.positional + code.keyword_only]
    given = dict(zip(positional, args, strict=False))
    rest = tuple(args[len(positional) :])
    others = {key: value for key, value in kwargs.items() if key not in names}
    defaults = dict(zip(positional[::-1], function.defaults[::-1], strict=False))
    known = {**defaults, **function.keyword_defaults, **given, **kwargs}
    if missing := [name for name in names if name not in known]:
        raise MissingCodeError(f"the value of its parameter {missing[0]!r} is not in the file")
    extras = [(rest, _TAKES_REST), (others, _TAKES_KEYWORDS)]
    if given.keys() & kwargs.keys() or any(x and not code.flags & flag for x, flag in extras):
        refuse("a function is called with arguments that it does not take")
    values = [known[name] for name in names] + [x for x, flag in extras if code.flags & flag]
    unset = len(code.variables) - len(values) - code.free
    if unset < 0 or len(function.closure) != code.free:
        refuse("its code is damaged")
    values += [NULL] * unset + list(function.closure)
    return [Item(value, name) for value, name in zip(values, code.variables, strict=True)]
