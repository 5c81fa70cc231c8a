"""The layers that hold weights and have no window: Scale, PReLU, BatchNorm and InnerProduct."""

from __future__ import annotations

from kcc.backends.caffe.emitter import Blob, CaffeEmitter
from kcc.backends.caffe.ops.arithmetic import combine, scale, span, subtract
from kcc.backends.common.checks import why_not_constants
from kcc.backends.common.op_table import OpTable
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import product, static
from kcc.compiler.ir.weights import Weight
from kcc.passes.decompose.linear import matmul_as_linear, matmul_as_sum

table = OpTable()


@table.op(ops.ChannelAffine, why_illegal=why_not_constants)
def emit_affine(
    op: ops.ChannelAffine, e: CaffeEmitter, x: Value, factor: Value, shift: Value
) -> Blob:
    return scale(e, e[x], op.axis, factor.weight, shift.weight)


def _channels_second(e: CaffeEmitter, x: Blob, axes: slice) -> Blob:
    """`x` with these axes joined as axis 1, where PReLU and BatchNorm look for channels."""
    if (axes.start, axes.stop) == (1, 2) and x.rank <= 4:  # PReLU takes no more axes
        return e.unfused(x) if x.layer.type == "InnerProduct" and x.rank > 2 else x
    groups = x.shape[: axes.start], x.shape[axes], x.shape[axes.stop :], ()
    return e.reshape(x, map(product, groups))


@table.op(ops.PRelu)
def emit_prelu(op: ops.PRelu, e: CaffeEmitter, x: Value, slope: Value) -> Blob:
    if (number := e.scalar(slope)) is not None:
        return e.add("ReLU", [e[x]], negative_slope=number)
    axes = span(slope.shape)
    if slope.is_constant and slope.shape[axes] == x.shape[axes]:
        sloped = e.add("PReLU", [_channels_second(e, e[x], axes)], None, [slope.weight.reshape(-1)])
        return e.reshape(sloped, x.shape)
    below = e.add("ReLU", [e.power(e[x], -1)])
    return subtract(e, e.add("ReLU", [e[x]]), combine(e, "mul", below, e.operand(slope)))


@table.op(ops.BatchNorm, why_illegal=why_not_constants)
def emit_batch_norm(
    op: ops.BatchNorm,
    e: CaffeEmitter,
    x: Value,
    gamma: Value,
    beta: Value,
    mean: Value,
    variance: Value,
) -> Blob:
    """Caffe keeps decaying sums, and divides them by a decaying count.

    The count starts at the value that it converges to, so the quotients are Keras's moving means.
    """
    learns = e.training and not op.frozen
    momentum = min(op.momentum, 1 - 1e-7)
    count = 1 / (1 - momentum) if learns else 1.0
    sums = e.once(  # a shared layer must have one set of statistics
        (ops.BatchNorm, mean.weight, variance.weight),
        lambda: [mean.weight * count, variance.weight * count, Weight.full(1, count)],
    )
    normal = e.add(
        "BatchNorm",
        [_channels_second(e, e[x], slice(op.axis, op.axis + 1))],
        None,
        sums,
        eps=float(op.epsilon),
        moving_average_fraction=float(momentum) if learns else None,
        use_global_stats=None if learns else True,
    )
    return e.reshape(scale(e, normal, 1, gamma.weight, beta.weight), x.shape)


@table.op(ops.Linear, why_illegal=why_not_constants)
def emit_linear(op: ops.Linear, e: CaffeEmitter, x: Value, kernel: Value, bias: Value) -> Blob:
    (units,) = static(bias.shape)
    return e.add(
        "InnerProduct",
        [e[x]],
        e.result.shape,
        [kernel.weight.transpose(1, 0), bias.weight],
        num_output=units,
        axis=None if (axis := x.rank - op.axes) == 1 else axis,
    )


table.lacks(ops.MatMul, prefer=[matmul_as_linear, matmul_as_sum])
