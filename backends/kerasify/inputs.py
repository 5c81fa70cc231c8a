"""Chooses the shape in which the caller passes each input: the runtime cannot change it later."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from kcc.backends.kerasify.views import moved, only_moves, positions, sample_sizes, storage_order
from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Node, Value
from kcc.compiler.ir.types import BATCH, Array, Axes, Shape, product


def input_layout(graph: Graph, x: Value, needs_lstm: bool) -> tuple[Axes, Shape]:
    """The transposition and the sample's shape that suit the first layer that has a preference."""
    size = positions(x.shape).size
    readers = list(_readers(graph, x))
    for node, cells in readers:
        if isinstance(node.op, ops.Gather):
            return tuple(range(x.rank)), (1, product(x.shape[1:]))
        if (layout := _preferred_layout(node, node.operands[0].shape, needs_lstm)) is None:
            continue
        perm, shape = layout
        if _is_whole(cells, size):
            placed = np.argsort(cells.transpose(perm).ravel()).reshape(sample_sizes(x.shape))
            if axes := storage_order(placed, size, len(shape) == 3):
                return axes, shape
    layouts = (
        _preferred_layout(node, x.shape, needs_lstm)
        for node, cells in readers
        if cells.ndim == x.rank
    )
    return next(filter(None, layouts), (tuple(range(x.rank)), (product(x.shape[1:]),)))


def _is_whole(cells: Array, size: int) -> bool:
    return np.array_equal(np.sort(cells, None), np.arange(size))


def _readers(graph: Graph, x: Value) -> Iterator[tuple[Node, Array]]:
    """The nodes that read the input, through any moves and activations, with the cells they see."""
    seen = {x: positions(x.shape)}
    pending = [x]
    while pending:
        value = pending.pop()
        for node in graph.users(value):
            if node.result in seen:
                continue
            if isinstance(node.op, ops.Unary):
                seen[node.result] = seen[value]
            elif isinstance(node.op, ops.Concat):  # only the rank is of use from here on
                seen[node.result] = np.broadcast_to(0, sample_sizes(node.result.shape))
            elif not only_moves(node):
                yield node, seen[value]
                continue
            elif node.operands[0] is value:
                seen[node.result] = moved(node, seen[value])
            else:
                continue
            pending.append(node.result)


def _preferred_layout(node: Node, shape: Shape, needs_lstm: bool) -> tuple[Axes, Shape] | None:
    """The transposition that suits the node for an operand of this shape, and the new shape."""
    op, rank = node.op, len(shape)
    if rank not in (3, 4) or shape[0] != BATCH or (isinstance(op, ops.Linear) and op.axes > 1):
        return None
    if needs_lstm:
        return ((0, 1, 2), shape[1:]) if rank == 3 else None
    channel = rank - 1
    if isinstance(op, ops.SpatialOp):
        channel = op.channel_axis(rank)
    elif isinstance(op, ops.Reduce) and channel in op.axes:
        channel = 1
    space = [axis for axis in range(1, rank) if axis != channel]
    return (0, channel, *space), (shape[channel], *[1] * (4 - rank), *(shape[a] for a in space))
