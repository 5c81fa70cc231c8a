"""Picks rows or columns by a product with a sparse matrix of ones.

Only lists along one axis are stored. The script works out the rest, so that the files do not grow
with the size of a tensor.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

from kcc.backends.systemds import text
from kcc.backends.systemds.emitter import DmlEmitter
from kcc.backends.systemds.matrix import Matrix
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.types import BATCH, Axes, Dim, Shape, known, product, quotient, static
from kcc.compiler.ir.weights import Weight

_LARGEST_EXACT_INDEX = 1 << 24
_USUAL_BATCH = 32

MAX_TABLE_COLUMNS = 4000
"""Spark cuts a table into blocks of 1000 by 1000, and handles even the empty ones."""


def why_dynamic(shape: Sequence[Dim]) -> str | None:
    """The reason to refuse an op that needs these sizes, if one depends on the batch."""
    if known(shape) is None:
        return "it works across the samples of a batch, whose number is dynamic"
    return None


def fixed(shape: Sequence[Dim]) -> tuple[int, ...]:
    """Raises for a dynamic size. Which sizes a transpose needs is known only once it is planned."""
    if reason := why_dynamic(shape):
        raise UnsupportedError(reason)
    return static(shape)


def finite(x: Matrix) -> str:
    """`x` with its infinities clamped, since the zeros of a selection matrix would make them NaN.

    The bounds are still infinite as float32.
    """
    return f"max(min({x}, 1e300), -1e300)"


def take(e: DmlEmitter, x: Matrix, shape: Shape, axis: int, order: Weight, key: Hashable) -> Matrix:
    """`x`, a tensor of `shape`, at the positions `order` along one axis."""
    size, inner = fixed((shape[axis], product(shape[axis + 1 :])))
    if size > _LARGEST_EXACT_INDEX:
        raise UnsupportedError(f"it would reorder {size:,} columns, past the limit of 2**24")
    column = order.reshape(-1, 1).map(lambda positions: positions % size + 1)
    picked = e.store(column, "positions", (key, size))
    outer = product(shape[:axis])
    in_a_sample = outer if isinstance(outer, int) else quotient(outer, BATCH)
    is_wide = max(size, order.size) * inner > MAX_TABLE_COLUMNS
    # A table of rows grows with the batch, so it must be much the smaller for one sample.
    if is_wide and isinstance(in_a_sample, int) and _USUAL_BATCH * in_a_sample < inner:
        rows = x.split(shape, axis + 1)
        wanted = _cells(e, [*_whole_axis(outer, size), (picked, 1)])
        count = text.size(wanted.rows)
        chooser = f"table(seq(1, {count}), {wanted}, {count}, {text.size(rows.rows)})"
        e.extra_work.append(wanted.rows * inner)
        return Matrix(f"({chooser} %*% {finite(rows)})", wanted.rows, inner)
    return _columns(e, x.split(shape, axis), _cells(e, [(picked, inner), *_whole_axis(inner, 1)]))


def reorder(e: DmlEmitter, x: Matrix, shape: Shape, perm: Axes) -> Matrix:
    """Transposes each row of `x`, seen as a tensor of `shape`."""
    sizes = fixed(shape)
    axes = [a for axis in perm for a in _whole_axis(sizes[axis], math.prod(sizes[axis + 1 :]))]
    return _columns(e, x, _cells(e, axes))


def _columns(e: DmlEmitter, x: Matrix, wanted: Matrix) -> Matrix:
    e.extra_work.append(x.rows * wanted.rows)
    chooser = f"table({wanted}, seq(1, {wanted.rows}), {x.columns}, {wanted.rows})"
    return Matrix(f"({finite(x)} %*% {chooser})", x.rows, wanted.rows)


def _whole_axis(size: Dim, stride: int) -> list[tuple[Matrix, int]]:
    return [] if size == 1 else [(Matrix(f"seq(1, {text.size(size)})", size, 1), stride)]


def _cells(e: DmlEmitter, axes: Sequence[tuple[Matrix, int]]) -> Matrix:
    """The column of a tensor's cells, from a column of positions and a stride for each axis.

    All count from 1: SystemDS drops a sum's term that is all zeros, and with it the sum's shape.
    """
    total, *others = (
        x if stride == 1 else x._replace(code=f"({x} * {stride})") for x, stride in axes
    )
    for more in others:
        grid = f"({total} %*% {text.filled('1', 1, more.rows)} + t({more}))"
        total = Matrix(grid, total.rows, more.rows).view(total.rows * more.rows, 1)
    excess = sum(stride for _, stride in axes) - 1
    return e.like(total, f"{total} - {excess}", "cells") if excess else total
