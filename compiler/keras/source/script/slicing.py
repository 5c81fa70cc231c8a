"""Picks the top-level statements that some globals depend on."""

import ast
from collections.abc import Callable, Iterable
from typing import NamedTuple

from kcc.compiler.keras.source.script.effects import (
    ANY_GLOBAL,
    SAVING,
    TRAINING,
    Analysis,
    called_name,
    read_names,
    words,
)
from kcc.compiler.keras.source.script.files import Definition, SourceFile, in_scope

_BY_TEXT = words("eval exec globals locals vars get_layer")
"""These find things by a string. An automatic layer name counts all the layers made before."""
_EXITS = words("exit quit")


class Step(NamedTuple):
    reads: set[str]
    binds: set[str]
    changes: set[str]
    """The globals that it is known to change in place."""
    affects: set[str]
    """All the globals that it may bind or change."""
    always: bool
    """Whether it acts on something other than this file's globals."""
    needs_all: bool
    trains_or_saves: bool


class Slicer:
    def __init__(
        self, file: SourceFile, analysis: Analysis, has_state: Callable[[str], bool]
    ) -> None:
        """`has_state` tells of a module whether a script can change it in a way that matters."""
        self._file, self._analysis = file, analysis
        self._shared = {name for name, module in file.imported.items() if has_state(module)}
        self.steps = [self._step(statement.node) for statement in file.statements]

    def needed(self, names: Iterable[str]) -> set[int]:
        wanted = set(names)
        changed = {name for step in self.steps for name in step.changes}
        chosen: set[int] = set()
        while True:
            values = wanted - self._file.imported.keys()
            new = {
                index
                for index, step in enumerate(self.steps)
                # The last of these may make another name for a part of something wanted.
                if step.always
                or step.affects & wanted
                or (step.reads & values and step.binds & changed and self._may_alias(index))
            } - chosen
            if not new:
                return chosen
            chosen |= new
            for index in new:
                if self.steps[index].needs_all:
                    return set(range(len(self.steps)))
                wanted |= self.steps[index].reads | self.steps[index].binds

    def can_follow(self, new: set[int], done: set[int]) -> bool:
        """Whether the `new` statements do the same after those that are `done` as in their turn."""
        return not any(
            self.steps[later].affects & (self.steps[index].reads | self.steps[index].affects)
            or _is_star_import(self._file.statements[later].node)
            for index in new
            for later in done
            if later > index
        )

    def changed_afterwards(self) -> dict[int, set[str]]:
        """The statements that give a function's global another value when all is saved.

        A Lambda is traced after the whole script has run, and would see the later value.
        """
        last = max((i for i, step in enumerate(self.steps) if step.trains_or_saves), default=None)
        if last is None:
            return {}
        earlier = [statement.node for statement in self._file.statements[: last + 1]]
        functions = (n for top in earlier for n in ast.walk(top) if isinstance(n, _FUNCTIONS))
        read = {name for function in functions for name in read_names(function)}
        read &= {name for step in self.steps[: last + 1] for name in step.binds}
        return {
            index: step.binds & read
            for index, step in enumerate(self.steps)
            if index > last and isinstance(self._file.statements[index].node, _ASSIGNMENTS)
        }

    def _may_alias(self, index: int) -> bool:
        return not isinstance(self._file.statements[index].node, Definition)

    def _step(self, node: ast.stmt) -> Step:
        effects = self._analysis.effects([node], self._file)
        certain = effects.stores | effects.changes
        here = (None, self._file)
        changes = {place.root for place in certain if place.file in here}
        changes -= self._file.imported.keys() - self._shared  # as in `np.append(a, b)`
        touches = {place.root for place in effects.touches if place.file in here}
        calls = {called_name(each) for each in ast.walk(node) if isinstance(each, ast.Call)}
        always = (
            any(place.file not in here for place in certain)
            or bool(changes & self._shared)
            or any(map(self._acts_outside, in_scope(node)))
            or bool(effects.calls & (SETTINGS | _REGISTRIES))
            or (bool(effects.calls & _EXITS) and node is not self._file.statements[-1].node)
        )
        return Step(
            read_names(node),
            effects.binds,
            changes,
            effects.binds | changes | (touches - self._file.imported.keys()),
            always,
            bool(calls & _BY_TEXT),
            bool(effects.calls & (TRAINING | SAVING)),
        )

    def _acts_outside(self, node: ast.AST) -> bool:
        if isinstance(node, Definition):
            # A decorator may enter it in a registry.
            return any("tf.function" not in ast.unparse(each) for each in node.decorator_list)
        return isinstance(node, ast.Import | ast.ImportFrom)


SETTINGS = words("""
    set_image_data_format set_image_dim_ordering set_floatx set_epsilon set_learning_phase
    set_global_policy set_dtype_policy set_policy""") | {ANY_GLOBAL}
"""Calls that may change what all later statements mean."""
_REGISTRIES = words("get_custom_objects register_keras_serializable clear_session")
_FUNCTIONS = ast.FunctionDef | ast.Lambda
_ASSIGNMENTS = ast.Assign | ast.AugAssign | ast.AnnAssign | ast.For


def _is_star_import(node: ast.stmt) -> bool:
    return isinstance(node, ast.ImportFrom) and node.names[0].name == "*"
