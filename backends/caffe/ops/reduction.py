"""Reductions, mostly as pooling, which OpenCV reads too; and softmax and ranking."""

from __future__ import annotations

from collections.abc import Sequence

from kcc.backends.caffe.emitter import Blob, CaffeEmitter
from kcc.backends.caffe.ops.arithmetic import eltwise, subtract
from kcc.backends.caffe.ops.checks import cuts_the_batch
from kcc.backends.caffe.ops.movement import swap, take
from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.common.shapes import with_size
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Dim, product, static
from kcc.passes.decompose.reductions import expand_top_k

table = OpTable()


def reduce(e: CaffeEmitter, fn: str, x: Blob, axes: Sequence[int]) -> Blob:
    """Reduces each run of neighbouring axes in turn, leaving them with size 1."""
    if fn == "min":
        return e.power(reduce(e, "max", e.power(x, -1), axes), -1)
    if x.rank == 4 and tuple(axes) == (2, 3) and fn in ("max", "mean"):
        return _pool_globally(e, fn, x)
    for start in (axis for axis in axes if axis - 1 not in axes):
        stop = next(axis for axis in range(start, x.rank + 1) if axis not in axes)
        shape = (*x.shape[:start], *(1,) * (stop - start), *x.shape[stop:])
        outer, size, inner = map(product, (x.shape[:start], x.shape[start:stop], x.shape[stop:]))
        if size != 1:
            x = e.reshape(_reduce_middle(e, fn, x, outer, size, inner), shape)
    return x


def _pool_globally(e: CaffeEmitter, fn: str, x: Blob) -> Blob:
    method = "MAX" if fn == "max" else "AVE"
    return e.add("Pooling", [x], (*x.shape[:2], 1, 1), pool=method, global_pooling=True)


def _reduce_middle(e: CaffeEmitter, fn: str, x: Blob, outer: Dim, size: Dim, inner: Dim) -> Blob:
    if not isinstance(size, int):  # the batch: no window can name its size
        rows = e.reshape(swap(e, x, outer, size, inner, 1), (outer * inner, 1, 1, size))
        if fn == "sum":
            return e.add("Reduction", [rows], rows.shape[:1], axis=1)
        return _pool_globally(e, fn, rows)
    x = e.reshape(x, (outer, 1, size, inner))
    if fn == "prod":
        factors = e.add_layer("Slice", [x], [(outer, 1, 1, inner)] * size, axis=2).tops
        return eltwise(e, "PROD", *factors)
    method = "MAX" if fn == "max" else "AVE"
    pooled = e.add("Pooling", [x], (outer, 1, 1, inner), pool=method, kernel_h=size, kernel_w=1)
    return e.power(pooled, size) if fn == "sum" else pooled


def log_softmax(e: CaffeEmitter, x: Blob, axis: int) -> Blob:
    shifted = subtract(e, x, e.detach(reduce(e, "max", x, [axis])))
    total = reduce(e, "sum", e.add("Exp", [shifted]), [axis])
    return subtract(e, shifted, e.add("Log", [total]))


def _why_not_reduce(op: ops.Reduce, query: Query, x: Value) -> str | None:
    return cuts_the_batch(op, query, x) if op.fn == "prod" else None


@table.op(ops.Reduce, why_illegal=_why_not_reduce)
def emit_reduce(op: ops.Reduce, e: CaffeEmitter, x: Value) -> Blob:
    return e.reshape(reduce(e, op.fn, e[x], op.axes), e.result.shape)


@table.op(ops.Softmax)
def emit_softmax(op: ops.Softmax, e: CaffeEmitter, x: Value) -> Blob:
    if op.log:
        return log_softmax(e, e[x], op.axis)
    return e.add("Softmax", [e[x]], axis=op.axis)


def _top_indices(e: CaffeEmitter, x: Blob, axis: int, count: int) -> Blob:
    """ArgMax puts the last of equal values first, so it is given the axis reversed."""
    (size,) = static([x.shape[axis]])
    backwards = take(e, x, axis, reversed(range(size)))
    found = e.add("ArgMax", [backwards], with_size(x.shape, axis, count), top_k=count, axis=axis)
    return e.power(e.detach(found), -1, size - 1)


@table.op(ops.ArgReduce, why_illegal=cuts_the_batch)
def emit_arg_reduce(op: ops.ArgReduce, e: CaffeEmitter, x: Value) -> Blob:
    scores = e[x] if op.fn == "max" else e.power(e[x], -1)
    return _top_indices(e, scores, op.axis, 1)


def _why_not_top_k(op: ops.TopK, query: Query, x: Value) -> str | None:
    if query.settings.train and query.graph.is_used(query.result):
        return "Caffe's ArgMax has no gradient"
    return cuts_the_batch(op, query, x)


@table.op(ops.TopK, why_illegal=_why_not_top_k, prefer=[expand_top_k])
def emit_top_k(op: ops.TopK, e: CaffeEmitter, x: Value) -> list[Blob]:
    scores, axis, shape = e[x], x.rank - 1, e.result.shape
    values = e.add("ArgMax", [scores], shape, out_max_val=True, top_k=op.k, axis=axis)
    return [values, _top_indices(e, scores, axis, op.k)]
