"""Ops that move elements. Most are views, which cost nothing until a kernel needs a dense copy."""

from __future__ import annotations

import numpy as np

from kcc.backends.c.emitter import CEmitter
from kcc.backends.c.tensors import Tensor
from kcc.backends.common.op_table import OpTable, Query
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.weights import Weight
from kcc.passes.decompose.subpixel import DepthToSpace

table = OpTable()


@table.op(ops.Reshape, ops.Flatten)
def reshape(op: Op, e: CEmitter, x: Value, *like: Value) -> Tensor:
    (shape,) = e.shapes
    wide = [(size, step) for size, step in zip(e[x].shape, e[x].strides, strict=True) if size > 1]
    if [size for size, _ in wide] != [size for size in shape if size > 1]:
        return e.dense(x).reshape(*shape)
    return e[x].view(shape, [wide.pop(0)[1] if size > 1 else 1 for size in shape])


@table.op(ops.Transpose)
def transpose(op: ops.Transpose, e: CEmitter, x: Value) -> Tensor:
    return e[x].transpose(*op.perm)


@table.op(ops.Broadcast)
def broadcast(op: ops.Broadcast, e: CEmitter, x: Value, *like: Value) -> Tensor:
    return e[x].broadcast(e.shapes[0])


@table.op(ops.Slice)
def slice_(op: ops.Slice, e: CEmitter, x: Value) -> Tensor:
    return e[x].slice(op.axis, op.indices(e[x].shape[op.axis]))


@table.op(ops.Tile)
def tile(op: ops.Tile, e: CEmitter, x: Value) -> Tensor:
    shape = [size for pair in zip(op.counts, e[x].shape, strict=True) for size in pair]
    repeated = e[x].view(shape, [step for stride in e[x].strides for step in (0, stride)])
    return e.densify(repeated).reshape(*e.shapes[0])


@table.op(DepthToSpace)
def depth_to_space(op: DepthToSpace, e: CEmitter, x: Value) -> Tensor:
    count = len(op.block)
    paired = [axis + 1 + shift for axis in range(count) for shift in (0, count)]
    blocks = e.dense(x).reshape(*e[x].shape[:-1], *op.block, -1).transpose(0, *paired, -1)
    return e.densify(blocks).reshape(*e.shapes[0])


@table.op(ops.Concat)
def concat(op: ops.Concat, e: CEmitter, *parts: Value) -> Tensor:
    y, start = e.new_result(), 0
    with e.function() as f:
        for part in parts:
            end = start + e[part].shape[op.axis]
            f.copy(y.slice(op.axis, range(start, end)), e[part])
            start = end
    return y


def _why_not_pad(op: ops.Pad, query: Query, x: Value) -> str | None:
    return None if op.mode == "constant" else f"it has no kernel for {op.mode} padding"


@table.op(ops.Pad, why_illegal=_why_not_pad)
def pad(op: ops.Pad, e: CEmitter, x: Value) -> Tensor:
    inside = y = e.new_result()
    value = Weight.of(np.full((1,) * x.rank, op.value), y.dtype)
    fill = e.store(value, (op.value, x.rank, y.dtype), y.dtype)
    with e.function() as f:
        for axis, (before, after) in enumerate(op.pads):
            end = y.shape[axis] - after
            for border in filter(None, (range(before), range(end, end + after))):
                f.copy(inside.slice(axis, border), fill)
            inside = inside.slice(axis, range(before, end))
        f.copy(inside, e[x])
    return y


@table.op(ops.Gather)
def gather(op: ops.Gather, e: CEmitter, x: Value, indices: Value) -> Tensor:
    y, source, ids = e.new_result(), e[x], e.dense(indices).reshape(-1)
    outer, inner = source.shape[: op.axis], source.shape[op.axis + 1 :]
    with (
        e.function() as f,
        f.each(len(outer), y.reshape(*outer, ids.size, *inner), source) as (targets, entries),
        f.each(1, targets, ids) as (target, id_),
    ):
        if entries.shape[0] > 1 and entries.strides[0]:
            f.line(f"const int entry = valid_index({f.element(id_)}, {entries.shape[0]});")
        f.copy(target, entries.at("entry"))
    return y


@table.op(ops.OneHot)
def one_hot(op: ops.OneHot, e: CEmitter, indices: Value) -> Tensor:
    y, ids = e.new_result(), e.dense(indices).reshape(-1)
    with e.function() as f:
        f.assign(y, "0")
        with f.each(1, y.reshape(-1, op.depth), ids) as (row, id_):
            index = f.element(id_)
            hot = f.element(row.at(index), is_written=True)
            f.line(f"if ({index} >= 0 && {index} < {op.depth}) {hot} = 1;")
    return y
