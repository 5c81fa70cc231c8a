"""Convolution and pooling layers. A 1-D signal is an image one column wide."""

from collections.abc import Sequence

import numpy as np

from kcc.backends.systemml.emitter import Layer, SystemMLEmitter
from kcc.backends.systemml.rows import View, natural_view, row_shape
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Array
from kcc.compiler.ir.weights import Weight


def as_pair(sizes: Sequence[int], filler: int = 1) -> tuple[int, int]:
    return sizes[0], (*sizes, filler)[1]


def window_settings(
    window: Sequence[int], strides: Sequence[int], pads: Sequence[int]
) -> dict[str, int]:
    pairs = {"kernel": as_pair(window), "stride": as_pair(strides), "pad": as_pair(pads, 0)}
    return {f"{key}_{side}": pair[i] for key, pair in pairs.items() for i, side in enumerate("hw")}


def _slid(view: View, geometry: dict[str, int]) -> tuple[int, int]:
    height, width = (
        (size + 2 * geometry[f"pad_{s}"] - geometry[f"kernel_{s}"]) // geometry[f"stride_{s}"] + 1
        for size, s in zip(view[1:], "hw", strict=True)
    )
    return height, width


def convolve(
    e: SystemMLEmitter,
    x: Layer,
    kernel: Weight,
    bias: Weight | None = None,
    strides: Sequence[int] = (1, 1),
    pads: Sequence[int] = (0, 0),
) -> Layer:
    """A Convolution of `x` in its present view, by a kernel (height, width, in, out)."""
    filters, geometry = kernel.shape[-1], window_settings(kernel.shape[:2], strides, pads)
    matrices = [
        kernel.transpose(3, 2, 0, 1).reshape(filters, -1),
        (bias or Weight.zeros(filters)).reshape(filters, 1),
    ]
    view = (filters, *_slid(x.view, geometry))
    return e.add("Convolution", [x], view, matrices, num_output=filters, **geometry)


def deconvolve(
    e: SystemMLEmitter,
    x: Layer,
    kernel: Weight,
    bias: Weight | None = None,
    strides: Sequence[int] = (1, 1),
    crops: Sequence[int] = (0, 0),
) -> Layer:
    """Like `convolve`. The result's view is wrong: Caffe2DML reports the channels that went in."""
    *window, channels, filters = kernel.shape
    axes = zip(x.view[1:], window, as_pair(strides), as_pair(crops, 0), strict=True)
    height, width = ((size - 1) * s + k - 2 * crop for size, k, s, crop in axes)
    matrices = [
        kernel.transpose(2, 3, 0, 1).reshape(channels, -1),
        (bias or Weight.zeros(filters)).reshape(filters, 1),
    ]
    geometry = window_settings(window, strides, crops)
    y = e.add(
        "Deconvolution", [x], (filters, height, width), matrices, num_output=filters, **geometry
    )
    y.view = (channels, height, width)
    return y


def filled(e: SystemMLEmitter, size: int, number: Weight) -> Layer:
    """A column of one number."""
    return convolve(e, e.zeros((1, size, 1)), Weight.zeros((1, 1, 1, 1)), number)


def shift(e: SystemMLEmitter, x: Layer, amounts: Sequence[tuple[int, int]]) -> Layer:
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

    return convolve(e, x, Weight.synthetic((*window, channels, channels), kernel), pads=pads)


def pool(e: SystemMLEmitter, fn: str, x: Layer, geometry: dict[str, int]) -> Layer:
    view = (x.view[0], *_slid(x.view, geometry))
    return e.add("Pooling", [x], view, (), pool="MAX" if fn == "max" else "AVE", **geometry)


def pool_rows(e: SystemMLEmitter, fn: str, x: Layer, view: View) -> Layer:
    """The max or the mean of each column of each channel, in that view."""
    return pool(e, fn, e.viewed(x, view), window_settings([view[1]], [1], [0]))


def as_image(e: SystemMLEmitter, x: Value) -> Layer:
    """`x` seen in its own shape."""
    return e.viewed(e[x], natural_view(row_shape(x)))
