"""Convolutions, pools and resizing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from kcc.backends.common.checks import repeats_cells, why_not_constants
from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.common.training.ties import kernel_of_each_group, tie_groups
from kcc.backends.keras.emitter import KerasEmitter
from kcc.backends.keras.model import Tensor
from kcc.backends.keras.parameters import is_absent, kernel_and_bias, layer_with
from kcc.compiler import ops
from kcc.compiler.ir.graph import Node, Value
from kcc.compiler.ir.types import Shape, static, to_channels_first, to_channels_last
from kcc.compiler.ir.weights import Weight
from kcc.compiler.ops.spatial import dilated, same_pads
from kcc.passes.decompose.convolution import (
    crop_after_transposed,
    pad_before_conv,
    transposed_as_conv,
)
from kcc.passes.decompose.linear import pointwise_conv
from kcc.passes.driver import Rewriter, rule

table = OpTable()

POOLS = {"max": "MaxPooling", "mean": "AveragePooling"}


def data_format(op: ops.SpatialOp) -> dict[str, Any]:
    return {"data_format": "channels_first" if op.channels_first else "channels_last"}


def layer_layouts(rank: int) -> list[ops.SpatialOp]:
    """Those that Keras's padding, cropping and spatial dropout take. In 1-D channels are last."""
    last, first = ops.SpatialOp(), ops.SpatialOp(channels_first=True)
    return {3: [last], 4: [last, first], 5: [last, first]}.get(rank, [])


def paddings(op: ops.Conv | ops.Pool, space: Shape, extents: Sequence[int]) -> list[str]:
    """Keras's words for the op's padding. On some sizes several fit."""
    rules = {"valid": ((0, 0),) * len(space), "same": same_pads(space, extents, op.strides)}
    if isinstance(op, ops.Conv) and len(space) == 1:
        rules["causal"] = ((extents[0] - 1, 0),)
    return [word for word, pads in rules.items() if op.pads == pads or op.pads == word]


def _conv_paddings(op: ops.Conv, x: Value, kernel: Value) -> list[str]:
    return paddings(op, op.space(x.type), dilated(static(kernel.shape[:-2]), op.dilations))


def conv_config(op: ops.Conv | ops.ConvTranspose, kernel: Value) -> dict[str, Any]:
    geometry = {"kernel_size": kernel.shape[:-2], "strides": op.strides}
    return {**geometry, "dilation_rate": op.dilations, **data_format(op)}


def is_strided_and_dilated(op: ops.Conv) -> bool:
    return max(op.strides) > 1 and max(op.dilations) > 1


@rule(root=ops.Conv)
def stride_by_slicing(op: ops.Conv, b: Rewriter, *operands: Value) -> Value | None:
    """A dilated convolution with strides -> one without, of which every n-th cell is kept."""
    if not is_strided_and_dilated(op) or op.pads == "same":
        return None
    y = b.add(replace(op, strides=(1,) * len(op.strides)), *operands)
    for axis, stride in zip(op.spatial_axes(y.rank), op.strides, strict=True):
        y = b.slice(y, axis, None, None, stride)
    return y


def _why_not_conv(op: ops.Conv, query: Query, x: Value, kernel: Value, bias: Value) -> str | None:
    if is_strided_and_dilated(op):
        return "a convolution cannot have both strides and dilation"
    if not _conv_paddings(op, x, kernel):
        return 'its padding is not "valid", "same" or "causal"'
    if kernel.is_constant and kernel_of_each_group(op, kernel):
        return "its groups cannot share a kernel"
    return why_not_constants(op, query, x, kernel, bias)


@table.op(
    ops.Conv, why_illegal=_why_not_conv, prefer=[tie_groups, stride_by_slicing, pad_before_conv]
)
def conv(op: ops.Conv, e: KerasEmitter, x: Value, kernel: Value, bias: Value) -> Tensor:
    if separable := _separable(op, e, x, kernel, bias):
        return separable
    weights = kernel_and_bias(kernel, bias)
    config = _config(op, e, x, kernel) | {"use_bias": len(weights) > 1}
    if _is_depthwise(op, x, kernel) and config["padding"] != "causal":
        was_plain = e.source_class.startswith("Conv")
        if "Depthwise" in e.source_class or (op.groups > 1 and not was_plain):
            weights[0] = ("depthwise", kernel.weight)
            stored = [_by_channel(op, kernel), *(weight for _, weight in weights[1:])]
            config["depth_multiplier"] = stored[0].shape[-1]
            layer = layer_with(
                f"DepthwiseConv{x.rank - 2}D", e.node, weights, {"": stored}, **config
            )
            return e.call(layer, e[x])
    config |= {"filters": bias.shape[0], "groups": op.groups}
    return e.call(layer_with(f"Conv{x.rank - 2}D", e.node, weights, **config), e[x])


def _config(op: ops.Conv, e: KerasEmitter, x: Value, kernel: Value) -> dict[str, Any]:
    """The calls of a shared layer get one word for their padding, if any fits them all."""
    words = _conv_paddings(op, x, kernel)
    for node in e.graph.users(kernel):
        if isinstance(node.op, ops.Conv) and node.operands[1] is kernel:
            others = _conv_paddings(node.op, node.operands[0], kernel)
            words = [word for word in words if word in others] or words
    return conv_config(op, kernel) | {"padding": words[0], "activation": "linear"}


def _is_depthwise(op: ops.Conv, x: Value, kernel: Value) -> bool:
    return kernel.shape[-2] == 1 and x.rank <= 4


