"""A transposed convolution as a plain one and a DepthToSpace, for targets that have that."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.types import Array, TensorType
from kcc.passes.decompose.convolution import with_zero_taps
from kcc.passes.driver import Rewriter, rule

_MAX_KERNEL_GROWTH = 2


@dataclass(frozen=True)
class DepthToSpace(Op):
    """Each cell's channels, read as (block..., channels), become a block of cells."""

    block: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        batch, *space, depth = x.shape
        grown = (size * factor for size, factor in zip(space, self.block, strict=True))
        return x.with_shape((batch, *grown, depth // math.prod(self.block)))

    def evaluate(self, x: Array) -> Array:
        count = len(self.block)
        paired = [axis + 1 + shift for axis in range(count) for shift in (0, count)]
        blocks = x.reshape(*x.shape[:-1], *self.block, -1).transpose(0, *paired, -1)
        return blocks.reshape(len(x), *np.multiply(x.shape[1:-1], self.block), -1)


def _taps(op: ops.ConvTranspose, window: Sequence[int]) -> list[int]:
    return [-(-size // stride) for size, stride in zip(window, op.strides, strict=True)]


def has_subpixel_form(op: ops.ConvTranspose, kernel: Value) -> bool:
    """The form's kernel is filled up with zeros to whole strides, which must not add too much."""
    window, positions = kernel.weight.shape[:-2], math.prod(op.strides)
    if op.channels_first or len(window) > 2 or max(op.dilations) > 1 or positions == 1:
        return False
    return math.prod(_taps(op, window)) * positions <= _MAX_KERNEL_GROWTH * math.prod(window)


@rule(root=ops.ConvTranspose)
def transposed_as_subpixel_conv(
    op: ops.ConvTranspose, b: Rewriter, x: Value, kernel: Value, bias: Value
) -> Value | None:
    """One set of filters for each position within a stride, so no inserted zero is multiplied."""
    *window, fan_in, filters = kernel.weight.shape
    count, positions = len(window), math.prod(op.strides)
    if not has_subpixel_form(op, kernel):
        return None
    taps = _taps(op, window)
    spare = [n * stride - size for n, stride, size in zip(taps, op.strides, window, strict=True)]
    pads, crops = [], []
    for n, stride, zeros, (before, after) in zip(taps, op.strides, spare, op.crops, strict=True):
        # Whole blocks that would be cropped are never computed.
        first, last = (min(cells // stride, n - 1) for cells in (before, after + zeros))
        pads.append((n - 1 - first, n - 1 - last))
        crops.append((first * stride - before, last * stride - after - zeros))
    split = [size for pair in zip(taps, op.strides, strict=True) for size in pair]
    order = (*range(0, 2 * count, 2), 2 * count, *range(1, 2 * count, 2), 2 * count + 1)
    whole = with_zero_taps(kernel.weight, [(0, zeros) for zeros in spare])
    by_position = whole.reshape(*split, fan_in, filters).transpose(*order)[(np.s_[::-1],) * count]
    y = b.add(
        ops.Conv((1,) * count, tuple(pads), op.dilations, activation=op.activation),
        x,
        by_position.reshape(*taps, fan_in, positions * filters),
        bias.weight.take(np.tile(np.arange(filters), positions), 0),
    )
    return b.pad(b.add(DepthToSpace(op.strides), y), op.on_all_axes(crops))
