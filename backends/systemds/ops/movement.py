"""Ops that move elements, in DML."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.systemds import text
from kcc.backends.systemds.emitter import DmlEmitter
from kcc.backends.systemds.matrix import Matrix
from kcc.backends.systemds.selection import (
    MAX_TABLE_COLUMNS,
    finite,
    fixed,
    reorder,
    take,
    why_dynamic,
)
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Array, Axes, Shape, product, static
from kcc.compiler.ir.weights import Weight

table = OpTable()

_MAX_IDENTITY_SIZE = 2048


def permute(e: DmlEmitter, x: Matrix, shape: Shape, perm: Axes) -> Matrix:
    moving = [axis for axis in perm if shape[axis] != 1]
    if moving == sorted(moving):
        return x
    if _is_rotation(moving):
        rows = x.split(shape, moving[0])
        return Matrix(f"t({rows})", rows.columns, rows.rows)
    kept = next(axis for axis, source in enumerate(perm) if axis != source)
    inner = tuple(axis - kept for axis in perm[kept:])
    rows = x.split(shape, kept)
    tail = [axis for axis in moving if axis >= kept]
    if _is_rotation(tail):
        height, width = fixed((product(shape[kept : tail[0]]), product(shape[tail[0] :])))
        if height * width > MAX_TABLE_COLUMNS and min(height, width) <= _MAX_IDENTITY_SIZE:
            e.extra_work.append(product(shape) * min(height, width))
            return _transpose_rows(rows, height, width)
    return reorder(e, rows, shape[kept:], inner)


def _is_rotation(axes: list[int]) -> bool:
    """Whether two runs of axes just change places."""
    return axes == sorted(axes, key=lambda axis: (axis < axes[0], axis))


def _transpose_rows(x: Matrix, height: int, width: int) -> Matrix:
    """Transposes each row, seen as a matrix, by a convolution with an identity."""
    short, long = sorted((height, width))
    identity = f"diag({text.filled('1', short, 1)})"
    shapes = f"input_shape=[{text.size(x.rows)},1,{long},{short}], "
    shapes += f"filter_shape=[{short},1,1,{short}], stride=[1,1], padding=[0,0]"
    if width == short:
        return Matrix(f"conv2d({finite(x)}, {identity}, {shapes})", x.rows, x.columns)
    return Matrix(f"conv2d_backward_data({identity}, {finite(x)}, {shapes})", x.rows, x.columns)


def expand(e: DmlEmitter, x: Value, shape: Shape) -> Matrix:
    """`x` broadcast to `shape`."""
    if x.shape == shape:
        return e[x]
    if (number := e.scalar(x)) is not None:
        height, width = shape[0], product(shape[1:])
        return Matrix(text.filled(text.number(number), height, width), height, width)
    y: Matrix | None = None
    sizes = list(x.shape)
    while short := [axis for axis, dim in enumerate(shape) if dim != sizes[axis]]:
        first = last = short[-1]
        while first and sizes[first - 1] == 1:  # neighbouring axes are repeated as one
            first -= 1
        outer, inner = product(sizes[:first]), product(sizes[last + 1 :])
        count = product(shape[first : last + 1])
        rows = e.view(x, outer, inner) if y is None else y.view(outer, inner)
        if inner == 1:
            y = Matrix(f"({rows} %*% {text.filled('1', 1, count)})", outer, count)
        elif outer == 1:
            y = Matrix(f"({text.filled('1', count, 1)} %*% {rows})", count, inner)
        else:
            y = _take(e, rows, (outer, 1, inner), 1, np.zeros(fixed([count]), int))
        sizes[first : last + 1] = shape[first : last + 1]
    assert y is not None
    return y


def window(
    e: DmlEmitter, x: Matrix, shape: Shape, pads: Sequence[tuple[int, int]], value: float = 0.0
) -> Matrix:
    """Adds (before, after) cells on each axis, or takes them off where negative."""
    sizes = list(shape)
    for axis, (before, after) in enumerate(pads):
        if not (before or after):
            continue
        rows, inner = e.named(x, "part").split(tuple(sizes), axis), product(sizes[axis + 1 :])
        code = rows.code
        if min(before, after) < 0:
            first, last = fixed(
                (max(-before, 0) * inner + 1, (sizes[axis] + min(after, 0)) * inner)
            )
            code = f"{e.named(rows, 'rows')}[, {first}:{last}]"
        ends = [
            [text.filled(text.number(value), rows.rows, count * inner)] if count > 0 else []
            for count in (before, after)
        ]
        sizes[axis] += before + after
        x = Matrix(_cbind([*ends[0], code, *ends[1]]), rows.rows, sizes[axis] * inner)
    return x


@table.op(ops.Reshape, ops.Flatten)
def reshape(op: ops.Reshape | ops.Flatten, e: DmlEmitter, x: Value, *like: Value) -> Matrix:
    return e[x]


@table.op(ops.Transpose)
def transpose(op: ops.Transpose, e: DmlEmitter, x: Value) -> Matrix:
    return permute(e, e[x], x.shape, op.perm)


@table.op(ops.Broadcast)
def broadcast(op: ops.Broadcast, e: DmlEmitter, x: Value, *like: Value) -> Matrix:
    """SystemDS drops a product with ones from the right of a cbind, as if that could broadcast."""
    y = expand(e, x, e.result.shape)
    return e.copy(y) if "%*%" in y.code else y


@table.op(ops.Concat)
def concat(op: ops.Concat, e: DmlEmitter, *parts: Value) -> Matrix:
    views = [e.split(part, op.axis) for part in parts]
    shape = e.result.shape
    return Matrix(_cbind([view.code for view in views]), views[0].rows, product(shape[op.axis :]))


@table.op(ops.Pad)
def pad(op: ops.Pad, e: DmlEmitter, x: Value) -> Matrix:
    if op.mode == "constant":
        return window(e, e[x], x.shape, op.pads, op.value)
    y, sizes = e[x], list(x.shape)
    for axis, pair in enumerate(op.pads):
        if any(pair):
            order = ops.Pad((pair,), op.mode).evaluate(np.arange(*fixed([sizes[axis]])))
            y, sizes[axis] = _take(e, y, tuple(sizes), axis, order), len(order)
    return y


@table.op(ops.Tile)
def tile(op: ops.Tile, e: DmlEmitter, x: Value) -> Matrix:
    y, sizes = e[x], list(x.shape)
    for axis, count in enumerate(op.counts):
        if count > 1:
            rows = (product(sizes[:axis]), 1, product(sizes[axis:]))
            y = _take(e, y, rows, 1, np.zeros(count, int))
            sizes[axis] *= count
    return y


@table.op(ops.Slice, why_illegal=lambda op, _, x: why_dynamic([x.shape[op.axis]]))
def slice_(op: ops.Slice, e: DmlEmitter, x: Value) -> Matrix:
    (size,) = static([x.shape[op.axis]])
    kept = op.indices(size)
    if op.step != 1:
        return _take(e, e[x], x.shape, op.axis, np.array(kept))
    return window(e, e[x], x.shape, [(0, 0)] * op.axis + [(-kept.start, kept.stop - size)])


def _why_not_gather(op: ops.Gather, query: Query, x: Value, ids: Value) -> str | None:
    return why_dynamic(x.shape[op.axis :]) if ids.is_constant else None


@table.op(ops.Gather, why_illegal=_why_not_gather)
def gather(op: ops.Gather, e: DmlEmitter, x: Value, ids: Value) -> Matrix:
    if ids.is_constant:
        return take(e, e[x], x.shape, op.axis, ids.weight, ids.weight)
    size, count = x.shape[op.axis], product(ids.shape)
    column = e.named(e.split(ids, ids.rank), "ids")
    limit, total = text.size(size), text.size(count)
    # table() would skip an id past the end, and give zeros for it.
    e.line(f'if (min({column}) < 0 | max({column}) >= {limit}) stop("{column}: id out of range")')
    chooser = f"table(seq(1, {total}), {column} + 1, {total}, {limit})"
    if op.axis == 0:
        return Matrix(f"({chooser} %*% {finite(e.split(x, 1))})", count, product(x.shape[1:]))
    outer, inner = product(x.shape[: op.axis]), product(x.shape[op.axis + 1 :])
    entries = permute(e, e[x], (outer, size, inner), (1, 0, 2)).view(size, outer * inner)
    found = Matrix(f"({chooser} %*% {finite(entries)})", count, outer * inner)
    return permute(e, found, (count, outer, inner), (1, 0, 2))


@table.op(ops.OneHot)
def one_hot(op: ops.OneHot, e: DmlEmitter, ids: Value) -> Matrix:
    column = e.split(ids, ids.rank)
    wide = f"{column} %*% {text.filled('1', 1, op.depth)}"
    return Matrix(f"(({wide}) == t(seq(0, {op.depth - 1})))", column.rows, op.depth)


def _take(e: DmlEmitter, x: Matrix, shape: Shape, axis: int, order: Array) -> Matrix:
    return take(e, x, shape, axis, Weight.of(order), order.tobytes())


def _cbind(parts: list[str]) -> str:
    return parts[0] if len(parts) == 1 else f"cbind({', '.join(parts)})"
