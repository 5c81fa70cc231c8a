"""Convolutions in terms of plainer convolutions, and other ops as convolutions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Array, static
from kcc.compiler.ir.weights import Weight
from kcc.compiler.ops.spatial import dilated
from kcc.passes.decompose.linear import MAX_DENSE_ELEMENTS
from kcc.passes.driver import Rewriter, rule

Convolution = ops.Conv | ops.ConvTranspose
Spatial = ops.Conv | ops.ConvTranspose | ops.Pool | ops.Resize


def no_pads(count: int) -> ops.Pads:
    return ((0, 0),) * count


def is_padded(op: ops.Conv | ops.Pool) -> bool:
    return op.pads == "same" or any(map(any, op.pads))


def even_pads(op: ops.Conv | ops.Pool) -> list[int] | None:
    """The pad of each spatial axis, if it is known and the same at both ends."""
    if op.pads == "same" or any(before != after for before, after in op.pads):
        return None
    return [before for before, _ in op.pads]


def split_crops(op: ops.ConvTranspose) -> tuple[list[int], list[tuple[int, int]]]:
    """What can be cropped from both ends of each axis alike, and the pads that then remain.

    A negative pad crops.
    """
    even = [max(min(crop), 0) for crop in op.crops]
    return even, [(n - a, n - z) for n, (a, z) in zip(even, op.crops, strict=True)]


def with_zero_taps(kernel: Weight, pads: Sequence[tuple[int, int]]) -> Weight:
    """A kernel made larger by (before, after) zeros along each spatial axis."""
    amounts = (*pads, (0, 0), (0, 0))
    shape = [size + sum(pair) for size, pair in zip(kernel.shape, amounts, strict=True)]
    return kernel.map(lambda data: np.pad(data, amounts), shape)


def per_channel_kernel(taps: Array, channels: int) -> Weight:
    """The same spatial taps for every channel, as the kernel of a depthwise Conv."""
    shape = (*taps.shape, 1, channels)
    return Weight.synthetic(shape, lambda: np.broadcast_to(taps[..., None, None], shape))


@rule(root=Spatial)
def spatial_1d_as_2d(op: Spatial, b: Rewriter, x: Value, *weights: Value) -> Value | None:
    """A 1-D op -> the 2-D op on an image one row high."""
    if x.rank != 3:
        return None
    if isinstance(op, ops.Resize):
        op = replace(op, factors=op.factors and (1, *op.factors), sizes=op.sizes and (1, *op.sizes))
    elif isinstance(op, ops.ConvTranspose):
        op = replace(op, strides=(1, *op.strides), crops=((0, 0), *op.crops))
    else:
        op = replace(
            op, strides=(1, *op.strides), pads="same" if op.pads == "same" else ((0, 0), *op.pads)
        )
    if isinstance(op, ops.Pool):
        op = replace(op, window=(1, *op.window))
    elif isinstance(op, Convolution):
        op = replace(op, dilations=(1, *op.dilations))
        weights = (b.expand_dims(weights[0], 0), weights[1])
    height = op.spatial_axes(4)[0]
    return b.squeeze(b.add(op, b.expand_dims(x, height), *weights), height)


@rule(root=Convolution)
def spread_dilation(
    op: Convolution, b: Rewriter, x: Value, kernel: Value, bias: Value
) -> Value | None:
    """A dilated kernel -> a larger one with zeros between its taps."""
    if max(op.dilations) == 1:
        return None
    shape = (*dilated(kernel.weight.shape[:-2], op.dilations), *kernel.weight.shape[-2:])

    def spread(zeros: Array, data: Array) -> Array:
        wide = zeros.copy()
        wide[tuple(np.s_[::rate] for rate in op.dilations)] = data
        return wide

    wide = Weight.compute(spread, shape, Weight.zeros(shape), kernel.weight)
    return b.add(replace(op, dilations=(1,) * len(op.dilations)), x, wide, bias)


@rule(root=ops.Conv)
def split_groups(op: ops.Conv, b: Rewriter, x: Value, kernel: Value, bias: Value) -> Value | None:
    """A grouped convolution -> one convolution for each group, on a slice of the channels."""
    if op.groups == 1:
        return None
    axis = op.channel_axis(x.rank)
    parts = (
        b.split(x, axis, op.groups),
        b.split(kernel, -1, op.groups),
        b.split(bias, 0, op.groups),
    )
    return b.concat(
        [b.add(replace(op, groups=1), *group) for group in zip(*parts, strict=True)], axis
    )


@rule(root=ops.Conv)
def groups_as_block_diagonal(
    op: ops.Conv, b: Rewriter, x: Value, kernel: Value, bias: Value
) -> Value | None:
    """A grouped convolution -> a full one whose kernel is zero between groups."""
    *window, fan_in, filters = kernel.weight.shape
    if op.groups == 1 or kernel.weight.size * op.groups > 4 * MAX_DENSE_ELEMENTS:
        return None
    channels = fan_in * op.groups

    def widen(data: Array) -> Array:
        same_group = (
            np.arange(channels)[:, None] // fan_in == np.arange(filters) * op.groups // filters
        )
        return np.asarray(np.tile(data, (op.groups, 1)) * same_group)

    return b.add(
        replace(op, groups=1), x, kernel.weight.map(widen, (*window, channels, filters)), bias
    )


@rule(root=ops.Conv)
def pad_before_conv(
    op: ops.Conv, b: Rewriter, x: Value, kernel: Value, bias: Value
) -> Value | None:
    """A convolution's padding -> a Pad of its own."""
    if op.pads == "same" or not is_padded(op):
        return None
    padded = b.pad(x, op.on_all_axes(op.pads))
    return b.add(replace(op, pads=no_pads(len(op.pads))), padded, kernel, bias)


