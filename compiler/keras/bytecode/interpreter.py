"""Follows a function's steps with symbolic tensors. It can only build ops, never run anything."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kcc.compiler.errors import OpenSizeError, UnsupportedError
from kcc.compiler.keras.bytecode.decode import Decoded, Program
from kcc.compiler.keras.bytecode.frame import Cell, Frame
from kcc.compiler.keras.bytecode.stack import NULL, Item, Unfinished
from kcc.compiler.keras.bytecode.translate import CLOSURE, DEFAULTS, KEYWORD_DEFAULTS
from kcc.compiler.keras.bytecode.unmarshal import Code
from kcc.compiler.keras.functions import python, table
from kcc.compiler.keras.functions.context import Context
from kcc.compiler.keras.functions.values import Method, Name, describe, refuse

MAX_CALL_DEPTH = 16
_TAKES_REST, _TAKES_KEYWORDS, _GENERATOR = 0x4, 0x8, 0x20


@dataclass(eq=False)
class Function:
    machine: Machine
    code: Code
    defaults: Sequence[Any] = ()
    closure: Sequence[Any] = ()
    keyword_defaults: Mapping[str, Any] = field(default_factory=dict)

    @property
    def parameters(self) -> tuple[str, ...]:
        return self.code.variables[: self.code.positional]

    def __call__(self) -> Any:
        """For known functions that take a function, such as `K.switch`."""
        return self.machine.call(self, (), {})


def load_function(
    c: Context, decoded: Decoded, defaults: Sequence[Any] = (), closure: Sequence[Any] = ()
) -> Function:
    code = decoded.code
    c.python_2 = decoded.versions == ((2, 7),)
    if len(closure) != code.free:
        refuse("the values that it takes from the function around it are not in the file")
    names = code.variables[len(code.variables) - code.free :]
    cells = [Cell(Item(value, name)) for value, name in zip(closure, names, strict=True)]
    return Function(Machine(c, decoded.program), code, defaults, cells)


class Machine:
    def __init__(self, c: Context, program: Program) -> None:
        self.c = c
        self.program = program
        self._depth = 0

    def make_function(self, code: Code) -> Function:
        return Function(self, code)

    def equip(self, function: Any, part: int, value: Any) -> None:
        if not isinstance(function, Function):
            raise TypeError
        if part == CLOSURE:
            function.closure = tuple(value)
        elif part == DEFAULTS:
            function.defaults = tuple(value)
        elif part == KEYWORD_DEFAULTS:
            function.keyword_defaults = {**value}

    def call(self, callee: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if isinstance(callee, Name):
            return table.call(self.c, callee.path, args, kwargs)
        if isinstance(callee, Method):
            return table.call(self.c, callee.name, [callee.receiver, *args], kwargs)
        if not isinstance(callee, Function):
            refuse(f"it calls {describe(callee)}; a function from outside it is not in the file")
        frame = Frame(self, self.program[callee.code], _variables(callee, args, kwargs))
        if callee.code.flags & _GENERATOR:
            return python.Once(lambda: self._run(frame).emitted)
        return self._run(frame).result

    def _run(self, frame: Frame) -> Frame:
        if self._depth == MAX_CALL_DEPTH:
            refuse(f"its calls are nested more than {MAX_CALL_DEPTH} deep")
        self._depth += 1
        try:
            frame.run()
        except Unfinished:
            raise
        except (UnsupportedError, OpenSizeError) as error:
            frame.give_up(error)
        except table.MISFITS:
            frame.give_up(UnsupportedError("its code is damaged, or fails on these arguments"))
        finally:
            self._depth -= 1
        return frame


def _variables(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Item]:
    """Binds the arguments of a call, as Python does."""
    code, positional = function.code, function.parameters
    names = code.variables[: code.positional + code.keyword_only]
    given = dict(zip(positional, args, strict=False))
    rest = tuple(args[len(positional) :])
    others = {key: value for key, value in kwargs.items() if key not in names}
    defaults = dict(zip(positional[::-1], function.defaults[::-1], strict=False))
    known = {**defaults, **function.keyword_defaults, **given, **kwargs}
    if missing := [name for name in names if name not in known]:
        refuse(f"the value of its parameter {missing[0]!r} is not in the file")
    extras = [(rest, _TAKES_REST), (others, _TAKES_KEYWORDS)]
    if given.keys() & kwargs.keys() or any(x and not code.flags & flag for x, flag in extras):
        refuse("a function is called with arguments that it does not take")
    values = [known[name] for name in names] + [x for x, flag in extras if code.flags & flag]
    unset = len(code.variables) - len(values) - code.free
    if unset < 0 or len(function.closure) != code.free:
        refuse("its code is damaged")
    function.machine.c.count(len(code.variables))
    values += [NULL] * unset + list(function.closure)
    return [Item(value, name) for value, name in zip(values, code.variables, strict=True)]
