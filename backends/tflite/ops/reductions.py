"""Writes the ops that combine or rank the elements along axes."""

from __future__ import annotations

from kcc.backends.common.checks import why_not_last_axis
from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.tflite.emitter import TfliteEmitter
from kcc.backends.tflite.micro import why_not_for_micro
from kcc.backends.tflite.ops.checks import PLAINER, why_not_rank
from kcc.backends.tflite.schema import TYPES, Tensor
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.passes.decompose.reductions import normalize_by_power

table = OpTable()
table.lacks(ops.Normalize, prefer=[normalize_by_power])

_REDUCTIONS = {"sum": "SUM", "mean": "MEAN"}
# Past these, what stands in for a builtin that Micro lacks would cost too much.
_MOST_FACTORS, _MOST_RANKED_IN_PAIRS, _MOST_ROUNDS = 256, 128, 32


@table.op(ops.Softmax, why_illegal=why_not_last_axis)
def softmax(op: ops.Softmax, e: TfliteEmitter, x: Value) -> Tensor:
    return e.add("LOG_SOFTMAX", x) if op.log else e.add("SOFTMAX", x, beta=1.0)


def _why_not_reduce(op: ops.Reduce, query: Query, x: Value) -> str | None:
    sizes = [x.shape[axis] for axis in op.axes]
    is_short = all(isinstance(size, int) and size <= _MOST_FACTORS for size in sizes)
    micro = why_not_for_micro(query, "REDUCE_PROD") if op.fn == "prod" and is_short else None
    return micro or why_not_rank(x, 5)


@table.op(ops.Reduce, why_illegal=_why_not_reduce, prefer=PLAINER)
def reduce(op: ops.Reduce, e: TfliteEmitter, x: Value) -> Tensor:
    kind = _REDUCTIONS.get(op.fn, f"REDUCE_{op.fn.upper()}")
    return e.add(kind, x, e.literal(op.axes), keep_dims=op.keepdims)


@table.op(ops.ArgReduce)
def arg_reduce(op: ops.ArgReduce, e: TfliteEmitter, x: Value) -> Tensor:
    kind, shape = f"ARG_{op.fn.upper()}", (*x.shape[: op.axis], *x.shape[op.axis + 1 :])
    found = e.add(kind, x, e.literal([op.axis]), shape=shape, index_type=TYPES["int32"])
    return e.reshape(found, e.result.shape)


@table.op(ops.CumSum)
def cumsum(op: ops.CumSum, e: TfliteEmitter, x: Value) -> Tensor:
    return e.add("CUMSUM", x, e.literal(op.axis))


def _why_not_top_k(op: ops.TopK, query: Query, x: Value) -> str | None:
    size = x.shape[-1]
    is_cheap = isinstance(size, int) and (size <= _MOST_RANKED_IN_PAIRS or op.k <= _MOST_ROUNDS)
    return why_not_for_micro(query, "TOPK_V2") if is_cheap else None


@table.op(ops.TopK, why_illegal=_why_not_top_k)
def top_k(op: ops.TopK, e: TfliteEmitter, x: Value) -> list[Tensor]:
    results = [e.tensor(y.shape, y.type.dtype) for y in e.node.results]
    return e.add_many("TOPK_V2", [x, e.literal(op.k)], results)
