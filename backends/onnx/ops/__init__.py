"""The ops that ONNX has, in which opsets, and the nodes that each becomes."""

from kcc.backends.common.checks import no_fused_activation
from kcc.backends.common.op_table import OpTable
from kcc.backends.onnx.ops import (
    elementwise,
    hashing,
    int8,
    linear,
    loop,
    movement,
    recurrent,
    reductions,
    spatial,
)

TABLE = OpTable(
    elementwise.table,
    hashing.table,
    int8.table,
    linear.table,
    loop.table,
    movement.table,
    recurrent.table,
    reductions.table,
    spatial.table,
    constraints=[no_fused_activation],
)
