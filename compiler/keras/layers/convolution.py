"""Convolutions in one, two and three dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Dim, expect, static
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.builders.casts import floats
from kcc.compiler.keras.layers.activations import lower_activation
from kcc.compiler.keras.layers.common import bias_of, is_channels_first, spatial_rank
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.registry import LayerTable, ranked
from kcc.compiler.ops.spatial import dilated, same_pads

table = LayerTable()


def conv_op(layer: Layer, space: Sequence[Dim], window: Sequence[int]) -> ops.Conv:
    """A channels-last convolution with the layer's strides, dilation and padding."""
    strides = layer.sizes("strides", len(window), 1)
    dilations = layer.sizes("dilation_rate", len(window), 1)
    extents = dilated(window, dilations)
    padding = layer.choice("padding", ("valid", "same", "causal", "full"), "valid")
    theano = pads_like_theano(layer)
    if padding == "same":
        pads = theano_same_pads(extents) if theano else same_pads(space, extents, strides)
        return ops.Conv(strides, pads, dilations)
    before, after = padding != "valid", padding == "full"
    return ops.Conv(strides, tuple(((k - 1) * before, (k - 1) * after) for k in extents), dilations)


def pads_like_theano(layer: Layer) -> bool:
    return layer.choice("padding_rule", ("tensorflow", "theano"), "tensorflow") == "theano"


def theano_same_pads(extents: Sequence[int]) -> ops.Pads:
    return tuple((k // 2, k - 1 - k // 2) for k in extents)


def _geometry(layer: Layer, x: Value) -> tuple[ops.Conv, tuple[int, ...], int]:
    """The op, the size of its window, and the number of input channels."""
    window = layer.sizes("kernel_size", spatial_rank(layer, x))
    first = is_channels_first(layer)
    op = conv_op(layer, x.shape[2:] if first else x.shape[1:-1], window)
    op = replace(op, channels_first=first)
    return op, window, static([op.channels(x.type)])[0]


@table.lowers(*ranked("Conv{}D"))
def conv(layer: Layer, b: Builder, x: Value) -> Value:
    op, window, channels = _geometry(layer, x)
    filters, groups = layer.size("filters"), layer.size("groups", 1)
    expect(channels % groups == 0, f"{channels} channels do not make {groups} groups")
    kernel = layer.weight("kernel", (*window, channels // groups, filters))
    y = b.add(replace(op, groups=groups), floats(b, x), kernel, bias_of(layer, filters))
    return lower_activation(layer, b, y)


def _depthwise(layer: Layer, x: Value) -> tuple[ops.Conv, Weight]:
    op, window, channels = _geometry(layer, x)
    layer.ignore("groups")  # saved by tf.keras, and never used
    shape = (*window, channels, layer.size("depth_multiplier", 1))
    kernel = layer.weight("depthwise_kernel", shape, arrange=lambda w: w.reshape(*window, 1, -1))
    return replace(op, groups=channels), kernel


@table.lowers("DepthwiseConv1D", "DepthwiseConv2D")
def depthwise_conv(layer: Layer, b: Builder, x: Value) -> Value:
    op, kernel = _depthwise(layer, x)
    y = b.add(op, floats(b, x), kernel, bias_of(layer, kernel.shape[-1]))
    return lower_activation(layer, b, y)


@table.lowers("SeparableConv1D", "SeparableConv2D")
def separable_conv(layer: Layer, b: Builder, x: Value) -> Value:
    op, kernel = _depthwise(layer, x)
    filters, depth, ones = layer.size("filters"), kernel.shape[-1], (1,) * len(op.strides)
    mixer = layer.weight("pointwise_kernel", (*ones, depth, filters))
    pointwise = ops.Conv(ones, ((0, 0),) * len(ones), ones, channels_first=op.channels_first)
    y = b.add(op, floats(b, x), kernel, Weight.zeros(depth), name=f"{b.prefix}/depthwise")
    return lower_activation(layer, b, b.add(pointwise, y, mixer, bias_of(layer, filters)))


@table.lowers(*ranked("Conv{}DTranspose"))
def conv_transpose(layer: Layer, b: Builder, x: Value) -> Value:
    rank, first = spatial_rank(layer, x), is_channels_first(layer)
    window = layer.sizes("kernel_size", rank)
    strides, dilations = layer.sizes("strides", rank, 1), layer.sizes("dilation_rate", rank, 1)
    filters = layer.size("filters")
    if layer.size("groups", 1) != 1:
        layer.refuse("kcc does not know transposed convolutions in groups")
    kernel = layer.weight(
        "kernel",
        (*window, filters, x.shape[1 if first else -1]),
        arrange=lambda weight: weight.transpose(*range(rank), rank + 1, rank),
    )
    crops = _crops(layer, x, dilated(window, dilations), strides)
    op = ops.ConvTranspose(strides, crops, dilations, channels_first=first)
    return lower_activation(layer, b, b.add(op, floats(b, x), kernel, bias_of(layer, filters)))


def _crops(layer: Layer, x: Value, extents: Sequence[int], strides: Sequence[int]) -> ops.Pads:
    """How much to crop from each end of a transposed convolution's full output.

    The start loses what the forward convolution would pad there, and the end loses the remainder.
    """
    padding = layer.choice("padding", ("valid", "same", "full"), "valid")
    theano = pads_like_theano(layer)
    if theano and padding == "same" and any(k % 2 == 0 for k in extents):
        layer.refuse('under Theano, "same" is not defined for an even kernel')
    crops = []
    for k, total in zip(extents, _total_crops(layer, x, padding, extents, strides), strict=True):
        half = k // 2 if theano else max(total, 0) // 2
        before = {"valid": 0, "same": half, "full": k - 1}[padding]
        crops.append((before, total - before))
    return tuple(crops)


def _total_crops(
    layer: Layer, x: Value, padding: str, extents: Sequence[int], strides: Sequence[int]
) -> list[int]:
    """For each axis, how much shorter the output is than the full transposed convolution."""
    if wanted := layer.get("output_shape", list, None):  # Keras 1
        first = is_channels_first(layer)
        wanted = wanted[-len(extents) :] if first else wanted[-len(extents) - 1 : -1]
        fits = len(wanted) == len(extents) and all(type(size) is int for size in wanted)
        expect(fits, "its output_shape does not give the output's size")
        space = static(x.shape[2:] if first else x.shape[1:-1])
        totals = []
        for n, k, s, size in zip(space, extents, strides, wanted, strict=True):
            totals.append((n - 1) * s + k - size)
            padded = size if padding == "valid" else size + (k - 1) * (1 + (padding == "full"))
            expect((padded - k) // s + 1 == n, f"its output_shape does not suit shape {x.shape}")
        return totals
    if layer.get("output_padding", object, None) is None:
        rules = [(min(k - s, 0), k - s, k + s - 2) for k, s in zip(extents, strides, strict=True)]
    else:
        extra = layer.ints("output_padding", len(extents))
        rules = [(-p, k // 2 * 2 - p, 2 * k - 2 - p) for k, p in zip(extents, extra, strict=True)]
    return [rule[("valid", "same", "full").index(padding)] for rule in rules]