@rule(root=ops.Conv)
def pad_into_conv(op: ops.Conv, b: Rewriter, x: Value, kernel: Value, bias: Value) -> Value | None:
    """conv(pad(v)) -> conv(v) with more padding, for zeros on spatial axes alone."""
    pad = x.op
    if not isinstance(pad, ops.Pad):
        return None
    if (pad.mode, pad.value) != ("constant", 0):
        return b.decline("a convolution pads only with zeros", x.node)
    if op.pads == "same":
        return b.decline(f"the padding of layer {b.node.layer!r} depends on a dynamic size", x.node)
    extra = [pad.pads[axis] for axis in op.spatial_axes(x.rank)]
    if op.on_all_axes(extra) != pad.pads:
        return b.decline("it pads the batch or the channels", x.node)
    pads = tuple((p[0] + e[0], p[1] + e[1]) for p, e in zip(op.pads, extra, strict=True))
    return b.add(replace(op, pads=pads), x.node.operands[0], kernel, bias)


@rule(root=ops.Conv)
def even_pads_by_zero_taps(
    op: ops.Conv, b: Rewriter, x: Value, kernel: Value, bias: Value
) -> Value | None:
    """Uneven padding -> the larger amount on both sides, with zero taps to meet the surplus."""
    if op.pads == "same" or even_pads(op):
        return None
    surplus = [(max(pair) - pair[0], max(pair) - pair[1]) for pair in op.pads]
    if any(sum(pair) % rate for pair, rate in zip(surplus, op.dilations, strict=True)):
        return None
    taps = [(a // rate, z // rate) for (a, z), rate in zip(surplus, op.dilations, strict=True)]
    even = tuple((max(pair), max(pair)) for pair in op.pads)
    return b.add(replace(op, pads=even), x, with_zero_taps(kernel.weight, taps), bias)


@rule(root=ops.Conv)
def even_pads_by_cropping(
    op: ops.Conv, b: Rewriter, x: Value, kernel: Value, bias: Value
) -> Value | None:
    """Uneven padding -> more on both sides, and the surplus outputs sliced away."""
    if op.pads == "same" or even_pads(op):
        return None
    skips = [max(-((a - z) // s), 0) for (a, z), s in zip(op.pads, op.strides, strict=True)]
    even = [pair[0] + skip * s for pair, skip, s in zip(op.pads, skips, op.strides, strict=True)]
    y = b.add(replace(op, pads=tuple((pad, pad) for pad in even)), x, kernel, bias)
    for axis, skip in zip(op.spatial_axes(x.rank), skips, strict=True):
        count = b.result.shape[axis]
        if not isinstance(count, int):
            return None
        y = b.slice(y, axis, skip, skip + count)
    return y


@rule(root=ops.ConvTranspose)
def crop_after_transposed(
    op: ops.ConvTranspose, b: Rewriter, x: Value, kernel: Value, bias: Value
) -> Value | None:
    """Crops -> Slices of the uncropped result; cells to be added -> zero taps in the kernel."""
    if not any(map(any, op.crops)):
        return None
    rates = op.dilations
    taps = [
        (-(min(a, 0) // d), -(min(z, 0) // d)) for (a, z), d in zip(op.crops, rates, strict=True)
    ]
    wide = with_zero_taps(kernel.weight, taps) if any(map(any, taps)) else kernel
    y = b.add(replace(op, crops=no_pads(len(rates))), x, wide, bias)
    cuts = zip(op.crops, taps, rates, strict=True)
    return b.pad(y, op.on_all_axes([(-c[0] - t[0] * d, -c[1] - t[1] * d) for c, t, d in cuts]))


@rule(root=ops.ConvTranspose)
def transposed_as_conv(
    op: ops.ConvTranspose, b: Rewriter, x: Value, kernel: Value, bias: Value
) -> Value:
    """Zeros put between the cells, then a convolution with the kernel reversed."""
    window = static(kernel.shape[:-2])
    for axis, stride in zip(op.spatial_axes(x.rank), op.strides, strict=True):
        x = _with_zeros_after_each_cell(b, x, axis, stride - 1)
    axes = zip(dilated(window, op.dilations), op.strides, op.crops, strict=True)
    pads = [(extent - 1 - crop[0], extent - stride - crop[1]) for extent, stride, crop in axes]
    cropped = b.pad(x, op.on_all_axes([(min(a, 0), min(z, 0)) for a, z in pads]))
    conv = ops.Conv(
        (1,) * len(window),
        tuple((max(a, 0), max(z, 0)) for a, z in pads),
        op.dilations,
        activation=op.activation,
        channels_first=op.channels_first,
    )
    return b.add(conv, cropped, kernel.weight[(np.s_[::-1],) * len(window)], bias)


def _with_zeros_after_each_cell(b: Builder, x: Value, axis: int, count: int) -> Value:
    if not count:
        return x
    cells = b.expand_dims(x, axis + 1)
    spaced = b.pad(cells, [(0, count * (i == axis + 1)) for i in range(cells.rank)])
    return b.reshape(spaced, x.type.with_size(axis, x.shape[axis] * (count + 1)).shape)
