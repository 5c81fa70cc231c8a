"""A target's op table: for each op, when the runtime takes it, and the function that writes it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from kcc.backends.settings import Settings
from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Node, Value
from kcc.compiler.ir.op import Op
from kcc.passes.decompose.defaults import DEFAULT_DECOMPOSITIONS
from kcc.passes.decompose.integers import may_wrap
from kcc.passes.driver import Rule

Function = TypeVar("Function", bound=Callable[..., Any])
Check = Callable[..., str | None]
"""`check(op, query, *operands)` gives the reason why the runtime cannot take a node, or None."""


class Query(NamedTuple):
    """What a check may know beyond the op and its operands."""

    node: Node
    settings: Settings

    @property
    def result(self) -> Value:
        return self.node.result

    @property
    def graph(self) -> Graph:
        return self.node.graph


@dataclass(frozen=True)
class _Entry:
    emit: Callable[..., Any] | None = None
    why_illegal: Check | None = None
    prefer: Sequence[Rule] = ()
    avoid: Sequence[Rule] = ()


class OpTable:
    """An op with no entry is illegal. Inputs and constants need none.

    `legalize` tries an illegal op's preferred decompositions in order, and then its default ones.
    A preferred rule hides the default of the same name, so `rule.when(...)` narrows a default.
    """

    def __init__(
        self,
        *parts: OpTable,
        constraints: Sequence[Check] = (),
        lacking: str = "it has no {op} operation",
        defaults: bool = True,
    ) -> None:
        """It starts with the entries of `parts`, so that a large table can span several modules.

        `constraints` hold for every node. `lacking` is the reason for an op with no entry.
        Without `defaults`, only the preferred decompositions are tried.
        """
        self._defaults = DEFAULT_DECOMPOSITIONS if defaults else {}
        self._constraints = constraints
        self._lacking = lacking
        self._entries: dict[type[Op], _Entry] = {
            kind: entry for part in parts for kind, entry in part._entries.items()
        }

    def op(
        self,
        *kinds: type[Op],
        why_illegal: Check | None = None,
        prefer: Sequence[Rule] = (),
        avoid: Sequence[Rule] = (),
    ) -> Callable[[Function], Function]:
        """Enters `function(op, emitter, *operands)`, which writes a legal node of these kinds.

        It returns the emitter's tensor for the result, or a sequence for an op with several.
        """

        def enter(function: Function) -> Function:
            self._enter(kinds, _Entry(function, why_illegal, prefer, avoid))
            return function

        return enter

    def lacks(
        self,
        *kinds: type[Op],
        reason: str | Check = "",
        prefer: Sequence[Rule] = (),
        avoid: Sequence[Rule] = (),
    ) -> None:
        """Enters ops that are never legal, for the sake of a better reason or of a preference."""
        check = (lambda *_: reason) if isinstance(reason, str) else reason
        self._enter(kinds, _Entry(None, check, prefer, avoid))

    def _enter(self, kinds: Sequence[type[Op]], entry: _Entry) -> None:
        self._entries.update(dict.fromkeys(kinds, entry))
        vars(self).pop("decompositions", None)

    def why_illegal(self, node: Node, settings: Settings) -> str | None:
        op, query = node.op, Query(node, settings)
        for check in self._constraints:
            if reason := check(op, query, *node.operands):
                return reason
        entry = self._entries.get(type(op), _NO_ENTRY)
        if entry.why_illegal and (reason := entry.why_illegal(op, query, *node.operands)):
            return reason
        if entry.emit or isinstance(op, ops.Input | ops.Load):
            return None
        return self._lacking.format(op=type(op).__name__)

    def emitter_of(self, op: Op) -> Callable[..., Any]:
        function = self._entries[type(op)].emit
        assert function is not None
        return function

    @cached_property
    def decompositions(self) -> Sequence[Rule]:
        rules = []
        for kind in {**self._defaults, **self._entries}:
            entry = self._entries.get(kind, _NO_ENTRY)
            hidden = {rule.name for rule in (*entry.prefer, *entry.avoid)}
            defaults = [r for r in self._defaults.get(kind, ()) if r.name not in hidden]
            fitting = [rule for rule in (*entry.prefer, *defaults) if issubclass(kind, rule.root)]
            rules += [replace(rule, root=kind) for rule in fitting]
        return rules


_NO_ENTRY = _Entry()


def no_wrapping(op: Op, query: Query, *operands: Value) -> str | None:
    """A constraint for a runtime that holds narrow integers in a wider type."""
    return "it has no integer arithmetic that wraps round" if may_wrap(query.node) else None
