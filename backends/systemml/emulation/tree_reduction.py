"""A product along an axis in few steps, since each product takes two LSTM layers."""

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.passes.driver import Rewriter, rule


@rule(root=ops.Reduce)
def product_by_halves(op: ops.Reduce, b: Rewriter, x: Value) -> Value | None:
    """Multiplies one half of the axis by the other, until one cell is left."""
    axis, size = op.axes[0], x.shape[op.axes[0]]
    if op.fn != "prod" or len(op.axes) > 1 or not isinstance(size, int):
        return None
    while size > 1:
        even = b.pad(x, [(0, size % 2 * (a == axis)) for a in range(x.rank)], value=1.0)
        x, size = b.times(*b.split(even, axis, 2)), (size + 1) // 2
    return x if op.keepdims else b.squeeze(x, axis)
