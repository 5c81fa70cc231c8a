"""Ops that act in training, in terms of their plainest forms. Each keeps the gradient."""

import math

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.weights import Weight
from kcc.passes.driver import Rewriter, rule


@rule(root=ops.Dropout)
def shared_dropout_as_mask(op: ops.Dropout, b: Rewriter, x: Value) -> Value | None:
    """Dropout of whole channels -> x * dropout(ones), with a one for each channel."""
    if not op.shared_axes:
        return None
    shape = [1 if axis in op.shared_axes else size for axis, size in enumerate(x.shape)]
    return b.times(x, b.add(ops.Dropout(op.rate), b.broadcast(1.0, shape, [x])))


@rule(root=ops.Noise)
def gaussian_dropout_as_mask(op: ops.Noise, b: Rewriter, x: Value) -> Value | None:
    """GaussianDropout -> x * (ones with noise added)."""
    if op.kind != "multiply" or op.amount >= 1:
        return None
    noise = ops.Noise("add", math.sqrt(op.amount / (1 - op.amount)))
    return b.times(x, b.add(noise, b.broadcast(1.0, x.shape, [x])))


@rule(root=ops.ActivityPenalty)
def penalty_over_whole_batch(op: ops.ActivityPenalty, b: Rewriter, x: Value) -> Value | None:
    """A penalty that is divided by the batch size n -> one on x / n (L1) or x / sqrt(n) (L2)."""
    if not op.per_sample:
        return None
    count = b.reduce("sum", b.broadcast(1.0, (x.shape[0], *(1,) * (x.rank - 1)), [x]), [0], True)
    for l1, l2, scale in ((op.l1, 0.0, count), (0.0, op.l2, b.unary("sqrt", count))):
        if l1 or l2:
            x = b.times(b.add(ops.ActivityPenalty(l1, l2, False), b.divide(x, scale)), scale)
    return x


@rule(root=ops.BatchNorm)
def batchnorm_apart_from_scale(
    op: ops.BatchNorm, b: Rewriter, x: Value, gamma: Value, beta: Value, mean: Value, var: Value
) -> Value | None:
    """Standardises, then applies gamma and beta as arithmetic, so each trains in its own way."""
    if not (mean.is_constant and var.is_constant):
        return None

    def along(vector: Value | Weight) -> Value:
        return b.along(b.constant(vector), op.axis, x.rank)

    if op.frozen:
        scale = var.weight.map(lambda data: 1 / np.sqrt(data + op.epsilon))
        standard = b.times(b.minus(x, along(mean)), along(scale))
    else:
        size = mean.weight.size
        standard = b.add(op, x, Weight.ones(size), Weight.zeros(size), mean, var)
    return b.plus(b.times(standard, along(gamma)), along(beta))
