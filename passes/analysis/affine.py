"""Arithmetic with constants, seen as one scale and one shift for each channel."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Node, Value
from kcc.compiler.ir.types import Array
from kcc.compiler.ir.weights import Weight
from kcc.passes.decompose.arithmetic import as_scale_and_shift, constant_axis

Scaling = ops.ChannelAffine | ops.Binary

_LONGEST_RUN = 16


class Affine(NamedTuple):
    """`x * scale + shift` along `axis`."""

    x: Value
    axis: int
    scale: Weight
    shift: Weight
    offset: Weight
    """The largest constant term on the way to the result, in the result's units."""

    def then(self, outer: Affine) -> Affine:
        carried = self.shift * outer.scale
        offset = Weight.compute(_larger, carried.shape, self.offset * outer.scale, outer.offset)
        return Affine(self.x, self.axis, self.scale * outer.scale, carried + outer.shift, offset)


def _larger(left: Array, right: Array) -> Array:
    return np.asarray(np.maximum(np.abs(left), np.abs(right)))


def affine_of(node: Node, preferred_axis: int) -> Affine | None:
    """The node as a scale and a shift. One that is the same everywhere takes the preferred axis."""
    if isinstance(node.op, ops.ChannelAffine):
        x, scale, shift = node.operands
        if scale.is_constant and shift.is_constant:
            return Affine(x, node.op.axis, scale.weight, shift.weight, shift.weight)
    elif isinstance(node.op, ops.Binary) and any(x.is_constant for x in node.operands):
        left, right = node.operands
        axis = constant_axis(left, right, preferred_axis)
        if found := as_scale_and_shift(node.op, left, right, axis):
            return Affine(found[0], axis, found[1], found[2], found[2])
    return None


def run_before(
    graph: Graph, x: Value, preferred_axis: int, longest: int | None = None
) -> Affine | None:
    """The scales and shifts along one axis that end in `x`, composed, if nothing else reads them.

    A mean says little until it is divided by its deviation, so a fold judges the run as a whole.
    """
    run = None
    for _ in range(longest or _LONGEST_RUN):
        link = affine_of(x.node, run.axis if run else preferred_axis)
        if not link or not graph.has_one_use(x) or (run and link.axis != run.axis):
            break
        run, x = link.then(run) if run else link, link.x
    return run
