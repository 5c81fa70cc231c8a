"""ELU and softplus as sums of sigmoids, which is cheaper than their exp and log."""

import math

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.passes.driver import Rewriter, rule

# sigmoid(x - c) * exp(c) is exp(x) / (1 + exp(x - c)): for x <= 0, exp(x) to within 5e-8.
_FAR = 17.0
_QUADRATURE_NODES = 5


@rule(root=ops.Unary)
def elu_as_sigmoid(op: ops.Unary, b: Rewriter, x: Value) -> Value | None:
    """The exponential of the negative part, as the far tail of a sigmoid."""
    if op.fn != "elu":
        return None
    positive = b.unary("relu", x)
    tail = b.unary("sigmoid", b.plus(b.minus(x, positive), -_FAR))
    return b.plus(positive, b.plus(b.times(tail, op.alpha * math.exp(_FAR)), -op.alpha))


@rule(root=ops.Unary)
def softplus_as_sigmoids(op: ops.Unary, b: Rewriter, x: Value) -> Value | None:
    """relu(x) + log(1 + u), for u = exp(-|x|), to within 3e-8.

    The logarithm is the integral of u / (1 + t * u) = sigmoid(log(t) - |x|) / t over t in (0, 1),
    taken by Gauss's rule.
    """
    if op.fn != "softplus":
        return None
    total = b.unary("relu", x)
    below = b.plus(x, b.times(total, -2.0))
    nodes, weights = np.polynomial.legendre.leggauss(_QUADRATURE_NODES)
    for t, weight in zip((nodes + 1) / 2, weights / 2, strict=True):
        term = b.unary("sigmoid", b.plus(below, math.log(t)))
        total = b.plus(total, b.times(term, float(weight / t)))
    return total
