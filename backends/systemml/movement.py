"""Matrix products and data movement, as convolutions: Caffe2DML has no layer that moves data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kcc.backends.systemml.emulation.channels import column, step
from kcc.backends.systemml.net import Layer, Net, Operand, row_shape, writes
from kcc.backends.systemml.spatial import as_image, convolve, deconvolve, filled, shift
from kcc.compiler import ops
from kcc.compiler.ir.types import Array
from kcc.compiler.ir.weights import Weight


def selection(size: int, indices: Sequence[int] | Array) -> Weight:
    """The matrix that picks these of `size` positions; one out of range gives a zero."""
    return Weight.synthetic((size, len(indices)), lambda: np.arange(size)[:, None] == indices)


def contract(
    net: Net, x: Layer, shape: Sequence[int], axis: int, matrix: Weight, bias: Weight | None = None
) -> Layer:
    """Multiplies one axis by a matrix (in, out). That axis comes first in the result."""
    outer, size, inner = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    if outer * inner == 1:
        return net.inner_product(x, matrix, bias)
    if outer == 1:
        fits = x.view[0] == size and math.prod(x.view) == x.size
        image = x if fits else net.viewed(x, (size, inner, 1))
        return convolve(net, image, matrix.reshape(1, 1, size, -1), bias)
    column = net.viewed(x, (1, outer * size, inner))
    return convolve(net, column, matrix.reshape(size, 1, 1, -1), bias, strides=(size, 1))


def transpose(net: Net, x: Layer, shape: Sequence[int], perm: Sequence[int]) -> Layer:
    """Brings axes to the front, one at a time, until they are in order."""
    wanted = [axis for axis in perm if shape[axis] != 1]
    order = sorted(wanted)
    moves = next(n for n in range(len(wanted) + 1) if wanted[n:] == sorted(wanted[n:]))
    for axis in reversed(wanted[:moves]):
        identity = selection(shape[axis], np.arange(shape[axis]))
        x = contract(net, x, [shape[a] for a in order], order.index(axis), identity)
        order = [axis, *(a for a in order if a != axis)]
    return x


def from_front(net: Net, x: Layer, shape: Sequence[int], axis: int) -> Layer:
    """Gives `shape` to rows that have that axis first."""
    now = (shape[axis], *shape[:axis], *shape[axis + 1 :])
    return transpose(net, x, now, (*range(1, axis + 1), 0, *range(axis + 1, len(shape))))


def to_front(net: Net, x: Layer, shape: Sequence[int], axis: int) -> Layer:
    return transpose(net, x, shape, (axis, *range(axis), *range(axis + 1, len(shape))))


def along(
    net: Net, x: Layer, shape: Sequence[int], axis: int, matrix: Weight, bias: Weight | None = None
) -> Layer:
    """Multiplies one axis by a matrix, leaving it in its place."""
    after = (*shape[:axis], matrix.shape[1], *shape[axis + 1 :])
    return from_front(net, contract(net, x, shape, axis, matrix, bias), after, axis)


def take(net: Net, x: Layer, shape: Sequence[int], picks: dict[int, Array]) -> Layer:
    """The given positions along each of some axes."""
    sizes = list(shape)
    for axis, indices in picks.items():
        if not np.array_equal(indices, np.arange(sizes[axis])):
            x = along(net, x, sizes, axis, selection(sizes[axis], indices))
            sizes[axis] = len(indices)
    return x


def spread(net: Net, x: Operand, shape: Sequence[int], wanted: Sequence[int]) -> Layer:
    """`x` repeated along each axis, up to the wanted size. An Upsample would round it."""
    if isinstance(x, Weight):
        counts = [full // size for size, full in zip(shape, wanted, strict=True)]
        if net.trains(x):
            return spread(net, net.constant(x), shape, wanted)
        if x.size == 1:
            return filled(net, math.prod(wanted), x)
        return net.constant(x.map(lambda data: np.tile(data, counts), wanted))
    sizes = list(shape)
    for axis, full in enumerate(wanted):
        if full > sizes[axis]:
            net.reserve(math.prod(wanted))
            outer, inner = math.prod(sizes[:axis]), math.prod(sizes[axis:])
            rows, count = net.viewed(x, (1, outer, inner)), full // sizes[axis]
            x = deconvolve(net, rows, Weight.ones((count, 1, 1, 1)), strides=(count, 1))
            sizes[axis] = full
    return x


@writes(ops.Reshape, ops.Flatten)
def write_nothing(net: Net, op: ops.Reshape, x: Layer, *like: Layer) -> Layer:
    """A row has no shape. Whoever needs a view asks for it."""
    return x


@writes(ops.Linear)
def write_linear(net: Net, op: ops.Linear, x: Layer, kernel: Weight, bias: Weight) -> Layer:
    shape = (*row_shape(net.node.result)[:-1], kernel.shape[0])
    return along(net, x, shape, len(shape) - 1, kernel, bias)


@writes(ops.Transpose)
def write_transpose(net: Net, op: ops.Transpose, x: Layer) -> Layer:
    return transpose(net, x, row_shape(net.node.operands[0]), op.perm)


@writes(ops.Concat)
def write_concat(net: Net, op: ops.Concat, *operands: Layer) -> Layer:
    """Caffe2DML joins whole rows, so the axis goes first and then back."""
    shapes = map(row_shape, net.node.operands)
    parts = [to_front(net, x, shape, op.axis) for x, shape in zip(operands, shapes, strict=True)]
    return from_front(net, net.concat(parts), row_shape(net.node.result), op.axis)


@writes(ops.Slice)
def write_slice(net: Net, op: ops.Slice, x: Layer) -> Layer:
    shape = row_shape(net.node.operands[0])
    kept = op.indices(shape[op.axis])
    if len(shape) <= 4 and op.axis >= 2 and op.step == 1:
        cut = (-kept.start, kept.stop - shape[op.axis])
        return shift(net, as_image(net, x), [cut if a == op.axis else (0, 0) for a in (2, 3)])
    return take(net, x, shape, {op.axis: np.array(kept)})


@writes(ops.Pad)
def write_pad(net: Net, op: ops.Pad, x: Layer) -> Layer:
    shape = row_shape(net.node.operands[0])
    if len(shape) <= 4 and op.mode == "constant" and not any(op.pads[1]):
        y = shift(net, as_image(net, x), (*op.pads[2:], (0, 0), (0, 0))[:2])
    else:
        how: dict[str, Any] = (
            {"constant_values": -1} if op.mode == "constant" else {"mode": op.mode}
        )
        picks = {a: np.pad(np.arange(size), op.pads[a], **how) for a, size in enumerate(shape)}
        y = take(net, x, shape, picks)
    if op.mode != "constant" or op.value == 0:
        return y
    border = Weight.synthetic(
        (y.size,), lambda: np.pad(np.zeros(shape), op.pads, constant_values=op.value).ravel()
    )
    return net.sum([y, net.constant(border)])


@writes(ops.Tile, ops.Broadcast)
def write_tile(net: Net, op: ops.Tile | ops.Broadcast, x: Operand, *like: Layer) -> Layer:
    return spread(net, x, row_shape(net.node.operands[0]), row_shape(net.node.result))


@writes(ops.Gather)
def write_gather(net: Net, op: ops.Gather, x: Operand, indices: Operand) -> Layer:
    if isinstance(indices, Weight):
        assert isinstance(x, Layer)
        return take(net, x, row_shape(net.node.operands[0]), {op.axis: indices.read().ravel()})
    assert isinstance(x, Weight)
    table = x.reshape(x.shape[0], -1)
    rows = contract(
        net, _one_hot(net, indices, x.shape[0]), (1, x.shape[0], indices.size), 1, table
    )
    return from_front(net, rows, (indices.size, table.shape[1]), 1)


@writes(ops.OneHot)
def write_one_hot(net: Net, op: ops.OneHot, x: Layer) -> Layer:
    return from_front(net, _one_hot(net, x, op.depth), (x.size, op.depth), 1)


def _one_hot(net: Net, x: Layer, depth: int) -> Layer:
    """`(x < v + 1) - (x < v)` for each class v, which truncates like a cast; classes first."""
    bounds = Weight.of([math.nextafter(-1, 0), *range(1, depth + 1)], np.float64)
    net.reserve(bounds.size * x.size)
    gaps = convolve(net, column(net, x), Weight.full((1, 1, 1, bounds.size), -1), bounds)
    below = net.viewed(step(net, gaps), (1, bounds.size, x.size))
    return convolve(net, below, Weight.of([-1.0, 1.0]).reshape(2, 1, 1, 1))
