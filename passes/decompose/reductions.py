"""Normalisations, attention and reductions in terms of simpler ops."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType
from kcc.compiler.ir.weights import Weight
from kcc.passes.analysis.constants import is_filled_with
from kcc.passes.decompose.linear import along_axis
from kcc.passes.driver import Rewriter, rule

_MAX_SLICED_CELLS = 256
_MAX_RANKED_IN_PAIRS = 128
_MAX_ROUNDS = 1000
_MAX_RANKED_IN_ROUNDS = 1 << 23
"""float32 counts exactly to twice this."""


@rule(root=ops.Normalize)
def expand_normalize(op: ops.Normalize, b: Rewriter, x: Value, scale: Value, shift: Value) -> Value:
    """A normalization -> means, a square root and arithmetic."""
    return normalized(op, b, x, scale, shift, lambda x, v: b.divide(x, b.unary("sqrt", v)))


@rule(root=ops.Normalize)
def normalize_by_power(
    op: ops.Normalize, b: Rewriter, x: Value, scale: Value, shift: Value
) -> Value:
    """Multiplies by variance ** -0.5: one op, where a root and a quotient are two."""
    return normalized(op, b, x, scale, shift, lambda x, v: b.times(x, b.unary("power", v, -0.5)))


def normalized(
    op: ops.Normalize,
    b: Rewriter,
    x: Value,
    scale: Value,
    shift: Value,
    divide_by_root: Callable[[Value, Value], Value],
) -> Value:
    if op.center:
        x = b.minus(x, b.reduce("mean", x, op.axes, keepdims=True))
    variance = b.reduce("mean", b.times(x, x), op.axes, keepdims=True)
    y = divide_by_root(x, b.plus(variance, op.epsilon))
    y = y if is_filled_with(scale, 1) else b.times(y, scale)
    return y if is_filled_with(shift, 0) else b.plus(y, shift)


@rule(root=ops.Softmax)
def expand_softmax(op: ops.Softmax, b: Rewriter, x: Value) -> Value:
    """softmax(x) -> exp(x - max(x)) over its sum, and likewise for its logarithm."""
    shifted = b.minus(x, b.reduce("max", x, [op.axis], keepdims=True))
    powers = b.unary("exp", shifted)
    total = b.reduce("sum", powers, [op.axis], keepdims=True)
    return b.minus(shifted, b.unary("log", total)) if op.log else b.divide(powers, total)


@rule(root=ops.Softmax)
def softmax_on_last_axis(op: ops.Softmax, b: Rewriter, x: Value) -> Value | None:
    if op.axis == x.rank - 1:
        return None
    moved = b.add(replace(op, axis=x.rank - 1), b.move_axis(x, op.axis, -1))
    return b.move_axis(moved, -1, op.axis)


@rule(root=ops.Attention)
def expand_attention(
    op: ops.Attention,
    b: Rewriter,
    query: Value,
    key: Value,
    value: Value,
    bias: Value | None = None,
) -> Value:
    """Attention -> two matrix products, with a Softmax between them."""
    scaled = query if op.scale == 1 else b.times(query, op.scale)
    scores = b.matmul(scaled, b.transpose(key, (0, 1, 3, 2)))
    return b.matmul(b.add(ops.Softmax(3), scores if bias is None else b.plus(scores, bias)), value)


@rule(root=ops.Reduce)
def reduce_axis_by_axis(op: ops.Reduce, b: Rewriter, x: Value) -> Value | None:
    if len(op.axes) == 1:
        return None
    for axis in reversed(op.axes):
        x = b.reduce(op.fn, x, [axis], op.keepdims)
    return x


@rule(root=ops.Reduce)
def reduce_min_as_max(op: ops.Reduce, b: Rewriter, x: Value) -> Value | None:
    if op.fn != "min":
        return None
    return b.unary("neg", b.add(replace(op, fn="max"), b.unary("neg", x)))


@rule(root=ops.Reduce)
def reduce_as_slices(op: ops.Reduce, b: Rewriter, x: Value) -> Value | None:
    """A reduction over one short axis -> elementwise ops on its slices."""
    axis, size = op.axes[0], x.shape[op.axes[0]]
    if len(op.axes) > 1 or not isinstance(size, int) or size > _MAX_SLICED_CELLS:
        return None
    fn = {"sum": "add", "mean": "add", "prod": "mul"}.get(op.fn, op.fn)
    total = reduce(lambda left, right: b.binary(fn, left, right), b.split(x, axis, size))
    total = b.times(total, 1 / size) if op.fn == "mean" else total
    return total if op.keepdims else b.squeeze(total, axis)


@rule(root=ops.CumSum)
def cumsum_as_matrix(op: ops.CumSum, b: Rewriter, x: Value) -> Value | None:
    size = x.shape[op.axis]
    if not isinstance(size, int):
        return None
    return along_axis(b, x, op.axis, Weight.synthetic((size, size), lambda: np.tri(size).T))


def _first_best(b: Rewriter, x: Value, best: Value, axis: int, size: int) -> Value:
    """As floats, the first position along `axis` where `x` equals `best`."""
    countdown = b.along(b.constant(np.arange(size, 0, -1, dtype=np.float32)), axis, x.rank)
    marks = b.times(b.cast(b.binary("equal", x, best), DType.FLOAT32), countdown)
    return b.minus(float(size), b.reduce("max", marks, [axis], keepdims=True))


@rule(root=ops.ArgReduce)
def expand_arg_reduce(op: ops.ArgReduce, b: Rewriter, x: Value) -> Value | None:
    size = x.shape[op.axis]
    if not isinstance(size, int):
        return None
    best = b.reduce(op.fn, x, [op.axis], keepdims=True)
    return b.cast(_first_best(b, x, best, op.axis, size), DType.INT32)


@rule(root=ops.TopK)
def expand_top_k(op: ops.TopK, b: Rewriter, x: Value) -> tuple[Value, Value]:
    """Ranks each element by how many come before it, then picks out each of the first k ranks."""
    own, other = b.expand_dims(x, -1), b.expand_dims(x, -2)
    places = b.positions(own, -2)
    earlier = b.cast(b.binary("less", b.move_axis(places, -2, -1), places), DType.FLOAT32)
    ties = b.times(b.cast(b.binary("equal", other, own), DType.FLOAT32), earlier)
    ahead = b.plus(b.cast(b.binary("greater", other, own), DType.FLOAT32), ties)
    ranks = b.reduce("sum", ahead, [-1], keepdims=True)
    picks = b.binary("equal", ranks, np.arange(op.k))
    # A product with the picks would make NaN of an element that is masked with -inf.
    values, indices = (b.reduce("sum", b.where(picks, v, 0.0), [-2]) for v in (own, places))
    return values, b.cast(indices, DType.INT32)


@rule(root=ops.TopK)
def top_k_in_rounds(op: ops.TopK, b: Rewriter, x: Value) -> tuple[Value, Value] | None:
    """A few of many -> the first largest of those that are left, k times over."""
    size = x.shape[-1]
    if not isinstance(size, int) or not _MAX_RANKED_IN_PAIRS < size <= _MAX_RANKED_IN_ROUNDS:
        return None
    if op.k > min(size // 4, _MAX_ROUNDS):
        return None

    def across(fn: str, row: Value) -> Value:
        return b.reduce(fn, row, [-1], keepdims=True)

    places = b.positions(x, -1)
    claims = b.minus(float(size), places)  # the earlier the stronger, and 0 once picked
    left, lowest = x, across("min", x)
    values, indices = [], []
    for _ in range(op.k):
        # If only -inf is left, a runtime's maximum may be finite. The first claim wins then too.
        is_best = b.binary("greater_equal", x, across("max", left))
        bonus = b.times(b.cast(is_best, DType.FLOAT32), b.times(b.unary("sign", claims), size))
        marks = b.plus(bonus, claims)
        pick = b.binary("equal", marks, across("max", marks))
        values.append(across("sum", b.where(pick, x, 0.0)))
        indices.append(across("sum", b.where(pick, places, 0.0)))
        left, claims = b.where(pick, lowest, left), b.where(pick, 0.0, claims)
    return b.concat(values, -1), b.cast(b.concat(indices, -1), DType.INT32)
