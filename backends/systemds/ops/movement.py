"""Ops that move elements, in DML."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kcc.backends.systemds import text
from kcc.backends.systemds.script import Matrix, Script, writes
from kcc.backends.systemds.selection import MAX_TABLE_COLUMNS, finite, fixed, reorder, take
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Array, Axes, Shape, product
from kcc.compiler.ir.weights import Weight

_MAX_IDENTITY_SIZE = 2048


def permute(s: Script, x: Matrix, shape: Shape, perm: Axes) -> Matrix:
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
            s.extra_work.append(product(shape) * min(height, width))
            return _transpose_rows(rows, height, width)
    return reorder(s, rows, shape[kept:], inner)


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


def expand(s: Script, x: Value, shape: Shape) -> Matrix:
    """`x` broadcast to `shape`."""
    if x.shape == shape:
        return s[x]
    if (number := s.scalar(x)) is not None:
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
        rows = s.view(x, outer, inner) if y is None else y.view(outer, inner)
        if inner == 1:
            y = Matrix(f"({rows} %*% {text.filled('1', 1, count)})", outer, count)
        elif outer == 1:
            y = Matrix(f"({text.filled('1', count, 1)} %*% {rows})", count, inner)
        else:
            y = _take(s, rows, (outer, 1, inner), 1, np.zeros(fixed([count]), int))
        sizes[first : last + 1] = shape[first : last + 1]
    assert y is not None
    return y


def window(
    s: Script, x: Matrix, shape: Shape, pads: Sequence[tuple[int, int]], value: float = 0.0
) -> Matrix:
    """Adds (before, after) cells on each axis, or takes them off where negative."""
    sizes = list(shape)
    for axis, (before, after) in enumerate(pads):
        if not (before or after):
            continue
        rows, inner = s.named(x, "part").split(tuple(sizes), axis), product(sizes[axis + 1 :])
        code = rows.code
        if min(before, after) < 0:
            first, last = fixed(
                (max(-before, 0) * inner + 1, (sizes[axis] + min(after, 0)) * inner)
            )
            code = f"{s.named(rows, 'rows')}[, {first}:{last}]"
        ends = [
            [text.filled(text.number(value), rows.rows, count * inner)] if count > 0 else []
            for count in (before, after)
        ]
        sizes[axis] += before + after
        x = Matrix(_cbind([*ends[0], code, *ends[1]]), rows.rows, sizes[axis] * inner)
    return x


@writes(ops.Reshape, ops.Flatten)
def reshape(op: ops.Reshape | ops.Flatten, s: Script, x: Value, *like: Value) -> Matrix:
    return s[x]


@writes(ops.Transpose)
def transpose(op: ops.Transpose, s: Script, x: Value) -> Matrix:
    return permute(s, s[x], x.shape, op.perm)


@writes(ops.Broadcast)
def broadcast(op: ops.Broadcast, s: Script, x: Value, *like: Value) -> Matrix:
    return expand(s, x, op.infer(x.type, *(other.type for other in like)).shape)


@writes(ops.Concat)
def concat(op: ops.Concat, s: Script, *parts: Value) -> Matrix:
    views = [s.split(part, op.axis) for part in parts]
    shape = op.infer(*(part.type for part in parts)).shape
    return Matrix(_cbind([view.code for view in views]), views[0].rows, product(shape[op.axis :]))


@writes(ops.Pad)
def pad(op: ops.Pad, s: Script, x: Value) -> Matrix:
    if op.mode == "constant":
        return window(s, s[x], x.shape, op.pads, op.value)
    y, sizes = s[x], list(x.shape)
    for axis, pair in enumerate(op.pads):
        if any(pair):
            order = ops.Pad((pair,), op.mode).evaluate(np.arange(*fixed([sizes[axis]])))
            y, sizes[axis] = _take(s, y, tuple(sizes), axis, order), len(order)
    return y


@writes(ops.Tile)
def tile(op: ops.Tile, s: Script, x: Value) -> Matrix:
    y, sizes = s[x], list(x.shape)
    for axis, count in enumerate(op.counts):
        if count > 1:
            rows = (product(sizes[:axis]), 1, product(sizes[axis:]))
            y = _take(s, y, rows, 1, np.zeros(count, int))
            sizes[axis] *= count
    return y


@writes(ops.Slice)
def slice_(op: ops.Slice, s: Script, x: Value) -> Matrix:
    (size,) = fixed([x.shape[op.axis]])
    kept = op.indices(size)
    if op.step != 1:
        return _take(s, s[x], x.shape, op.axis, np.array(kept))
    return window(s, s[x], x.shape, [(0, 0)] * op.axis + [(-kept.start, kept.stop - size)])


@writes(ops.Gather)
def gather(op: ops.Gather, s: Script, x: Value, ids: Value) -> Matrix:
    if ids.is_constant:
        return take(s, s[x], x.shape, op.axis, ids.weight, ids.weight)
    size, count = x.shape[op.axis], product(ids.shape)
    column = s.named(s.split(ids, ids.rank), "ids")
    limit, total = text.size(size), text.size(count)
    # table() would skip an id past the end, and give zeros for it.
    s.line(f'if (min({column}) < 0 | max({column}) >= {limit}) stop("{column}: id out of range")')
    chooser = f"table(seq(1, {total}), {column} + 1, {total}, {limit})"
    if op.axis == 0:
        return Matrix(f"({chooser} %*% {finite(s.split(x, 1))})", count, product(x.shape[1:]))
    outer, inner = product(x.shape[: op.axis]), product(x.shape[op.axis + 1 :])
    table = permute(s, s[x], (outer, size, inner), (1, 0, 2)).view(size, outer * inner)
    found = Matrix(f"({chooser} %*% {finite(table)})", count, outer * inner)
    return permute(s, found, (count, outer, inner), (1, 0, 2))


@writes(ops.OneHot)
def one_hot(op: ops.OneHot, s: Script, ids: Value) -> Matrix:
    column = s.split(ids, ids.rank)
    wide = f"{column} %*% {text.filled('1', 1, op.depth)}"
    return Matrix(f"(({wide}) == t(seq(0, {op.depth - 1})))", column.rows, op.depth)


def _take(s: Script, x: Matrix, shape: Shape, axis: int, order: Array) -> Matrix:
    return take(s, x, shape, axis, Weight.of(order), order.tobytes())


def _cbind(parts: list[str]) -> str:
    return parts[0] if len(parts) == 1 else f"cbind({', '.join(parts)})"
