"""Rewrites that measure a dynamic size at run time, for runtimes with no arithmetic on shapes."""

from dataclasses import replace

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Dim, DType
from kcc.compiler.ops.spatial import dilated, same_pads
from kcc.passes.decompose.pooling import LOWEST
from kcc.passes.driver import Rewriter, rule


def _measured(b: Builder, size: Dim, like: Value) -> Value:
    """A size, as a float of shape (1,)."""
    return b.reduce("sum", b.broadcast(1.0, (size,), [like]), [0], keepdims=True)


@rule(root=ops.CumSum)
def cumsum_for_any_size(op: ops.CumSum, b: Rewriter, x: Value) -> Value:
    """A product with a triangular matrix of ones, which is built at run time.

    An n by n + 1 matrix whose rows are 1, 0, 0 ..., reshaped to rows of n, is an identity matrix.
    Its argmax gives the positions 0 to n - 1, and comparing those gives the triangle.
    """
    size = x.shape[op.axis]
    rows = b.pad(b.broadcast(0.0, (size, size), [x]), [(0, 0), (1, 0)], value=1.0)
    identity = b.reshape(rows, (size + 1, size))
    positions = b.add(ops.ArgReduce("max", 0), identity)
    triangle = b.binary("less_equal", b.reshape(positions, (size, 1)), positions)
    moved = b.move_axis(x, op.axis, -1)
    sums = b.matmul(b.reshape(moved, (-1, size)), b.cast(triangle, DType.FLOAT32))
    return b.move_axis(b.reshape(sums, moved.shape, [moved]), -1, op.axis)


@rule(root=ops.Conv | ops.Pool)
def same_pads_by_choice(
    op: ops.Conv | ops.Pool, b: Rewriter, x: Value, *weights: Value
) -> Value | None:
    """Strided "same" padding -> a Pad for each way that it can fall, and a choice by the size.

    A mean must count its padding: see `mean_counting_pads`.
    """
    if op.pads != "same":
        return None
    if isinstance(op, ops.Conv):
        extents, fill = dilated(weights[0].weight.shape[:-2], op.dilations), 0.0
    elif op.fn == "max" or op.count_pads:
        extents, fill = op.window, LOWEST if op.fn == "max" else 0.0
    else:
        return None
    for axis, extent, stride in zip(op.spatial_axes(x.rank), extents, op.strides, strict=True):
        x = _padded_by_choice(b, x, axis, extent, stride, fill)
    return b.add(replace(op, pads=((0, 0),) * len(extents)), x, *weights)


def _padded_by_choice(
    b: Builder, x: Value, axis: int, extent: int, stride: int, fill: float
) -> Value:
    """Every choice adds `extent - 1` cells: any surplus is too little for another window."""

    def padded(before: int) -> Value:
        pads = [(before, extent - 1 - before) if i == axis else (0, 0) for i in range(x.rank)]
        return b.pad(x, pads, value=fill)

    exact = same_pads([x.shape[axis]], [extent], [stride])
    if exact != "same":
        return padded(exact[0][0])
    # Half a cell off, so that a division that is a little out still rounds down rightly.
    last = b.minus(_measured(b, x.shape[axis], x), 0.5)
    spare = b.minus(last, b.times(b.unary("floor", b.divide(last, stride)), stride))
    least = max(extent - stride, 0) // 2
    y = padded(least)
    for before in range(least + 1, (extent - 1) // 2 + 1):
        y = b.where(b.binary("less", spare, extent - 2 * before), padded(before), y)
    return y


@rule(root=ops.Resize)
def resize_for_any_size(op: ops.Resize, b: Rewriter, x: Value) -> Value:
    """Along each axis, gathers the cells whose positions `Resize.samples` would compute."""
    for axis in op.spatial_axes(x.rank):
        before = _measured(b, x.shape[axis], x)
        last = b.minus(before, 1.0)
        at = _sample_positions(op, b, before, b.result.shape[axis], x)
        at = b.binary("min", b.unary("relu", at), last)
        low = b.unary("floor", at)
        near = b.add(ops.Gather(axis), x, b.cast(low, DType.INT32))
        if op.method == "linear":
            high = b.cast(b.binary("min", b.plus(low, 1.0), last), DType.INT32)
            step = b.minus(b.add(ops.Gather(axis), x, high), near)
            near = b.plus(near, b.times(step, b.along(b.minus(at, low), axis, x.rank)))
        x = near
    return x


def _sample_positions(op: ops.Resize, b: Builder, before: Value, size: Dim, like: Value) -> Value:
    cells = b.positions(b.broadcast(0.0, (size,), [like]), 0)
    after = _measured(b, size, like)
    if op.grid == "corners":
        gaps = b.binary("max", b.minus(after, 1.0), 1.0)
        at = b.times(cells, b.divide(b.minus(before, 1.0), gaps))
        return b.plus(at, 0.5) if op.method == "nearest" else at
    if op.grid == "asymmetric" and not (op.method == "nearest" and op.factors):
        return b.times(cells, b.divide(before, after))
    at = b.times(b.plus(cells, 0.5), b.divide(before, after))
    return at if op.method == "nearest" else b.minus(at, 0.5)
