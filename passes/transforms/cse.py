"""Common subexpression elimination."""

from collections.abc import Callable, Hashable

from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Node, Value
from kcc.passes.analysis.constants import is_synthetic
from kcc.passes.manager import Context, Pass

_SMALL_CONSTANT = 16


@Pass.of("cse", enters_bodies=True)
def cse(graph: Graph, context: Context) -> None:
    """Computes once what the graph computes twice: the same op on the same operands."""
    merge_duplicates(graph, context)


def merge_duplicates(graph: Graph, context: Context) -> int:
    merged = merge_equal_constants(
        graph, context, lambda x: x.weight.size <= _SMALL_CONSTANT and is_synthetic(x)
    )
    first: dict[Hashable, Node] = {}
    for node in graph.nodes():
        if not node.operands or isinstance(node.op, ops.Opaque):
            continue
        kept = first.setdefault((node.op, node.operands), node)
        if kept is not node:
            context.fired.append(("same-computation", node.name))
            for old, new in zip(node.results, kept.results, strict=True):
                graph.replace(old, new)
            kept.layers = tuple(dict.fromkeys(kept.layers + node.layers))
            graph.remove(node)
            merged += 1
    return merged


def merge_equal_constants(graph: Graph, context: Context, cheap: Callable[[Value], bool]) -> int:
    """Merges those that hold the same bytes, among the constants that are `cheap` to read."""
    by_type: dict[Hashable, list[Value]] = {}
    for node in graph.nodes():
        if isinstance(node.op, ops.Load) and len(node.results) == 1 and cheap(node.result):
            by_type.setdefault((node.result.type, node.result.weight.dtype), []).append(node.result)
    merged = 0
    for candidates in by_type.values():
        first: dict[bytes, Value] = {}
        for value in candidates if len(candidates) > 1 else ():
            kept = first.setdefault(value.weight.read().tobytes(), value)
            if kept is not value:
                context.fired.append(("same-constant", value.name))
                graph.replace(value, kept)
                graph.remove(value.node)
                merged += 1
    return merged
