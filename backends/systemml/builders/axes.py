"""Work along one axis of a row, as convolutions: Caffe2DML has no layer that moves data."""

import math
from collections.abc import Sequence

import numpy as np

from kcc.backends.systemml.builders.images import convolve, deconvolve, filled
from kcc.backends.systemml.emitter import Layer, Operand, SystemMLEmitter
from kcc.compiler.ir.types import Array
from kcc.compiler.ir.weights import Weight


def selection(size: int, indices: Sequence[int] | Array) -> Weight:
    """The matrix that picks these of `size` positions; one out of range gives a zero."""
    return Weight.synthetic((size, len(indices)), lambda: np.arange(size)[:, None] == indices)


def contract(
    e: SystemMLEmitter,
    x: Layer,
    shape: Sequence[int],
    axis: int,
    matrix: Weight,
    bias: Weight | None = None,
) -> Layer:
    """Multiplies one axis by a matrix (in, out). That axis comes first in the result."""
    outer, size, inner = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    if outer * inner == 1:
        return e.inner_product(x, matrix, bias)
    if outer == 1:
        fits = x.view[0] == size and math.prod(x.view) == x.size
        image = x if fits else e.viewed(x, (size, inner, 1))
        return convolve(e, image, matrix.reshape(1, 1, size, -1), bias)
    column = e.viewed(x, (1, outer * size, inner))
    return convolve(e, column, matrix.reshape(size, 1, 1, -1), bias, strides=(size, 1))


def transpose(e: SystemMLEmitter, x: Layer, shape: Sequence[int], perm: Sequence[int]) -> Layer:
    """Brings axes to the front, one at a time, until they are in order."""
    wanted = [axis for axis in perm if shape[axis] != 1]
    order = sorted(wanted)
    moves = next(n for n in range(len(wanted) + 1) if wanted[n:] == sorted(wanted[n:]))
    for axis in reversed(wanted[:moves]):
        identity = selection(shape[axis], np.arange(shape[axis]))
        x = contract(e, x, [shape[a] for a in order], order.index(axis), identity)
        order = [axis, *(a for a in order if a != axis)]
    return x


def from_front(e: SystemMLEmitter, x: Layer, shape: Sequence[int], axis: int) -> Layer:
    """Gives `shape` to rows that have that axis first."""
    now = (shape[axis], *shape[:axis], *shape[axis + 1 :])
    return transpose(e, x, now, (*range(1, axis + 1), 0, *range(axis + 1, len(shape))))


def to_front(e: SystemMLEmitter, x: Layer, shape: Sequence[int], axis: int) -> Layer:
    return transpose(e, x, shape, (axis, *range(axis), *range(axis + 1, len(shape))))


def along(
    e: SystemMLEmitter,
    x: Layer,
    shape: Sequence[int],
    axis: int,
    matrix: Weight,
    bias: Weight | None = None,
) -> Layer:
    """Multiplies one axis by a matrix, leaving it in its place."""
    after = (*shape[:axis], matrix.shape[1], *shape[axis + 1 :])
    return from_front(e, contract(e, x, shape, axis, matrix, bias), after, axis)


def take(e: SystemMLEmitter, x: Layer, shape: Sequence[int], picks: dict[int, Array]) -> Layer:
    """The given positions along each of some axes."""
    sizes = list(shape)
    for axis, indices in picks.items():
        if not np.array_equal(indices, np.arange(sizes[axis])):
            x = along(e, x, sizes, axis, selection(sizes[axis], indices))
            sizes[axis] = len(indices)
    return x


def tile(e: SystemMLEmitter, x: Operand, shape: Sequence[int], wanted: Sequence[int]) -> Layer:
    """`x` repeated along each axis, up to the wanted size. An Upsample would round it."""
    if isinstance(x, Weight):
        counts = [full // size for size, full in zip(shape, wanted, strict=True)]
        if not e.is_fixed(x):
            return tile(e, e.constant_row(x), shape, wanted)
        if x.size == 1:
            return filled(e, math.prod(wanted), x)
        return e.constant_row(x.map(lambda data: np.tile(data, counts), wanted))
    sizes = list(shape)
    for axis, full in enumerate(wanted):
        if full > sizes[axis]:
            e.reserve(math.prod(wanted))
            outer, inner = math.prod(sizes[:axis]), math.prod(sizes[axis:])
            rows, count = e.viewed(x, (1, outer, inner)), full // sizes[axis]
            x = deconvolve(e, rows, Weight.ones((count, 1, 1, 1)), strides=(count, 1))
            sizes[axis] = full
    return x
