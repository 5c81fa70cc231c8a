"""Common subexpression elimination."""

from collections.abc import Callable, Hashable

from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Node, Value
from kcc.passes.analysis.constants import is_synthetic
from kcc.passes.manager import Context, Pass

_SMALL_CONSTANT = 16
_WORTH_A_REMARK = 1 << 12
"""A larger constant is not read just to explain why it stayed."""
_COMMUTATIVE = ("add", "mul", "min", "max")


@Pass.of("cse", enters_bodies=True)
def cse(graph: Graph, context: Context) -> None:
    """Computes once what the graph computes twice: the same op on the same operands."""
    merge_duplicates(graph, context)
    if context.wants_remarks:
        _explain_near_misses(graph, context)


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


def _explain_near_misses(graph: Graph, context: Context) -> None:
    """Remarks on the nodes that differ from an earlier one only in a way that `cse` cannot see."""
    first: dict[Hashable, Node] = {}
    for node in graph.nodes():
        commutes = isinstance(node.op, ops.Binary) and node.op.fn in _COMMUTATIVE
        if not (commutes or any(map(_is_uncompared, node.operands))):
            continue
        operands = tuple(x.type if _is_uncompared(x) else x for x in node.operands)
        other = first.setdefault((node.op, frozenset(operands) if commutes else operands), node)
        if other is node:
            continue
        if node.operands == other.operands[::-1]:
            difference = "the order of its operands"
        elif all(map(_are_copies, node.operands, other.operands)):
            difference = f"its own copy of a constant of over {_SMALL_CONSTANT} elements"
        else:
            continue
        context.remark("same-computation", node, f"it is %{other.name} but for {difference}")


def _is_uncompared(x: Value) -> bool:
    """The model's own weights are not compared either, but nobody expects two to be equal."""
    return x.is_constant and is_synthetic(x) and x.weight.size > _SMALL_CONSTANT


def _are_copies(x: Value, y: Value) -> bool:
    if x is y or not (_is_uncompared(x) and _is_uncompared(y)):
        return x is y
    is_cheap = x.type == y.type and x.weight.size <= _WORTH_A_REMARK
    return is_cheap and bool((x.weight.read() == y.weight.read()).all())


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
