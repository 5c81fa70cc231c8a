"""Powers and quotients by way of exp and log, since Caffe2DML cannot divide."""

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType
from kcc.passes.driver import Rewriter, rule


@rule(root=ops.Unary)
def power_as_exp(op: ops.Unary, b: Rewriter, x: Value) -> Value | None:
    """x ** c -> exp(c * log|x|), with the sign of x for an odd c."""
    if op.fn != "power":
        return None
    if op.alpha == 0:
        return b.broadcast(1.0, x.shape, [x])
    base = x if op.alpha % 1 else b.binary("max", x, b.unary("neg", x))
    size = b.unary("exp", b.times(b.unary("log", base), op.alpha))
    if op.alpha % 2 != 1:
        return size
    negative = b.cast(b.binary("less", x, 0.0), DType.FLOAT32)
    return b.times(b.plus(b.times(negative, -2.0), 1.0), size)


@rule(root=ops.Softmax)
def softmax_as_exp(op: ops.Softmax, b: Rewriter, x: Value) -> Value | None:
    return None if op.log else b.unary("exp", b.add(ops.Softmax(op.axis, log=True), x))
