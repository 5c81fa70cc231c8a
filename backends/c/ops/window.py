"""The geometry of a convolution or a pool, as the kernels take it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from kcc.compiler import ops
from kcc.compiler.ops.spatial import dilated, same_pads


class Window(NamedTuple):
    """As in `window.h`."""

    height: int
    width: int
    channels: int
    out_height: int
    out_width: int
    taps_down: int
    taps_across: int
    stride_down: int
    stride_across: int
    dilation_down: int
    dilation_across: int
    top: int
    left: int

    def rows_read(self, rows: int) -> int:
        """By so many rows of the output, with the padding."""
        return (rows - 1) * self.stride_down + (self.taps_down - 1) * self.dilation_down + 1

    @property
    def columns_read(self) -> int:
        reach = (self.taps_across - 1) * self.dilation_across + 1
        return (self.out_width - 1) * self.stride_across + reach

    @property
    def is_padded(self) -> bool:
        overhangs = self.rows_read(self.out_height) > self.height or self.columns_read > self.width
        return overhangs or self.top + self.left > 0

    @property
    def is_sequence(self) -> bool:
        return (self.height, self.out_height, self.taps_down, self.top) == (1, 1, 1, 0)

    def as_column(self) -> Window:
        """A sequence, with a row for each step."""
        return Window(
            *(self.width, 1, self.channels, self.out_width, 1, self.taps_across, 1),
            *(self.stride_across, 1, self.dilation_across, 1, self.left, 0),
        )

    @property
    def is_pointwise(self) -> bool:
        keeps_size = (self.height, self.width) == (self.out_height, self.out_width)
        steps = self.taps_down * self.taps_across * self.stride_down * self.stride_across
        return keeps_size and steps == 1 and not self.is_padded


def window_of(
    op: ops.Conv | ops.Pool,
    x: Sequence[int],
    y: Sequence[int],
    taps: Sequence[int],
    rates: Sequence[int],
) -> Window:
    """Tiles lie along rows, so a sequence is an image of one row, and so is a single column."""
    space = x[1:-1]
    pads = same_pads(space, dilated(taps, rates), op.strides) if op.pads == "same" else op.pads
    before = [int(pair[0]) for pair in pads]
    axes = list(zip(space, y[1:-1], taps, op.strides, rates, before, strict=True))
    if len(axes) == 1 or (axes[1][:3] == (1, 1, 1) and not before[1]):
        axes = [(1, 1, 1, 1, 1, 0), axes[0]]
    height, width, *others = (size for pair in zip(*axes, strict=True) for size in pair)
    return Window(height, width, x[-1], *others)
