"""Rewrites of a legal graph that only make ONNX Runtime faster."""

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import to_channels_first
from kcc.passes.driver import Rewriter, rule


@rule(root=ops.Transpose)
def scale_after_transposing(op: ops.Transpose, b: Rewriter, x: Value) -> Value | None:
    """to_channels_first(affine(v)) -> affine(to_channels_first(v)).

    Broadcasting over a last axis of three colours costs a tenth of a small network's time.
    """
    if not isinstance(x.op, ops.ChannelAffine) or not b.graph.has_one_use(x):
        return None
    if op.perm != to_channels_first(x.rank) or x.op.axis != x.rank - 1:
        return None
    v, scale, shift = x.node.operands
    return b.add(x.op.permuted(op.perm), b.transpose(v, op.perm), scale, shift)
