"""Ops on tensors of fewer axes, for runtimes that limit the rank."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import groupby

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.types import product
from kcc.passes.driver import Rewriter, rule

Broadcasting = ops.Binary | ops.Where | ops.PRelu
Mergeable = (
    Broadcasting | ops.MatMul | ops.Transpose | ops.Slice | ops.Concat | ops.Pad | ops.Reduce
)


@rule(root=Mergeable)
def merge_axes(op: Mergeable, b: Rewriter, *operands: Value) -> Value | None:
    """The same op, with each run of neighbouring axes that it treats alike reshaped into one."""
    rank = operands[0].rank
    roles = [_role(op, operands, axis) for axis in range(rank)]
    runs = [list(run) for _, run in groupby(range(rank), roles.__getitem__)]
    if len(runs) == rank:
        return None
    merged = (
        b.reshape(x, [product(x.shape[axis] for axis in run) for run in runs]) for x in operands
    )
    y = b.add(_on_axes(op, [run[0] for run in runs]), *merged)
    return b.reshape(y, b.result.shape, operands)


def _role(op: Mergeable, operands: Sequence[Value], axis: int) -> Hashable:
    """Equal for neighbouring axes that can be merged."""
    if isinstance(op, ops.Transpose):
        return op.perm.index(axis) - axis
    if isinstance(op, ops.Reduce):
        return axis in op.axes
    if axis in op.mixed_axes(*(x.type for x in operands)):
        return axis
    return tuple(x.shape[axis] == 1 for x in operands) if len(operands) > 1 else None


def _on_axes(op: Mergeable, kept: list[int]) -> Op:
    """The op for operands that have only these of the axes."""
    match op:
        case ops.Transpose():
            return ops.Transpose(tuple(kept.index(axis) for axis in op.perm if axis in kept))
        case ops.Reduce():
            return replace(op, axes=tuple(kept.index(axis) for axis in op.axes if axis in kept))
        case ops.Pad():
            return replace(op, pads=tuple(op.pads[axis] for axis in kept))
        case ops.Slice() | ops.Concat():
            return replace(op, axis=kept.index(op.axis))
    return op


@rule(root=Broadcasting)
def broadcast_operands(op: Broadcasting, b: Rewriter, *operands: Value) -> Value | None:
    """Repeats each operand up to the result's shape first."""
    shape = b.result.shape
    if all(x.shape == shape for x in operands):
        return None
    return b.add(op, *(b.broadcast(x, shape, operands) for x in operands))


@rule(root=ops.Transpose)
def transpose_in_steps(op: ops.Transpose, b: Rewriter, x: Value) -> Value:
    """Moves one axis at a time. Each such move merges down to four axes."""
    order = list(range(x.rank))
    for place, axis in enumerate(op.perm):
        x = b.move_axis(x, order.index(axis), place)
        order.remove(axis)
        order.insert(place, axis)
    return x
