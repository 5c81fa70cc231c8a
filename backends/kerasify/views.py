"""Where a value's elements lie in a tensor of the runtime.

The runtime cannot reshape, transpose or slice. So an op that only moves elements adds no layer: it
moves their positions, and whichever layer reads them next has its weights arranged to match.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kcc.backends.kerasify.format import Layer
from kcc.compiler import limits, ops
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.graph import Node, Value
from kcc.compiler.ir.types import BATCH, Array, Axes, Dim, to_channels_first
from kcc.compiler.ops.spatial import dilated

NEEDS_SHAPE = "it needs sizes that are unknown; give them with --input-shape"

PADDING = -1
"""The position of an element that is a zero of padding."""

# Positions along a sequence of unknown length are worked out for this many steps.
_STAND_IN_STEPS = 2


def sample_sizes(shape: Sequence[Dim]) -> tuple[int, ...]:
    """The sizes for a batch of one."""
    return tuple(
        dim
        if isinstance(dim, int)
        else dim.scale * _STAND_IN_STEPS ** sum(n not in BATCH.names for n in dim.names)
        + dim.offset
        for dim in shape
    )


def positions(shape: Sequence[Dim]) -> Array:
    sizes = sample_sizes(shape)
    check_size(sizes)
    return np.arange(math.prod(sizes), dtype=np.int32).reshape(sizes)


def check_size(sizes: Sequence[int]) -> None:
    if math.prod(sizes) > limits.MAX_SYNTHETIC_ELEMENTS:
        raise UnsupportedError(f"a sample of shape {tuple(sizes)} is too large to lay out")


def size_of(tensor: Layer) -> int:
    return math.prod(sample_sizes(tensor.shape))


@dataclass(frozen=True, eq=False)
class View:
    """A value of the graph, as a selection from a tensor of the runtime."""

    tensor: Layer
    """The layer whose result holds the value."""
    cells: Array
    """For each element of the value, in a batch of one, its position in the flattened tensor."""

    def reshaped(self, shape: Sequence[Dim]) -> View:
        return View(self.tensor, self.cells.reshape(sample_sizes(shape)))


def only_moves(node: Node) -> bool:
    """Whether each element of the result is one of the first operand's, at a known position."""
    op = node.op
    if isinstance(op, ops.Gather):
        return node.operands[1].is_constant
    if isinstance(op, ops.Pad):
        return op.mode != "constant"
    if isinstance(op, ops.Resize):
        return op.method == "nearest"
    return isinstance(op, ops.DataMovement | ops.Cast) and not isinstance(op, ops.Concat)


def moved(node: Node, cells: Array) -> Array:
    """The positions after a node that `only_moves`."""
    sizes = sample_sizes(node.result.shape)
    check_size(sizes)
    if isinstance(node.op, ops.Reshaping | ops.Cast):
        return cells.reshape(sizes)
    if isinstance(node.op, ops.Broadcast):
        return np.broadcast_to(cells, sizes)
    return np.asarray(node.op.evaluate(cells, *(x.weight.read() for x in node.operands[1:])))


def windows(op: ops.Conv | ops.Pool, cells: Array, window: Sequence[int]) -> Array:
    """The positions that each window reads, as (batch, space..., window..., channels)."""
    assert op.pads != "same"
    cells = np.moveaxis(cells, op.channel_axis(cells.ndim), -1)
    pads = ((0, 0), *op.pads, (0, 0))
    if isinstance(op, ops.Conv):
        dilations = op.dilations
        cells = np.pad(cells, pads, constant_values=PADDING)
    else:  # a repeated edge never changes a maximum
        dilations = (1,) * len(window)
        cells = np.pad(cells, pads, "edge")
    slid = sliding_window_view(cells, dilated(window, dilations), tuple(range(1, cells.ndim - 1)))
    steps = (1, *op.strides, 1, *dilations)
    return np.moveaxis(slid[tuple(np.s_[::step] for step in steps)], cells.ndim - 1, -1)


def storage_order(cells: Array, size: int, is_image: bool) -> Axes | None:
    """The transposition, batch first, that puts the cells in the order 0, 1 ... `size` - 1."""
    if cells.size != size:
        return None
    rank = cells.ndim
    origin = cells.flat[0]
    strides = [cells.take(-1, axis).flat[0] - origin for axis in range(rank)]
    strides = [stride // max(n - 1, 1) for stride, n in zip(strides, cells.shape, strict=True)]
    candidates = [tuple(range(rank)), (0, *sorted(range(1, rank), key=lambda axis: -strides[axis]))]
    if is_image and rank > 2:
        candidates.insert(0, to_channels_first(rank))
    wanted = np.arange(size)
    return next((p for p in candidates if np.array_equal(cells.transpose(p).ravel(), wanted)), None)


def in_layout(op: ops.SpatialOp, rows: View, result: Value) -> View:
    """A view of shape (positions, channels), in the shape of a spatial op's result."""
    sizes = sample_sizes((result.shape[0], *op.space(result.type), op.channels(result.type)))
    cells = np.moveaxis(rows.cells.reshape(sizes), -1, op.channel_axis(result.rank))
    return View(rows.tensor, cells)
