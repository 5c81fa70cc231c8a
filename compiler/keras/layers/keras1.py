"""The layers of Keras 1 that later releases removed."""

from __future__ import annotations

import math
from typing import Any

from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import expect
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.builders.batch_dot import batch_dot
from kcc.compiler.keras.builders.casts import floats
from kcc.compiler.keras.layers.activations import elementwise_weight, lower_activation
from kcc.compiler.keras.layers.common import tensor_list
from kcc.compiler.keras.layers.merging import combine, concatenate_masked, join_masks
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.registry import LayerTable
from kcc.compiler.keras.stored import Dialect

table = LayerTable()

_FUNCTIONS = {"sum": "add", "mul": "mul", "ave": "mean", "max": "max"}


@table.lowers("Highway")
def highway(layer: Layer, b: Builder, x: Value) -> Value:
    layer.ignore("transform_bias", "input_dim", "init")
    expect(x.rank == 2, f"it needs rank 2, not shape {x.shape}")
    x, width = floats(b, x), x.shape[1]
    kernel, carry_kernel = (layer.weight(n, (width, width)) for n in ("kernel", "carry_kernel"))
    bias = carry_bias = None
    if _uses_bias(layer):
        bias, carry_bias = (layer.weight(name, (width,)) for name in ("bias", "carry_bias"))
    share = b.unary("sigmoid", b.linear(x, carry_kernel, carry_bias))
    new = lower_activation(layer, b, b.linear(x, kernel, bias))
    return b.plus(x, b.times(share, b.minus(new, x)))


@table.lowers("MaxoutDense")
def maxout_dense(layer: Layer, b: Builder, x: Value) -> Value:
    layer.ignore("input_dim", "init")
    expect(x.rank == 2, f"it needs rank 2, not shape {x.shape}")
    count, units = layer.size("nb_feature"), layer.size("units", layer.get("output_dim", int, None))

    def side_by_side(kernels: Weight) -> Weight:
        return kernels.transpose(1, 0, 2).reshape(-1, count * units)

    kernel = layer.weight("kernel", (count, x.shape[1], units), arrange=side_by_side)
    bias = None
    if _uses_bias(layer):
        bias = layer.weight("bias", (count, units), arrange=lambda weight: weight.reshape(-1))
    return combine(b, "max", b.split(b.linear(floats(b, x), kernel, bias), 1, count))


def _uses_bias(layer: Layer) -> bool:
    """Early Keras 2 still had these layers, in Keras 1's spelling."""
    return layer.get("use_bias", bool, layer.get("bias", bool, True))


@table.lowers("ParametricSoftplus", keeps_mask=True)
def parametric_softplus(layer: Layer, b: Builder, x: Value) -> Value:
    alpha, beta = (elementwise_weight(layer, x, name) for name in ("alpha", "beta"))
    return b.times(b.unary("softplus", b.times(floats(b, x), beta)), alpha)


@table.lowers("SReLU", keeps_mask=True)
def srelu(layer: Layer, b: Builder, x: Value) -> Value:
    names = ("t_left", "a_left", "t_right", "a_right")
    weights = (b.constant(elementwise_weight(layer, x, name)) for name in names)
    left, left_slope, gap, right_slope = weights
    x, right = floats(b, x), b.plus(left, b.unary("abs", gap))
    below, above = b.unary("relu", b.minus(left, x)), b.unary("relu", b.minus(x, right))
    y = b.plus(x, b.times(below, b.minus(1.0, left_slope)))
    return b.plus(y, b.times(above, b.minus(right_slope, 1.0)))


@table.normalizes("Merge")
def normalize_merge(config: dict[str, Any], dialect: Dialect) -> None:
    if config.get("mode_type") in ("lambda", "function"):
        from kcc.compiler.keras.functions.semantics import semantics_of

        config["semantics"] = semantics_of(dialect)


@table.lowers("Merge")
def merge(layer: Layer, b: Builder, tensors: Any) -> Any:
    layer.ignore("output_shape", "output_shape_type", "output_mask", "output_mask_type")
    layer.ignore("concat_axis", "dot_axes", "above_rank_3", "arguments")
    parts = [floats(b, x) for x in tensor_list(tensors)]
    mode_type = layer.get("mode_type", str, "raw")
    if mode_type != "raw":
        return _merge_by_function(layer, b, parts, mode_type)
    mode = layer.choice("mode", (*_FUNCTIONS, "concat", "dot", "cos"))
    if mode in _FUNCTIONS:
        layer.output_masks = [join_masks(b, "and", layer.masks)]
        return combine(b, _FUNCTIONS[mode], parts)
    if mode == "concat":
        return concatenate_masked(layer, b, parts, layer.get("concat_axis", int, -1), "all")
    (x, y), axes = tensor_list(parts, 2), layer.ints("dot_axes", 2, -1)
    rule = layer.get("above_rank_3", str)
    product = batch_dot(b, x, y, axes, rule)
    if mode == "dot":
        return product
    norms = b.unary("sqrt", b.times(*(batch_dot(b, z, z, axes, rule) for z in (x, y))))
    return b.expand_dims(b.divide(product, b.unary("clip", norms, 1e-7, math.inf)), 1)


def _merge_by_function(layer: Layer, b: Builder, parts: list[Value], mode_type: str) -> Any:
    from kcc.compiler.keras.layers.lambdas import call_serialized

    if any(layer.masks) and layer.get("output_mask", object, None) is not None:
        layer.refuse("its mask is computed by a function")
    function, keywords = layer.get("mode", object), layer.get("arguments", dict, {})
    return call_serialized(layer, b, function, mode_type, [parts], keywords)
