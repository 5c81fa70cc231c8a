"""Elementwise arithmetic, from Power, Eltwise, Scale and Bias."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from kcc.backends.caffe.emitter import Blob, CaffeEmitter, Operand
from kcc.backends.caffe.ops.movement import broadcast
from kcc.backends.common.op_table import OpTable, Query
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Shape, broadcast_shapes, known
from kcc.compiler.ir.weights import Weight

table = OpTable()

_MAX_FACTORS = 8
_WHOLE = 2.0**23


def eltwise(e: CaffeEmitter, operation: str, *parts: Blob, coeff: tuple[float, ...] = ()) -> Blob:
    return e.add("Eltwise", parts, operation=operation, coeff=coeff)


def span(shape: Shape) -> slice:
    """The axes from the first that is not 1 to the last."""
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    return slice(axes[0], axes[-1] + 1) if axes else slice(0, 0)


def scale(e: CaffeEmitter, x: Blob, axis: int, factor: Weight, shift: Weight | None = None) -> Blob:
    """A Scale whose constants cover the axes from `axis` on."""
    if (axis, len(factor.shape)) != (1, 1) or (factor.size == 1 and x.layer.type == "Power"):
        x = e.unfused(x)
    weights = [factor, shift] if shift else [factor]
    return e.add(
        "Scale", [x], None, weights, axis=axis, num_axes=len(factor.shape), bias_term=bool(shift)
    )


def combine(e: CaffeEmitter, fn: str, left: Operand, right: Operand) -> Blob:
    """`left` "add" or "mul" `right`, broadcasting as little as it can."""
    shape = broadcast_shapes(left.shape, right.shape)
    if isinstance(left, Weight) or (left.shape != shape and isinstance(right, Blob)):
        left, right = right, left
    x = broadcast(e, left, shape)
    if (number := e.number(right)) is not None:
        return e.power(x, shift=number) if fn == "add" else e.power(x, number)
    axes = span(right.shape)
    if isinstance(right, Weight) and right.size > 1 and (sizes := known(shape[axes])):
        factor = right.reshape(*right.shape[axes])
        if factor.shape != sizes and e.is_fixed(factor):
            factor = factor.map(lambda data: np.broadcast_to(data, sizes), sizes)
        if factor.shape == sizes:  # OpenCV reads no Bias, so a Scale of ones does the adding
            weights = (Weight.ones(sizes), factor) if fn == "add" else (factor,)
            return scale(e, x, axes.start, *weights)
    if right.shape == shape:
        return eltwise(e, "SUM" if fn == "add" else "PROD", x, e.blob(right))
    covered = (*right.shape[: axes.start], *shape[axes], *right.shape[axes.stop :])
    other = e.reshape(broadcast(e, right, covered), shape[axes])
    return e.add("Bias" if fn == "add" else "Scale", [x, other], axis=axes.start)


def negative(e: CaffeEmitter, x: Operand) -> Operand:
    if isinstance(x, Weight) and e.is_fixed(x):
        return -x.astype(np.float32)
    return e.power(e.reshape(x, x.shape), -1)


def subtract(e: CaffeEmitter, left: Operand, right: Operand) -> Blob:
    if isinstance(left, Blob) and isinstance(right, Blob) and left.shape == right.shape:
        return eltwise(e, "SUM", left, right, coeff=(1, -1))
    if isinstance(right, Blob) and (number := e.number(left)) is not None:
        return e.power(right, -1, number)
    return combine(e, "add", left, negative(e, right))


def divide(e: CaffeEmitter, left: Operand, right: Operand) -> Blob:
    if isinstance(right, Weight) and e.is_fixed(right):
        return combine(e, "mul", left, 1 / right)
    return combine(e, "mul", left, e.power(e.reshape(right, right.shape), power=-1))


def maximum(e: CaffeEmitter, left: Operand, right: Operand) -> Blob:
    """Caffe gives a tie's gradient to the second bottom, and TensorFlow to the first operand."""
    shape = broadcast_shapes(left.shape, right.shape)
    if e.number(left) is not None:
        left, right = right, left
    x = broadcast(e, left, shape)
    number = e.number(right)
    other = broadcast(e, right, shape) if number is None else e.power(x, 0, number)
    return eltwise(e, "MAX", other, x)


def minimum(e: CaffeEmitter, left: Operand, right: Operand) -> Blob:
    return e.power(maximum(e, negative(e, left), negative(e, right)), -1)


