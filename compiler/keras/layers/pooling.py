"""Pools, over windows or over the whole image."""

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.keras.builders.casts import floats
from kcc.compiler.keras.layers.common import is_channels_first, spatial_rank
from kcc.compiler.keras.layers.convolution import pads_like_theano
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.registry import LayerTable, ranked
from kcc.compiler.ops.spatial import same_pads

table = LayerTable()


@table.lowers(*ranked("MaxPooling{}D", "AveragePooling{}D"))
def pool(layer: Layer, b: Builder, x: Value) -> Value:
    rank, first = spatial_rank(layer, x), is_channels_first(layer)
    window = layer.sizes("pool_size", rank, 2)
    strides = layer.sizes("strides", rank, window)
    theano, counted = pads_like_theano(layer), layer.get("count_padding", bool, False)
    pads = same_pads(x.shape[2:] if first else x.shape[1:-1], window, strides)
    if layer.choice("padding", ("valid", "same"), "valid") == "valid":
        pads, counted = ((0, 0),) * rank, False
    elif theano:
        pads = tuple((k - 2, 1) if k > 2 and k % 2 else (k - 1, 0) for k in window)
    op = ops.Pool(_function(layer), window, strides, pads, counted, channels_first=first)
    return b.add(op, floats(b, x))


@table.lowers(*ranked("GlobalMaxPooling{}D", "GlobalAveragePooling{}D"))
def global_pool(layer: Layer, b: Builder, x: Value) -> Value:
    rank, first = spatial_rank(layer, x), is_channels_first(layer)
    axes, keepdims = range(1 + first, 1 + first + rank), layer.get("keepdims", bool, False)
    x, mask = floats(b, x), layer.masks[0]
    ignores_mask = layer.get("ignore_mask", bool, layer.class_name != "GlobalAveragePooling1D")
    if mask is None or ignores_mask:
        return b.reduce(_function(layer), x, axes, keepdims)
    counted = b.expand_dims(floats(b, mask), 1 if first else 2)
    total = b.reduce("sum", b.times(x, counted), axes, keepdims)
    return b.divide(total, b.reduce("sum", counted, axes, keepdims))


def _function(layer: Layer) -> str:
    return "max" if "Max" in layer.class_name else "mean"
