"""Activation functions, and the layers that are nothing else."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from kcc.compiler import ops
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.builder import Builder, normal_axis
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import expect, static
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.layer import Layer
from kcc.compiler.keras.layers.common import floats
from kcc.compiler.keras.model import brief, is_keras_module
from kcc.compiler.keras.registry import lowers, user_lowering

_MASKED_SCORE = -1e9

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


def _unary(fn: str, b: Builder, x: Value) -> Value:
    return b.unary(fn, x)


def _crelu(b: Builder, x: Value) -> Value:
    return b.unary("relu", b.concat([x, b.unary("neg", x)], -1))


_COMPOSITE: dict[str, Callable[[Builder, Value], Value]] = {
    **dict.fromkeys(("softmax", "softmax_v2"), softmax_over),
    **dict.fromkeys(("log_softmax", "log_softmax_v2"), lambda b, x: softmax_over(b, x, log=True)),
    "log_sigmoid": lambda b, x: b.unary("neg", b.unary("softplus", b.unary("neg", x))),
    "tanh_shrink": lambda b, x: b.minus(x, b.unary("tanh", x)),
    **{f.__name__: f for f in (soft_shrink, hard_shrink, squareplus, sparse_plus, glu, sparsemax)},
    "cumulative_sparsemax": lambda b, x: sparsemax(b, x, cumulative=True),
    "crelu_v2": _crelu,
}

# TensorFlow's functions are saved by their bare names, like a user's. These names are its alone.
_TENSORFLOWS_OWN = ("softmax_v2", "log_softmax_v2", "crelu_v2")
# These names could be a user's, but probably mean the function of TensorFlow or keras.ops.
_LIKELY: dict[str, Callable[[Builder, Value], Value]] = {
    **{fn: partial(_unary, fn) for fn in ("abs", "sin", "cos", "exp", "log", "sqrt", "neg", "erf")},
    "identity": lambda b, x: x,
    "square": lambda b, x: b.times(x, x),
    "crelu": _crelu,
    "swish": partial(_unary, "swish"),
    "log_sigmoid": _COMPOSITE["log_sigmoid"],
}


def activation_by_name(name: str, b: Builder, x: Value) -> Value:
    """Any activation of Keras 3, with its default arguments."""
    if name == "linear":
        return x
    if name in UNARY_ACTIVATIONS:
        return b.activate(UNARY_ACTIVATIONS[name], floats(b, x))
    if name in _COMPOSITE:
        return _COMPOSITE[name](b, floats(b, x))
    raise UnsupportedError(_unknown(name))


def lower_activation(layer: Layer, b: Builder, x: Value, key: str = "activation") -> Value:
    """Applies the activation under a config key: a name, a function or a whole layer."""
    given = layer.get(key, object, "linear")
    if isinstance(given, dict) and isinstance(given.get("config"), dict):
        return layer.sublayer(key).call(b, x)[0]
    name, is_keras = _function_name(given)
    if own := user_lowering(name):
        value: Value = own.function(layer, b, x)
        return value
    is_known = name in UNARY_ACTIVATIONS or name in _COMPOSITE
    if name in _LIKELY and (not is_known if is_keras else _lost_its_module(given)):
        b.graph.warn(
            f"layer {layer.name!r}: the file holds only the name of the activation {name!r}; kcc "
            "takes it for TensorFlow's function of that name"
        )
        return _LIKELY[name](b, floats(b, x))
    if not is_keras and not (name in _TENSORFLOWS_OWN and _lost_its_module(given)):
        layer.refuse(_unknown(name))
    return activation_by_name(name, b, x)


def unary_activation(layer: Layer, b: Builder, x: Value, key: str) -> ops.Unary:
    """The activation as one op, for a recurrent cell. `x` is any float tensor to try it on."""
    y = lower_activation(layer, b, x, key)
    if y is x:
        return ops.LINEAR
    if not isinstance(y.op, ops.Unary) or y.node.operands[0] is not x:
        layer.refuse(f"its {key} is more than one elementwise function, which a cell cannot hold")
    b.graph.remove(b.added.pop())
    return y.op


def _function_name(given: Any) -> tuple[str, bool]:
    """The name, and whether it may be Keras's own function of that name."""
    if not isinstance(given, dict):
        return str(given), True
    name = str(given.get("config") or given.get("class_name")).rpartition(">")[2]
    return name, is_keras_module(given.get("module"))


