"""Ops that move or reduce elements, as modules."""

from __future__ import annotations

import numpy as np

from kcc.backends.bigdl.emitter import NEEDS_SIZES, BigDLEmitter
from kcc.backends.bigdl.modules import Module
from kcc.backends.common.op_table import OpTable, Query
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType, Shape, product, static
from kcc.compiler.ir.weights import Weight

table = OpTable()

_LARGEST_EXACT_INDEX = 1 << 24


@table.op(ops.Reshape, ops.Flatten)
def reshape(op: ops.Reshape | ops.Flatten, e: BigDLEmitter, x: Value, *like: Value) -> Module:
    return e.reshape(e[x], x.shape, e.result.shape)


@table.op(ops.Broadcast)
def broadcast(op: ops.Broadcast, e: BigDLEmitter, x: Value, *like: Value) -> Module:
    return e.broadcast(x, e.result.shape, (*like, x))


@table.op(ops.Transpose)
def transpose(op: ops.Transpose, e: BigDLEmitter, x: Value) -> Module:
    return e.transpose(e[x], op.perm)


@table.op(ops.Concat)
def concat(op: ops.Concat, e: BigDLEmitter, *parts: Value) -> Module:
    return e.join([e[part] for part in parts], op.axis)


def _why_not_pad(op: ops.Pad, query: Query, x: Value) -> str | None:
    if op.mode == "constant":
        return None
    return f"BigDL has no {op.mode} padding, unless --input-shape gives the sizes"


@table.op(ops.Pad, why_illegal=_why_not_pad)
def pad(op: ops.Pad, e: BigDLEmitter, x: Value) -> Module:
    return e.pad(e[x], op.pads, op.value)


@table.op(ops.Tile)
def tile(op: ops.Tile, e: BigDLEmitter, x: Value) -> Module:
    y = e[x]
    for axis, count in enumerate(op.counts):
        if e.training:  # Tile's backward pass is unsound
            y = e.join([y] * count, axis)
        elif count > 1:
            y = e.add("Tile", y, dim=axis + 1, copies=count)
    return y


def _why_not_slice(op: ops.Slice, query: Query, x: Value) -> str | None:
    return None if abs(op.step) == 1 or isinstance(x.shape[op.axis], int) else NEEDS_SIZES


@table.op(ops.Slice, why_illegal=_why_not_slice)
def slice_(op: ops.Slice, e: BigDLEmitter, x: Value) -> Module:
    size = x.shape[op.axis]
    if not isinstance(size, int):
        return _dynamic_slice(op, e, e[x])
    kept = op.indices(size)
    if abs(kept.step) > 1 and len(kept) > 1:
        positions = e.load(Weight.of(np.array(kept) + 1))
        return _index(e, e[x], x.shape, op.axis, positions)
    first = min(kept[0], kept[-1])
    y = e[x] if len(kept) == size else e.narrow(e[x], op.axis, first, len(kept))
    return e.add("Reverse", y, dim=op.axis + 1) if kept[0] > first else y


def _why_not_gather(op: ops.Gather, query: Query, x: Value, ids: Value) -> str | None:
    size = x.shape[op.axis]
    if isinstance(size, int) and size > _LARGEST_EXACT_INDEX:
        return f"BigDL holds ids as float32, which cannot count to {size:,}"
    return None


@table.op(ops.Gather, why_illegal=_why_not_gather)
def gather(op: ops.Gather, e: BigDLEmitter, x: Value, ids: Value) -> Module:
    shape = e.result.shape
    flat = (product(ids.shape),)
    if x.is_constant and x.rank == 2 and op.axis == 0 and not ids.is_constant:
        taken = ids.shape if ids.rank == 2 else flat
        rows, columns = static(x.shape)
        table = e.module("LookupTable", x.weight, nIndex=rows, nOutput=columns)
        found = e.attach(e.holding(table, x.weight), _positions(e, ids, taken))
        return e.reshape(found, (*taken, columns), shape)
    found = _index(e, e[x], x.shape, op.axis, _positions(e, ids, flat))
    return e.reshape(found, x.type.with_size(op.axis, flat[0]).shape, shape)


def _why_not_reduce(op: ops.Reduce, query: Query, x: Value) -> str | None:
    if query.settings.train and op.fn == "prod":
        return "BigDL's product along an axis has no backward pass"
    return None


@table.op(ops.Reduce, why_illegal=_why_not_reduce)
def reduce(op: ops.Reduce, e: BigDLEmitter, x: Value) -> Module:
    y, shape = e[x], list(x.shape)
    for axis in sorted(op.axes, reverse=True):
        if op.fn in ("sum", "mean"):  # their `squeeze` would turn one element into a scalar
            y = e.add(op.fn.title(), y, dimension=axis + 1, squeeze=False)
        elif op.fn == "prod":
            y = e.add("ops.Prod", y, axis=axis + 1, keepDim=True)
        else:
            y = e.add(op.fn.title(), y, dim=axis + 1)
        shape[axis : axis + 1] = [] if op.fn in ("max", "min") and shape[1:] else [1]
    return e.reshape(y, tuple(shape), e.result.shape)


def _dynamic_slice(op: ops.Slice, e: BigDLEmitter, x: Module) -> Module:
    """A slice of an axis whose size only the run knows."""
    start, stop = op.start, op.stop
    if op.step < 0:
        x = e.add("Reverse", x, dim=op.axis + 1)
        start, stop = ~start, None if stop is None else ~stop
    if start >= 0:
        length = -1 if stop is None else stop - 1 if stop < 0 else stop - start
        return x if (start, length) == (0, -1) else e.narrow(x, op.axis, start, length)
    skipped = -(stop or 0)
    last = e.narrow(e.add("Reverse", x, dim=op.axis + 1), op.axis, skipped, -start - skipped)
    return last if -start - skipped == 1 else e.add("Reverse", last, dim=op.axis + 1)


def _positions(e: BigDLEmitter, ids: Value, shape: Shape) -> Module:
    """The ids counted from 1."""
    if ids.is_constant:
        return e.load((ids.weight.astype(np.float32) + 1).reshape(-1))
    if isinstance(ids.op, ops.Cast) and ids.op.dtype is not DType.UINT8:
        (source,) = ids.node.operands
        ids = source  # the lookup itself drops the fraction, and unlike Floor has a backward pass
    return e.add("AddConstant", e.reshape(e[ids], ids.shape, shape), constant_scalar=1.0)


def _index(e: BigDLEmitter, x: Module, shape: Shape, axis: int, positions: Module) -> Module:
    if len(shape) > 1:
        return e.add("Index", x, positions, dimension=axis + 1)
    # On a vector, Index adds to its previous result.
    column = e.add("Index", e.reshape(x, shape, (*shape, 1)), positions, dimension=1)
    return e.infer_reshape(column, -1)
