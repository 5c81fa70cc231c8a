"""Comparisons, logic and choices as steep ramps of relus, for a runtime with nothing else.

A ramp rises from 0 to 1 over a distance of 1 / STEEP, so everywhere else it equals a step function.
Each rule computes on floats, and casts its result, which is a whole number, back to the op's type.
"""

from __future__ import annotations

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType, product
from kcc.compiler.ir.weights import Weight
from kcc.compiler.ops.elementwise import COMPARISONS
from kcc.passes.analysis.constants import is_synthetic
from kcc.passes.driver import Rewriter, rule

STEEP = 2.0**48
"""A power of two, so that scaling by it rounds nothing."""


def _real(b: Builder, x: Value) -> Value:
    return b.cast(x, DType.FLOAT32)


def _is_flag(x: Value) -> bool:
    """Whether it is a bool as a float."""
    is_real = x.type.dtype is DType.FLOAT32
    while isinstance(x.op, ops.Cast | ops.Reshape | ops.Transpose | ops.Slice):
        x = x.node.operands[0]
        if x.type.dtype is DType.BOOL:
            return is_real
    return False


def _at_most_zero(b: Builder, x: Value) -> Value:
    return b.unary("relu", b.minus(1.0, b.times(b.unary("relu", x), STEEP)))


@rule(root=ops.Binary)
def comparison_as_step(op: ops.Binary, b: Rewriter, left: Value, right: Value) -> Value | None:
    if op.fn not in COMPARISONS:
        return None
    if op.fn in ("less", "greater_equal"):
        left, right = right, left
    gap = b.minus(_real(b, left), _real(b, right))
    holds = _at_most_zero(b, b.unary("abs", gap) if op.fn in ("equal", "not_equal") else gap)
    negated = op.fn in ("not_equal", "less", "greater")
    return b.cast(b.minus(1.0, holds) if negated else holds, DType.BOOL)


@rule(root=ops.Cast)
def nonzero_as_comparison(op: ops.Cast, b: Rewriter, x: Value) -> Value | None:
    if op.dtype is not DType.BOOL or x.type.dtype is DType.BOOL:
        return None
    return b.binary("not_equal", x, 0)


@rule(root=ops.Binary)
def whole_arithmetic_as_real(
    op: ops.Binary, b: Rewriter, left: Value, right: Value
) -> Value | None:
    """Logic, and arithmetic on integers that does not wrap round."""
    dtype = left.type.dtype
    if op.fn in COMPARISONS or dtype is DType.FLOAT32:
        return None
    if dtype is DType.UINT8 and op.fn not in ("min", "max"):
        return None
    p, q = _real(b, left), _real(b, right)
    if op.fn == "xor":
        return b.cast(b.unary("abs", b.minus(p, q)), dtype)
    return b.cast(b.binary({"and": "min", "or": "max"}.get(op.fn, op.fn), p, q), dtype)


@rule(root=ops.Gather)
def whole_table_as_real(op: ops.Gather, b: Rewriter, table: Value, ids: Value) -> Value | None:
    if not table.is_constant or table.type.dtype is DType.FLOAT32:
        return None
    return b.cast(b.add(op, _real(b, table), ids), table.type.dtype)


def _kept_if(b: Builder, flag: Value, x: Value) -> Value:
    """`flag * x`, for a flag of 0 or 1: where it is 0, both relus are pushed far below zero."""
    if x.is_constant or flag.is_constant:
        return b.times(flag, x)
    push = b.times(b.unary("relu", b.minus(1.0, b.times(flag, 2.0))), STEEP)
    above, below = (b.unary("relu", b.minus(part, push)) for part in (x, b.times(x, -1.0)))
    return b.minus(above, below)


@rule(root=ops.Where)
def choice_as_relus(
    op: ops.Where, b: Rewriter, condition: Value, yes: Value, no: Value
) -> Value | None:
    for x in (yes, no):
        if x.is_constant and is_synthetic(x) and not np.isfinite(x.weight.read()).all():
            return None
    flag = _real(b, condition)
    parts = _kept_if(b, flag, _real(b, yes)), _kept_if(b, b.minus(1.0, flag), _real(b, no))
    return b.cast(b.plus(*parts), yes.type.dtype)


@rule(root=ops.Binary | ops.Reduce)
def extremum_as_choice(op: ops.Binary | ops.Reduce, b: Rewriter, *operands: Value) -> Value | None:
    """This keeps the winner's digits even if the loser is huge, as a masked element may be."""
    if op.fn not in ("min", "max"):
        return None

    def winner(p: Value, q: Value) -> Value:
        return b.where(b.binary("greater" if op.fn == "max" else "less", p, q), p, q)

    if isinstance(op, ops.Binary):
        return winner(*operands)
    (x,) = operands
    for axis in op.axes:
        if not isinstance(size := x.shape[axis], int):
            return None
        while size > 1:
            size = -(-size // 2)
            x = winner(b.slice(x, axis, 0, size), b.slice(x, axis, -size, None))
    return b.reshape(x, b.result.shape)


@rule(root=ops.Binary)
def masking_as_relus(op: ops.Binary, b: Rewriter, left: Value, right: Value) -> Value | None:
    """A product with a bool that was cast to float."""
    if op.fn != "mul" or left.is_constant or right.is_constant:
        return None
    if _is_flag(left):
        return _kept_if(b, left, right)
    return _kept_if(b, right, left) if _is_flag(right) else None


@rule(root=ops.Binary)
def mean_over_mask_as_choice(op: ops.Binary, b: Rewriter, x: Value, count: Value) -> Value | None:
    """A division by a count of flags -> a choice among x / 1, x / 2 ...; a count of 0 gives 0."""
    summing = count.op
    if op.fn != "div" or not isinstance(summing, ops.Reduce) or summing.fn != "sum":
        return None
    (flags,) = count.node.operands
    most = product(flags.shape[axis] for axis in summing.axes)
    if x.is_constant or not _is_flag(flags) or not isinstance(most, int):
        return None
    counts = np.arange(1, most + 1)
    chosen = b.binary("equal", b.expand_dims(count, -1), counts)
    return b.reduce("sum", b.where(chosen, b.divide(b.expand_dims(x, -1), counts), 0.0), [-1])


@rule(root=ops.OneHot)
def one_hot_as_steps(op: ops.OneHot, b: Rewriter, indices: Value) -> Value:
    """`(x >= v) - (x >= v + 1)` for each class v, which truncates a fraction as a Cast would."""
    bounds = np.arange(op.depth + 1, dtype=np.float32)
    bounds[0] = np.nextafter(np.float32(-1), 0)
    column = b.expand_dims(_real(b, indices), -1)
    reached = _at_most_zero(b, b.linear(column, Weight.full((1, len(bounds)), -1), bounds))
    return b.minus(b.slice(reached, -1, 0, -1), b.slice(reached, -1, 1, None))


@rule(root=ops.ArgReduce)
def arg_reduce_as_top_k(op: ops.ArgReduce, b: Rewriter, x: Value) -> Value:
    """This compares the elements with each other, not with a maximum that may have been rounded."""
    scores = b.move_axis(x if op.fn == "max" else b.unary("neg", x), op.axis, -1)
    return b.move_axis(b.add_node(ops.TopK(1), scores).results[1], -1, op.axis)
