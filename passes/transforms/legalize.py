"""Legalization: a search among a target's decompositions for ops that it takes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

from kcc.compiler import ops
from kcc.compiler.errors import Refusal, UnsupportedError
from kcc.compiler.ir.graph import Graph, Node
from kcc.passes.decompose.activations import unfuse_activation
from kcc.passes.decompose.quantization import fold_dequantize
from kcc.passes.driver import Attempt
from kcc.passes.manager import Context, Pass
from kcc.passes.transforms.fold_constants import fold_constant, has_constant_operands, store_grid
from kcc.passes.transforms.trim import drop_training_op, keeping_structure

_MAX_DEPTH = 24
# For one layer. A loop that is spelt out may have another at every step.
_MOST_REASONS = 4

Lineage = tuple[Hashable, ...]
"""The problems that a node descends from. To meet one of them again is to go in a circle."""


@Pass.of("legalize", preserves_training=True, needs_target=True, enters_bodies=True)
def legalize(graph: Graph, context: Context) -> None:
    """Rewrites what the target lacks into what it has, and refuses the rest."""
    legalize_graph(graph, keeping_structure(context), {})


def legalize_graph(graph: Graph, context: Context, also_illegal: Mapping[Node, str]) -> None:
    """For a target's pass that has found nodes to be illegal from more than the nodes show."""
    target = context.target
    assert target is not None
    ports = None if context.in_body else target.why_not_ports(graph)
    refusals = _Legalizer(graph, context, also_illegal).run()
    if ports:
        raise graph.info.unsupported(
            ports, _by_layer(refusals), other_targets=target.for_more_ports
        )
    if refusals:
        raise cannot_express(graph, target.name, refusals)


def cannot_express(graph: Graph, target: str, refusals: Sequence[Refusal]) -> UnsupportedError:
    headline = f"the {target} target cannot express this model"
    return graph.info.unsupported(headline, _by_layer(refusals))


def _by_layer(refusals: Sequence[Refusal]) -> list[Refusal]:
    reasons: dict[Refusal, dict[str, None]] = {}
    for refusal in refusals:
        reasons.setdefault(refusal._replace(reason=""), {})[refusal.reason] = None
    return [
        layer._replace(reason="; ".join(list(found)[:_MOST_REASONS]))
        for layer, found in reasons.items()
    ]


class _Legalizer:
    def __init__(self, graph: Graph, context: Context, also_illegal: Mapping[Node, str]) -> None:
        assert context.target is not None
        self._graph, self._context, self._target = graph, context, context.target
        self._also_illegal = also_illegal
        self._driver = context.driver(graph)
        self._rules = (store_grid, *self._target.rewrites, *self._target.decompositions)
        self._rules_for = self._driver.index(self._rules)
        self._unchecked = {rule.name for rule in (fold_constant, *self._target.rewrites)}
        self._reason: str | None = None
        """Why the node that the driver is at is illegal."""
        self._lineages: dict[Node, Lineage] = {}
        self._dead_ends: dict[Node, str] = {}
        self._solvable: set[Hashable] = set()

    def run(self) -> list[Refusal]:
        driver, takes = self._driver, self._takes
        driver.apply([drop_training_op, fold_dequantize, unfuse_activation, fold_constant])
        if computed := list(filter(_has_computed_kernel, self._graph.nodes())):
            return [node.refusal("a convolution's weights must be constants") for node in computed]
        if all(map(takes, self._graph.nodes())):
            return []
        folds = (*self._target.folds, *self._target.absorbing)
        driver.apply(folds, lambda n: not all(takes(x.node) for x in n.operands))
        rules = [rule.when(lambda _: self._reason is not None) for rule in self._rules]
        driver.apply([fold_constant, *rules], self._visit, accept=self._accept)
        return [
            node.refusal(self._explained(node, reason))
            for node in self._graph.nodes()
            if (reason := self._why_illegal(node)) is not None
        ]

    def _why_illegal(self, node: Node) -> str | None:
        return self._also_illegal.get(node) or self._target.why_illegal(node)

    def _takes(self, node: Node) -> bool:
        return node not in self._also_illegal and self._target.takes(node)

    def _visit(self, node: Node) -> bool:
        self._reason = self._why_illegal(node)
        return self._reason is not None or has_constant_operands(node)

    def _accept(self, attempt: Attempt) -> bool:
        if attempt.rule.name in self._unchecked:
            return True
        node = attempt.builder.node
        lineage = (*self._lineages.get(node, ()), _problem(node, self._reason))
        if (dead_end := self._dead_end(attempt.added, lineage)) is None:
            self._lineages.update(dict.fromkeys(attempt.added, lineage))
        elif dead_end:
            self._dead_ends.setdefault(node, dead_end)
        return dead_end is None

    def _dead_end(self, added: Sequence[Node], lineage: Lineage) -> str | None:
        """None if each of these new nodes is legal or can be made so, and else the reason, if any.

        It looks ahead by building each decomposition beside its node, and taking it away again.
        """
        constants: set[Node] = set()
        for node in added:
            pending = [x.node in constants for x in node.operands if not x.is_constant]
            if node.operands and all(pending):
                constants.add(node)
            # A node cannot be judged until the constants that it reads have been folded.
            if node in constants or any(pending) or not node.operands:
                continue
            if (dead_end := self._why_unsolvable(node, lineage)) is not None:
                return dead_end
        return None

    def _why_unsolvable(self, node: Node, lineage: Lineage) -> str | None:
        reason = self._why_illegal(node)
        if isinstance(node.op, ops.Loop):
            return "" if reason is not None else self._why_not_body(node.op.body)
        if reason is None or (problem := _problem(node, reason)) in self._solvable:
            return None
        if problem in lineage or len(lineage) > _MAX_DEPTH:
            return ""
        first_dead_end = ""
        for rule in self._rules_for(node.op):
            mark = self._graph.name_mark()
            if attempt := self._driver.attempt(rule, node):
                dead_end = self._dead_end(attempt.added, (*lineage, problem))
                self._driver.discard(attempt, mark)
                if dead_end is None:
                    self._solvable.add(problem)
                    return None
                first_dead_end = first_dead_end or dead_end
        limit = self._driver.gave_up.get(node)
        return f"{reason}; {limit}" if limit else first_dead_end or reason

    def _why_not_body(self, body: Graph) -> str | None:
        """The body is new, so it is legalized where it is."""
        reasons = dict.fromkeys(each.reason for each in _Legalizer(body, self._context, {}).run())
        return f"in its step, {'; '.join(reasons)}" if reasons else None

    def _explained(self, node: Node, reason: str) -> str:
        if limit := self._driver.gave_up.get(node):
            return f"{reason}; {limit}"
        dead_end = self._dead_ends.get(node, reason)
        return reason if dead_end == reason else f"{reason}; as simpler ops, {dead_end}"


def _has_computed_kernel(node: Node) -> bool:
    """No Keras layer is lowered to one, but a graph's text or a user's pass may hold one."""
    is_conv = isinstance(node.op, ops.Conv | ops.ConvTranspose)
    return is_conv and not all(x.is_constant for x in node.operands[1:])


def _problem(node: Node, reason: str | None) -> Hashable:
    """What nodes that are illegal in the same way have in common."""
    op = node.op if isinstance(node.op, Hashable) else type(node.op)
    return op, reason, *((x.type, x.is_constant) for x in node.operands)
