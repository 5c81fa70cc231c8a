"""Reductions, as pooling."""

import math

from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.systemml import emulation
from kcc.backends.systemml.builders.images import pool, pool_rows, window_settings
from kcc.backends.systemml.emitter import Layer, SystemMLEmitter
from kcc.backends.systemml.rewrites.reductions import reduce_as_pool
from kcc.backends.systemml.rows import row_shape
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.passes.decompose.reductions import expand_top_k

table = OpTable()


def _why_not_reduce(op: ops.Reduce, query: Query, x: Value) -> str | None:
    neighbouring = op.axes[-1] - op.axes[0] < len(op.axes)
    return (
        None if op.fn in ("max", "mean") and neighbouring else "Caffe2DML reduces only by pooling"
    )


@table.op(
    ops.Reduce, why_illegal=_why_not_reduce, prefer=[reduce_as_pool, emulation.product_by_halves]
)
def emit_reduce(op: ops.Reduce, e: SystemMLEmitter, source: Value) -> Layer:
    """The max or mean over neighbouring axes, as a pool of one window."""
    x = e[source]
    shape, start, stop = row_shape(source), op.axes[0], op.axes[-1] + 1
    outer, size, inner = map(math.prod, (shape[:start], shape[start:stop], shape[stop:]))
    if inner == 1 and x.view[0] == outer and math.prod(x.view) == x.size:
        return pool(e, op.fn, x, window_settings(x.view[1:], (1, 1), (0, 0)))
    return pool_rows(e, op.fn, x, (outer, size, inner))


table.lacks(ops.TopK, prefer=[expand_top_k])