def _by_channel(op: ops.Conv, kernel: Value) -> Weight:
    return kernel.weight.reshape(*kernel.weight.shape[:-2], op.groups, -1)


def _separable(op: ops.Conv, e: KerasEmitter, y: Value, mixer: Value, bias: Value) -> Tensor | None:
    """This 1x1 convolution and the depthwise one before it."""
    first, ones = y.op, (1,) * len(op.strides)
    pointwise = pointwise_conv(y.rank, op.channels_first)
    if not (isinstance(first, ops.Conv) and e.is_inner(y) and op == pointwise):
        return None
    x, kernel, no_bias = y.node.operands
    fits = _is_depthwise(first, x, kernel) and is_absent(no_bias, 0) and mixer.shape[:-2] == ones
    config = _config(first, e, x, kernel)
    if not fits or first.channels_first != op.channels_first or config["padding"] == "causal":
        return None
    biases = kernel_and_bias(mixer, bias)[1:]
    weights = [("depthwise", kernel.weight), ("pointwise", mixer.weight), *biases]
    stored = [_by_channel(first, kernel), *(weight for _, weight in weights[1:])]
    config |= {"filters": bias.shape[0], "depth_multiplier": stored[0].shape[-1]}
    kind = f"SeparableConv{len(ones)}D"
    layer = layer_with(kind, e.node, weights, {"": stored}, use_bias=bool(biases), **config)
    return e.call(layer, e[x])


def _transposed_padding(op: ops.ConvTranspose, kernel: Value) -> dict[str, Any] | None:
    """The padding and the output_padding that crop as the op does, if any do."""
    axes = list(zip(static(kernel.shape[:-2]), op.strides, op.crops, strict=True))
    for is_explicit, padding in product((False, True), ("valid", "same")):
        is_same = padding == "same"
        if is_explicit:
            extras = [k // 2 * 2 * is_same - sum(crop) for k, _, crop in axes]
            fits = all(0 <= extra < s for extra, s in zip(extras, op.strides, strict=True))
        else:
            fits = all(sum(crop) == (k - s if is_same else min(k - s, 0)) for k, s, crop in axes)
        if fits and all(crop[0] == max(sum(crop), 0) // 2 * is_same for crop in op.crops):
            return {"padding": padding, "output_padding": extras if is_explicit else None}
    return None


def _is_undilated(node: Node) -> bool:
    return isinstance(node.op, ops.ConvTranspose) and max(node.op.dilations) == 1


def _why_not_transposed(
    op: ops.ConvTranspose, query: Query, x: Value, kernel: Value, bias: Value
) -> str | None:
    if max(op.dilations) > 1:
        return "on a CPU, TensorFlow has no dilated transposed convolution"
    if not _transposed_padding(op, kernel):
        return "no padding of a transposed convolution crops in that way"
    return why_not_constants(op, query, x, kernel, bias)


@table.op(
    ops.ConvTranspose,
    why_illegal=_why_not_transposed,
    prefer=[crop_after_transposed.when(_is_undilated), transposed_as_conv],
)
def conv_transpose(
    op: ops.ConvTranspose, e: KerasEmitter, x: Value, kernel: Value, bias: Value
) -> Tensor:
    rank, weights = x.rank - 2, kernel_and_bias(kernel, bias)
    stored = [kernel.weight.transpose(*range(rank), rank + 1, rank), *(w for _, w in weights[1:])]
    config = conv_config(replace(op, channels_first=False), kernel)
    config |= _transposed_padding(op, kernel) or {}
    config |= {"filters": bias.shape[0], "use_bias": len(weights) > 1, "activation": "linear"}
    layer = layer_with(f"Conv{rank}DTranspose", e.node, weights, {"": stored}, **config)
    if not op.channels_first:
        return e.call(layer, e[x])
    # On a CPU, TensorFlow has this layer only with the channels last.
    y = e.call(layer, e.function("Transpose", e[x], axes=to_channels_last(x.rank)))
    return e.function("Transpose", y, axes=to_channels_first(x.rank))


def _why_not_pool(op: ops.Pool, query: Query, x: Value) -> str | None:
    words = paddings(op, op.space(x.type), op.window)
    if "valid" in words or (words and not (op.count_pads and op.fn == "mean")):
        return None
    return 'its padding is not "valid" or "same"'


@table.op(ops.Pool, why_illegal=_why_not_pool)
def pool(op: ops.Pool, e: KerasEmitter, x: Value) -> Tensor:
    padding = paddings(op, op.space(x.type), op.window)[0]
    config = {"pool_size": op.window, "strides": op.strides, "padding": padding}
    return e.layer(f"{POOLS[op.fn]}{x.rank - 2}D", x, **config, **data_format(op))


def _why_not_resize(op: ops.Resize, query: Query, x: Value) -> str | None:
    if repeats_cells(op) and (x.rank > 3 or not op.channels_first):
        return None
    # The backends break ties differently in a nearest resize to any size.
    if (x.rank, op.method, op.grid) == (4, "linear", "half_pixel"):
        return None
    return "Keras has no such interpolation"


@table.op(ops.Resize, why_illegal=_why_not_resize)
def resize(op: ops.Resize, e: KerasEmitter, x: Value) -> Tensor:
    config = data_format(op) if x.rank > 3 else {}
    if x.rank == 4:
        config["interpolation"] = "nearest" if op.method == "nearest" else "bilinear"
    if op.sizes:
        return e.layer("Resizing", x, height=op.sizes[0], width=op.sizes[1], **config)
    assert op.factors
    size = op.factors if x.rank > 3 else op.factors[0]
    return e.layer(f"UpSampling{x.rank - 2}D", x, size=size, **config)
