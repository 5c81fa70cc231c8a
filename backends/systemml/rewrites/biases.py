"""A layer's bias as a sum of its own, since Caffe2DML never regularizes a bias."""

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.weights import Weight
from kcc.passes.analysis.constants import is_filled_with
from kcc.passes.decompose.activations import Activated
from kcc.passes.driver import Rewriter, rule


@rule(root=Activated)
def bias_apart(op: Activated, b: Rewriter, x: Value, kernel: Value, bias: Value) -> Value | None:
    if op.activation != ops.LINEAR or is_filled_with(bias, 0):
        return None
    y = b.add(op, x, kernel, Weight.zeros(bias.weight.shape))
    return b.plus(y, b.along(bias, op.channel_axis(y.rank), y.rank))
