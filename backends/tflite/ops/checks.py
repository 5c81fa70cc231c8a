"""Limits that several builtins share."""

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType
from kcc.passes.decompose.ranks import broadcast_operands, merge_axes, transpose_in_steps
from kcc.passes.decompose.widening import in_wider_type

# Runtimes silently drop any other activation from some builtins.
FUSED = {
    ops.LINEAR: 0,
    ops.Unary("relu"): 1,
    ops.Unary("clip", -1, 1): 2,
    ops.Unary("clip", 0, 6): 3,
}


_FEWER_AXES = (merge_axes, broadcast_operands, transpose_in_steps)
PLAINER = (in_wider_type, *(r.when(lambda node: node.operands[0].rank > 4) for r in _FEWER_AXES))
"""The ways round the limits on types and on ranks."""


def why_not_fused(activation: ops.Unary) -> str | None:
    return None if activation in FUSED else f"{activation.fn} must be an operator of its own"


def why_not_rank(x: Value, most: int) -> str | None:
    return f"it takes at most {most} axes here" if x.rank > most else None


def why_not_broadcast(*operands: Value) -> str | None:
    """Older runtimes abort the process if they must broadcast over more than four axes."""
    return why_not_rank(operands[0], 4) if len({x.shape for x in operands}) > 1 else None


def why_not_narrow(x: Value, takes_bool: bool = False) -> str | None:
    """To a builtin, uint8 is a quantised type."""
    dtype = x.type.dtype
    is_narrow = dtype is DType.UINT8 or (dtype is DType.BOOL and not takes_bool)
    return f"it takes no {dtype} here" if is_narrow else None
