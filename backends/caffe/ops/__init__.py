"""What Caffe's stock layers can compute, and the layers that each op becomes."""

from kcc.backends.caffe.ops import (
    arithmetic,
    effects,
    layers,
    logic,
    movement,
    pooling,
    recurrent,
    reduction,
    spatial,
)
from kcc.backends.caffe.ops.checks import only_the_batch_dynamic
from kcc.backends.common.checks import no_fused_activation
from kcc.backends.common.op_table import OpTable, no_wrapping

TABLE = OpTable(
    arithmetic.table,
    effects.table,
    layers.table,
    logic.table,
    movement.table,
    pooling.table,
    recurrent.table,
    reduction.table,
    spatial.table,
    constraints=[only_the_batch_dynamic, no_wrapping, no_fused_activation],
    lacking="Caffe has no {op} layer",
)
