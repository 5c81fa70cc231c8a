"""Depthwise convolutions in the one form that Barracuda's layer has."""

from dataclasses import replace

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.passes.driver import Rewriter, rule


@rule(root=ops.Conv)
def depthwise_without_multiplier(
    op: ops.Conv, b: Rewriter, x: Value, kernel: Value, bias: Value
) -> Value | None:
    """Several filters for each channel -> each channel repeated, and one filter for each copy."""
    *_, fan_in, filters = kernel.weight.shape
    if fan_in != 1 or op.groups in (1, filters):
        return None
    copies = b.take(x, np.arange(filters) // (filters // op.groups), op.channel_axis(x.rank))
    return b.add(replace(op, groups=filters), copies, kernel, bias)
