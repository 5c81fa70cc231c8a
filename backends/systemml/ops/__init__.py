"""What Caffe2DML computes. The checks are strict: it silently ignores much that it parses."""

from kcc.backends.common.checks import no_fused_activation
from kcc.backends.common.op_table import OpTable, no_wrapping
from kcc.backends.systemml import emulation
from kcc.backends.systemml.ops import (
    elementwise,
    movement,
    normalization,
    recurrent,
    reduction,
    spatial,
)
from kcc.backends.systemml.ops.checks import no_large_grid, row_by_row

TABLE = OpTable(
    elementwise.table,
    movement.table,
    normalization.table,
    recurrent.table,
    reduction.table,
    spatial.table,
    emulation.table,
    constraints=[no_large_grid, row_by_row, no_wrapping, no_fused_activation],
    lacking="Caffe2DML has no {op} layer",
)
