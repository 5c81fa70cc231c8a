"""Scales and shifts by constants, batch normalisation and softmax."""

from __future__ import annotations

import math

import numpy as np

from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.systemml import emulation
from kcc.backends.systemml.builders.arithmetic import affine, scale_layer
from kcc.backends.systemml.builders.axes import from_front, to_front
from kcc.backends.systemml.builders.images import as_image
from kcc.backends.systemml.emitter import Layer, SystemMLEmitter
from kcc.backends.systemml.ops.checks import trains_apart, why_not_weights
from kcc.backends.systemml.rows import row_shape, spans_the_row, split_in_two
from kcc.compiler import ops
from kcc.compiler.ir.graph import Node, Value
from kcc.compiler.ir.weights import Weight
from kcc.passes.decompose.reductions import expand_softmax
from kcc.passes.decompose.regularizers import batchnorm_apart_from_scale
from kcc.passes.decompose.sigmoids import softmax_as_sigmoid

table = OpTable()


def _affine_along(e: SystemMLEmitter, x: Value, axis: int, factor: Weight, offset: Weight) -> Layer:
    sizes = (*(1,) * axis, factor.size)
    return affine(e, e[x], row_shape(x), factor.reshape(*sizes), offset.reshape(*sizes))


@table.op(ops.ChannelAffine, why_illegal=why_not_weights)
def emit_affine(
    op: ops.ChannelAffine, e: SystemMLEmitter, x: Value, factor: Value, offset: Value
) -> Layer:
    return _affine_along(e, x, op.axis, factor.weight, offset.weight)


@table.op(
    ops.BatchNorm,
    why_illegal=why_not_weights,
    prefer=[batchnorm_apart_from_scale.when(trains_apart)],
)
def emit_batch_norm(op: ops.BatchNorm, e: SystemMLEmitter, x: Value, *vectors: Value) -> Layer:
    gamma, beta, mean, var = (vector.weight for vector in vectors)
    shape = row_shape(e.result)
    leading = math.prod(shape[: op.axis]) == 1
    if op.frozen if e.training else not leading:
        factor = gamma / (var + op.epsilon).map(np.sqrt)
        return _affine_along(e, x, op.axis, factor, beta - mean * factor)
    if op.axis == 1 and leading:
        image = as_image(e, x)
    else:
        moved = to_front(e, e[x], shape, op.axis)
        image = e.viewed(moved, (gamma.size, moved.size // gamma.size, 1))
    normalized = e.add(
        "BatchNorm",
        [image],
        None,
        [mean.reshape(-1, 1), var.reshape(-1, 1)],
        eps=float(op.epsilon),
        moving_average_fraction=float(op.momentum),
    )
    return from_front(e, scale_layer(e, normalized, gamma, beta), shape, op.axis)


def _is_native_softmax(op: ops.Softmax, node: Node, training: bool) -> bool:
    """The loss layer also takes the channels of an image, but has no gradient for that."""
    y = node.result
    if op.log or spans_the_row(y, op.axis):
        return not op.log
    last = node.graph.is_output(y) and not node.graph.users(y)
    cells = math.prod(row_shape(y)) // row_shape(y)[op.axis]
    return last and not training and split_in_two(cells) is not None


def _why_not_softmax(op: ops.Softmax, query: Query, x: Value) -> str | None:
    if _is_native_softmax(op, query.node, query.settings.train):
        return None
    return "Caffe2DML's softmax is over a whole sample, or over an output's channels"


@table.op(
    ops.Softmax,
    why_illegal=_why_not_softmax,
    prefer=[softmax_as_sigmoid, emulation.softmax_as_exp, expand_softmax],
)
def emit_softmax(op: ops.Softmax, e: SystemMLEmitter, x: Value) -> Layer:
    return e.add("Softmax", [e[x]])
