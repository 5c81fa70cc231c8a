"""A softmax as a sigmoid, for a runtime that has no exponential and no product."""

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.weights import Weight
from kcc.passes.decompose.linear import along_axis
from kcc.passes.driver import Rewriter, rule


@rule(root=ops.Softmax)
def softmax_as_sigmoid(op: ops.Softmax, b: Rewriter, x: Value) -> Value | None:
    """A softmax over two classes -> the sigmoid of each one's lead over the other."""
    if op.log or op.axis == 0 or x.shape[op.axis] != 2:
        return None
    differences = Weight.synthetic((2, 2), lambda: 2 * np.eye(2) - 1)
    return b.unary("sigmoid", along_axis(b, x, op.axis, differences))
