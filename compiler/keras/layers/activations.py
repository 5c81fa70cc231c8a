"""Activation layers, and the activation that another layer's config names."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder, normal_axis
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import expect
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.builders.activations import (
    COMPOSITE_ACTIVATIONS,
    UNARY_ACTIVATIONS,
    activation_by_name,
    crelu,
    general_relu,
    softmax_over,
    unknown_activation,
)
from kcc.compiler.keras.builders.casts import floats
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.model import is_keras_module, is_of_keras_ops
from kcc.compiler.keras.registry import PLUGIN_LOWERINGS, LayerTable

table = LayerTable()

_MASKED_SCORE = -1e9


def _unary(fn: str, b: Builder, x: Value) -> Value:
    return b.unary(fn, x)


# TensorFlow's functions are saved by their bare names, like a user's. These names are its alone.
_TENSORFLOWS_OWN = ("softmax_v2", "log_softmax_v2", "crelu_v2")
# These names could be a user's, but probably mean the function of TensorFlow or keras.ops.
_LIKELY: dict[str, Callable[[Builder, Value], Value]] = {
    **{fn: partial(_unary, fn) for fn in ("abs", "sin", "cos", "exp", "log", "sqrt", "neg", "erf")},
    "identity": lambda b, x: x,
    "square": lambda b, x: b.times(x, x),
    "crelu": crelu,
    "swish": partial(_unary, "swish"),
    "log_sigmoid": COMPOSITE_ACTIVATIONS["log_sigmoid"],
}


def lower_activation(layer: Layer, b: Builder, x: Value, key: str = "activation") -> Value:
    """Applies the activation under a config key: a name, a function or a whole layer."""
    given = layer.get(key, object, "linear")
    if isinstance(given, dict) and isinstance(given.get("config"), dict):
        return layer.sublayer(key).call(b, x)[0]
    name, is_keras = _function_name(given)
    if own := PLUGIN_LOWERINGS.get(name):
        value: Value = own.function(layer, b, x)
        return value
    if name == "gelu" and is_of_keras_ops(given):  # the one whose default differs
        return b.unary("gelu_tanh", floats(b, x))
    is_known = name in UNARY_ACTIVATIONS or name in COMPOSITE_ACTIVATIONS
    if name in _LIKELY and (not is_known if is_keras else _lost_its_module(given)):
        b.graph.warn(
            f"layer {layer.name!r}: the file holds only the name of the activation {name!r}; kcc "
            "takes it for TensorFlow's function of that name"
        )
        return _LIKELY[name](b, floats(b, x))
    if not is_keras and not (name in _TENSORFLOWS_OWN and _lost_its_module(given)):
        raise unknown_activation(name)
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


@table.lowers("Activation", keeps_mask=True)
def activation(layer: Layer, b: Builder, x: Value) -> Value:
    return lower_activation(layer, b, x)


@table.lowers("ReLU")
def relu(layer: Layer, b: Builder, x: Value) -> Value:
    layer.output_masks = layer.masks if layer.get("keep_mask", bool, True) else ()
    slope, threshold = (layer.get(key, float, 0.0) for key in ("negative_slope", "threshold"))
    return general_relu(b, floats(b, x), slope, layer.get("max_value", float, None), threshold)


@table.lowers("LeakyReLU", keeps_mask=True)
def leaky_relu(layer: Layer, b: Builder, x: Value) -> Value:
    return b.unary("leaky_relu", floats(b, x), layer.get("negative_slope", float, 0.3))


@table.lowers("ELU", keeps_mask=True)
def elu(layer: Layer, b: Builder, x: Value) -> Value:
    return b.unary("elu", floats(b, x), layer.get("alpha", float, 1.0))


@table.lowers("ThresholdedReLU", keeps_mask=True)
def thresholded_relu(layer: Layer, b: Builder, x: Value) -> Value:
    return b.unary("thresholded_relu", floats(b, x), layer.get("theta", float, 1.0))


@table.lowers("PReLU", keeps_mask=True)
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


@table.lowers("Softmax", keeps_mask=True)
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
