"""Keras's activation functions."""

from __future__ import annotations

import math
from collections.abc import Callable

from kcc.compiler import ops
from kcc.compiler.errors import MissingCodeError
from kcc.compiler.ir.builder import Builder, normal_axis
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import expect, static
from kcc.compiler.keras.builders.casts import floats
from kcc.compiler.keras.model import brief

UNARY_ACTIVATIONS = {
    **{name: ops.Unary(name) for name in ("linear", "relu", "sigmoid", "tanh", "selu", "gelu")},
    **{name: ops.Unary(name) for name in ("softplus", "softsign", "swish", "mish", "hard_swish")},
    "silu": ops.Unary("swish"),
    "hard_silu": ops.Unary("hard_swish"),
    "exponential": ops.Unary("exp"),
    "elu": ops.Unary("elu", 1.0),
    "celu": ops.Unary("elu", 1.0),
    "leaky_relu": ops.Unary("leaky_relu", 0.2),
    "relu6": ops.Unary("clip", 0.0, 6.0),
    "hard_tanh": ops.Unary("clip", -1.0, 1.0),
    "hard_sigmoid": ops.Unary("hard_sigmoid", 1 / 6, 0.5),
    "hard_sigmoid_keras2": ops.Unary("hard_sigmoid", 0.2, 0.5),
    "sparse_sigmoid": ops.Unary("hard_sigmoid", 0.5, 0.5),
}


def softmax_over(b: Builder, x: Value, *axes: int, log: bool = False) -> Value:
    if len(axes) <= 1:
        return b.add(ops.Softmax(normal_axis(axes[0] if axes else -1, x.rank), log), x)
    shifted = b.minus(x, b.reduce("max", x, axes, keepdims=True))
    powers = b.unary("exp", shifted)
    total = b.reduce("sum", powers, axes, keepdims=True)
    return b.minus(shifted, b.unary("log", total)) if log else b.divide(powers, total)


def general_relu(
    b: Builder, x: Value, slope: float = 0.0, ceiling: float | None = None, threshold: float = 0.0
) -> Value:
    """`min(x, ceiling)` above the threshold, and `slope * (x - threshold)` below it."""
    if not threshold and ceiling is None:
        return b.unary("leaky_relu", x, slope) if slope else b.unary("relu", x)
    if not threshold and slope and ceiling is not None and ceiling >= 0 and slope > 0:
        return b.unary("clip", b.unary("leaky_relu", x, slope), -math.inf, ceiling)
    y = b.unary("thresholded_relu", x, threshold) if threshold else x
    if ceiling is not None:
        y = b.unary("clip", y, 0.0, ceiling)
    if not slope:
        return y
    return b.minus(y, b.times(b.unary("relu", b.minus(threshold, x)), slope))


def soft_shrink(b: Builder, x: Value, threshold: float = 0.5) -> Value:
    return b.minus(x, b.unary("clip", x, -threshold, threshold))


def hard_shrink(b: Builder, x: Value, threshold: float = 0.5) -> Value:
    above = b.unary("thresholded_relu", x, threshold)
    return b.minus(above, b.unary("thresholded_relu", b.unary("neg", x), threshold))


def squareplus(b: Builder, x: Value, smoothness: float = 4.0) -> Value:
    return b.times(b.plus(x, b.unary("sqrt", b.plus(b.times(x, x), smoothness))), 0.5)


def sparse_plus(b: Builder, x: Value) -> Value:
    ramp = b.unary("hard_sigmoid", x, 0.5, 0.5)
    return b.plus(b.times(ramp, ramp), b.unary("relu", b.minus(x, 1.0)))


def glu(b: Builder, x: Value, axis: int = -1) -> Value:
    axis = normal_axis(axis, x.rank)
    expect(static([x.shape[axis]])[0] % 2 == 0, f"glu cannot halve axis {axis} of {x.shape}")
    values, gates = b.split(x, axis, 2)
    return b.times(values, b.unary("sigmoid", gates))


def sparsemax(b: Builder, x: Value, axis: int = -1, cumulative: bool = False) -> Value:
    """The cut-off is the largest `(sum of the k largest - 1) / k`.

    With `cumulative`, as before Keras 3.16, the running sums stand in for the k largest.
    """
    last = b.move_axis(x, axis, -1)
    ranked = b.add(ops.TopK(static(last.shape[-1:])[0]), last)
    sums = b.add(ops.CumSum(x.rank - 1), ranked)
    means = b.divide(b.minus(sums, 1.0), b.plus(b.positions(last, -1), 1.0))
    if cumulative:
        kept = b.unary("relu", b.unary("sign", b.minus(ranked, means)))
        total, count = (b.reduce("sum", v, [-1], True) for v in (b.times(sums, kept), kept))
        cut_off = b.divide(b.minus(total, 1.0), count)
    else:
        cut_off = b.reduce("max", means, [-1], keepdims=True)
    return b.move_axis(b.unary("relu", b.minus(last, cut_off)), -1, axis)


def crelu(b: Builder, x: Value, axis: int = -1) -> Value:
    return b.unary("relu", b.concat([x, b.unary("neg", x)], axis))


COMPOSITE_ACTIVATIONS: dict[str, Callable[[Builder, Value], Value]] = {
    **dict.fromkeys(("softmax", "softmax_v2"), softmax_over),
    **dict.fromkeys(("log_softmax", "log_softmax_v2"), lambda b, x: softmax_over(b, x, log=True)),
    "log_sigmoid": lambda b, x: b.unary("neg", b.unary("softplus", b.unary("neg", x))),
    "tanh_shrink": lambda b, x: b.minus(x, b.unary("tanh", x)),
    **{f.__name__: f for f in (soft_shrink, hard_shrink, squareplus, sparse_plus, glu, sparsemax)},
    "cumulative_sparsemax": lambda b, x: sparsemax(b, x, cumulative=True),
    "crelu_v2": crelu,
}


def activation_names() -> list[str]:
    """As a user knows them, without kcc's names for what a function meant in an earlier Keras."""
    own = ("hard_sigmoid_keras2", "cumulative_sparsemax")
    return [name for name in (*UNARY_ACTIVATIONS, *COMPOSITE_ACTIVATIONS) if name not in own]


def activation_by_name(name: str, b: Builder, x: Value) -> Value:
    """Any activation of Keras 3, with its default arguments."""
    if name == "linear":
        return x
    if name in UNARY_ACTIVATIONS:
        return b.activate(UNARY_ACTIVATIONS[name], floats(b, x))
    if name in COMPOSITE_ACTIVATIONS:
        return COMPOSITE_ACTIVATIONS[name](b, floats(b, x))
    raise unknown_activation(name)


def unknown_activation(name: str) -> MissingCodeError:
    return MissingCodeError(
        f"kcc does not know the activation {brief(name)}, and the file holds only its name"
    )
