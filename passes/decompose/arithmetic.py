"""Elementwise ops in terms of other elementwise ops."""

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType
from kcc.compiler.ir.weights import Weight
from kcc.passes.analysis.constants import as_vector, is_real_constant, scalar_of, varying_axes
from kcc.passes.driver import Rewriter, rule


@rule(root=ops.BatchNorm, preserves_training=False)
def batchnorm_as_affine(
    op: ops.BatchNorm, b: Rewriter, x: Value, gamma: Value, beta: Value, mean: Value, var: Value
) -> Value | None:
    """The stored statistics as one scale and one shift, which is how Keras applies them too."""
    if not all(vector.is_constant for vector in (gamma, beta, mean, var)):
        return b.decline("its statistics are not constants")
    scale = Weight.compute(op.scale, var.weight.shape, gamma.weight, var.weight).cached()
    return b.add(ops.ChannelAffine(op.axis), x, scale, beta.weight - mean.weight * scale)


@rule(root=ops.ChannelAffine)
def affine_as_arithmetic(
    op: ops.ChannelAffine, b: Rewriter, x: Value, scale: Value, shift: Value
) -> Value:
    """A scale and a shift -> a product and a sum."""
    scaled = b.times(x, b.along(scale, op.axis, x.rank))
    return b.plus(scaled, b.along(shift, op.axis, x.rank))


def as_scale_and_shift(
    op: ops.Binary, left: Value, right: Value, axis: int
) -> tuple[Value, Weight, Weight] | None:
    """For arithmetic with a constant that varies along `axis` at most: x, its scale, its shift."""
    x, constant = (right, left) if left.is_constant else (left, right)
    size = x.shape[axis] if x.rank else None
    if x.is_constant or not is_real_constant(constant) or not isinstance(size, int):
        return None
    if not set(varying_axes(constant)) <= {axis} or constant.shape[axis] not in (1, size):
        return None
    vector = as_vector(constant, size)
    if op.fn == "add":
        return x, Weight.ones(size), vector
    if op.fn == "sub":
        return (x, Weight.ones(size), -vector) if x is left else (x, Weight.full(size, -1), vector)
    if op.fn == "mul":
        return x, vector, Weight.zeros(size)
    if op.fn == "div" and x is left:
        return x, 1 / vector, Weight.zeros(size)
    return None


def constant_axis(left: Value, right: Value, default: int) -> int:
    """The axis along which the constant operand varies, or `default` if it is one number."""
    return next(iter(varying_axes(left if left.is_constant else right)), default)


@rule(root=ops.Binary)
def expand_binary(op: ops.Binary, b: Rewriter, left: Value, right: Value) -> Value | None:
    """An operator -> others, ending at add, mul, relu, exp, log, power and greater."""
    if op.fn in ("and", "or", "xor"):
        p, q = b.cast(left, DType.FLOAT32), b.cast(right, DType.FLOAT32)
        return b.cast(b.binary({"and": "mul", "or": "add", "xor": "sub"}[op.fn], p, q), DType.BOOL)
    if op.fn == "less":
        return b.binary("greater", right, left)
    if op.fn in ("less_equal", "greater_equal"):
        return b.unary("not", b.binary("greater" if op.fn == "less_equal" else "less", left, right))
    if op.fn == "not_equal":
        return b.binary("or", b.binary("greater", left, right), b.binary("greater", right, left))
    if op.fn == "equal":
        return b.unary("not", b.binary("not_equal", left, right))
    if left.type.dtype is not DType.FLOAT32:
        return None
    if op.fn == "sub":
        return b.plus(left, _negated(b, right))
    if op.fn == "div":
        return b.times(
            left, 1 / right.weight if right.is_constant else b.unary("reciprocal", right)
        )
    if op.fn == "min":
        return _negated(b, b.binary("max", _negated(b, left), _negated(b, right)))
    return None


def _negated(b: Rewriter, x: Value) -> Value:
    return b.constant(-x.weight) if x.is_constant and not x.weight.trainable else b.times(x, -1.0)


@rule(root=ops.Binary)
def pow_as_power(op: ops.Binary, b: Rewriter, left: Value, right: Value) -> Value | None:
    """x ** c -> the Unary power; c ** x -> exp(x * log(c)) for c > 0."""
    if op.fn != "pow":
        return None
    if (exponent := scalar_of(right)) is not None:
        return b.unary("power", left, exponent)
    base = scalar_of(left)
    return b.unary("exp", b.times(right, float(np.log(base)))) if base and base > 0 else None
