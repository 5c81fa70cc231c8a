"""The user's source files as one program, which is run only as far as it is asked."""

import ast
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from kcc.compiler.errors import UnsupportedError, UsageError
from kcc.compiler.keras.source.script.effects import bound_names, read_names
from kcc.compiler.keras.source.script.entry import expose_main
from kcc.compiler.keras.source.script.imports import Importer
from kcc.compiler.keras.source.script.locations import location_of
from kcc.compiler.keras.source.script.module import Module
from kcc.compiler.keras.source.script.project import Project
from kcc.compiler.keras.source.script.state import State
from kcc.compiler.keras.source.script.unknown import UnknownError
from kcc.compiler.keras.source.script.versions import Version, model_makers


class Program:
    def __init__(
        self,
        paths: Sequence[str | Path],
        defines: Mapping[str, object],
        modules: Callable[[str], object | None],
        denies: bool = False,
        version: Version | None = None,
    ) -> None:
        """`modules` gives the stand-in for an import path, or None.

        If it `denies`, code that asks whether Keras has something is told no. A `version` leaves
        out the statements that follow it.
        """
        self._project = Project([Path(path) for path in paths])
        for file in self._project.named:
            expose_main(file)
        if version and version.end is not None:
            del self._project.named[version.file].statements[version.end :]
        self._state = State(defines, denies)
        self._importer = Importer(self._project, self._state, modules)

    def start(self) -> None:
        """Runs the sources' imports, and whatever in them registers a class or a function."""
        for file in self._project.named:
            self._importer.module(file)

    def lookup(self, name: str, written_in: str = "") -> Any:
        """A global, which may be unknown. Raises KeyError if there is none.

        `written_in` is the path, on any machine, of the file whose code asks for it.
        """
        file = self._project.file_like(written_in)
        own = self._importer.module(file, [name]) if file else None
        if (module := own if own and name in own.globals else self._home_of(name)) is not None:
            return self._settled(module.hooks.seen(module.globals[name]))
        return self._state.given(name)

    def evaluate(self, expression: str) -> Any:
        """The value of `--build`."""
        try:
            tree = ast.parse(expression.strip(), mode="eval")
        except (SyntaxError, ValueError):
            raise UsageError(f"--build {expression!r} is not a Python expression") from None
        last = self._importer.module(self._project.named[-1], read_names(tree))
        for name in sorted(read_names(tree) - last.globals.keys()):
            if (home := self._home_of(name)) is not None:
                last.builtins[name] = home.globals[name]
        try:
            return self._settled(last.evaluate(tree))
        except SystemExit as error:
            raise UnsupportedError(f"{location_of(error)}: the script exits here") from None

    def definitions(self) -> list[str]:
        """The names of the global classes and functions. Nothing is run."""
        files = self._project.files.values()
        return list(dict.fromkeys(node.name for file in files for node in file.definitions))

    def model_makers(self) -> tuple[list[str], list[str]]:
        """The definitions that seem to make a model, and the globals that seem to hold one."""
        return model_makers(self._project.files.values())

    def mentions(self, name: str) -> tuple[bool, bool]:
        """Whether the sources use a name as a value, other than to call it, and as a string."""
        nodes = [node for file in self._project.files.values() for node in file.nodes]
        called = {node.func for node in nodes if isinstance(node, ast.Call)}
        named = [n for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)]
        return (
            any(node.id == name and node not in called for node in named),
            any(isinstance(node, ast.Constant) and node.value == name for node in nodes),
        )

    @property
    def probes(self) -> list[str]:
        """The places where the code has asked whether Keras has something."""
        return list(self._state.probes)

    @property
    def reloads(self) -> list[str]:
        """The places where a loaded model was taken for the one that the script had built."""
        return list(self._state.reloads)

    def located(self, error: BaseException) -> str:
        """The file and line of the user's code at which an error arose, or nothing."""
        return location_of(error)

    def _home_of(self, name: str) -> Module | None:
        """The last named source that has a global, or else the one imported module that has."""
        for file in reversed(self._project.named):
            if name in (module := self._importer.module(file, [name])).globals:
                return module
        homes = [
            file
            for file in self._project.files.values()
            if file not in self._project.named
            and any(name in bound_names(node) for node, _ in file.statements)
            and name not in file.imported
        ]
        if len(homes) > 1:
            raise UnsupportedError(
                f"both {homes[0].path} and {homes[1].path} define {name!r}; "
                "name the one that is meant with --source"
            )
        modules = (self._importer.module(file, [name]) for file in homes)
        return next((module for module in modules if name in module.globals), None)

    def _settled(self, value: object) -> object:
        if self._state.unsettled is not None:
            raise UnknownError(self._state.unsettled, "a setting of Keras")
        return value
