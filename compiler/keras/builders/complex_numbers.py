"""Arithmetic on complex numbers, each a pair of real tensors of one shape."""

from __future__ import annotations

from collections.abc import Callable

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import broadcast_shapes
from kcc.compiler.ir.weights import Origin
from kcc.compiler.keras.builders.fourier import squared_magnitude

Parts = tuple[Value, Value]


def is_zero(x: Value) -> bool:
    """Whether it is sure to be all zeros, as the imaginary part of a real number is."""
    if isinstance(x.node.op, ops.Broadcast | ops.Rearrangement):
        return is_zero(x.node.operands[0])
    return x.is_constant and x.weight.origin is not Origin.MODEL and not x.weight.read().any()


def of_one_shape(b: Builder, real: Value, imaginary: Value) -> Parts:
    shape = broadcast_shapes(*(x.shape for x in b.aligned(real, imaginary)))
    like = [real, imaginary]
    return b.broadcast(real, shape, like), b.broadcast(imaginary, shape, like)


def product(
    b: Builder, left: Parts, right: Parts, times: Callable[[Value, Value], Value] | None = None
) -> Parts:
    """`times` is any product of reals, such as that of matrices. Terms of zero are left out."""
    times = times or b.times
    if is_zero(left[1]):
        return times(left[0], right[0]), times(left[0], right[1])
    real, imaginary = times(left[0], right[0]), times(left[1], right[0])
    if is_zero(right[1]):
        return real, imaginary
    return b.minus(real, times(left[1], right[1])), b.plus(imaginary, times(left[0], right[1]))


def quotient(b: Builder, left: Parts, right: Parts) -> Parts:
    divisor = right[0]
    if not is_zero(right[1]):
        left, divisor = product(b, left, conjugate(b, right)), squared_magnitude(b, *right)
    return b.divide(left[0], divisor), b.divide(left[1], divisor)


def conjugate(b: Builder, z: Parts) -> Parts:
    return z[0], b.unary("neg", z[1])


def magnitude(b: Builder, z: Parts) -> Value:
    return b.unary("sqrt", squared_magnitude(b, *z))


def exponential(b: Builder, z: Parts) -> Parts:
    size = b.unary("exp", z[0])
    return b.times(size, b.unary("cos", z[1])), b.times(size, b.unary("sin", z[1]))
