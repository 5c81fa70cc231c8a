"""Finds the convolution in TensorFlow's short-time Fourier transform."""

from __future__ import annotations

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Array, DType, known, static
from kcc.compiler.ir.weights import Origin, Weight
from kcc.compiler.keras.traced.patterns import either_way, filling, unreshaped


def _literal(x: Value) -> Array | None:
    return x.weight.read() if x.is_constant and x.weight.origin is not Origin.MODEL else None


def frames(b: Builder, y: Value) -> Value | None:
    """`tf.signal.frame` cuts a signal into blocks, and gathers a run of them for each frame."""
    picked = unreshaped(y)
    if picked.op != ops.Gather(1) or y.type.dtype is not DType.FLOAT32:
        return None
    blocks, order = picked.node.operands
    sizes, indices = known((*blocks.shape[1:], *y.shape[1:])), _literal(order)
    if (blocks.rank, order.rank, y.rank) != (3, 2, 3) or not sizes or indices is None:
        return None
    length, width, count, span = sizes
    starts = np.arange(count) * max(int(indices[-1, 0]) // max(count - 1, 1), 1)
    if not np.array_equal(indices, starts[:, None] + np.arange(span // width)) or span % width:
        return None
    step = width * int(starts[1] if count > 1 else 1)
    signal = b.reshape(blocks, (y.shape[0], length * width, 1))
    signal = b.slice(signal, 1, 0, (count - 1) * step + span)
    picks = Weight.synthetic((span, 1, span), lambda: np.eye(span)[:, None])
    return b.add(ops.Conv((step,), ((0, 0),), (1,)), signal, picks, Weight.zeros(span))


def product_with_frames(b: Builder, y: Value) -> Value | None:
    """Frames, perhaps windowed and padded with zeros, times a matrix."""
    if y.op != ops.Linear() or y.rank != 3 or not y.node.operands[1].is_constant:
        return None
    x, matrix, bias = y.node.operands
    if isinstance(x.op, ops.Pad) and x.op == ops.Pad(((0, 0), (0, 0), (0, x.op.pads[2][1]))):
        x = x.node.operands[0]
    (span,) = static(x.shape[-1:])
    kernel = matrix.weight[:span]
    for plain, window in either_way(x, "mul"):
        if window.is_constant and window.shape == (1, 1, span):
            x, kernel = plain, kernel * window.weight.reshape(span, 1)
    if not isinstance(x.op, ops.Conv):
        return None
    signal, picks, zeros = x.node.operands
    data = _literal(picks)
    if data is None or filling(zeros) != 0 or not np.array_equal(data, np.eye(span)[:, None]):
        return None
    return b.add(x.op, signal, kernel.reshape(span, 1, -1), bias)
