"""The op table of the keras target."""

from kcc.backends.common.checks import no_fused_activation
from kcc.backends.common.op_table import OpTable
from kcc.backends.keras.ops import (
    activations,
    arithmetic,
    attention,
    effects,
    linear,
    movement,
    normalization,
    recurrent,
    reductions,
    reshaping,
    spatial,
)

TABLE = OpTable(
    activations.table,
    arithmetic.table,
    attention.table,
    effects.table,
    linear.table,
    movement.table,
    normalization.table,
    recurrent.table,
    reductions.table,
    reshaping.table,
    spatial.table,
    constraints=[no_fused_activation],
)
