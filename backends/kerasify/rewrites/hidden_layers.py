"""Elementwise ops as small dense layers over the channels, for runtimes that have little else."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from kcc.backends.kerasify.rewrites import extrema
from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Value
from kcc.compiler.ir.types import Array, DType, broadcast_shapes, known, product
from kcc.compiler.ir.weights import Weight
from kcc.passes.analysis.constants import as_vector, scalar_of, varying_axes
from kcc.passes.analysis.rounding import cancels
from kcc.passes.decompose.arithmetic import as_scale_and_shift
from kcc.passes.decompose.linear import check_dense
from kcc.passes.driver import Rewriter, rule

_ELEMENTWISE = ops.Unary | ops.Binary | ops.PRelu | ops.Cast | ops.Concat | ops.ChannelAffine
_SEARCH_STEPS = 8


def blocks(pattern: Array, size: int) -> Weight:
    """The matrix that applies `pattern` to each channel, across blocks of `size` channels."""
    shape = (pattern.shape[0] * size, pattern.shape[1] * size)
    check_dense(*shape)
    return Weight.synthetic(shape, lambda: np.kron(pattern, np.eye(size, dtype=np.float32)))


def _channel_axis(graph: Graph, x: Value) -> int:
    """Where the nearest spatial op has its channels. Any axis is right; that one is cheapest."""
    before, sources = x, []
    for _ in range(_SEARCH_STEPS):
        sources.append(before)
        if isinstance(before.op, ops.SpatialOp):
            return before.op.channel_axis(x.rank)
        if isinstance(before.op, ops.Transpose):
            return before.op.perm.index(x.rank - 1)
        if not isinstance(before.op, _ELEMENTWISE):
            break
        before = next((v for v in before.node.operands if not v.is_constant), before)
    # While `legalize` looks ahead, nothing reads the new nodes. The node that they will replace
    # reads one of their sources, and leads to the same place.
    found = (_channel_axis_after(graph, source) for source in sources)
    return next((axis for axis in found if axis is not None), x.rank - 1)


def _channel_axis_after(graph: Graph, x: Value) -> int | None:
    """None if the search ends at a value that is not used."""
    for _ in range(_SEARCH_STEPS):
        if not graph.is_used(x):
            return None
        user = next(iter(graph.users(x)), None)
        if user and isinstance(user.op, ops.SpatialOp):
            return user.op.channel_axis(x.rank)
        if not user or not isinstance(user.op, _ELEMENTWISE):
            break
        x = user.result
    return x.rank - 1


def _channels_last(b: Rewriter, parts: Sequence[Value]) -> tuple[Value, int, int] | None:
    """The parts joined on their channels, moved last; that axis; and the channels in a part."""
    axis = _channel_axis(b.graph, parts[0])
    if axis < 1 or not isinstance(size := parts[0].shape[axis], int):
        return None
    return b.move_axis(b.concat(parts, axis), axis, -1), axis, size


def _kinks(op: ops.Unary) -> list[float] | None:
    """Where a continuous, piecewise linear function bends."""
    if op.fn == "clip":
        return [bound for bound in (op.alpha, op.beta) if math.isfinite(bound)]
    if op.fn in ("leaky_relu", "abs") or op == ops.Unary("thresholded_relu", 0):
        return []
    return None


def _ramps(op: ops.Unary, kinks: Sequence[float]) -> list[tuple[float, float, float]]:
    """(sign, start, slope) of the terms `slope * relu(sign * x - start)` that add up to f - f(0).

    They run outwards from 0, so that a far kink costs no digits.
    """
    ramps = []
    for sign in (1.0, -1.0):
        starts = sorted({0.0, *(sign * kink for kink in kinks if sign * kink > 0)})
        points = np.array([*starts, 2 * starts[-1] + 1])
        slopes = [0.0, *(np.diff(op.evaluate(sign * points)) / np.diff(points))]
        bends = zip(starts, pairwise(slopes), strict=True)
        ramps += [(sign, at, new - old) for at, (old, new) in bends if abs(new - old) > 1e-12]
    return ramps


@rule(root=ops.Unary | ops.Binary)
def number_as_channel(op: ops.Unary | ops.Binary, b: Rewriter, *operands: Value) -> Value | None:
    """An op on one number for each sample -> the same on one channel, which a layer can read."""
    if b.result.rank != 1:
        return None
    return b.squeeze(b.add(op, *(b.expand_dims(x, 1) for x in operands)), 1)


@rule(root=ops.Unary)
def near_bound_as_relu(op: ops.Unary, b: Rewriter, x: Value) -> Value | None:
    """A clip's bound near 0 -> one relu. A difference of two would lose it beside a large `x`."""
    if op.fn != "clip":
        return None
    low, high = op.alpha, op.beta
    if not cancels(low):
        x = b.plus(b.unary("relu", b.minus(x, low)), low) if low else b.unary("relu", x)
        low = -math.inf
    elif not cancels(high):
        x, high = b.minus(high, b.unary("relu", b.minus(high, x))), math.inf
    else:
        return None
    return x if (low, high) == (-math.inf, math.inf) else b.unary("clip", x, low, high)


