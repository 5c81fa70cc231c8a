"""Narrow integers, for runtimes that hold every number in a wider type."""

from kcc.compiler import ops
from kcc.compiler.ir.graph import Node, Value
from kcc.compiler.ir.types import DType
from kcc.passes.driver import Rewriter, rule


def may_wrap(node: Node) -> bool:
    """Whether it is arithmetic whose result wraps round at 256."""
    return (
        isinstance(node.op, ops.Binary)
        and node.op.fn in ("add", "sub", "mul")
        and node.result.type.dtype is DType.UINT8
    )


def cast_may_wrap(cast: Node) -> bool:
    narrow = cast.operands[0].type.dtype in (DType.BOOL, DType.UINT8)
    return cast.result.type.dtype is DType.UINT8 and not narrow


@rule(root=ops.Binary)
def wrap_by_casting(op: ops.Binary, b: Rewriter, left: Value, right: Value) -> Value | None:
    """Arithmetic on uint8 -> the same on int32, and a Cast that wraps the result."""
    if not may_wrap(b.node):
        return None
    return b.cast(b.add(op, b.cast(left, DType.INT32), b.cast(right, DType.INT32)), DType.UINT8)
