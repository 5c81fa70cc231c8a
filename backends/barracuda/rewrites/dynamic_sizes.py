"""Rewrites that need no knowledge of height and width, and so leave them dynamic."""

from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Dim
from kcc.compiler.ops.spatial import dilated, same_pads
from kcc.passes.decompose.convolution import no_pads
from kcc.passes.driver import Rewriter, rule


@rule(root=ops.Conv | ops.Pool)
def same_pads_for_any_size(
    op: ops.Conv | ops.Pool, b: Rewriter, x: Value, *weights: Value
) -> Value | None:
    """Strided "same" padding -> explicit pads, if the pad at one end is the same for all sizes.

    That is always so for stride 2. Where it is the far end, the op runs on the reversed axis.
    """
    if op.pads != "same":
        return None
    window = op.window if isinstance(op, ops.Pool) else weights[0].weight.shape[:-2]
    extents = window if isinstance(op, ops.Pool) else dilated(window, op.dilations)
    sizes = zip(op.space(x.type), extents, op.strides, strict=True)
    plans = [plan for axis in sizes if (plan := _pads_of_one_axis(*axis))]
    if len(plans) < len(extents):
        return None
    flips = [tap for tap, plan in enumerate(plans) if plan.reverse]
    axes = [op.spatial_axes(x.rank)[tap] for tap in flips]
    if weights:
        weights = (reduce(b.reverse, flips, weights[0]), weights[1])
    y = b.add(replace(op, pads=tuple(p.pads for p in plans)), reduce(b.reverse, axes, x), *weights)
    return reduce(b.reverse, axes, y)


class _Plan(NamedTuple):
    pads: tuple[int, int]
    reverse: bool = False


def _pads_of_one_axis(size: Dim, extent: int, stride: int) -> _Plan | None:
    exact = same_pads([size], [extent], [stride])
    if exact != "same":
        return _Plan(exact[0])
    # Surplus padding at the other end is harmless: it is too little for another window.
    most, least = extent - 1, max(extent - stride, 0)
    before, after = most // 2, most - most // 2
    if before == least // 2:
        return _Plan((before, after))
    return _Plan((after, before), reverse=True) if after == least - least // 2 else None


@rule(root=ops.Resize)
def linear_upsampling_as_pool(op: ops.Resize, b: Rewriter, x: Value) -> Value | None:
    """TensorFlow 1's bilinear upsampling -> each cell repeated, then a moving average."""
    if (op.method, op.grid) != ("linear", "asymmetric") or op.factors is None:
        return None
    repeated = b.add(replace(op, method="nearest"), x)
    padded = b.pad(repeated, op.on_all_axes([(0, f - 1) for f in op.factors]), "edge")
    count = len(op.factors)
    mean = ops.Pool(
        "mean", op.factors, (1,) * count, no_pads(count), channels_first=op.channels_first
    )
    return b.add(mean, padded)
