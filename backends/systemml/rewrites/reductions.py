"""Reductions as pools, which are all that Caffe2DML reduces with."""

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import known, product
from kcc.passes.driver import Rewriter, rule


@rule(root=ops.Reduce)
def reduce_as_pool(op: ops.Reduce, b: Rewriter, x: Value) -> Value | None:
    """A sum, mean or max over neighbouring axes -> a channels-first 2-D pool of one window."""
    first, last = op.axes[0], op.axes[-1]
    sizes = known(x.shape[1:])
    if (
        op.fn not in ("sum", "mean", "max")
        or not sizes
        or first == 0
        or last - first >= len(op.axes)
    ):
        return None
    before, inner, after = sizes[: first - 1], sizes[first - 1 : last], sizes[last:]
    count = int(np.prod(inner))
    window = (inner[0], inner[1]) if len(inner) == 2 and not after else (count, 1)
    image = b.reshape(x, (x.shape[0], product(before), window[0], window[1] * product(after)))
    fn = "max" if op.fn == "max" else "mean"
    pooled = b.add(ops.Pool(fn, window, (1, 1), ((0, 0), (0, 0)), channels_first=True), image)
    return b.reshape(b.times(pooled, count) if op.fn == "sum" else pooled, b.result.shape)
