"""Pools and reductions, of which the runtimes have only a max pool."""

from __future__ import annotations

import math

from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.kerasify.emitter import KerasifyEmitter
from kcc.backends.kerasify.ops.checks import NO_DIVISION, only_for, why_not_shapes
from kcc.backends.kerasify.rewrites import extrema, hidden_layers
from kcc.backends.kerasify.rewrites.softmax import is_final
from kcc.backends.kerasify.views import View, in_layout, windows
from kcc.compiler import ops
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.graph import Value
from kcc.passes.decompose.linear import as_dense_matrix
from kcc.passes.decompose.pooling import mean_pool_as_conv
from kcc.passes.decompose.reductions import (
    cumsum_as_matrix,
    reduce_as_slices,
    reduce_axis_by_axis,
    reduce_min_as_max,
)
from kcc.passes.decompose.sigmoids import softmax_as_sigmoid

table = OpTable()


def _why_not_maximum(op: ops.Pool | ops.Reduce, query: Query, x: Value) -> str | None:
    lack = None if op.fn == "max" else f"it has no {op.fn} of this kind"
    return why_not_shapes(query.node) or lack


@table.op(ops.Pool, why_illegal=_why_not_maximum, prefer=[mean_pool_as_conv, as_dense_matrix])
def max_pool(op: ops.Pool, e: KerasifyEmitter, x: Value) -> View:
    cells = windows(op, e[x].cells, op.window)
    groups = cells.reshape(-1, math.prod(op.window), cells.shape[-1])
    return in_layout(op, _maximum(e, View(e[x].tensor, groups)), e.result)


@table.op(
    ops.Reduce,
    why_illegal=_why_not_maximum,
    prefer=[
        hidden_layers.sum_as_linear,
        as_dense_matrix,
        only_for(reduce_axis_by_axis, "prod"),
        only_for(reduce_as_slices, "prod"),
        reduce_min_as_max,
    ],
)
def reduce_max(op: ops.Reduce, e: KerasifyEmitter, x: Value) -> View:
    cells = e[x].cells
    kept = [axis for axis in range(x.rank) if axis not in op.axes]
    channels = kept[-1:] if len(kept) > 1 else []
    sizes = [math.prod(cells.shape[axis] for axis in axes) for axes in (op.axes, channels)]
    groups = cells.transpose(*kept[: len(kept) - len(channels)], *op.axes, *channels)
    return _maximum(e, View(e[x].tensor, groups.reshape(-1, *sizes))).reshaped(e.result.shape)


def _maximum(e: KerasifyEmitter, groups: View) -> View:
    if e.origin in e.exact_layers:
        try:
            return e.maximum(groups, extrema.EXACT)
        except UnsupportedError:
            extrema.warn_of_lost_digits(e.node)
    return e.maximum(groups, extrema.PLAIN)


def _why_not_softmax(op: ops.Softmax, query: Query, x: Value) -> str:
    way_out = "; --drop-softmax writes the logits instead" if is_final(query.result) else ""
    return f"it has no softmax{way_out}"


table.lacks(ops.Softmax, reason=_why_not_softmax, prefer=[softmax_as_sigmoid])
table.lacks(ops.Attention, reason="it has no softmax")
table.lacks(ops.Normalize, reason=NO_DIVISION)
table.lacks(
    ops.CumSum,
    reason=lambda op, query, x: why_not_shapes(query.node),
    prefer=[as_dense_matrix, cumsum_as_matrix],
)