def _lost_its_module(given: Any) -> bool:
    """Keras records "builtins" for a function that is neither its own nor registered."""
    return given.get("module") in ("builtins", None) and ">" not in str(given.get("config"))


def _unknown(name: str) -> str:
    return f"kcc does not know the activation {brief(name)}, and the file holds only its name"


@lowers("Activation", keeps_mask=True)
def activation(layer: Layer, b: Builder, x: Value) -> Value:
    return lower_activation(layer, b, x)


@lowers("ReLU")
def relu(layer: Layer, b: Builder, x: Value) -> Value:
    layer.output_masks = layer.masks if layer.get("keep_mask", bool, True) else ()
    slope, threshold = (layer.get(key, float, 0.0) for key in ("negative_slope", "threshold"))
    return general_relu(b, floats(b, x), slope, layer.get("max_value", float, None), threshold)


@lowers("LeakyReLU", keeps_mask=True)
def leaky_relu(layer: Layer, b: Builder, x: Value) -> Value:
    return b.unary("leaky_relu", floats(b, x), layer.get("negative_slope", float, 0.3))


@lowers("ELU", keeps_mask=True)
def elu(layer: Layer, b: Builder, x: Value) -> Value:
    return b.unary("elu", floats(b, x), layer.get("alpha", float, 1.0))


@lowers("ThresholdedReLU", keeps_mask=True)
def thresholded_relu(layer: Layer, b: Builder, x: Value) -> Value:
    return b.unary("thresholded_relu", floats(b, x), layer.get("theta", float, 1.0))


@lowers("PReLU", keeps_mask=True)
def prelu(layer: Layer, b: Builder, x: Value) -> Value:
    return b.add(ops.PRelu(), floats(b, x), elementwise_weight(layer, x, "alpha"))


def elementwise_weight(layer: Layer, x: Value, name: str) -> Weight:
    """A weight that broadcasts to `x`: one number for each element of a sample, shared along
    `shared_axes`.
    """
    shape = list(x.shape[1:])
    for axis in layer.ints("shared_axes", None, ()):
        shape[normal_axis(axis - 1, len(shape))] = 1
    return layer.weight(name, shape, arrange=lambda weight: weight.reshape(1, *weight.shape))


@lowers("Softmax", keeps_mask=True)
def softmax(layer: Layer, b: Builder, x: Value, given_mask: Any = None) -> Value:
    x, axes = floats(b, x), layer.ints("axis", None, -1)
    rule = layer.choice("mask_rule", ("zero", "replace", "add", "ignore"), "zero")
    given = layer.argument("mask", given_mask)
    mask, ambiguous = given or layer.masks[0], layer.get("mask_is_ambiguous", bool, False)
    if ambiguous and mask and not given:
        if mask.rank < x.rank:  # TensorFlow 2.4 would have failed to broadcast it
            return softmax_over(b, x, *axes)
        b.graph.warn(
            f"layer {layer.name!r} leaves out masked elements, as in TensorFlow 2.4; the file's "
            "version also fits TensorFlow 2.3, which does not"
        )
    if mask is None or rule == "ignore":
        return softmax_over(b, x, *axes)
    expect(isinstance(mask, Value) and mask.rank <= x.rank, "its mask does not suit its input")
    weights = b.with_rank(floats(b, mask), x.rank)
    if rule == "add":
        return softmax_over(b, b.plus(x, b.times(b.minus(1.0, weights), _MASKED_SCORE)), *axes)
    kept = b.binary("greater", weights, 0.5)
    y = softmax_over(b, b.where(kept, x, _MASKED_SCORE), *axes)
    return b.where(kept, y, 0.0) if rule == "zero" else y
