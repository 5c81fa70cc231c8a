"""Reductions, of which the global pools are layers."""

from __future__ import annotations

from kcc.backends.common.op_table import OpTable
from kcc.backends.keras.emitter import KerasEmitter, operands_of
from kcc.backends.keras.model import Tensor
from kcc.backends.keras.ops.spatial import POOLS, data_format
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value

table = OpTable()


@table.op(ops.Reduce)
def reduce(op: ops.Reduce, e: KerasEmitter, x: Value) -> Tensor:
    if op.fn in POOLS and 3 <= x.rank <= 5 and e.source_class.startswith(("Global", "Time")):
        for layout in (ops.SpatialOp(), ops.SpatialOp(channels_first=True)):
            if op.axes == tuple(layout.spatial_axes(x.rank)):
                kind = f"Global{POOLS[op.fn]}{x.rank - 2}D"
                given = e.unmasked(x) if kind == "GlobalAveragePooling1D" else e[x]
                return e.layer(kind, given, keepdims=op.keepdims, **data_format(layout))
    if e.source_class == "Dot" and op == ops.Reduce("sum", (1,), True) and x.rank == 2:
        pair = operands_of(x, ops.Binary("mul"))
        if len(set(pair)) == 2 and pair[0].type == pair[1].type:
            return e.layer("Dot", pair, axes=1)
    return e.function(op.fn.capitalize(), e[x], axis=op.axes, keepdims=op.keepdims)


@table.op(ops.ArgReduce)
def arg_reduce(op: ops.ArgReduce, e: KerasEmitter, x: Value) -> Tensor:
    return e.function(f"Arg{op.fn}", e[x], axis=op.axis, keepdims=True)


@table.op(ops.CumSum)
def cumulative_sum(op: ops.CumSum, e: KerasEmitter, x: Value) -> Tensor:
    return e.function("Cumsum", e[x], axis=op.axis)


@table.op(ops.TopK)
def top_k(op: ops.TopK, e: KerasEmitter, x: Value) -> list[Tensor]:
    values = e.function("TopK", e[x], k=op.k)
    return [values, values._replace(position=1)]
