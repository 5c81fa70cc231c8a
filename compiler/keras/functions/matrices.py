"""Triangles, diagonals and outer products."""

from __future__ import annotations

from typing import Any

from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType, expect, static
from kcc.compiler.keras.functions.arithmetic import binary, where
from kcc.compiler.keras.functions.constants import full
from kcc.compiler.keras.functions.context import Context
from kcc.compiler.keras.functions.movement import broadcast_to, expand_dims, reshape, swap_axes
from kcc.compiler.keras.functions.reductions import REDUCTIONS
from kcc.compiler.keras.functions.table import define
from kcc.compiler.keras.functions.values import integer, joined, shape_of


def in_band(c: Context, x: Value, lowest: int | None, highest: int | None) -> Value:
    """Where column minus row, in the last two axes of `x`, is within the bounds that are given."""
    expect(x.rank >= 2, f"expected matrices, not shape {x.shape}")
    rows, columns = c.b.positions(x, -2), c.b.positions(x, -1)
    sides = [
        c.b.binary(fn, columns, c.b.plus(rows, c.real(bound)))
        for fn, bound in (("greater_equal", lowest), ("less_equal", highest))
        if bound is not None
    ]
    return c.b.binary("and", *sides) if len(sides) == 2 else sides[0]


def _zero_outside(c: Context, keep: Value, x: Value) -> Value:
    return c.b.binary("and", keep, x) if x.type.dtype is DType.BOOL else where(c, keep, x, 0)


def _banded(c: Context, x: Any, lowest: int | None, highest: int | None) -> Value:
    value = c.tensor(x)
    if lowest is None and highest is None:
        return value
    return _zero_outside(c, in_band(c, value, lowest, highest), value)


def _band_part(c: Context, x: Any, below: Any, above: Any) -> Value:
    lower, upper = integer(below), integer(above)
    return _banded(c, x, None if lower < 0 else -lower, None if upper < 0 else upper)


def _tri(c: Context, rows: Any, columns: Any, k: Any, dtype: Any) -> Value:
    ones = full(c, [rows, rows if columns is None else columns], 1.0, dtype)
    return _banded(c, ones, None, integer(k))


def _diagonal(c: Context, x: Any, offset: Any = 0, first: Any = -2, second: Any = -1) -> Value:
    value, k = c.tensor(x), integer(offset)
    pair = c.axes(value, [first, second])
    value = c.b.transpose(value, [*(a for a in range(value.rank) if a not in pair), *pair])
    rows, columns = static(value.shape[-2:])
    count = min(rows + min(k, 0), columns - max(k, 0))
    expect(count > 0, "the diagonal is empty")
    start = k if k >= 0 else -k * columns
    flat = c.b.reshape(value, (*value.shape[:-2], rows * columns))
    return c.b.slice(flat, -1, start, start + (count - 1) * (columns + 1) + 1, columns + 1)


def _trace(c: Context, x: Any, *where: Any) -> Any:
    return REDUCTIONS["sum"](c, _diagonal(c, x, *where), -1, False)


def _diagonal_matrices(c: Context, x: Any) -> Value:
    value = c.tensor(x)
    rows = c.b.broadcast(c.b.expand_dims(value, -1), (*value.shape, value.shape[-1]))
    return _banded(c, rows, 0, 0)


def _diag(c: Context, x: Any, offset: Any) -> Value:
    value, k = c.tensor(x), integer(offset)
    expect(value.rank in (1, 2), f"`diag` takes a vector or a matrix, not shape {value.shape}")
    if value.rank == 2:
        return _diagonal(c, value, k)
    pads = (max(-k, 0), max(k, 0))
    return c.b.pad(_diagonal_matrices(c, value), [pads, pads[::-1]])


def _set_diagonal(c: Context, x: Any, diagonal: Any) -> Value:
    value = c.tensor(x)
    expect(value.shape[-1] == value.shape[-2], "kcc sets the diagonal only of square matrices")
    return where(c, in_band(c, value, 0, 0), expand_dims(c, diagonal, -1), value)


def _outer(c: Context, x: Any, y: Any) -> Any:
    return binary("mul", c, reshape(c, x, [-1, 1]), reshape(c, y, [1, -1]))


def _meshgrid(c: Context, indexing: Any, *vectors: Any) -> list[Value]:
    flat = [reshape(c, x, [-1]) for x in vectors]
    shape = joined([shape_of(x) for x in flat])
    grids = [broadcast_to(c, c.b.along(x, a, len(flat)), shape) for a, x in enumerate(flat)]
    swapped = {"xy": len(flat) > 1, "ij": False}[indexing]
    return [swap_axes(c, grid, 0, 1) for grid in grids] if swapped else grids


def _cross(c: Context, x: Any, y: Any) -> Value:
    left, right = c.tensors([x, y])
    expect(left.shape[-1] == right.shape[-1] == 3, "kcc crosses only vectors of three")
    ahead, behind = ([c.b.take(v, order, -1) for v in (left, right)] for order in _TURNS)
    return c.b.minus(c.b.times(ahead[0], behind[1]), c.b.times(behind[0], ahead[1]))


_TURNS = ((1, 2, 0), (2, 0, 1))

define("ops.tril", "x k=0", lambda c, x, k: _banded(c, x, None, integer(k)))
define("ops.triu", "x k=0", lambda c, x, k: _banded(c, x, integer(k), None))
define("ops.tri", "N M=None k=0 dtype=None", _tri)
define("tf.linalg.band_part tf.matrix_band_part", "input num_lower num_upper ~name", _band_part)
define("ops.diagonal", "x offset=0 axis1=0 axis2=1", _diagonal)
define("ops.trace", "x offset=0 axis1=0 axis2=1", _trace)
define("ops.diag", "x k=0", _diag)
define("tf.linalg.diag_part tf.matrix_diag_part", "input ~name !k=0", _diagonal)
define("tf.linalg.trace tf.trace", "x ~name", _trace)
define("tf.linalg.diag tf.matrix_diag", "diagonal ~name !k=0", _diagonal_matrices)
define("tf.linalg.set_diag tf.matrix_set_diag", "input diagonal ~name !k=0", _set_diagonal)
define("ops.outer", "x1 x2", _outer)
define("ops.meshgrid tf.meshgrid", "*x indexing='xy'", lambda c, *x: _meshgrid(c, x[-1], *x[:-1]))
define("ops.cross tf.linalg.cross", "x1|a x2|b * !axisa=-1 !axisb=-1 !axisc=-1 !axis ~name", _cross)
