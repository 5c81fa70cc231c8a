"""Convolution, pooling and upsampling. A 1-D signal is an image one column wide."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from kcc.backends.common.prototxt import Symbol
from kcc.backends.systemml.net import Layer, Net, View, natural_view, row_shape, writes
from kcc.backends.systemml.sparse import Sparse
from kcc.compiler import ops
from kcc.compiler.ir.types import Array
from kcc.compiler.ir.weights import Weight


def _pair(sizes: Sequence[int], filler: int = 1) -> tuple[int, int]:
    return sizes[0], (*sizes, filler)[1]


def _geometry(window: Sequence[int], strides: Sequence[int], pads: Sequence[int]) -> dict[str, int]:
    pairs = {"kernel": _pair(window), "stride": _pair(strides), "pad": _pair(pads, 0)}
    return {f"{key}_{side}": pair[i] for key, pair in pairs.items() for i, side in enumerate("hw")}


def _slid(view: View, geometry: dict[str, int]) -> tuple[int, int]:
    height, width = (
        (size + 2 * geometry[f"pad_{s}"] - geometry[f"kernel_{s}"]) // geometry[f"stride_{s}"] + 1
        for size, s in zip(view[1:], "hw", strict=True)
    )
    return height, width


def convolve(
    net: Net,
    x: Layer,
    kernel: Weight,
    bias: Weight | None = None,
    strides: Sequence[int] = (1, 1),
    pads: Sequence[int] = (0, 0),
) -> Layer:
    """A Convolution of `x` in its present view, by a kernel (height, width, in, out)."""
    filters, geometry = kernel.shape[-1], _geometry(kernel.shape[:2], strides, pads)
    matrices = [
        kernel.transpose(3, 2, 0, 1).reshape(filters, -1),
        (bias or Weight.zeros(filters)).reshape(filters, 1),
    ]
    view = (filters, *_slid(x.view, geometry))
    return net.add("Convolution", [x], view, matrices, num_output=filters, **geometry)


def deconvolve(
    net: Net,
    x: Layer,
    kernel: Weight,
    bias: Weight | None = None,
    strides: Sequence[int] = (1, 1),
    crops: Sequence[int] = (0, 0),
) -> Layer:
    """Like `convolve`. The result's view is wrong: Caffe2DML reports the channels that went in."""
    *window, channels, filters = kernel.shape
    axes = zip(x.view[1:], window, _pair(strides), _pair(crops, 0), strict=True)
    height, width = ((size - 1) * s + k - 2 * crop for size, k, s, crop in axes)
    matrices = [
        kernel.transpose(2, 3, 0, 1).reshape(channels, -1),
        (bias or Weight.zeros(filters)).reshape(filters, 1),
    ]
    geometry = _geometry(window, strides, crops)
    y = net.add(
        "Deconvolution", [x], (filters, height, width), matrices, num_output=filters, **geometry
    )
    y.view = (channels, height, width)
    return y


def filled(net: Net, size: int, number: Weight) -> Layer:
    """A column of one number."""
    return convolve(net, net.zeros((1, size, 1)), Weight.zeros((1, 1, 1, 1)), number)


def shift(net: Net, x: Layer, amounts: Sequence[tuple[int, int]]) -> Layer:
    """Pads with zeros, or crops, the rows and columns: a convolution with one tap off centre."""
    if not any(map(any, amounts)):
        return x
    pads, channels = [max(*pair, 0) for pair in amounts], x.view[0]
    taps = tuple(pad - before for pad, (before, _) in zip(pads, amounts, strict=True))
    window = [2 * pad + 1 - sum(pair) for pad, pair in zip(pads, amounts, strict=True)]

    def kernel() -> Array:
        data = np.zeros((*window, channels, channels), np.float32)
        data[taps] = np.eye(channels)
        return data

    return convolve(net, x, Weight.synthetic((*window, channels, channels), kernel), pads=pads)


def pool(net: Net, fn: str, x: Layer, geometry: dict[str, int]) -> Layer:
    view = (x.view[0], *_slid(x.view, geometry))
    return net.add(
        "Pooling", [x], view, (), pool=Symbol("MAX" if fn == "max" else "AVE"), **geometry
    )


def pool_rows(net: Net, fn: str, x: Layer, view: View) -> Layer:
    """The max or the mean of each column of each channel, in that view."""
    return pool(net, fn, net.viewed(x, view), _geometry([view[1]], [1], [0]))


def as_image(net: Net, x: Layer) -> Layer:
    """The node's first operand, seen in its own shape."""
    return net.viewed(x, natural_view(row_shape(net.node.operands[0])))


def _as_2d(kernel: Weight) -> Weight:
    return kernel.reshape(*_pair(kernel.shape[:-2]), *kernel.shape[-2:])


@writes(ops.Conv)
def write_conv(net: Net, op: ops.Conv, x: Layer, kernel: Weight, bias: Weight) -> Layer:
    assert not isinstance(op.pads, str)
    pads = [before for before, _ in op.pads]
    y = convolve(net, as_image(net, x), _as_2d(kernel), bias, op.strides, pads)
    if op.groups > 1:  # Caffe2DML's `group` calls a script that does not exist
        y.matrices[0] = _block_diagonal(y.sources[0], op.groups)
    return y


def _block_diagonal(matrix: Weight, groups: int) -> Sparse:
    """A row for each filter, widened with zeros for the channels of the other groups."""
    filters, width = matrix.shape
    rows = np.arange(filters)[:, None]
    columns = rows // (filters // groups) * width + np.arange(width)
    return Sparse((filters, groups * width), lambda: [(rows, columns, matrix.read())], matrix.size)


@writes(ops.ConvTranspose)
def write_deconv(net: Net, op: ops.ConvTranspose, x: Layer, kernel: Weight, bias: Weight) -> Layer:
    even = [min(crop) for crop in op.crops]
    rest = [(e - before, e - after) for e, (before, after) in zip(even, op.crops, strict=True)]
    y = deconvolve(net, as_image(net, x), _as_2d(kernel), bias, op.strides, even)
    return shift(net, net.viewed(y, (bias.size, *y.view[1:])), (*rest, (0, 0))[:2])


@writes(ops.Pool)
def write_pool(net: Net, op: ops.Pool, x: Layer) -> Layer:
    assert not isinstance(op.pads, str)
    pads = [before for before, _ in op.pads]
    return pool(net, op.fn, as_image(net, x), _geometry(op.window, op.strides, pads))


@writes(ops.Resize)
def write_upsample(net: Net, op: ops.Resize, x: Layer) -> Layer:
    height, width = _pair(op.factors or ())
    view = natural_view(row_shape(net.node.result))
    return net.add("Upsample", [as_image(net, x)], view, size_h=height, size_w=width)


@writes(ops.Reduce)
def write_reduce(net: Net, op: ops.Reduce, x: Layer) -> Layer:
    """The max or mean over neighbouring axes, as a pool of one window."""
    shape, start, stop = row_shape(net.node.operands[0]), op.axes[0], op.axes[-1] + 1
    outer, size, inner = map(math.prod, (shape[:start], shape[start:stop], shape[stop:]))
    if inner == 1 and x.view[0] == outer and math.prod(x.view) == x.size:
        return pool(net, op.fn, x, _geometry(x.view[1:], (1, 1), (0, 0)))
    return pool_rows(net, op.fn, x, (outer, size, inner))
