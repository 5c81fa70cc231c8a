"""Ops that combine, rescale or rank the elements along axes."""

from __future__ import annotations

import math

from kcc.backends.c.emitter import CEmitter
from kcc.backends.c.ops.fusion import SCALE_AND_SHIFT, compute_chain, take_followers
from kcc.backends.c.tensors import Tensor
from kcc.backends.common.op_table import OpTable, Query
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Axes

table = OpTable()

_HOW = {"sum": "SUM", "mean": "SUM", "prod": "PRODUCT", "max": "MAXIMUM", "min": "MINIMUM"}


def _around(e: CEmitter, x: Value, axes: Axes) -> Tensor:
    """As (outer, the axes, inner). Axes that are not neighbours are moved to the end."""
    wide = [axis for axis in sorted(axes) if e[x].shape[axis] > 1] or [0]
    size = math.prod(e[x].shape[axis] for axis in axes)
    if math.prod(e[x].shape[wide[0] : wide[-1] + 1]) == size or size == 1:
        return e.dense(x).reshape(math.prod(e[x].shape[: wide[0]]), size, -1)
    others = (axis for axis in range(x.rank) if axis not in axes)
    return e.densify(e[x].transpose(*others, *axes)).reshape(-1, size, 1)


@table.op(ops.Reduce)
def reduce(op: ops.Reduce, e: CEmitter, x: Value) -> Tensor:
    y, source = e.new_result(), _around(e, x, op.axes)
    outer, size, inner = source.shape
    divisor = float(size if op.fn == "mean" else 1)
    with e.function() as f, f.each(1, y.reshape(outer, inner), source) as (row, matrix):
        f.call("reduce_columns", _HOW[op.fn], size, inner, divisor, f.out(row), matrix)
    return y


@table.op(ops.ArgReduce)
def arg_reduce(op: ops.ArgReduce, e: CEmitter, x: Value) -> Tensor:
    y, lines = e.new_result(), _around(e, x, (op.axis,)).transpose(0, 2, 1)
    outer, inner, size = lines.shape
    with e.function() as f, f.each(2, y.reshape(outer, inner), lines) as (index, line):
        found = f.spell("arg_extreme", line, size, inner, 1.0 if op.fn == "max" else -1.0)
        f.line(f"{f.element(index, is_written=True)} = {found};")
    return y


@table.op(ops.CumSum)
def cumsum(op: ops.CumSum, e: CEmitter, x: Value) -> Tensor:
    y, terms = e.new_result(), _around(e, x, (op.axis,))
    sums, size = y.reshape(*terms.shape), terms.shape[1]
    with e.function() as f:
        f.copy(sums, terms)
        if size > 1:
            later, earlier = sums.slice(1, range(1, size)), sums.slice(1, range(size - 1))
            f.assign(later, "{0} + {1}", earlier, later)
    return y


@table.op(ops.TopK)
def top_k(op: ops.TopK, e: CEmitter, x: Value) -> list[Tensor]:
    results, size = [e.new_result(0), e.new_result(1)], e[x].shape[-1]
    matrices = [*(y.reshape(-1, op.k) for y in results), e.dense(x).reshape(-1, size)]
    with e.function() as f, f.each(1, *matrices) as (values, indices, row):
        f.call("top_k", size, op.k, f.out(values), f.out(indices), row)
    return results


def _why_not_rows(
    op: ops.Softmax | ops.Normalize, query: Query, x: Value, *others: Value
) -> str | None:
    axes = op.mixed_axes(x.type)
    are_last = sorted(axes) == list(range(x.rank - len(axes), x.rank))
    return None if are_last else "its kernel works along the last axes"


@table.op(ops.Softmax, why_illegal=_why_not_rows)
def softmax(op: ops.Softmax, e: CEmitter, x: Value) -> Tensor:
    y, size = e.new_result(), e[x].shape[-1]
    matrices = y.reshape(-1, size), e.dense(x).reshape(-1, size)
    with e.function() as f, f.each(1, *matrices) as (result, row):
        f.call("softmax", size, op.log, f.out(result), row)
    return y


@table.op(ops.Normalize, why_illegal=_why_not_rows)
def normalize(op: ops.Normalize, e: CEmitter, x: Value, scale: Value, shift: Value) -> Tensor:
    y, size = e.new_result(), math.prod(e[x].shape[axis] for axis in op.axes)
    matrices = y.reshape(-1, size), e.dense(x).reshape(-1, size)
    operands = [y, e.vectors(scale), e.vectors(shift)]
    with e.function() as f:
        with f.each(1, *matrices) as (result, row):
            f.call("normalize", size, op.center, float(op.epsilon), f.out(result), row)
        compute_chain(e, f, y, take_followers(e), SCALE_AND_SHIFT, operands)
    return y
