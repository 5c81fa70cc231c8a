"""Reductions, softmax and instance normalization."""

import numpy as np

from kcc.backends.barracuda import shaping
from kcc.backends.barracuda.emitter import BarracudaEmitter, axis_of
from kcc.backends.barracuda.format import Activation, C, Kind, N, spread
from kcc.backends.barracuda.network import Layer, Tensor
from kcc.backends.barracuda.ops.weighted import weighted
from kcc.backends.barracuda.rewrites.measured_sizes import cumsum_for_any_size
from kcc.backends.common.op_table import OpTable, Query
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import static
from kcc.compiler.ir.weights import Weight
from kcc.passes.decompose.reductions import cumsum_as_matrix

table = OpTable()

_GLOBAL_POOLS = {"max": Kind.GlobalMaxPool2D, "mean": Kind.GlobalAvgPool2D}

table.lacks(ops.CumSum, prefer=[cumsum_as_matrix, cumsum_for_any_size])


def _is_space(x: Value, axes: tuple[int, ...]) -> bool:
    """Whether these are the height and the width of an image, or the steps of a sequence."""
    return x.rank in (3, 4) and axes == tuple(range(1, x.rank - 1))


@table.op(ops.Reduce)
def reduce(op: ops.Reduce, e: BarracudaEmitter, x: Value) -> Layer:
    y = e[x]
    if op.fn in _GLOBAL_POOLS and _is_space(x, op.axes):
        y = e.add(_GLOBAL_POOLS[op.fn], y, shape=spread((y.shape[N], y.shape[C]), 1))
    else:
        for axis in op.axes:
            y = shaping.on_axis(e, Kind[f"Reduce{op.fn.title()}"], [y], axis_of(x, axis), 1)
    return e.as_result(y)


@table.op(ops.ArgReduce)
def arg_reduce(op: ops.ArgReduce, e: BarracudaEmitter, x: Value) -> Layer:
    return e.add_result(Kind[f"Arg{op.fn.title()}"], e[x], axis=axis_of(x, op.axis))


@table.op(ops.Softmax)
def softmax(op: ops.Softmax, e: BarracudaEmitter, x: Value) -> Layer:
    activation = Activation.LogSoftmax if op.log else Activation.Softmax
    return e.activate(activation, e[x], axis=axis_of(x, op.axis))


def _why_not_normalization(op: ops.Normalize, query: Query, x: Value, *affine: Value) -> str | None:
    per_channel = all(v.is_constant and set(v.shape[:-1]) == {1} for v in affine)
    fits = op.center and _is_space(x, op.axes) and per_channel and isinstance(x.shape[-1], int)
    return None if fits else "it normalizes only over height and width"


@table.op(ops.Normalize, why_illegal=_why_not_normalization)
def normalization(
    op: ops.Normalize, e: BarracudaEmitter, x: Value, scale: Value, shift: Value
) -> Layer:
    channels = static(x.shape[-1:])

    def vector(value: Value) -> Weight:
        return value.weight.map(lambda a: np.broadcast_to(a.ravel(), channels), channels)

    tensors = (Tensor.of("scale", vector(scale)), Tensor.of("bias", vector(shift)))
    return weighted(e, Kind.Normalization, e[x], tensors, beta=op.epsilon)
