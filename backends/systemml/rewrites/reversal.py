"""Backward recurrent layers, since Caffe2DML's run only forwards."""

from dataclasses import replace

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.passes.driver import Rewriter, rule


@rule(root=ops.Recurrent)
def reverse_by_flipping(op: ops.Recurrent, b: Rewriter, *operands: Value) -> list[Value] | None:
    """A backward layer -> a forward one on the reversed sequence."""
    if not op.reverse:
        return None
    x, *rest = operands
    if op.has_mask:
        rest[-1] = b.reverse(rest[-1], 1)
    output, *states = b.add_node(replace(op, reverse=False), b.reverse(x, 1), *rest).results
    return [b.reverse(output, 1) if op.sequences else output, *states]
