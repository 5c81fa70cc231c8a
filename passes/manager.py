"""What a pass is, and how a list of them is run."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from kcc.compiler.errors import InternalError, KccError, UsageError
from kcc.compiler.ir.graph import Graph, Node
from kcc.compiler.ir.verifier import GraphVerifier
from kcc.passes.driver import Driver, Rule
from kcc.passes.target_info import TargetInfo

Function = TypeVar("Function", bound=Callable[..., object])


@dataclass
class Context:
    """What a pass may know beyond the graph."""

    target: TargetInfo | None = None
    training: bool = False
    storage: str = "float32"
    """The type that the weights will be stored in."""

    fired: list[tuple[str, str]] = field(default_factory=list)
    """The rule and the node of each rewrite that the current pass has made."""

    earlier: set[str] = field(default_factory=set)
    """The passes that have run."""

    def driver(self, graph: Graph) -> Driver:
        return Driver(graph, training=self.training, storage=self.storage, on_fire=self._record)

    def rewrite(self, graph: Graph, rules: Iterable[Rule]) -> int:
        """Applies the rules until none fires, and returns how many did."""
        return self.driver(graph).apply(rules)

    def _record(self, rule: str, node: Node) -> None:
        self.fired.append((rule, node.name))


@dataclass(frozen=True)
class Pass:
    """`function(graph)` or `function(graph, context)` changes the graph in place."""

    name: str
    function: Callable[..., object]
    preserves_training: bool = False
    needs_target: bool = False
    changes_results: bool = False
    """Whether it is meant to change what the graph computes, as pruning does."""

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.function) or "").split("\n\n")[0].replace("\n", " ")

    def run(self, graph: Graph, context: Context) -> None:
        parameters = inspect.signature(self.function).parameters.values()
        wants_context = sum(p.default is p.empty for p in parameters) > 1
        self.function(*(graph, context)[: 1 + wants_context])


PASSES: dict[str, Pass] = {}


def graph_pass(
    name: str,
    *,
    preserves_training: bool = False,
    needs_target: bool = False,
    changes_results: bool = False,
) -> Callable[[Function], Function]:
    """Registers a function of a graph as a pass that `--passes` and `kcc.optimize` can name.

    It changes the graph in place. `--train` runs only passes that declare `preserves_training`.
    `--verify` takes the graph after a pass that declares `changes_results` as its new reference.
    """

    def register(function: Function) -> Function:
        PASSES[name] = Pass(name, function, preserves_training, needs_target, changes_results)
        return function

    return register


class PassRecord(NamedTuple):
    name: str
    seconds: float
    nodes_before: int
    nodes_after: int
    fired: Sequence[tuple[str, str]]


Instrument = Callable[[PassRecord, Graph], None]
"""Called after each pass, to dump, verify or show progress. It must not change the graph."""


def run_passes(
    graph: Graph, passes: Iterable[Pass], context: Context, instruments: Sequence[Instrument] = ()
) -> list[PassRecord]:
    if context.training and graph.inference_only:
        raise UsageError("this graph was optimised for inference; optimise it with train=True")
    graph.inference_only = not context.training
    passes = list(passes)
    if any(each.name == "compress-f16" for each in passes):
        context.storage = "float16"
    checker = GraphVerifier(graph)
    records = []
    for current in passes:
        context.fired = []
        before, started = len(graph), time.perf_counter()
        try:
            current.run(graph, context)
        except (KccError, MemoryError, OSError):
            raise
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
            raise InternalError(f"pass {current.name!r} failed: {problem}") from error
        seconds = time.perf_counter() - started
        if current.changes_results:
            checker = GraphVerifier(graph)
        if violation := checker.violation():
            raise InternalError(f"pass {current.name!r} broke the graph: {violation}")
        context.earlier.add(current.name)
        records.append(PassRecord(current.name, seconds, before, len(graph), context.fired))
        for instrument in instruments:
            instrument(records[-1], graph)
    return records
