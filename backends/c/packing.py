"""Puts weights in the orders that the kernels read them in, lazily."""

from __future__ import annotations

import math

import numpy as np

from kcc.compiler.ir.types import Array
from kcc.compiler.ir.weights import Weight

PANEL = 16
"""Channels in a panel, which is the widest vector."""

_WINOGRAD_TRANSFORM = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2


def whole_panels(channels: int) -> int:
    return -(-channels // PANEL) * PANEL


def panel_width(channels: int) -> int:
    """As in `panels.h`."""
    return min(PANEL, 1 << (channels - 1).bit_length())


def packed_size(rows: int, channels: int) -> int:
    """A whole vector is loaded from even the last row of a narrow panel."""
    width = panel_width(channels)
    return rows * whole_panels(channels) if width == PANEL else rows * width + PANEL - width


def _pack(matrix: Array) -> Array:
    (rows, channels), width = matrix.shape, panel_width(matrix.shape[1])
    packed = np.zeros(packed_size(rows, channels), np.float32)
    for first in range(0, channels, PANEL):
        part = matrix[:, first : first + PANEL]
        packed[first * rows :][: rows * width].reshape(rows, width)[:, : part.shape[1]] = part
    return packed


def _rows(kernel: Weight, bias: Weight | None) -> Weight:
    matrix = kernel.reshape(-1, kernel.shape[-1])
    if bias is None:
        return matrix
    rows, channels = matrix.shape
    return Weight.compute(lambda k, b: np.vstack([b, k]), (rows + 1, channels), matrix, bias)


def in_panels(kernel: Weight, bias: Weight | None = None, groups: int = 1) -> Weight:
    """A kernel (..., channels) as `panels.h` describes, in one row for each group."""
    matrix = _rows(kernel, bias)
    shape = (groups, packed_size(matrix.shape[0], matrix.shape[1] // groups))
    return matrix.map(lambda data: np.stack([*map(_pack, np.hsplit(data, groups))]), shape)


def for_depthwise(kernel: Weight, bias: Weight) -> Weight:
    matrix = _rows(kernel, bias)
    rows, channels = matrix.shape
    pads = ((0, 0), (0, whole_panels(channels) - channels))
    return matrix.map(lambda data: np.pad(data, pads), (rows, whole_panels(channels)))


def for_dot_products(kernel: Weight, bias: Weight, run: int) -> Weight:
    channels = bias.size

    def pack(matrix: Array, biases: Array) -> Array:
        runs = matrix.reshape(-1, run, channels).swapaxes(1, 2)
        padded = np.pad(runs, ((0, 0), (0, 0), (0, whole_panels(run) - run)))
        return np.concatenate([np.pad(biases, (0, PANEL - channels)), padded.ravel()])[None]

    return Weight.compute(pack, (1, PANEL + kernel.size // run * whole_panels(run)), kernel, bias)


def for_winograd(kernel: Weight, bias: Weight) -> Weight:
    inputs, channels = kernel.shape[-2:]
    transform = np.kron(_WINOGRAD_TRANSFORM, _WINOGRAD_TRANSFORM)

    def pack(taps: Array, biases: Array) -> Array:
        matrices = (np.tensordot(row, taps.reshape(9, inputs, channels), 1) for row in transform)
        return np.concatenate([_pack(biases[None]), *map(_pack, matrices)])

    size = math.prod((1 + len(transform) * inputs, whole_panels(channels)))
    return Weight.compute(pack, (size,), kernel, bias)
