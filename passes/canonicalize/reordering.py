"""A Transpose before a Linear, turned into another order of the kernel's rows."""

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Array, inverse, known, static
from kcc.passes.canonicalize.shapes import ignores_shape
from kcc.passes.driver import Rewriter, rule

_MAX_DEPTH = 16


@rule(root=ops.Linear)
def reorder_linear_rows(
    op: ops.Linear, b: Rewriter, x: Value, kernel: Value, bias: Value
) -> Value | None:
    """linear(flatten(transpose(v))) -> linear(flatten(v)), with whatever lies between reordered."""
    found = _untransposed(x, op.axes) if op.axes > 1 else _reordered(b, x, _MAX_DEPTH)
    if found is None or not kernel.is_constant:
        return None
    source, order = found
    return b.add(op, source, kernel.weight.take(order, 0), bias)


def _untransposed(x: Value, axes: int) -> tuple[Value, Array] | None:
    """What `x` is a Transpose of, if that moves its last `axes` only; and where each cell went."""
    kept, sizes = x.rank - axes, known(x.shape[-axes:])
    if not isinstance(x.op, ops.Transpose) or x.op.perm[:kept] != tuple(range(kept)) or not sizes:
        return None
    back = [axis - kept for axis in inverse(x.op.perm)[kept:]]
    return x.node.operands[0], np.arange(np.prod(sizes)).reshape(sizes).transpose(back).ravel()


def _reordered(b: Rewriter, x: Value, depth: int) -> tuple[Value, Array] | None:
    """`x[..., order]` computed without a Transpose, and that order."""
    node = x.node
    if isinstance(node.op, ops.Reshaping):
        source = node.operands[0]
        if source.rank <= x.rank or source.shape[: x.rank - 1] != x.shape[:-1]:
            return None
        found = _untransposed(source, source.rank - x.rank + 1)
        if found is None:
            return None
        existing = (
            u.result for u in b.graph.users(found[0]) if u.op == node.op and len(u.operands) == 1
        )
        flat = next(existing, None) or b.repeat(node, found[0], *node.operands[1:])
        return flat, found[1]
    on_last_axis = not isinstance(node.op, ops.AlongAxis) or node.op.axis == x.rank - 1
    if not (depth and on_last_axis and b.graph.has_one_use(x)):
        return None
    if isinstance(node.op, ops.Concat):
        return _reordered_parts(b, x, depth - 1)
    if ignores_shape(node.op) or isinstance(node.op, ops.ChannelAffine | ops.BatchNorm):
        source, *vectors = node.operands
        found = _reordered(b, source, depth - 1) if all(v.is_constant for v in vectors) else None
        if found:
            source, order = found
            return b.repeat(node, source, *(v.weight.take(order, 0) for v in vectors)), order
    return None


def _reordered_parts(b: Rewriter, x: Value, depth: int) -> tuple[Value, Array] | None:
    found = [_reordered(b, part, depth) for part in x.node.operands]
    if not any(found) or not isinstance(x.shape[-1], int):
        return None
    parts, orders, start = [], [], 0
    for part, reordered in zip(x.node.operands, found, strict=True):
        value, order = reordered or (part, np.arange(static(part.shape[-1:])[0]))
        parts.append(value)
        orders.append(order + start)
        start += len(order)
    return b.repeat(x.node, *parts), np.concatenate(orders)