def clip(e: CaffeEmitter, x: Blob, low: float, high: float) -> Blob:
    if low == 0:
        x = e.add("ReLU", [x])
    elif low > -math.inf:
        x = maximum(e, x, Weight.full((1,) * x.rank, low))
    return minimum(e, x, Weight.full((1,) * x.rank, high)) if high < math.inf else x


def raised(e: CaffeEmitter, x: Blob, exponent: float) -> Blob:
    if exponent in range(3, _MAX_FACTORS + 1):  # Power's gradient would be 0/0 at zero
        return eltwise(e, "PROD", *[x] * int(exponent))
    return e.power(x, power=exponent)


def above(e: CaffeEmitter, x: Blob, threshold: float = 0.0) -> Blob:
    return e.detach(e.add("Threshold", [x], threshold=float(threshold)))


def thresholded(e: CaffeEmitter, x: Blob, threshold: float) -> Blob:
    """OpenCV has no Threshold, so a steep ramp from the threshold caps the ReLU where it can."""
    if threshold < 0:
        return eltwise(e, "PROD", x, above(e, x, threshold))
    ramp = e.power(e.add("ReLU", [e.power(x, shift=-threshold)]), -1e30)
    return e.power(eltwise(e, "MAX", ramp, e.power(e.add("ReLU", [x]), -1)), -1)


def rounded(e: CaffeEmitter, x: Blob) -> Blob:
    """Adding 2**23, with the sign of x, pushes the fraction out of a float32, halves to even.

    What lies beyond that size is whole already.
    """
    near = clip(e, x, -_WHOLE, _WHOLE)
    shift = clip(e, e.power(e.unfused(near), 2.0**60), -_WHOLE, _WHOLE)
    whole = subtract(e, eltwise(e, "SUM", near, shift), shift)
    return e.detach(eltwise(e, "SUM", whole, subtract(e, x, near)))


def floor(e: CaffeEmitter, x: Blob) -> Blob:
    nearest = rounded(e, x)
    return subtract(e, nearest, above(e, subtract(e, nearest, x)))


def sign(e: CaffeEmitter, x: Blob) -> Blob:
    return subtract(e, above(e, x), above(e, e.power(x, -1)))


def _layer(kind: str) -> Callable[[CaffeEmitter, ops.Unary, Blob], Blob]:
    return lambda e, op, x: e.add(kind, [x])


_UNARY: dict[str, Callable[[CaffeEmitter, ops.Unary, Blob], Blob]] = {
    "relu": _layer("ReLU"),
    "sigmoid": _layer("Sigmoid"),
    "tanh": _layer("TanH"),
    "softplus": _layer("BNLL"),
    "abs": _layer("AbsVal"),
    "exp": _layer("Exp"),
    "log": _layer("Log"),
    "linear": lambda e, op, x: x,
    "leaky_relu": lambda e, op, x: e.add("ReLU", [x], negative_slope=float(op.alpha)),
    "elu": lambda e, op, x: e.add("ELU", [x], alpha=float(op.alpha)),
    "neg": lambda e, op, x: e.power(x, -1),
    "not": lambda e, op, x: e.power(x, -1, 1),
    "sqrt": lambda e, op, x: e.power(x, power=0.5),
    "reciprocal": lambda e, op, x: e.power(x, power=-1),
    "power": lambda e, op, x: raised(e, x, op.alpha),
    "clip": lambda e, op, x: clip(e, x, op.alpha, op.beta),
    "hard_sigmoid": lambda e, op, x: clip(e, e.power(x, op.alpha, op.beta), 0, 1),
    "thresholded_relu": lambda e, op, x: thresholded(e, x, op.alpha),
    "sign": lambda e, op, x: sign(e, x),
    "round": lambda e, op, x: rounded(e, x),
    "floor": lambda e, op, x: floor(e, x),
    "ceil": lambda e, op, x: e.power(floor(e, e.power(x, -1)), -1),
}


def _why_not_unary(op: ops.Unary, query: Query, x: Value) -> str | None:
    return None if op.fn in _UNARY else f"no Caffe layers compute {op.fn}"


@table.op(ops.Unary, why_illegal=_why_not_unary)
def emit_unary(op: ops.Unary, e: CaffeEmitter, x: Value) -> Blob:
    return _UNARY[op.fn](e, op, e[x])
