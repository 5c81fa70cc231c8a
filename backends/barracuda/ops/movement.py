"""Layers that move, repeat or select elements."""

from collections.abc import Sequence
from dataclasses import replace

from kcc.backends.barracuda import shaping
from kcc.backends.barracuda.emitter import BarracudaEmitter, axis_of
from kcc.backends.barracuda.format import MAX_RANK, C, D, H, Kind, W, fits_rank, spread
from kcc.backends.barracuda.network import Layer, per_axis
from kcc.backends.common.checks import mirrors_twice
from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.common.shapes import with_size
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType, Shape, product

table = OpTable()

_PAD_LAYERS = {
    "constant": Kind.Border2D,
    "reflect": Kind.Pad2DReflect,
    "symmetric": Kind.Pad2DSymmetric,
    "edge": Kind.Pad2DEdge,
}
_SWAP_WIDTH_AND_CHANNELS = (0, 1, 3, 2)


@table.op(ops.Reshape)
def reshape(op: ops.Reshape, e: BarracudaEmitter, x: Value, *like: Value) -> Layer:
    return e.as_result(e[x], *like)


@table.op(ops.Flatten)
def flatten(op: ops.Flatten, e: BarracudaEmitter, x: Value) -> Layer:
    return e.add_result(Kind.Flatten, e[x]) if 2 < x.rank <= 5 else e.as_result(e[x])


@table.op(ops.Broadcast)
def broadcast(op: ops.Broadcast, e: BarracudaEmitter, x: Value, *like: Value) -> Layer:
    return shaping.broadcast(e, e[x], e.shape, e.shape_operands(*like))


@table.op(ops.Transpose)
def transpose(op: ops.Transpose, e: BarracudaEmitter, x: Value) -> Layer:
    return shaping.transpose(e, e[x], op.perm)


@table.op(ops.Tile)
def tile(op: ops.Tile, e: BarracudaEmitter, x: Value) -> Layer:
    return e.add_result(Kind.Tile, e[x], pool=per_axis(spread(op.counts, 1), e.shape))


@table.op(ops.Concat)
def concat(op: ops.Concat, e: BarracudaEmitter, *parts: Value) -> Layer:
    axis = axis_of(parts[0], op.axis)
    return shaping.on_axis(e, Kind.Concat, [e[part] for part in parts], axis, e.shape[axis])


@table.op(ops.Slice)
def strided_slice(op: ops.Slice, e: BarracudaEmitter, x: Value) -> Layer:
    axis, stride = axis_of(x, op.axis), abs(op.step)
    if stride <= 2:
        return sliced(e, e[x], axis, op, e.shape)
    # The layer rounds its length to nearest. Half a step of padding makes that round up.
    every_cell = replace(op, step=op.step // stride)
    run = e[x]
    if (length := every_cell.infer(x.type).shape[op.axis]) != x.shape[op.axis] or op.step < 0:
        run = sliced(e, run, axis, every_cell, with_size(e.shape, axis, length))
    run = border(e, run, _pads_on(axis, 0, (stride - 1) // 2))
    fields = shaping.slice_fields(run, {axis: (0, shaping.TO_THE_END, stride)})
    return e.add_result(Kind.StridedSlice, run, **fields)


def _pads_on(axis: int, before: int, after: int) -> list[tuple[int, int]]:
    return [(before, after) if each == axis else (0, 0) for each in range(MAX_RANK)]


def sliced(e: BarracudaEmitter, x: Layer, axis: int, op: ops.Slice, shape: Shape) -> Layer:
    """`op`, whose step is at most 2, on this 8-D axis."""
    size = x.shape[axis]
    start, end = op.start, shaping.TO_THE_END if op.stop is None else op.stop
    if isinstance(size, int):
        kept = op.indices(size)
        start, end = kept[0], kept[-1] + (1 if op.step > 0 else -1)
        if end < 0:  # bounds wrap, but one below -size also takes in the cell that it wraps to
            end = -2 * size
        if len(kept) == 1:
            end, op = start + 1, ops.Slice(op.axis, start, start + 1)
    elif op.step < 0 and op.stop is None:  # no end takes in cell 0 of a dynamic size, so move it
        x = border(e, x, _pads_on(axis, 1, 0))
        start, end = start + (start >= 0), 0
    fields = shaping.slice_fields(x, {axis: (start, end, op.step)})
    return e.add(Kind.StridedSlice, x, shape=shape, **fields)


@table.op(ops.Gather)
def gather(op: ops.Gather, e: BarracudaEmitter, x: Value, indices: Value) -> Layer:
    if isinstance(indices.op, ops.Cast) and indices.op.dtype in (DType.INT32, DType.INT64):
        indices = indices.node.operands[0]  # Gather truncates by itself
    axis, count = axis_of(x, op.axis), product(indices.shape)
    rows = shaping.on_axis(e, Kind.Gather, [e[x]], axis, count, e[indices])
    return e.as_result(rows, x, indices)


def _why_not_pad(op: ops.Pad, query: Query, x: Value) -> str | None:
    return "it mirrors a tensor only once" if mirrors_twice(op, x) else None


@table.op(ops.Pad, why_illegal=_why_not_pad)
def pad(op: ops.Pad, e: BarracudaEmitter, x: Value) -> Layer:
    return border(e, e[x], spread(op.pads, (0, 0)), op.mode, op.value)


def border(
    e: BarracudaEmitter,
    x: Layer,
    pads: Sequence[tuple[int, int]],
    mode: str = "constant",
    fill: float = 0.0,
) -> Layer:
    """Pads the eight axes; a negative amount crops."""
    kind = _PAD_LAYERS[mode]
    if x.is_4d and mode in ("reflect", "symmetric") and any(pads[C]):
        # The GPU does not mirror the channels, so they change places with the width.
        swapped = border(
            e, shaping.transpose(e, x, _SWAP_WIDTH_AND_CHANNELS), _pads_on(W, *pads[C]), mode
        )
        x, pads = shaping.transpose(e, swapped, _SWAP_WIDTH_AND_CHANNELS), [*pads[:C], (0, 0)]
    reached: Sequence[int] = ()
    if x.is_4d:
        reached = (W, H, C)
    elif mode == "constant" and fits_rank(x.shape, 5):
        kind, reached = Kind.Border3D, (W, H, D, C)
    if any(any(pads[axis]) for axis in reached):
        # Without the entries for the channels the runtime forecasts a wrong shape.
        amounts = tuple(pads[axis][side] for side in (0, 1) for axis in reached)
        shape = tuple(n + sum(pads[a]) if a in reached else n for a, n in enumerate(x.shape))
        x = e.add(kind, x, shape=shape, pad=amounts, beta=fill)
    for axis in range(MAX_RANK):
        if axis not in reached and any(pads[axis]):
            x = _pad_as_width(e, x, axis, pads[axis], mode, fill)
    return x


def _pad_as_width(
    e: BarracudaEmitter, x: Layer, axis: int, amounts: tuple[int, int], mode: str, fill: float
) -> Layer:
    pads = _pads_on(W, *amounts)
    size = x.shape[axis] + sum(amounts)
    return shaping.along_width(
        e, [x], axis, size, lambda folded, shape: border(e, folded, pads, mode, fill)
    )
