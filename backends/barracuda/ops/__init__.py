"""The ops that Barracuda takes, and the layers that each becomes."""

from kcc.backends.barracuda.format import MAX_RANK
from kcc.backends.barracuda.ops import (
    elementwise,
    movement,
    products,
    recurrent,
    spatial,
    statistics,
)
from kcc.backends.common.op_table import OpTable, Query, no_wrapping
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.op import Op


def _too_many_axes(op: Op, query: Query, *operands: Value) -> str | None:
    fits = all(value.rank <= MAX_RANK for value in query.node.results)
    return None if fits else f"its tensors have at most {MAX_RANK} axes"


TABLE = OpTable(
    *(part.table for part in (elementwise, movement, products, recurrent, spatial, statistics)),
    constraints=[_too_many_axes, no_wrapping],
    lacking="it has no {op} layer",
)
