"""Ways of moving data in terms of one another."""

from typing import Any

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType, known, product
from kcc.compiler.ir.weights import Weight
from kcc.passes.decompose.linear import along_axis
from kcc.passes.driver import Rewriter, rule


@rule(root=ops.Flatten)
def flatten_as_reshape(op: ops.Flatten, b: Rewriter, x: Value) -> Value:
    """A Flatten -> a Reshape to the same shape."""
    return b.reshape(x, b.result.shape)


@rule(root=ops.Slice)
def slice_as_gather(op: ops.Slice, b: Rewriter, x: Value) -> Value | None:
    size = x.shape[op.axis]
    return b.take(x, op.indices(size), op.axis) if isinstance(size, int) else None


@rule(root=ops.OneHot)
def one_hot_as_relu(op: ops.OneHot, b: Rewriter, indices: Value) -> Value:
    """relu(1 - |index - position|), which is exact on whole numbers."""
    distance = b.minus(b.expand_dims(b.cast(indices, DType.FLOAT32), -1), np.arange(op.depth))
    return b.unary("relu", b.minus(1.0, b.unary("abs", distance)))


@rule(root=ops.Pad)
def pad_as_gather(op: ops.Pad, b: Rewriter, x: Value) -> Value | None:
    """Padding that repeats cells -> a Gather along each padded axis."""
    if op.mode == "constant":
        return None
    mode: Any = op.mode
    for axis, pair in enumerate(op.pads):
        size = x.shape[axis]
        if any(pair):
            if not isinstance(size, int):
                return None
            x = b.take(x, np.pad(np.arange(size), pair, mode), axis)
    return x


@rule(root=ops.Pad)
def pad_as_concat(op: ops.Pad, b: Rewriter, x: Value) -> Value | None:
    """Constant padding -> a Concat with blocks of the value."""
    if op.mode != "constant":
        return None
    for axis, (before, after) in enumerate(op.pads):
        fill = b.constant(op.value, x.type.dtype)
        shapes = [x.type.with_size(axis, amount).shape for amount in (before, after) if amount]
        blocks = [b.broadcast(fill, shape, [x]) for shape in shapes]
        x = b.concat([*blocks[: bool(before)], x, *blocks[bool(before) :]], axis)
    return x


@rule(root=ops.Resize)
def resize_as_gather(op: ops.Resize, b: Rewriter, x: Value) -> Value | None:
    """Along each axis, gathers the nearest cells, or blends the two neighbours."""
    for axis in op.spatial_axes(x.rank):
        before, after = x.shape[axis], b.result.shape[axis]
        if not isinstance(before, int) or not isinstance(after, int):
            return None
        if before != after:
            low, high, share = op.samples(before, after)
            near = b.take(x, low, axis)
            if op.method == "linear":
                step = b.minus(b.take(x, high, axis), near)
                near = b.plus(near, b.times(step, b.along(b.constant(share), axis, x.rank)))
            x = near
    return x


@rule(root=ops.Resize)
def resize_as_matrices(op: ops.Resize, b: Rewriter, x: Value) -> Value | None:
    """A matrix product along each spatial axis."""
    for axis in op.spatial_axes(x.rank):
        before, after = x.shape[axis], b.result.shape[axis]
        if not isinstance(before, int) or not isinstance(after, int):
            return None
        if before != after:
            x = along_axis(b, x, axis, resize_matrix(op, before, after))
    return x


def resize_matrix(op: ops.Resize, before: int, after: int) -> Weight:
    """One axis of a Resize as a matrix (before, after)."""
    low, high, share = op.samples(before, after)
    cells = np.arange(before)[:, None]
    return Weight.synthetic(
        (before, after), lambda: (cells == low) * (1 - share) + (cells == high) * share
    )


def ones_to_broadcast(x: Value, result: Value) -> tuple[int, ...] | None:
    """The shape of the ones by which `x` could be multiplied to become `result`."""
    grown = known(new if new != old else 1 for old, new in zip(x.shape, result.shape, strict=True))
    return grown if x.type.dtype is DType.FLOAT32 else None


@rule(root=ops.Broadcast)
def broadcast_as_product(op: ops.Broadcast, b: Rewriter, x: Value, *like: Value) -> Value | None:
    shape = ones_to_broadcast(x, b.result)
    return b.times(x, Weight.ones(shape)) if shape else None


@rule(root=ops.Tile)
def tile_as_broadcast(op: ops.Tile, b: Rewriter, x: Value) -> Value:
    """Along each axis, the copies are broadcast over a new axis, which is then merged."""
    for axis, count in enumerate(op.counts):
        if count > 1:
            tiled = x.type.with_size(axis, x.shape[axis] * count).shape
            is_fixed = known(x.shape[1:]) is not None
            before, after = (
                (product(part),) if is_fixed else part for part in (x.shape[:axis], x.shape[axis:])
            )
            copies = b.broadcast(b.reshape(x, (*before, 1, *after)), (*before, count, *after))
            x = b.reshape(copies, tiled, [x])
    return x
