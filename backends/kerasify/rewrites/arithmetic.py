"""Arithmetic in terms of scales, relus and products."""

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.passes.driver import Rewriter, rule


@rule(root=ops.Unary)
def neg_as_scale(op: ops.Unary, b: Rewriter, x: Value) -> Value | None:
    return b.times(x, -1.0) if op.fn == "neg" else None
