"""Finds where the engine's doubles must be rounded as Keras rounds, lest a tie go the other way."""

from __future__ import annotations

from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Node
from kcc.compiler.ir.types import DType
from kcc.passes.analysis.constants import scalar_of

_MOVING = ops.Reshape | ops.Flatten | ops.Transpose | ops.Slice | ops.Concat | ops.Pad | ops.Tile
_JUMPING = ("greater", "not_equal", "round", "floor")
_KEEPING_DIGITS = ("add", "sub", "max", "min", "relu")


def nodes_before_jumps(graph: Graph) -> set[Node]:
    """Nodes whose digits reach a comparison or a rounding as they are.

    A sum among them may cancel, and leave only the error of its operands: `x * y - 6 > 0`.
    """
    found: set[Node] = set()
    for node in reversed(graph.nodes()):
        if _jumps(node) or (node in found and _keeps_digits(node)):
            found.update(operand.node for operand in node.operands)
    return found


def _jumps(node: Node) -> bool:
    if isinstance(node.op, ops.Cast):
        return node.op.dtype is not DType.FLOAT32
    return getattr(node.op, "fn", "") in _JUMPING


def _keeps_digits(node: Node) -> bool:
    if node.op == ops.Binary("mul"):
        return scalar_of(node.operands[1]) == -1
    moves = isinstance(node.op, _MOVING | ops.Broadcast | ops.Where)
    return moves or getattr(node.op, "fn", "") in _KEEPING_DIGITS
