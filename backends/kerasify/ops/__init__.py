"""The op tables of the two runtimes.

Each module's `table` is for the original. Its `fork` has the entries that differ in the fork.

They take no default decompositions. Some are wrong here, because a Cast writes no layer and so
must never change a value. The rest would lead only to further emulations, or to a slow refusal.
"""

from kcc.backends.common.checks import no_fused_activation
from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.kerasify.format import GRAPH, SEQUENTIAL
from kcc.backends.kerasify.ops import elementwise, linear, movement, recurrent, reductions
from kcc.backends.kerasify.ops.checks import why_not_shapes
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.op import Op
from kcc.passes.transforms.fold_constants import is_large_grid


def _why_not_source(op: Op, query: Query, *operands: Value) -> str | None:
    if is_large_grid(query.node):
        return "it needs a constant that is too large to store"
    return why_not_shapes(query.node, by_step=True) if isinstance(op, ops.Input) else None


_ORIGINAL = OpTable(
    elementwise.table,
    linear.table,
    movement.table,
    recurrent.table,
    reductions.table,
    constraints=[_why_not_source, no_fused_activation],
    defaults=False,
)
_FORK = OpTable(
    _ORIGINAL,
    elementwise.fork,
    linear.fork,
    movement.fork,
    recurrent.fork,
    constraints=[_why_not_source, no_fused_activation],
    defaults=False,
)
TABLES = {SEQUENTIAL: _ORIGINAL, GRAPH: _FORK}
