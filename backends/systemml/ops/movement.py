"""Matrix products and data movement."""

from __future__ import annotations

from typing import Any

import numpy as np

from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.systemml import emulation
from kcc.backends.systemml.builders.axes import along, from_front, take, tile, to_front, transpose
from kcc.backends.systemml.builders.images import as_image, shift
from kcc.backends.systemml.emitter import Layer, SystemMLEmitter
from kcc.backends.systemml.ops.checks import trains_apart, why_not_weights
from kcc.backends.systemml.rewrites.biases import bias_apart
from kcc.backends.systemml.rows import row_shape
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.weights import Weight
from kcc.passes.decompose.linear import as_dense_matrix, matmul_as_linear, matmul_as_sum

table = OpTable()


@table.op(ops.Reshape, ops.Flatten)
def emit_reshape(
    op: ops.Reshape | ops.Flatten, e: SystemMLEmitter, x: Value, *like: Value
) -> Layer:
    """A row has no shape. A layer that needs one gets it from `viewed`."""
    return e[x]


@table.op(ops.Linear, why_illegal=why_not_weights, prefer=[bias_apart.when(trains_apart)])
def emit_linear(op: ops.Linear, e: SystemMLEmitter, x: Value, kernel: Value, bias: Value) -> Layer:
    shape = (*row_shape(e.result)[:-1], kernel.weight.shape[0])
    return along(e, e[x], shape, len(shape) - 1, kernel.weight, bias.weight)


table.lacks(ops.MatMul, prefer=[matmul_as_linear, as_dense_matrix, matmul_as_sum])


@table.op(ops.Transpose)
def emit_transpose(op: ops.Transpose, e: SystemMLEmitter, x: Value) -> Layer:
    return transpose(e, e[x], row_shape(x), op.perm)


@table.op(ops.Concat)
def emit_concat(op: ops.Concat, e: SystemMLEmitter, *operands: Value) -> Layer:
    """Caffe2DML joins whole rows, so the axis goes first and then back."""
    parts = [to_front(e, e[x], row_shape(x), op.axis) for x in operands]
    return from_front(e, e.concat(parts), row_shape(e.result), op.axis)


@table.op(ops.Slice)
def emit_slice(op: ops.Slice, e: SystemMLEmitter, x: Value) -> Layer:
    shape = row_shape(x)
    kept = op.indices(shape[op.axis])
    if len(shape) <= 4 and op.axis >= 2 and op.step == 1:
        cut = (-kept.start, kept.stop - shape[op.axis])
        return shift(e, as_image(e, x), [cut if a == op.axis else (0, 0) for a in (2, 3)])
    return take(e, e[x], shape, {op.axis: np.array(kept)})


@table.op(ops.Pad)
def emit_pad(op: ops.Pad, e: SystemMLEmitter, x: Value) -> Layer:
    shape = row_shape(x)
    if len(shape) <= 4 and op.mode == "constant" and not any(op.pads[1]):
        y = shift(e, as_image(e, x), (*op.pads[2:], (0, 0), (0, 0))[:2])
    else:
        how: dict[str, Any] = (
            {"constant_values": -1} if op.mode == "constant" else {"mode": op.mode}
        )
        picks = {a: np.pad(np.arange(size), op.pads[a], **how) for a, size in enumerate(shape)}
        y = take(e, e[x], shape, picks)
    if op.mode != "constant" or op.value == 0:
        return y
    border = Weight.synthetic(
        (y.size,), lambda: np.pad(np.zeros(shape), op.pads, constant_values=op.value).ravel()
    )
    return e.sum([y, e.constant_row(border)])


@table.op(ops.Tile, ops.Broadcast)
def emit_tile(op: ops.Tile | ops.Broadcast, e: SystemMLEmitter, x: Value, *like: Value) -> Layer:
    return tile(e, e.operand(x), row_shape(x), row_shape(e.result))


def _why_not_gather(op: ops.Gather, query: Query, x: Value, indices: Value) -> str | None:
    is_constant = x.is_constant or indices.is_constant
    return None if is_constant else "Caffe2DML looks up only in a constant table"


@table.op(ops.Gather, why_illegal=_why_not_gather)
def emit_gather(op: ops.Gather, e: SystemMLEmitter, x: Value, indices: Value) -> Layer:
    if indices.is_constant:
        return take(e, e[x], row_shape(x), {op.axis: indices.weight.read().ravel()})
    return emulation.look_up(e, x.weight, e[indices])
