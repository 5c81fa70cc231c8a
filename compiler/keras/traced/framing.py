"""Finds the convolution in TensorFlow's short-time Fourier transform."""

from __future__ import annotations

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import known, static
from kcc.compiler.ir.weights import Origin
from kcc.compiler.keras.traced.patterns import either_way, unreshaped


def product_with_frames(b: Builder, y: Value) -> Value | None:
    """Frames, perhaps windowed and padded with zeros, times a matrix.

    Frames alone stay a Gather: as a convolution, one NaN would spread through its frame.
    """
    if y.op != ops.Linear() or y.rank != 3 or not y.node.operands[1].is_constant:
        return None
    x, matrix, bias = y.node.operands
    if isinstance(x.op, ops.Pad) and x.op == ops.Pad(((0, 0), (0, 0), (0, x.op.pads[2][1]))):
        x = x.node.operands[0]
    (span,) = static(x.shape[-1:])
    kernel = matrix.weight[:span]
    for plain, window in either_way(x, "mul"):
        if window.is_constant and window.shape == (1, 1, span) and plain.shape == x.shape:
            x, kernel = plain, kernel * window.weight.reshape(span, 1)
    if not (found := _framed(b, x)):
        return None
    signal, step = found
    return b.add(ops.Conv((step,), ((0, 0),), (1,)), signal, kernel.reshape(span, 1, -1), bias)


def _framed(b: Builder, frames: Value) -> tuple[Value, int] | None:
    """The signal that these are the frames of, and the step from one to the next.

    `tf.signal.frame` cuts a signal into blocks, and gathers a run of them for each frame.
    """
    picked = unreshaped(frames)
    if picked.op != ops.Gather(1):
        return None
    blocks, order = picked.node.operands
    sizes = known((*blocks.shape[1:], *frames.shape[1:]))
    is_literal = order.is_constant and order.weight.origin is not Origin.MODEL
    if (blocks.rank, order.rank) != (3, 2) or not sizes or not is_literal:
        return None
    length, width, count, span = sizes
    indices = order.weight.read()
    starts = np.arange(count) * max(int(indices[-1, 0]) // max(count - 1, 1), 1)
    if not np.array_equal(indices, starts[:, None] + np.arange(span // width)) or span % width:
        return None
    step = width * int(starts[1] if count > 1 else 1)
    signal = b.reshape(blocks, (frames.shape[0], length * width, 1))
    return b.slice(signal, 1, 0, (count - 1) * step + span), step
