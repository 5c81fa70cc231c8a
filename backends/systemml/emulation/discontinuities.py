"""Finds where the engine's doubles must be rounded to float32, so that a tie stays a tie."""

from __future__ import annotations

from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Node
from kcc.compiler.ir.types import DType
from kcc.passes.analysis.constants import scalar_of

_DISCONTINUOUS = ("greater", "not_equal", "round", "floor")
_SUMS_AND_CHOICES = ("add", "sub", "max", "min", "relu")


def before_discontinuities(graph: Graph) -> set[Node]:
    """Nodes that reach a comparison or a rounding through only sums, choices and data movement.

    A sum among them may cancel, and leave only the error of its operands: `x * y - 6 > 0`.
    """
    found: set[Node] = set()
    for node in reversed(graph.nodes()):
        if _is_discontinuous(node) or (node in found and _passes_errors_on(node)):
            found.update(operand.node for operand in node.operands)
    return found


def _is_discontinuous(node: Node) -> bool:
    if isinstance(node.op, ops.Cast):
        return node.op.dtype is not DType.FLOAT32
    return isinstance(node.op, ops.Unary | ops.Binary) and node.op.fn in _DISCONTINUOUS


def _passes_errors_on(node: Node) -> bool:
    if node.op == ops.Binary("mul"):
        return scalar_of(node.operands[1]) == -1
    if isinstance(node.op, ops.Unary | ops.Binary | ops.Reduce | ops.Pool):
        return node.op.fn in _SUMS_AND_CHOICES
    return isinstance(node.op, ops.DataMovement | ops.Where)
