"""Picks rows or columns by a product with a sparse matrix of ones.

Only lists along one axis are stored. The script works out the rest, so that the files do not grow
with the size of a tensor.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from kcc.backends.systemds import text
from kcc.backends.systemds.script import Matrix, Script
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.types import BATCH, Axes, Dim, Shape, known, product, quotient
from kcc.compiler.ir.weights import Weight

_LARGEST_EXACT_INDEX = 1 << 24
_USUAL_BATCH = 32

MAX_TABLE_COLUMNS = 4000
"""Spark cuts a table into blocks of 1000 by 1000, and handles even the empty ones."""


def fixed(shape: Sequence[Dim]) -> tuple[int, ...]:
    sizes = known(shape)
    if sizes is None:
        raise UnsupportedError("it works across the samples of a batch, whose number is open")
    return sizes


def finite(x: Matrix) -> str:
    """For a product that moves elements, whose zeros would turn an infinity into NaN.

    These bounds are infinite as float32.
    """
    return f"max(min({x}, 1e300), -1e300)"


def take(s: Script, x: Matrix, shape: Shape, axis: int, order: Weight, key: Hashable) -> Matrix:
    """`x`, a tensor of `shape`, at the positions `order` along one axis."""
    size, inner = fixed((shape[axis], product(shape[axis + 1 :])))
    if size > _LARGEST_EXACT_INDEX:
        raise UnsupportedError(f"it would reorder {size:,} columns, past the limit of 2**24")
    column = order.reshape(-1, 1).map(lambda positions: positions % size)
    picked = s.store(column, "positions", (key, size))
    outer = product(shape[:axis])
    in_a_sample = outer if isinstance(outer, int) else quotient(outer, BATCH)
    is_wide = max(size, order.size) * inner > MAX_TABLE_COLUMNS
    # A table of rows grows with the batch, so it must be much the smaller for one sample.
    if is_wide and isinstance(in_a_sample, int) and _USUAL_BATCH * in_a_sample < inner:
        rows = x.split(shape, axis + 1)
        wanted = _sums(s, [*_multiples(outer, size), picked])
        count = text.size(wanted.rows)
        chooser = f"table(seq(1, {count}), {wanted} + 1, {count}, {text.size(rows.rows)})"
        s.extra_work.append(wanted.rows * inner)
        return Matrix(f"({chooser} %*% {finite(rows)})", wanted.rows, inner)
    starts = picked if inner == 1 else picked._replace(code=f"({picked} * {inner})")
    return _columns(s, x.split(shape, axis), _sums(s, [starts, *_multiples(inner, 1)]))


def reorder(s: Script, x: Matrix, shape: Shape, perm: Axes) -> Matrix:
    """Transposes each row, a tensor of `shape`."""
    sizes = fixed(shape)
    offsets = [m for axis in perm for m in _multiples(sizes[axis], product(sizes[axis + 1 :]))]
    return _columns(s, x, _sums(s, offsets))


def _columns(s: Script, x: Matrix, wanted: Matrix) -> Matrix:
    s.extra_work.append(x.rows * wanted.rows)
    chooser = f"table({wanted} + 1, seq(1, {wanted.rows}), {x.columns}, {wanted.rows})"
    return Matrix(f"({finite(x)} %*% {chooser})", x.rows, wanted.rows)


def _multiples(count: Dim, step: Dim) -> list[Matrix]:
    """The column 0, step, 2 * step ..., unless it is just the 0."""
    steps = f"seq(0, {count - 1 if isinstance(count, int) else text.size(count) + '-1'})"
    return [Matrix(steps if step == 1 else f"({steps} * {step})", count, 1)] * (count != 1)


def _sums(s: Script, offsets: Sequence[Matrix]) -> Matrix:
    """A column of every sum of one number from each column, the last varying fastest."""
    total, *others = offsets
    for more in others:
        grid = f"({total} %*% {text.filled('1', 1, more.rows)} + t({more}))"
        total = Matrix(grid, total.rows, more.rows).view(total.rows * more.rows, 1)
    return s.named(total, "cells") if others else total
