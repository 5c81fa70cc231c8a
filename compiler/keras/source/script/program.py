"""The user's source files, as one program."""

import builtins
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from kcc.compiler.keras.source.script.locations import HOOKS, location_of
from kcc.compiler.keras.source.script.unknown import Unknown


class Program:
    def __init__(
        self,
        paths: Sequence[str | Path],
        defines: Mapping[str, object],
        modules: Callable[[str], object | None],
    ) -> None:
        import ast

        def load(name: str, g: Any = None, _: Any = None, names: Any = (), level: int = 0) -> Any:
            if modules(name) is not None:
                return modules(name if names else name.partition(".")[0])
            if name.partition(".")[0] in ("numpy", "math", "collections", "functools"):
                return __import__(name, fromlist=names)
            return Unknown(name)

        own = {"__import__": load, "print": lambda *a, **k: None, "open": Unknown("a file")}
        self._globals: dict[str, Any] = {"__builtins__": vars(builtins) | own, HOOKS: None}
        self._globals["__name__"] = "source"
        for path in paths:
            for node in ast.parse(Path(path).read_bytes()).body:
                self._globals.update(defines)
                try:
                    exec(compile(ast.Module([node], []), path, "exec"), self._globals)
                except Exception:
                    continue

    def lookup(self, name: str) -> Any:
        return self._globals[name]

    def evaluate(self, expression: str) -> Any:
        return eval(expression, self._globals)

    def definitions(self) -> list[str]:
        return [k for k, v in self._globals.items() if getattr(v, "__module__", "") == "source"]

    def located(self, error: BaseException) -> str:
        return location_of(error)
