"""Finds the integers past 2**24 that a graph is sure to meet. As float32 they would be rounded."""

from __future__ import annotations

from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Node, Value, operands_first
from kcc.compiler.ir.types import DType

_LARGEST_EXACT = 1 << 24
_INTEGERS = (DType.INT32, DType.INT64)


def holds_large_integers(x: Value) -> bool:
    """Whether it is a constant that does."""
    if not x.is_constant or x.type.dtype not in _INTEGERS or x.weight.parameter:
        return False
    data = x.weight.read()
    return bool(data.size) and max(int(data.max()), -int(data.min())) > _LARGEST_EXACT


def warn_of_large_integers(graph: Graph, float_target: str | None) -> None:
    """`float_target` names the target if any of its integers may pass through float32."""
    large: set[Value] = set()
    for node in operands_first(port.value.node for port in graph.outputs):
        if not _meets_large_integers(node, large):
            continue
        if float_target:
            cause = f"the {float_target} target is exact only up to there, and onnx beyond"
        elif _computes_in_floats(node):
            cause = "kcc computes this step in float32"
        else:
            large.update(x for x in node.results if _passes_them_on(node, large))
            continue
        graph.warn(f"layer {node.origin!r} may round integers past 2^24: {cause}")
        return


def _meets_large_integers(node: Node, large: set[Value]) -> bool:
    if any(x in large for x in node.operands):
        return True
    if isinstance(node.op, ops.Gather):
        rows = node.operands[0].shape[node.op.axis]
        if isinstance(rows, int) and rows > _LARGEST_EXACT:
            return True
    # A bound such as the largest int32 is there to be out of reach.
    is_bound = getattr(node.op, "fn", "") in ("min", "max")
    return not is_bound and any(map(holds_large_integers, node.operands))


def _passes_them_on(node: Node, large: set[Value]) -> bool:
    if isinstance(node.op, ops.Gather):
        return node.operands[0] in large or holds_large_integers(node.operands[0])
    # What is left of a large number once another is taken off it may well be small.
    return node.result.type.dtype in _INTEGERS and node.op != ops.Binary("sub")


def _computes_in_floats(node: Node) -> bool:
    """Whether integers become floats for one op, such as a sum, and then integers again."""
    if node.op != ops.Cast(DType.FLOAT32):
        return False
    users = node.graph.users
    return any(
        isinstance(after.op, ops.Cast) and after.op.dtype in _INTEGERS
        for user in users(node.result)
        for after in users(user.result)
    )