@rule(root=ops.Unary)
def piecewise_linear_as_hidden_layer(op: ops.Unary, b: Rewriter, x: Value) -> Value | None:
    """leaky_relu, clip or abs -> linear(relu(linear(x))), which has no branch."""
    kinks = _kinks(op)
    ramps = [] if kinks is None else _ramps(op, kinks)
    if not ramps or not (found := _channels_last(b, [x])):
        return None
    x, axis, size = found
    signs, starts, slopes = np.array(ramps).T
    hidden = b.unary("relu", b.linear(x, blocks(signs[None], size), -np.repeat(starts, size)))
    at_zero = Weight.full(size, float(op.evaluate(np.zeros(()))))
    return b.move_axis(b.linear(hidden, blocks(slopes[:, None], size), at_zero), -1, axis)


@rule(root=ops.PRelu)
def prelu_as_hidden_layer(op: ops.PRelu, b: Rewriter, x: Value, slope: Value) -> Value | None:
    """prelu(x) -> linear(relu(linear(x))), over the axes along which the slope varies."""
    axes = varying_axes(slope) or [_channel_axis(b.graph, x)]
    if not slope.is_constant or 0 in axes or not (sizes := known(x.shape[a] for a in axes)):
        return None
    size = math.prod(sizes)
    moved, perm = _moved_last(b, x, axes)
    hidden = b.add(
        ops.Linear(len(axes)), moved, blocks(np.array([[1, -1]]), size), Weight.zeros(2 * size)
    )
    kernel = as_vector(slope, size).map(
        lambda slopes: np.concatenate([np.eye(size), -np.diag(slopes)]), (2 * size, size)
    )
    y = b.reshape(b.linear(b.unary("relu", hidden), kernel), moved.shape)
    return b.transpose(y, [perm.index(axis) for axis in range(x.rank)])


def _moved_last(b: Rewriter, x: Value, axes: Sequence[int]) -> tuple[Value, list[int]]:
    perm = [*(axis for axis in range(x.rank) if axis not in axes), *axes]
    return b.transpose(x, perm), perm


@rule(root=ops.Binary)
def scalar_on_channels(op: ops.Binary, b: Rewriter, left: Value, right: Value) -> Value | None:
    """Arithmetic with one number -> a ChannelAffine on the channels; min or max -> a clip."""
    x, constant = (right, left) if left.is_constant else (left, right)
    if x.type.dtype is not DType.FLOAT32 or not constant.is_constant or varying_axes(constant):
        return None
    if op.fn in ("min", "max") and (bound := scalar_of(constant)) is not None:
        return b.unary("clip", x, *((bound, math.inf) if op.fn == "max" else (-math.inf, bound)))
    axis = _channel_axis(b.graph, x)
    found = as_scale_and_shift(op, left, right, axis)
    return b.add(ops.ChannelAffine(axis), *found) if found else None


@rule(root=ops.Binary)
def pair_as_hidden_layer(op: ops.Binary, b: Rewriter, left: Value, right: Value) -> Value | None:
    """The sum, difference, min or max of two tensors -> dense layers on their concatenation."""
    return _pair_as_layers(op, b, left, right, extrema.PLAIN)


@rule(root=ops.Binary)
def extremum_as_exact_layers(
    op: ops.Binary, b: Rewriter, left: Value, right: Value
) -> Value | None:
    """The min or max of two tensors, in layers that keep the winner's digits beside any loser."""
    if op.fn not in ("min", "max"):
        return None
    if b.result.rank != 1:
        return _pair_as_layers(op, b, left, right, extrema.EXACT)
    found = _pair_as_layers(op, b, b.expand_dims(left, 1), b.expand_dims(right, 1), extrema.EXACT)
    return found and b.squeeze(found, 1)


def _pair_as_layers(
    op: ops.Binary, b: Rewriter, left: Value, right: Value, form: extrema.Form
) -> Value | None:
    if op.fn not in ("add", "sub", "min", "max") or left.is_constant or right.is_constant:
        return None
    if left.type.dtype is not DType.FLOAT32 or left.shape[:1] != right.shape[:1]:
        return None
    shape = broadcast_shapes(left.shape, right.shape)
    found = _channels_last(b, [b.broadcast(x, shape, [left, right]) for x in (left, right)])
    if not found:
        return None
    pair, axis, size = found
    sign = 1 if op.fn in ("add", "max") else -1
    if op.fn in ("add", "sub"):
        return b.move_axis(b.linear(pair, blocks(np.array([[1], [sign]]), size)), -1, axis)
    first, *middle, last = form
    for pattern in (sign * first, *middle):
        pair = b.unary("relu", b.linear(pair, blocks(pattern, size)))
    return b.move_axis(b.linear(pair, blocks(sign * last, size)), -1, axis)


@rule(root=ops.Reduce)
def sum_as_linear(op: ops.Reduce, b: Rewriter, x: Value) -> Value | None:
    """A sum or mean -> a Linear that reads the summed axes and the channels."""
    channels = [axis for axis in [_channel_axis(b.graph, x)] if axis not in op.axes]
    count, size = (product(x.shape[axis] for axis in axes) for axes in (op.axes, channels))
    if op.fn not in ("sum", "mean") or not isinstance(count, int) or not isinstance(size, int):
        return None
    moved, _ = _moved_last(b, x, [*op.axes, *channels])
    kernel = blocks(np.full((count, 1), 1 / count if op.fn == "mean" else 1), size)
    y = b.add(ops.Linear(len(op.axes) + len(channels)), moved, kernel, Weight.zeros(size))
    for axis in channels:
        y = b.move_axis(y, -1, axis - sum(summed < axis for summed in op.axes))
    return b.reshape(y, b.result.shape, [x])
