"""Legality checks for runtimes whose layers hold their own weights."""

from kcc.backends.common.op_table import Query
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.op import Op
from kcc.passes.decompose.activations import Activated


def why_not_constants(*weights: Value) -> str | None:
    return None if all(x.is_constant for x in weights) else "its weights must be constants"


def why_not_plain_layer(op: Op, query: Query, x: Value, *weights: Value) -> str | None:
    """A plain layer has constant weights and no activation."""
    if isinstance(op, Activated) and op.activation != ops.LINEAR:
        return "an activation must be a layer of its own"
    return why_not_constants(*weights)


def training_effect(op: ops.TrainingEffect, query: Query, *operands: Value) -> str:
    return f"kcc does not write {op.what} for training"
