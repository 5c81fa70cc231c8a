"""Arithmetic in terms of scales, relus and products."""

import math

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType
from kcc.passes.analysis.constants import is_synthetic
from kcc.passes.analysis.rounding import cancels
from kcc.passes.decompose.arithmetic import as_scale_and_shift, constant_axis
from kcc.passes.driver import Rewriter, rule
from kcc.passes.manager import Pass

# This far below 0, a sigmoid is exp to the last digit.
_SIGMOID_TAIL = 17.0


@rule(root=ops.Unary)
def neg_as_scale(op: ops.Unary, b: Rewriter, x: Value) -> Value | None:
    return b.times(x, -1.0) if op.fn == "neg" else None


@rule(root=ops.Binary)
def arithmetic_as_affine(op: ops.Binary, b: Rewriter, left: Value, right: Value) -> Value | None:
    """x + c, x - c, c - x, x * c or x / c -> ChannelAffine, for c along at most one axis."""
    axis = constant_axis(left, right, left.rank - 1)
    found = as_scale_and_shift(op, left, right, axis)
    return b.add(ops.ChannelAffine(axis), *found) if found else None


@rule(root=ops.Binary)
def extremum_as_relu(op: ops.Binary, b: Rewriter, left: Value, right: Value) -> Value | None:
    """max(x, c) -> c + relu(x - c), and min likewise."""
    if op.fn not in ("min", "max") or left.type.dtype is not DType.FLOAT32:
        return None
    x, anchor = (right, left) if left.is_constant else (left, right)
    if anchor.is_constant and is_synthetic(anchor):
        outwards = anchor.weight.read() * (-1 if op.fn == "max" else 1)
        if cancels(np.maximum(outwards, 0)):  # a far bound would swallow the digits of x
            x, anchor = anchor, x
    if op.fn == "max":
        return b.plus(b.unary("relu", b.minus(x, anchor)), anchor)
    return b.minus(anchor, b.unary("relu", b.minus(anchor, x)))


@rule(root=ops.Unary)
def decay_as_sigmoid(op: ops.Unary, b: Rewriter, x: Value) -> Value | None:
    """exp(-relu(v)) -> e^17 * sigmoid(-relu(v) - 17)."""
    if op.fn != "exp" or x.op != ops.Unary("neg") or x.node.operands[0].op != ops.Unary("relu"):
        return None
    return b.times(b.unary("sigmoid", b.minus(x, _SIGMOID_TAIL)), math.exp(_SIGMOID_TAIL))


# In `legalize`, the negation would be rewritten before the rule could see it.
rewrite_decays = Pass.of_rules(
    "rewrite-decays",
    summary="Rewrites `exp(-relu(x))`, which is part of erfc, as the tail of a sigmoid.",
    rules=(decay_as_sigmoid,),
    needs_target=True,
)
