"""Matrix products. Weights are packed while compiling, and a computed matrix in the run."""

from __future__ import annotations

from typing import NamedTuple

from kcc.backends.c import packing
from kcc.backends.c.emitter import CEmitter
from kcc.backends.c.function import Function
from kcc.backends.c.ops.fusion import summing, take_ending
from kcc.backends.c.tensors import Tensor
from kcc.backends.common.checks import why_not_constants
from kcc.backends.common.op_table import OpTable, Query
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.passes.analysis.constants import is_constant_matrix
from kcc.passes.decompose.linear import matmul_as_linear

table = OpTable()

_MOST_DOT_PRODUCTS = 8
_STEPS_TO_SUM_LANES = 10


class Product(NamedTuple):
    """As in `product.h`."""

    cells: int
    channels: int
    biased: bool
    taps_down: int
    taps_across: int
    run: int
    x_row: int
    x_cell: int
    x_down: int
    x_across: int
    y_row: int
    y_cell: int

    def transposed(self, rows: int) -> Product:
        """With its rows as cells, and its cells as rows."""
        return self._replace(
            cells=rows, x_row=self.x_cell, x_cell=self.x_row, y_row=self.y_cell, y_cell=self.y_row
        )


class RowProduct(NamedTuple):
    """As in `row_product.h`."""

    inputs: int
    channels: int
    biased: bool
    repeats: bool = False


def packed(e: CEmitter, kernel: Value, bias: Value | None = None, groups: int = 1) -> Tensor:
    parts = (kernel.weight, bias.weight if bias else None, groups)
    return e.store(packing.in_panels(*parts), ("panels", *parts))


class Packed(NamedTuple):
    """Weights, with a row for each group, and the kernel that takes a Product of them."""

    w: Tensor
    kernel: str = "product"
    biased: bool = True


def pack_layer(e: CEmitter, kernel: Value, bias: Value, run: int, groups: int = 1) -> Packed:
    """Packs for dot products where there are few channels, and those take fewer steps than tiles.

    A tile takes a step for each input. A dot product takes one for 16 inputs, but of one channel.
    """
    channels = bias.weight.size
    depth = kernel.weight.size // channels
    dot_steps = channels * (depth / run * (run // 16 + 1) + _STEPS_TO_SUM_LANES)
    if groups > 1 or channels > _MOST_DOT_PRODUCTS or dot_steps > depth:
        return Packed(packed(e, kernel, bias, groups))
    parts = (kernel.weight, bias.weight, run)
    return Packed(e.store(packing.for_dot_products(*parts), ("dots", *parts)), "dot_product")


def multiply(
    f: Function, epilogue: str, y: Tensor, x: Tensor, weights: Packed, residual: Tensor
) -> None:
    """The matrix `x`, whose rows are dense, times packed weights."""
    (cells, run), channels, (w, kernel, biased) = x.shape, y.shape[1], weights
    if cells == 1 and kernel == "product":
        shape = f.declare("shape", RowProduct(run, channels, biased))
        f.call("row_product", shape, epilogue, 0, f.out(y), x, w, residual)
    else:
        sizes = Product(cells, channels, biased, 1, 1, run, 0, x.strides[0], 0, 0, 0, y.strides[0])
        f.call(kernel, f.declare("shape", sizes), epilogue, 1, f.out(y), x, w, residual)


def _multiply_computed(
    e: CEmitter, f: Function, epilogue: str, y: Tensor, x: Tensor, right: Tensor, residual: Tensor
) -> None:
    """Packs the right matrix in the arena first, from whatever view it is."""
    rows, channels = right.shape
    w, width = e.scratch(packing.packed_size(rows, channels)), packing.panel_width(channels)
    panels, rest = divmod(channels, packing.PANEL)
    if panels:
        whole = right.slice(1, range(channels - rest)).split(1, panels).transpose(1, 0, 2)
        f.copy(w.slice(0, range(whole.size)).reshape(*whole.shape), whole)
    if rest:
        last = w.slice(0, range((channels - rest) * rows, w.size))
        f.assign(last, "0")
        f.copy(
            last.view((rows, rest), (width, 1)), right.slice(1, range(channels - rest, channels))
        )
    multiply(f, epilogue, y, x, Packed(w, biased=False), residual)


@table.op(ops.Linear, why_illegal=why_not_constants)
def linear(op: ops.Linear, e: CEmitter, x: Value, kernel: Value, bias: Value) -> Tensor:
    inputs, channels = kernel.weight.shape
    rows = e.dense(x).reshape(-1, inputs)
    with summing(e, e.new_result(), take_ending(e)) as (f, y, epilogue, residual):
        sums, added = y.reshape(-1, channels), residual.reshape(-1, channels)
        multiply(f, epilogue, sums, rows, pack_layer(e, kernel, bias, inputs), added)
    return y


def _why_not_matmul(op: ops.MatMul, query: Query, left: Value, right: Value) -> str | None:
    return "a constant matrix must be packed" if is_constant_matrix(right) else None


@table.op(ops.MatMul, why_illegal=_why_not_matmul, prefer=[matmul_as_linear])
def matmul(op: ops.MatMul, e: CEmitter, left: Value, right: Value) -> Tensor:
    has_rows = e[left].strides[-1] == 1 or e[left].shape[-1] == 1
    operands = (e[left] if has_rows else e.dense(left), e[right])
    with summing(e, e.new_result(), take_ending(e)) as (f, y, epilogue, residual):
        stacks = (x.broadcast((*y.shape[:-2], *x.shape[-2:])) for x in operands)
        with f.each(len(y.shape) - 2, y, *stacks, residual) as matrices:
            _multiply_computed(e, f, epilogue, *matrices)
    return y
