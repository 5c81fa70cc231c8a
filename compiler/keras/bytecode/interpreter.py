"""Follows a function's steps with symbolic tensors. It can only build ops, never run anything."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from kcc.compiler.errors import DynamicSizeError, MissingCodeError, UnsupportedError
from kcc.compiler.keras.bytecode.decode import Decoded, Program
from kcc.compiler.keras.bytecode.external import External
from kcc.compiler.keras.bytecode.frame import Frame
from kcc.compiler.keras.bytecode.function import Cell, Function, bind_arguments
from kcc.compiler.keras.bytecode.stack import Item, Unfinished
from kcc.compiler.keras.functions import python, table
from kcc.compiler.keras.functions.context import Context
from kcc.compiler.keras.functions.values import Method, Name, describe, refuse

MAX_CALL_DEPTH = 16
_GENERATOR = 0x20


def load_function(
    c: Context, decoded: Decoded, defaults: Sequence[Any] = (), closure: Sequence[Any] = ()
) -> Function:
    code = decoded.code
    c.python_2 = decoded.versions == ((2, 7),)
    if len(closure) != code.free:
        raise MissingCodeError(
            "the values that it takes from the function around it are not in the file"
        )
    names = code.variables[len(code.variables) - code.free :]
    cells = [Cell(Item(value, name)) for value, name in zip(closure, names, strict=True)]
    return Function(Interpreter(c, decoded.program).call, code, defaults, cells)


class Interpreter:
    def __init__(self, c: Context, program: Program) -> None:
        self.c = c
        self.program = program
        self._depth = 0

    def call(self, callee: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if isinstance(callee, Name):
            return table.call(self.c, callee.path, args, kwargs)
        if isinstance(callee, Method):
            return table.call(self.c, callee.name, [callee.receiver, *args], kwargs)
        if isinstance(callee, External):
            return callee.call(self.c, args, kwargs)
        if not isinstance(callee, Function):
            raise MissingCodeError(
                f"it calls {describe(callee)}; a function from outside it is not in the file"
            )
        self.c.count(len(callee.code.variables))
        variables = bind_arguments(callee, args, kwargs)
        frame = Frame(self.c, self.call, self.program[callee.code], variables)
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
        except (UnsupportedError, DynamicSizeError) as error:
            frame.give_up(error)
        except table.MISFITS:
            frame.give_up(UnsupportedError("its code is damaged, or fails on these arguments"))
        finally:
            self._depth -= 1
        return frame
