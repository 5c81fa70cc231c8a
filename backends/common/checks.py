"""Legality checks that several targets share."""

from kcc.backends.common.op_table import Query
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.op import Op
from kcc.passes.decompose.activations import Activated


def no_fused_activation(op: Op, query: Query, *operands: Value) -> str | None:
    """A constraint for a writer that would ignore one. A user's late pass may leave one."""
    is_fused = isinstance(op, Activated) and op.activation != ops.LINEAR
    return "an activation must be a layer of its own" if is_fused else None


def why_not_constants(op: Op, query: Query, x: Value, *weights: Value) -> str | None:
    """For a layer that holds its own weights. A recurrent layer's states and mask are no weights."""
    if isinstance(op, ops.Recurrent):
        w = op.unpack((x, *weights))
        weights = tuple(filter(None, (w.kernel, w.recurrent, w.bias, w.recurrent_bias)))
    return (
        None if all(weight.is_constant for weight in weights) else "its weights must be constants"
    )


def training_effect(op: ops.TrainingEffect, query: Query, *operands: Value) -> str:
    return f"kcc does not write {op.what} for training"
