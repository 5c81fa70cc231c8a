"""The helper layers of `keras.applications`."""

from collections.abc import Sequence

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.keras.layers.common import tensor_list
from kcc.compiler.keras.layers.noise import in_training
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.registry import LayerTable

table = LayerTable()


@table.lowers("LayerScale")
def layer_scale(layer: Layer, b: Builder, x: Value) -> Value:
    layer.ignore("init_values")
    return b.times(x, layer.weight("gamma", (layer.get("projection_dim", int),)))


@table.lowers("StochasticDepth")
def stochastic_depth(layer: Layer, b: Builder, x: Value) -> Value:
    rate = layer.get("drop_path_rate", float)
    return in_training(layer, b, ops.Dropout(rate, tuple(range(1, x.rank))), x, rate)


@table.lowers("CustomScaleLayer", "Custom>CustomScaleLayer")
def scaled_sum(layer: Layer, b: Builder, tensors: Sequence[Value]) -> Value:
    x, residual = tensor_list(tensors, 2)
    return b.plus(x, b.times(residual, layer.get("scale", float)))
