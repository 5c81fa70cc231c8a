"""Algebraic simplification."""

import math

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType
from kcc.passes.analysis.constants import is_filled_with, scalar_of
from kcc.passes.canonicalize.recognition import recognize_gate, recognize_hard_sigmoid
from kcc.passes.canonicalize.shapes import SHAPE_RULES
from kcc.passes.driver import Rewriter, rule
from kcc.passes.manager import Pass

_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1, "pow": 1}
_MAX_INSPECTED = 1 << 16


@rule(root=ops.Binary)
def drop_neutral_operand(op: ops.Binary, b: Rewriter, left: Value, right: Value) -> Value | None:
    """x + 0, x - 0, x * 1, x / 1 and x ** 1 -> x."""
    pairs = [(left, right), (right, left)] if op.fn in ("add", "mul") else [(left, right)]
    for x, constant in pairs if op.fn in _NEUTRAL else ():
        small = constant.is_constant and constant.weight.size <= _MAX_INSPECTED
        if small and is_filled_with(constant, _NEUTRAL[op.fn]):
            if x.type == b.result.type:
                return x
            if not x.is_constant:
                return b.decline("its constant changes no number, but broadcasts the other operand")
    return None


@rule(root=ops.Cast)
def merge_casts(op: ops.Cast, b: Rewriter, x: Value) -> Value | None:
    """A cast to the same type; or one from a bool, which no type in between can change."""
    if x.type.dtype is op.dtype:
        return x
    if not isinstance(x.op, ops.Cast):
        return None
    (source,) = x.node.operands
    if source.type.dtype is DType.BOOL:
        return b.cast(source, op.dtype)
    if source.type.dtype is op.dtype:
        return b.decline(f"a cast to {x.type.dtype} and back may change a number")
    return None


@rule(root=ops.Unary)
def drop_repeated_function(op: ops.Unary, b: Rewriter, x: Value) -> Value | None:
    """linear(x), neg(neg(x)), not(not(x)), and the second of relu(relu(x))."""
    if op.fn == "linear":
        return x
    if x.op != op:
        return None
    if op.fn in ("neg", "not"):
        return x.node.operands[0]
    return x if op.fn in ("relu", "abs", "clip", "floor", "ceil", "round", "sign") else None


@rule(root=ops.Binary, preserves_training=False)
def extremum_as_clip(op: ops.Binary, b: Rewriter, left: Value, right: Value) -> Value | None:
    """max(x, 0) -> relu(x); min(relu(x), c) -> clip(x, 0, c)."""
    x, bound = (right, left) if left.is_constant else (left, right)
    if op.fn not in ("min", "max") or x.type.dtype is not DType.FLOAT32:
        return None
    number = scalar_of(bound)
    if op.fn == "max":
        return b.unary("relu", x) if number == 0 else None
    if number is not None and 0 < number < math.inf and x.op == ops.Unary("relu"):
        return b.unary("clip", x.node.operands[0], 0.0, number)
    return None


IDENTITY_RULES = (drop_neutral_operand, merge_casts, drop_repeated_function)
SIMPLIFYING_RULES = (
    *SHAPE_RULES,
    *IDENTITY_RULES,
    extremum_as_clip,
    recognize_gate,
    recognize_hard_sigmoid,
)


simplify = Pass.of_rules(
    "simplify",
    preserves_training=True,
    enters_bodies=True,
    summary="Cancels reshapes and transposes, drops `x + 0` and its kin, and finds swish and GELU.",
    rules=SIMPLIFYING_RULES,
)
