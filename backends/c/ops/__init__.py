"""The ops that the C target takes, and the function that each becomes."""

from kcc.backends.c.ops import (
    elementwise,
    hashing,
    movement,
    products,
    recurrent,
    reductions,
    spatial,
)
from kcc.backends.common.checks import no_fused_activation
from kcc.backends.common.op_table import OpTable

TABLE = OpTable(
    elementwise.table,
    hashing.table,
    movement.table,
    products.table,
    recurrent.table,
    reductions.table,
    spatial.table,
    constraints=[no_fused_activation],
    lacking="it has no kernel for {op}",
)
