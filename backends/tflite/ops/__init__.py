"""The ops that TFLite has, and the builtins that each becomes."""

from kcc.backends.common.op_table import OpTable
from kcc.backends.tflite.ops import elementwise, linear, movement, recurrent, reductions, spatial

TABLE = OpTable(
    elementwise.table,
    linear.table,
    movement.table,
    recurrent.table,
    reductions.table,
    spatial.table,
)
