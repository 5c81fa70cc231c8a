"""Ops that move or select elements."""

from __future__ import annotations

from typing import Any

from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.keras.emitter import KerasEmitter
from kcc.backends.keras.model import Operation, Tensor
from kcc.backends.keras.ops.spatial import data_format, layer_layouts
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType
from kcc.compiler.ir.weights import Origin

table = OpTable()


@table.op(ops.Transpose)
def transpose(op: ops.Transpose, e: KerasEmitter, x: Value) -> Tensor:
    if e.source_class == "Permute" and op.perm[0] == 0:
        return e.layer("Permute", x, dims=op.perm[1:])
    return e.function("Transpose", e[x], axes=op.perm)


@table.op(ops.Concat)
def concat(op: ops.Concat, e: KerasEmitter, *parts: Value) -> Tensor:
    is_layer = e.source_class in ("Concatenate", "Merge", "")
    if is_layer and op.axis > 0 and not any(x.is_constant for x in parts):
        return e.layer("Concatenate", parts, axis=-1 if op.axis == e.result.rank - 1 else op.axis)
    return e.function("Concatenate", [e[x] for x in parts], axis=op.axis)


@table.op(ops.Slice)
def slice_(op: ops.Slice, e: KerasEmitter, x: Value) -> Tensor:
    size = x.shape[op.axis]
    if op.step == -1 and op.stop is None and op.start in (-1, size - 1):
        return e.flipped(e[x], op.axis)
    if e.source_class.startswith("Cropping") and (cropped := _cropping(e)):
        return cropped
    y, bounds = e[x], slice(op.start, op.stop, op.step)
    if op.step < 0:  # torch has no backward slices
        y, stop = e.flipped(y, op.axis), None if op.stop is None else ~op.stop
        bounds = slice(~op.start, stop, -op.step)
    return e.function("GetItem", y, [*[slice(None)] * op.axis, bounds])


def _cropping(e: KerasEmitter) -> Tensor | None:
    """The layer's slices, one for each axis, as one."""
    x, margins = e.result, [(0, 0)] * e.result.rank
    while isinstance(op := x.op, ops.Slice) and (x is e.result or e.is_inner(x)):
        x = x.node.operands[0]
        size, stop = x.shape[op.axis], op.stop or 0
        after = size - stop if stop > 0 else -stop
        if op.step != 1 or op.start < 0 or any(margins[op.axis]) or not isinstance(after, int):
            return None
        margins[op.axis] = (op.start, after)
    return _with_margins(e, "Cropping", "cropping", x, tuple(margins))


def _with_margins(e: KerasEmitter, kind: str, key: str, x: Value, pads: ops.Pads) -> Tensor | None:
    """A layer that takes (before, after) for each spatial axis, if no other axis has any."""
    space = x.rank - 2
    for layout in layer_layouts(x.rank):
        own = [pads[axis] for axis in layout.spatial_axes(x.rank)]
        if layout.on_all_axes(own) == pads:
            config = {key: own, **data_format(layout)} if space > 1 else {key: own[0]}
            return e.call(Operation(f"{kind}{space}D", config), e[x])
    return None


def _why_not_pad(op: ops.Pad, query: Query, x: Value) -> str | None:
    """TensorFlow has no "edge" mode, and torch neither "symmetric" nor "reflect" on every axis."""
    is_static = all(isinstance(x.shape[axis], int) for axis in op.mixed_axes(x.type))
    if op.mode == "constant" or (op.mode != "edge" and not is_static):
        return None
    return f"not every backend pads in the mode {op.mode!r}"


@table.op(ops.Pad, why_illegal=_why_not_pad)
def pad(op: ops.Pad, e: KerasEmitter, x: Value) -> Tensor:
    is_zeros = (op.mode, op.value) == ("constant", 0)
    if is_zeros and (layer := _with_margins(e, "ZeroPadding", "padding", x, op.pads)):
        return layer
    value = op.value if x.type.dtype is DType.FLOAT32 else int(op.value)
    keywords: dict[str, Any] = {"constant_values": value} if op.value else {}
    padding = Operation.function("Pad", {"pad_width": op.pads, "mode": op.mode})
    return e.call(padding, e[x], **keywords)


@table.op(ops.Tile)
def tile(op: ops.Tile, e: KerasEmitter, x: Value) -> Tensor:
    if isinstance(x.op, ops.Reshape) and x.rank == 3 and op.counts[::2] == (1, 1):
        vector = x.node.operands[0]
        if vector.shape == x.shape[::2] and x.shape[1] == 1:
            return e.layer("RepeatVector", vector, n=op.counts[1])
    return e.function("Tile", e[x], repeats=op.counts)


@table.op(ops.Gather)
def gather(op: ops.Gather, e: KerasEmitter, x: Value, ids: Value) -> Tensor:
    is_table = x.is_constant and x.rank == 2 and x.type.dtype is DType.FLOAT32 and op.axis == 0
    if (
        not is_table
        or x.weight.origin is not Origin.MODEL
        or (x.weight.sources and e.is_tied(x.weight))
    ):
        return e.function("Take", e[x], ids, axis=op.axis)
    if ids.op == ops.Cast(DType.INT32) and e.is_inner(ids):  # the layer casts them itself
        ids = ids.node.operands[0]
    has_mask = any(node.op == ops.Binary("not_equal") for node in e.parts[e.origin])
    if has_mask and e.source_class == "Embedding" and not e.is_tied(x.weight):
        return e.call(e.embedding(x.weight, mask_zero=True), e[ids], masks=True)
    return e.call(e.embedding(x.weight), e[ids])


@table.op(ops.OneHot)
def one_hot(op: ops.OneHot, e: KerasEmitter, ids: Value) -> Tensor:
    return e.function("OneHot", e[ids], num_classes=op.depth, axis=-1, dtype="float32")
