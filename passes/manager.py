"""What a pass is, and how a list of them is run."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from kcc.compiler import ops
from kcc.compiler.errors import BrokenGraphError, InternalError, KccError, TypeRuleError, UsageError
from kcc.compiler.ir.graph import Graph, Node
from kcc.compiler.ir.verifier import GraphVerifier
from kcc.passes.abridgement import Abridgement
from kcc.passes.driver import Driver, Rule
from kcc.passes.remarks import Remark
from kcc.passes.target_info import TargetInfo

if TYPE_CHECKING:
    from kcc.passes.quantization.session import Session


@dataclass
class Context:
    """What a pass may know beyond the graph."""

    target: TargetInfo | None = None
    training: bool = False
    storage: str = "float32"
    """The type that the weights will be stored in."""

    fired: list[tuple[str, str]] = field(default_factory=list)
    """The rule and the node of each rewrite that the current pass has made."""

    history: list[Pass] = field(default_factory=list)
    """The passes that have run."""

    in_body: bool = False
    """Whether the graph at hand is the body of a Loop."""

    missed: dict[tuple[Node, str], str] = field(default_factory=dict)
    """For a node and a rule, why the current pass last left the node alone."""

    quantization: Session | None = None
    """What the passes of `--quantize` share."""

    abridgement: Abridgement | None = None
    """Only in a compile that estimates a cost, and writes nothing."""

    wants_remarks: bool = True
    """Whether anyone will read the remarks. If not, a pass need not search for any."""

    @property
    def machine(self) -> TargetInfo | None:
        """The earlier name of `target`."""
        return self.target

    @property
    def earlier(self) -> set[str]:
        """The names of the passes that have run."""
        return {name for each in self.history for name in each.names}

    def driver(self, graph: Graph) -> Driver:
        return Driver(
            graph,
            training=self.training,
            storage=self.storage,
            on_fire=self._record,
            on_miss=self.remark,
            abridgement=self.abridgement,
        )

    def rewrite(self, graph: Graph, rules: Iterable[Rule], *, once: bool = False) -> int:
        """Applies the rules until none fires, and returns how many did.

        With `once`, each node that is there now gets one try, and the new nodes get none.
        """
        if not once:
            return self.driver(graph).apply(rules)
        untried = dict.fromkeys(graph.nodes(), True)
        return self.driver(graph).apply(rules, wanted=lambda node: untried.pop(node, False))

    def remark(self, rule: str, node: Node, reason: str) -> None:
        """Says why `node` was left alone, for `--remarks`."""
        self.missed[node, rule] = reason

    def remarks(self) -> list[Remark]:
        """Those about nodes that no other rule has replaced since."""
        return [
            Remark(node.layer, node.name, rule, reason)
            for (node, rule), reason in self.missed.items()
            if node in node.graph
        ]

    def _record(self, rule: str, node: Node) -> None:
        self.fired.append((rule, node.name))


@dataclass(frozen=True, eq=False)
class Pass:
    """`function(graph)` or `function(graph, context)` changes the graph in place."""

    name: str
    function: Callable[..., object]
    preserves_training: bool = False
    needs_target: bool = False
    changes_results: bool = False
    """Whether it is meant to change what the graph computes, as pruning does."""
    enters_bodies: bool = False
    """Whether it also runs on the body of each Loop."""
    aliases: tuple[str, ...] = ()
    rules: Sequence[Rule] = ()
    """All that it does, if it only applies rules."""

    @staticmethod
    def of(name: str, **properties: Any) -> Callable[[Callable[..., object]], Pass]:
        """Makes a function a pass, whose summary is the first paragraph of its docstring."""
        return lambda function: Pass(name, function, **properties)

    @staticmethod
    def of_rules(name: str, *, summary: str, rules: Sequence[Rule], **properties: Any) -> Pass:
        def apply_rules(graph: Graph, context: Context) -> None:
            context.rewrite(graph, rules)

        apply_rules.__doc__ = summary
        return Pass(name, apply_rules, rules=rules, **properties)

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, *self.aliases)

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.function) or "").split("\n\n")[0].replace("\n", " ")

    def run(self, graph: Graph, context: Context) -> None:
        parameters = inspect.signature(self.function).parameters
        if sum(p.default is p.empty for p in parameters.values()) > 1 and not any(
            p.kind is p.KEYWORD_ONLY and p.name == "context" for p in parameters.values()
        ):
            returned = self.function(graph, context)
        elif "context" in parameters:
            returned = self.function(graph, context=context)
        else:  # any other parameter with a default is the pass's own
            returned = self.function(graph)
        if isinstance(returned, Graph) and returned is not graph:
            graph.warn(
                f"pass {self.name!r} returned another graph, which is ignored; "
                "a pass changes the one that it is given"
            )
        for node in graph.nodes() if self.enters_bodies else ():
            if isinstance(node.op, ops.Loop):
                body = node.op.body.copy()  # ops are shared by the copies of a graph
                verifier = GraphVerifier(body)
                self.run(body, replace(context, in_body=True))
                if violation := verifier.violation():
                    raise InternalError(f"pass {self.name!r} broke the body of {node}: {violation}")
                graph.late_warnings += body.late_warnings
                body.late_warnings = []
                node.op = replace(node.op, body=body)


class PassRecord(NamedTuple):
    """What one run of a pass did."""

    name: str
    seconds: float
    nodes_before: int
    nodes_after: int
    fired: Sequence[tuple[str, str]]
    """The rule and the node of each rewrite."""
    remarks: Sequence[Remark] = ()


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
    elif context.quantization:
        context.storage = "int8"
    verifier = GraphVerifier(graph)
    records = []
    for current in passes:
        context.fired, context.missed = [], {}
        before, started = len(graph), time.perf_counter()
        try:
            current.run(graph, context)
        except (InternalError, TypeRuleError) as error:
            problem = " ".join([str(error), *getattr(error, "__notes__", ())])
            raise BrokenGraphError(f"pass {current.name!r} failed: {problem}") from error
        except (KccError, MemoryError, OSError):
            raise
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
            raise BrokenGraphError(f"pass {current.name!r} failed: {problem}") from error
        seconds = time.perf_counter() - started
        if current.changes_results:
            verifier = GraphVerifier(graph)
        if violation := verifier.violation():
            raise BrokenGraphError(f"pass {current.name!r} broke the graph: {violation}")
        context.history.append(current)
        records.append(
            PassRecord(current.name, seconds, before, len(graph), context.fired, context.remarks())
        )
        for instrument in instruments:
            instrument(records[-1], graph)
    return records
