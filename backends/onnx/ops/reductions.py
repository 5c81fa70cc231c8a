"""Writes reductions, softmax and normalizations."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kcc.backends.common.checks import why_not_last_axis
from kcc.backends.common.op_table import OpTable
from kcc.backends.onnx import views
from kcc.backends.onnx.emitter import OnnxEmitter, Tensor
from kcc.backends.onnx.ops import int8
from kcc.backends.onnx.ops.checks import needs_opset
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType, inverse, known, static

table = OpTable()

_GLOBAL_POOLS = {"mean": "GlobalAveragePool", "max": "GlobalMaxPool"}


@table.op(ops.Reduce)
def reduce_op(op: ops.Reduce, e: OnnxEmitter, x: Value) -> Tensor:
    if int8.is_global_mean(op, x) and (grids := int8.grids_of(e.node)):
        pooled = e.add("GlobalAveragePool", x)
        return (
            pooled if op.keepdims else views.squeeze(e, int8.rounded(e, pooled, grids[1]), *op.axes)
        )
    if e.portable and len(op.axes) > 2:  # OpenCV can get three axes at once wrong
        y = e[x]
        for axis in sorted(op.axes, reverse=True):
            y = reduce(e, op.fn, y, [axis], op.keepdims)
        return y
    if op.fn in _GLOBAL_POOLS and x.rank in (4, 5) and op.axes == tuple(range(2, x.rank)):
        pooled = views.shaped(e.add(_GLOBAL_POOLS[op.fn], x), x.shape[:2] + (1,) * len(op.axes))
        return pooled if op.keepdims else e.add("Flatten", pooled)
    return reduce(e, op.fn, e[x], op.axes, op.keepdims)


def reduce(
    e: OnnxEmitter, fn: str, x: Tensor, axes: Sequence[int], keepdims: bool = True
) -> Tensor:
    since = 13 if fn == "sum" else 18
    return e.with_axes(f"Reduce{fn.title()}", x, axes, since, keepdims=int(keepdims))


@table.op(ops.ArgReduce)
def arg_reduce(op: ops.ArgReduce, e: OnnxEmitter, x: Value) -> Tensor:
    return e.cast(e.add(f"Arg{op.fn.title()}", x, axis=op.axis), DType.INT32)


@table.op(ops.CumSum, why_illegal=lambda _, query, x: needs_opset(query, 11, "a running sum"))
def cumsum(op: ops.CumSum, e: OnnxEmitter, x: Value) -> Tensor:
    return e.add("CumSum", x, e.literal(op.axis, np.int64))


@table.op(ops.TopK)
def top_k(op: ops.TopK, e: OnnxEmitter, x: Value) -> tuple[Tensor, Tensor]:
    if e.opset < 10:
        values, indices = e.add_many("TopK", 2, x, k=op.k)
    else:
        values, indices = e.add_many("TopK", 2, x, e.ints([op.k]))
    return values, e.cast(indices, DType.INT32)


# Runtimes would transpose any other axis to the end anyway.
@table.op(ops.Softmax, why_illegal=why_not_last_axis)
def softmax(op: ops.Softmax, e: OnnxEmitter, x: Value) -> Tensor:
    return e.add("LogSoftmax" if op.log else "Softmax", x, axis=op.axis)


@table.op(ops.BatchNorm)
def batch_norm(op: ops.BatchNorm, e: OnnxEmitter, x: Value, *vectors: Value) -> Tensor:
    perm = [axis for axis in range(x.rank) if axis != op.axis]
    perm.insert(1, op.axis)
    y = e.add(
        "BatchNormalization", views.transpose(e, x, perm), *vectors, epsilon=float(op.epsilon)
    )
    return views.transpose(e, y, inverse(perm))


@table.op(ops.Normalize)
def normalize(op: ops.Normalize, e: OnnxEmitter, x: Value, scale: Value, shift: Value) -> Tensor:
    def vary_only_along(axes: Sequence[int]) -> bool:
        return all(
            v.is_constant and all(size == 1 or i in axes for i, size in enumerate(v.shape))
            for v in (scale, shift)
        ) and bool(known(x.shape[axis] for axis in axes))

    if op.center and x.rank > 2 and op.axes == tuple(range(2, x.rank)) and vary_only_along([1]):
        vectors = (_spread(e, vector, x, [1]) for vector in (scale, shift))
        return e.add("InstanceNormalization", x, *vectors, epsilon=float(op.epsilon))
    if vary_only_along(op.axes):
        return _layer_norm(op, e, x, scale, shift)
    y = _standardize(op, e, e[x], op.axes)
    y = y if e.is_all(scale, 1) else e.add("Mul", y, scale)
    return y if e.is_all(shift, 0) else e.add("Add", y, shift)


def _layer_norm(op: ops.Normalize, e: OnnxEmitter, x: Value, scale: Value, shift: Value) -> Tensor:
    """With its axes moved last, where runtimes have one fused kernel for it."""
    perm = [axis for axis in range(x.rank) if axis not in op.axes] + list(op.axes)
    rows, first = views.transpose(e, x, perm), x.rank - len(op.axes)
    gamma = _spread(e, scale, x, op.axes)
    beta = None if e.is_all(shift, 0) else _spread(e, shift, x, op.axes)
    epsilon = float(op.epsilon)
    if op.center and e.opset >= 17:
        y, beta = e.add("LayerNormalization", rows, gamma, beta, axis=first, epsilon=epsilon), None
    elif not op.center and e.opset >= 23:
        y = e.add("RMSNormalization", rows, gamma, axis=first, epsilon=epsilon)
    else:
        axes = range(first, x.rank) if e.opset < 11 else range(-len(op.axes), 0)
        y = e.add("Mul", _standardize(op, e, rows, axes), gamma)
    return views.transpose(e, e.add("Add", y, beta) if beta else y, inverse(perm))


def _standardize(op: ops.Normalize, e: OnnxEmitter, x: Tensor, axes: Sequence[int]) -> Tensor:
    if x.call and x.call.op_type == "Cast":
        # ONNX Runtime would fuse the Cast in too, and then refuse to normalize integers.
        x = e.fenced(x)
    if op.center:
        x = e.add("Sub", x, reduce(e, "mean", x, axes))
    variance = reduce(e, "mean", e.add("Pow", x, 2.0), axes)
    return e.add("Div", x, e.add("Sqrt", e.add("Add", variance, op.epsilon)))


def _spread(e: OnnxEmitter, constant: Value, x: Value, axes: Sequence[int]) -> Tensor:
    """A constant that broadcasts to `x`, with the full size of these axes and no other axis."""
    own = static(constant.shape[axis] for axis in axes)
    full = static(x.shape[axis] for axis in axes)
    if own == full:
        return e.constant(constant, full)
    weight = constant.weight.map(lambda data: np.broadcast_to(data.reshape(own), full), full)
    return e.initializer(weight, constant.name)
