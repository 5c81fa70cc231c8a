"""Products and reductions in DML."""

from __future__ import annotations

from kcc.backends.systemds import text
from kcc.backends.systemds.movement import expand, permute
from kcc.backends.systemds.script import Matrix, Script, block, writes
from kcc.backends.systemds.selection import fixed
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Axes, inverse, product
from kcc.passes.analysis.constants import is_filled_with

_ROW_REDUCTIONS = {"sum": "rowSums", "mean": "rowMeans", "max": "rowMaxs", "min": "rowMins"}
_ROW_REDUCTIONS |= {"prod": "rowProds"}


@writes(ops.Linear)
def linear(op: ops.Linear, s: Script, x: Value, kernel: Value, bias: Value) -> Matrix:
    rows = s.split(x, x.rank - op.axes)
    code = f"{rows} %*% {s.split(kernel, 1)}"
    code += "" if is_filled_with(bias, 0) else f" + {s.bias(bias, 0)}"
    return s.let(code, rows.rows, kernel.shape[1])


@writes(ops.MatMul)
def matmul(op: ops.MatMul, s: Script, left: Value, right: Value) -> Matrix:
    *leading, height, width = op.infer(left.type, right.type).shape
    if product(right.shape[:-2]) == 1:
        rows = s.split(left, left.rank - 1)
        return s.let(f"{rows} %*% {s.split(right, right.rank - 1)}", rows.rows, width)
    # A product for each sample. The loop is over the shared axis, so each pass does all samples.
    (depth,) = fixed(left.shape[-1:])
    count = product(leading)
    a = expand(s, left, (*leading, height, depth)).view(count * height, depth)
    b = expand(s, right, (*leading, depth, width)).view(count, depth * width)
    a, b = s.named(a, "left"), s.named(b, "right")
    each, total = text.size(height), text.size(a.rows)
    owners = (
        f"table(seq(1, {total}), ceil(seq(1, {total}) / ({each})), {total}, {text.size(count)})"
    )
    repeat = s.let(owners, a.rows, count, "repeat")
    y = s.let(text.filled("0", a.rows, width), a.rows, width)
    with s.loop("k", 1, depth) as k:
        s.line(f"{y} = {y} + ({repeat} %*% {b}[, {block(k, width)}]) * {a}[, {k}]")
    return y


@writes(ops.Reduce)
def reduce(op: ops.Reduce, s: Script, x: Value) -> Matrix:
    rows = _rows(s, x, op.axes)
    return s.let(f"{_ROW_REDUCTIONS[op.fn]}({rows})", rows.rows, 1)


@writes(ops.Softmax)
def softmax(op: ops.Softmax, s: Script, x: Value) -> Matrix:
    rows = s.named(_rows(s, x, (op.axis,)), "rows")
    if op.log:
        low = s.like(rows, f"{rows} - rowMaxs({rows})", "shifted")
        return _back(s, s.like(rows, f"{low} - log(rowSums(exp({low})))"), x, op.axis)
    powers = s.like(rows, f"exp({rows} - rowMaxs({rows}))", "exp")
    return _back(s, s.like(rows, f"{powers} / rowSums({powers})"), x, op.axis)


@writes(ops.CumSum)
def cumsum(op: ops.CumSum, s: Script, x: Value) -> Matrix:
    rows = _rows(s, x, (op.axis,))
    return _back(s, s.like(rows, f"t(cumsum(t({rows})))"), x, op.axis)


@writes(ops.ArgReduce)
def arg_reduce(op: ops.ArgReduce, s: Script, x: Value) -> Matrix:
    rows = s.named(_rows(s, x, (op.axis,)), "rows")
    return s.let(_first_best(rows, _ROW_REDUCTIONS[op.fn]), rows.rows, 1)


@writes(ops.TopK)
def top_k(op: ops.TopK, s: Script, x: Value) -> list[Matrix]:
    rows = s.split(x, x.rank - 1)
    empty = text.filled("0", rows.rows, op.k)
    values, indices = s.let(empty, rows.rows, op.k), s.let(empty, rows.rows, op.k, "indices")
    free = s.like(rows, text.filled("1", rows.rows, rows.columns), "free")
    size = text.size(rows.columns)
    with s.loop("rank", 1, op.k) as rank:
        lowest = text.filled(text.number(float("-inf")), rows.rows, rows.columns)
        left = s.like(rows, f"ifelse({free}, {rows}, {lowest})", "left")
        best = s.like(rows, f"({left} == rowMaxs({left})) * {free} * t(seq({size}, 1))", "best")
        s.line(f"{values}[, {rank}] = rowMaxs({left})")
        s.line(f"{indices}[, {rank}] = {size} - rowMaxs({best})")
        s.line(f"{free} = {free} * ({best} != rowMaxs({best}))")
    return [values, indices]


def _first_best(rows: Matrix, reduction: str) -> str:
    """rowIndexMax would give the last of several equal ones."""
    size = text.size(rows.columns)
    return f"{size} - rowMaxs(({rows} == {reduction}({rows})) * t(seq({size}, 1)))"


def _axes_last(x: Value, axes: Axes) -> Axes:
    return (*(axis for axis in range(x.rank) if axis not in axes), *axes)


def _rows(s: Script, x: Value, axes: Axes) -> Matrix:
    """`x` with `axes` along the columns, and all others down the rows."""
    perm = _axes_last(x, axes)
    moved = tuple(x.shape[axis] for axis in perm)
    return permute(s, s[x], x.shape, perm).split(moved, x.rank - len(axes))


def _back(s: Script, rows: Matrix, x: Value, axis: int) -> Matrix:
    perm = _axes_last(x, (axis,))
    return permute(s, rows, tuple(x.shape[axis] for axis in perm), inverse(perm))
