"""Pools in terms of plainer pools, or of convolutions."""

from dataclasses import replace

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import TensorType, known, product, static
from kcc.compiler.ir.weights import Weight
from kcc.passes.decompose.convolution import is_padded, no_pads, per_channel_kernel
from kcc.passes.driver import Rewriter, rule

LOWEST = -3e38
"""Stands in for minus infinity, which some runtimes turn into NaN."""


@rule(root=ops.Pool)
def mean_counting_pads(op: ops.Pool, b: Rewriter, x: Value) -> Value | None:
    """A mean that leaves padding out -> one that counts it, times window / count at each cell."""
    space = known(op.space(x.type))
    if op.fn != "mean" or op.count_pads or not is_padded(op):
        return None
    counting = replace(op, count_pads=True)
    if space is None:
        cell = b.slice(b.slice(x, 0, 0, 1), op.channel_axis(x.rank), 0, 1)
        return b.divide(b.add(counting, x), b.add(counting, b.plus(b.times(cell, 0.0), 1.0)))
    ones = Weight.ones((1, 1, *space) if op.channels_first else (1, *space, 1))
    shape = static(counting.infer(TensorType(ones.shape)).shape)
    return b.times(b.add(counting, x), 1 / ones.map(counting.evaluate, shape))


@rule(root=ops.Pool)
def pad_before_pool(op: ops.Pool, b: Rewriter, x: Value) -> Value | None:
    """A pool's padding -> a Pad of its own. A mean must count it: see `mean_counting_pads`."""
    if op.pads == "same" or not is_padded(op) or (op.fn == "mean" and not op.count_pads):
        return None
    padded = b.pad(x, op.on_all_axes(op.pads), value=LOWEST if op.fn == "max" else 0.0)
    return b.add(replace(op, pads=no_pads(len(op.pads)), count_pads=False), padded)


@rule(root=ops.Pool)
def mean_pool_as_conv(op: ops.Pool, b: Rewriter, x: Value) -> Value | None:
    """A mean over whole windows -> a depthwise convolution."""
    channels = op.channels(x.type)
    if op.fn != "mean" or (is_padded(op) and not op.count_pads) or not isinstance(channels, int):
        return None
    ones = (1,) * len(op.window)
    conv = ops.Conv(op.strides, op.pads, ones, channels, channels_first=op.channels_first)
    taps = np.full(op.window, 1 / np.prod(op.window))
    return b.add(conv, x, per_channel_kernel(taps, channels), Weight.zeros(channels))


@rule(root=ops.Pool)
def pool_3d_as_2d(op: ops.Pool, b: Rewriter, x: Value) -> Value | None:
    """One pool over height and width and one over depth, each seeing the volume as an image."""
    if x.rank != 5 or op.pads == "same":
        return None
    planar = replace(op, window=op.window[1:], strides=op.strides[1:], pads=op.pads[1:])
    deep = replace(
        op, window=(op.window[0], 1), strides=(op.strides[0], 1), pads=(op.pads[0], (0, 0))
    )
    batch, *sizes = x.shape
    if op.channels_first:
        channels, depth, height, width = sizes
        planes = b.add(planar, b.reshape(x, (batch, channels * depth, height, width)))
        y = b.add(deep, b.reshape(planes, (batch, channels, depth, product(planes.shape[2:])), [x]))
    else:
        depth, height, width, channels = sizes
        planes = b.add(planar, b.reshape(x, (batch * depth, height, width, channels)))
        y = b.add(
            deep, b.reshape(planes, (batch, depth, product(planes.shape[1:3]), channels), [x])
        )
    return b.reshape(y, b.result.shape, [planes])
