"""One source file as a module, of which only the statements that are needed have been run."""

import ast
import warnings
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

import numpy as np

from kcc.compiler.errors import InputError
from kcc.compiler.keras.source.script import library
from kcc.compiler.keras.source.script.effects import Analysis, read_names
from kcc.compiler.keras.source.script.files import Definition, SourceFile
from kcc.compiler.keras.source.script.hooks import Hooks
from kcc.compiler.keras.source.script.locations import EXPRESSION, HOOKS
from kcc.compiler.keras.source.script.rewriting import Rewriter
from kcc.compiler.keras.source.script.slicing import Slicer
from kcc.compiler.keras.source.script.state import State
from kcc.compiler.keras.source.script.turns import Turns
from kcc.compiler.keras.source.script.unknown import Origin, Unknown


class Builtins(dict[str, object]):
    starred = ""
    """An unknown module from which everything was imported, and which may hold any name."""

    def __missing__(self, name: str) -> Unknown:
        if not self.starred:
            raise KeyError(name)
        return Unknown(Origin(f"the module {self.starred}", name=name, named=True))


class Module:
    def __init__(
        self,
        file: SourceFile,
        name: str,
        state: State,
        analysis: Analysis,
        has_state: Callable[[str], bool],
        is_python2: bool,
    ) -> None:
        self.file, self._state = file, state
        self.builtins = Builtins(library.own_builtins(is_python2))
        self.builtins.update({name: state.given(name) for name in state.defines})
        self._rewriter = Rewriter(file, analysis, state.defines, is_python2)
        self._slicer = Slicer(file, analysis, has_state)
        self.hooks = Hooks(state, file, self._rewriter.guards)
        self.object = ModuleType(name)
        self.globals: dict[str, Any] = vars(self.object)
        self.globals |= {"__builtins__": self.builtins, HOOKS: self.hooks}
        self.globals |= {"__file__": str(file.path.absolute()), "__getattr__": self._attribute}
        state.namespaces[file] = self.globals
        self._wanted: set[str] = set()
        self._done: set[int] = set()
        self._made: dict[int, object] = {}
        self._before_exit: set[str] | None = None
        self._is_running = False

    def need(self, names: Iterable[str]) -> None:
        """Runs what these globals depend on."""
        if self._is_running:
            return
        self._wanted.update(names)
        new = self._slicer.needed(self._wanted) - self._done
        if not self._slicer.can_follow(new, self._done):
            new, self._before_exit = new | self._done, None
        self._done |= new
        self._is_running = True
        try:
            changed = self._slicer.changed_afterwards() if new else {}
            for index in sorted(new):
                self._run(index, changed.get(index, set()))
        finally:
            self._is_running = False

    def evaluate(self, expression: ast.Expression) -> object:
        self.need(read_names(expression))
        code = compile(self._rewriter.expression(expression), EXPRESSION, "eval", dont_inherit=True)
        return eval(code, self.globals)

    def _attribute(self, name: str) -> object:
        if not name.startswith("__") or name in self.file.words:
            self.need([name])
        if name not in self.globals:
            raise AttributeError(f"{self.file.path} has no {name!r}")
        return self.globals[name]

    def _run(self, index: int, changed: set[str]) -> None:
        node, filename = self.file.statements[index]
        if isinstance(node, Definition) and index in self._made:
            self.globals[node.name] = self._made[index]  # Its instances must stay instances of it.
            return
        # What lies past an exit is still defined, but changes nothing that came before.
        if self._before_exit and self._slicer.steps[index].affects & self._before_exit:
            return
        before = {name: self.globals.get(name) for name in changed}
        self._state.turns = Turns(may_make_data=True)
        try:
            with warnings.catch_warnings(action="ignore"):
                code = compile(self._rewriter.statement(node), filename, "exec", dont_inherit=True)
                exec(code, self.globals)
        except (library.Exit, SystemExit):
            self._before_exit = set(self.globals)
        except SyntaxError as error:
            raise InputError(f"{filename}:{error.lineno}: it is not Python: {error.msg}") from None
        self._state.turns = Turns()
        if isinstance(node, Definition):
            self._made[index] = self.globals[node.name]
        for name, old in before.items():
            new = self.globals.get(name)
            is_setting = isinstance(old, int | float | str | tuple | list | np.ndarray)
            if is_setting and name not in self._state.defines and repr(old) != repr(new):
                cause = "an assignment after the model was trained or saved"
                self.globals[name] = Unknown(Origin(cause, f"{filename}:{node.lineno}", name, True))
