"""A convolution as a sum over the positions in its window."""

import itertools
from dataclasses import replace
from functools import reduce

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.weights import Weight
from kcc.passes.decompose.convolution import no_pads
from kcc.passes.driver import Rewriter, rule

_MAX_TAPS = 256


@rule(root=ops.Conv)
def dilation_as_taps(
    op: ops.Conv, b: Rewriter, x: Value, kernel: Value, bias: Value
) -> Value | None:
    """A dilated convolution -> 1x1 convolutions of shifted copies. It adds no weight to train."""
    window = kernel.weight.shape[:-2]
    taps = list(itertools.product(*map(range, window)))
    if max(op.dilations) == 1 or op.pads == "same" or len(taps) > _MAX_TAPS:
        return None
    ones = (1,) * len(window)
    pointwise = replace(op, pads=no_pads(len(window)), dilations=ones, activation=ops.LINEAR)
    padded = b.pad(x, op.on_all_axes(op.pads))
    terms: list[Value] = []
    for tap in taps:
        axes = zip(tap, window, op.dilations, strict=True)
        shifted = b.pad(padded, op.on_all_axes([(-t * d, (t + 1 - k) * d) for t, k, d in axes]))
        weights = b.with_rank(b.constant(kernel.weight[tap]), x.rank)
        shift = Weight.zeros(bias.weight.shape) if terms else bias
        terms.append(b.add(pointwise, shifted, weights, shift))
    return b.activate(op.activation, reduce(b.plus, terms))
