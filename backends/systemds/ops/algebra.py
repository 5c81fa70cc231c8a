"""Products and reductions in DML."""

from __future__ import annotations

from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.systemds import text
from kcc.backends.systemds.emitter import DmlEmitter
from kcc.backends.systemds.matrix import Matrix, block
from kcc.backends.systemds.ops.movement import expand, permute
from kcc.backends.systemds.selection import why_dynamic
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Axes, inverse, product, static
from kcc.passes.analysis.constants import is_filled_with

table = OpTable()

_ROW_REDUCTIONS = {"sum": "rowSums", "mean": "rowMeans", "max": "rowMaxs", "min": "rowMins"}
_ROW_REDUCTIONS |= {"prod": "rowProds"}


@table.op(ops.Linear)
def linear(op: ops.Linear, e: DmlEmitter, x: Value, kernel: Value, bias: Value) -> Matrix:
    rows = e.split(x, x.rank - op.axes)
    code = f"{rows} %*% {e.split(kernel, 1)}"
    code += "" if is_filled_with(bias, 0) else f" + {e.bias(bias, 0)}"
    return e.let(code, rows.rows, kernel.shape[1])


def _why_not_matmul(op: ops.MatMul, query: Query, left: Value, right: Value) -> str | None:
    return None if product(right.shape[:-2]) == 1 else why_dynamic(left.shape[-1:])


@table.op(ops.MatMul, why_illegal=_why_not_matmul)
def matmul(op: ops.MatMul, e: DmlEmitter, left: Value, right: Value) -> Matrix:
    *leading, height, width = e.result.shape
    if product(right.shape[:-2]) == 1:
        rows = e.split(left, left.rank - 1)
        return e.let(f"{rows} %*% {e.split(right, right.rank - 1)}", rows.rows, width)
    # A product for each sample. The loop is over the shared axis, so each pass does all samples.
    (depth,) = static(left.shape[-1:])
    count = product(leading)
    a = expand(e, left, (*leading, height, depth)).view(count * height, depth)
    b = expand(e, right, (*leading, depth, width)).view(count, depth * width)
    a, b = e.named(a, "left"), e.named(b, "right")
    each, total = text.size(height), text.size(a.rows)
    owners = (
        f"table(seq(1, {total}), ceil(seq(1, {total}) / ({each})), {total}, {text.size(count)})"
    )
    repeat = e.let(owners, a.rows, count, "repeat")
    y = e.let(text.filled("0", a.rows, width), a.rows, width)
    with e.loop("k", 1, depth) as k:
        e.line(f"{y} = {y} + ({repeat} %*% {b}[, {block(k, width)}]) * {a}[, {k}]")
    return y


@table.op(ops.Reduce)
def reduce(op: ops.Reduce, e: DmlEmitter, x: Value) -> Matrix:
    rows = _rows(e, x, op.axes)
    return e.let(f"{_ROW_REDUCTIONS[op.fn]}({rows})", rows.rows, 1)


@table.op(ops.Softmax)
def softmax(op: ops.Softmax, e: DmlEmitter, x: Value) -> Matrix:
    rows = e.named(_rows(e, x, (op.axis,)), "rows")
    if op.log:
        low = e.like(rows, f"{rows} - rowMaxs({rows})", "shifted")
        return _back(e, e.like(rows, f"{low} - log(rowSums(exp({low})))"), x, op.axis)
    powers = e.like(rows, f"exp({rows} - rowMaxs({rows}))", "exp")
    return _back(e, e.like(rows, f"{powers} / rowSums({powers})"), x, op.axis)


@table.op(ops.CumSum)
def cumsum(op: ops.CumSum, e: DmlEmitter, x: Value) -> Matrix:
    rows = _rows(e, x, (op.axis,))
    return _back(e, e.like(rows, f"t(cumsum(t({rows})))"), x, op.axis)


@table.op(ops.ArgReduce)
def arg_reduce(op: ops.ArgReduce, e: DmlEmitter, x: Value) -> Matrix:
    rows = e.named(_rows(e, x, (op.axis,)), "rows")
    return e.let(_first_best(rows, _ROW_REDUCTIONS[op.fn]), rows.rows, 1)


@table.op(ops.TopK)
def top_k(op: ops.TopK, e: DmlEmitter, x: Value) -> list[Matrix]:
    rows = e.split(x, x.rank - 1)
    empty = text.filled("0", rows.rows, op.k)
    values, indices = e.let(empty, rows.rows, op.k), e.let(empty, rows.rows, op.k, "indices")
    free = e.like(rows, text.filled("1", rows.rows, rows.columns), "free")
    size = text.size(rows.columns)
    with e.loop("rank", 1, op.k) as rank:
        lowest = text.filled(text.number(float("-inf")), rows.rows, rows.columns)
        left = e.like(rows, f"ifelse({free}, {rows}, {lowest})", "left")
        best = e.like(rows, f"({left} == rowMaxs({left})) * {free} * {_countdown(rows)}", "best")
        e.line(f"{values}[, {rank}] = rowMaxs({left})")
        e.line(f"{indices}[, {rank}] = {size} - rowMaxs({best})")
        e.line(f"{free} = {free} * ({best} != rowMaxs({best}))")
    return [values, indices]


def _first_best(rows: Matrix, reduction: str) -> str:
    """rowIndexMax would give the last of several equal ones."""
    size = text.size(rows.columns)
    return f"{size} - rowMaxs(({rows} == {reduction}({rows})) * {_countdown(rows)})"


def _countdown(rows: Matrix) -> str:
    """A row of n, n - 1 ... 1. SystemDS cannot broadcast a 1 by 1 matrix in a chain of products."""
    return "1" if rows.columns == 1 else f"t(seq({text.size(rows.columns)}, 1))"


def _axes_last(x: Value, axes: Axes) -> Axes:
    return (*(axis for axis in range(x.rank) if axis not in axes), *axes)


def _rows(e: DmlEmitter, x: Value, axes: Axes) -> Matrix:
    """`x` with `axes` along the columns, and all others down the rows."""
    perm = _axes_last(x, axes)
    moved = tuple(x.shape[axis] for axis in perm)
    return permute(e, e[x], x.shape, perm).split(moved, x.rank - len(axes))


def _back(e: DmlEmitter, rows: Matrix, x: Value, axis: int) -> Matrix:
    perm = _axes_last(x, (axis,))
    return permute(e, rows, tuple(x.shape[axis] for axis in perm), inverse(perm))
