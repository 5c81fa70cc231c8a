"""The ops that BigDL takes, and the modules that each becomes."""

from kcc.backends.bigdl.emitter import NEEDS_SIZES
from kcc.backends.bigdl.ops import elementwise, layers, movement, recurrent, spatial, training
from kcc.backends.common.checks import no_fused_activation
from kcc.backends.common.op_table import OpTable, Query, no_wrapping
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.types import known


def _no_scalars(op: Op, query: Query, *operands: Value) -> str | None:
    return "BigDL has no tensors of rank 0" if operands and query.result.rank == 0 else None


def _dynamic_sizes(op: Op, query: Query, *operands: Value) -> str | None:
    return NEEDS_SIZES if any(known(x.shape[1:]) is None for x in operands) else None


TABLE = OpTable(
    *(part.table for part in (elementwise, layers, movement, recurrent, spatial, training)),
    constraints=[training.why_not_weights, _no_scalars, no_wrapping, no_fused_activation],
    lacking="BigDL has no {op} module",
)
# Their decompositions depend on the sizes, so giving those is the way out.
TABLE.lacks(ops.ArgReduce, ops.Attention, ops.CumSum, ops.TopK, reason=_dynamic_sizes)
