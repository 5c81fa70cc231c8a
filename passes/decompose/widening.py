"""Ops on bools and bytes, for runtimes that have them only for wider types."""

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.types import DType
from kcc.passes.driver import Rewriter, rule

_NARROW = (DType.BOOL, DType.UINT8)


@rule(root=ops.DataMovement | ops.Binary | ops.Where)
def in_wider_type(op: Op, b: Rewriter, *operands: Value) -> Value | None:
    """Casts the narrow operands to a type that holds them exactly, and the result back."""
    condition = operands[:1] if isinstance(op, ops.Where) else ()
    data = operands[len(condition) :]
    is_binary = isinstance(op, ops.Binary)
    if data[0].type.dtype not in ((DType.UINT8,) if is_binary else _NARROW):
        return None
    wide = DType.INT32 if is_binary else DType.FLOAT32
    widened = (b.cast(x, wide) if x.type.dtype in _NARROW else x for x in data)
    return b.cast(b.add(op, *condition, *widened), b.result.type.dtype)
