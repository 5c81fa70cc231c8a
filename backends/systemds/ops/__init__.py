"""The ops that plain DML has, and the statements that each becomes."""

from kcc.backends.common.checks import no_fused_activation
from kcc.backends.common.op_table import OpTable, Query, no_wrapping
from kcc.backends.systemds import text
from kcc.backends.systemds.ops import algebra, elementwise, loop, movement, spatial
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.op import Op


def _sizes_follow_batch(op: Op, query: Query, *operands: Value) -> str | None:
    """The script knows fixed sizes, and multiples of the number of samples."""
    sizes = (size for result in query.node.results for size in result.shape)
    return None if all(map(text.is_expressible, sizes)) else "it changes the number of samples"


TABLE = OpTable(
    algebra.table,
    elementwise.table,
    loop.table,
    movement.table,
    spatial.table,
    constraints=[_sizes_follow_batch, no_wrapping, no_fused_activation],
    lacking="DML has no {op}",
)
