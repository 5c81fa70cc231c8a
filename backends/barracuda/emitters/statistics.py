"""Reductions, softmax and instance normalization."""

import numpy as np

from kcc.backends.barracuda import shaping
from kcc.backends.barracuda.emitters.emitter import Emitter, axis_of, writes
from kcc.backends.barracuda.emitters.weighted import weighted
from kcc.backends.barracuda.format import Activation, C, Kind, N, spread
from kcc.backends.barracuda.network import Layer, Tensor
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import static
from kcc.compiler.ir.weights import Weight

_GLOBAL_POOLS = {"max": Kind.GlobalMaxPool2D, "mean": Kind.GlobalAvgPool2D}


def _is_space(x: Value, axes: tuple[int, ...]) -> bool:
    """Whether these are the height and the width of an image, or the steps of a sequence."""
    return x.rank in (3, 4) and axes == tuple(range(1, x.rank - 1))


@writes(ops.Reduce)
def reduce(op: ops.Reduce, e: Emitter, x: Value) -> Layer:
    y = e[x]
    if op.fn in _GLOBAL_POOLS and _is_space(x, op.axes):
        y = e.net.add(_GLOBAL_POOLS[op.fn], y, shape=spread((y.shape[N], y.shape[C]), 1))
    else:
        for axis in op.axes:
            y = shaping.on_axis(e.net, Kind[f"Reduce{op.fn.title()}"], [y], axis_of(x, axis), 1)
    return e.as_result(y)


@writes(ops.ArgReduce)
def arg_reduce(op: ops.ArgReduce, e: Emitter, x: Value) -> Layer:
    return e.add(Kind[f"Arg{op.fn.title()}"], e[x], axis=axis_of(x, op.axis))


@writes(ops.Softmax)
def softmax(op: ops.Softmax, e: Emitter, x: Value) -> Layer:
    activation = Activation.LogSoftmax if op.log else Activation.Softmax
    return e.net.activate(activation, e[x], axis=axis_of(x, op.axis))


def is_instance_normalization(op: ops.Normalize, x: Value, *affine: Value) -> bool:
    per_channel = all(v.is_constant and set(v.shape[:-1]) == {1} for v in affine)
    return op.center and _is_space(x, op.axes) and per_channel and isinstance(x.shape[-1], int)


@writes(ops.Normalize)
def normalization(op: ops.Normalize, e: Emitter, x: Value, scale: Value, shift: Value) -> Layer:
    channels = static(x.shape[-1:])

    def vector(value: Value) -> Weight:
        return value.weight.map(lambda a: np.broadcast_to(a.ravel(), channels), channels)

    tensors = (Tensor.of("scale", vector(scale)), Tensor.of("bias", vector(shift)))
    return weighted(e.net, Kind.Normalization, e[x], tensors, beta=op.epsilon)
