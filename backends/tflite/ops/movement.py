"""Writes the ops that move, repeat or select elements."""

from __future__ import annotations

from collections.abc import Sequence

from kcc.backends.common.checks import mirrors_twice
from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.common.shapes import with_size
from kcc.backends.tflite.emitter import TfliteEmitter
from kcc.backends.tflite.ops.checks import PLAINER, why_not_narrow, why_not_rank
from kcc.backends.tflite.schema import Tensor
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.passes.decompose.movement import broadcast_as_product, ones_to_broadcast, tile_as_broadcast

table = OpTable()
table.lacks(ops.Tile, prefer=[tile_as_broadcast])

_MOST_CONCATENATED = 5  # by XNNPACK; Micro stops at 10


@table.op(ops.Reshape, ops.Flatten)
def reshape(op: ops.Reshaping, e: TfliteEmitter, x: Value, *like: Value) -> Tensor:
    return e.reshape(x, e.result.shape, *like)


def _why_not_broadcast(op: ops.Broadcast, query: Query, x: Value, *like: Value) -> str | None:
    can_multiply = x.rank <= 4 and ones_to_broadcast(x, query.result)
    return "XNNPACK has no BROADCAST_TO" if can_multiply else None


@table.op(ops.Broadcast, why_illegal=_why_not_broadcast, prefer=[broadcast_as_product])
def broadcast(op: ops.Broadcast, e: TfliteEmitter, x: Value, *like: Value) -> Tensor:
    if e[x].shape == e.fixed(e.result.shape):
        return e[x]
    return e.add("BROADCAST_TO", x, e.sizes(e.result.shape, [x, *like]))


def _why_not_transpose(op: ops.Transpose, query: Query, x: Value) -> str | None:
    return why_not_narrow(x) or why_not_rank(x, 5)


@table.op(ops.Transpose, why_illegal=_why_not_transpose, prefer=PLAINER)
def transpose(op: ops.Transpose, e: TfliteEmitter, x: Value) -> Tensor:
    return e.add("TRANSPOSE", x, e.literal(op.perm))


def _why_not_concat(op: ops.Concat, query: Query, *parts: Value) -> str | None:
    return why_not_narrow(parts[0], takes_bool=True) or why_not_rank(parts[0], 5)


@table.op(ops.Concat, why_illegal=_why_not_concat, prefer=PLAINER)
def concat(op: ops.Concat, e: TfliteEmitter, *operands: Value) -> Tensor:
    def join(parts: Sequence[Tensor]) -> Tensor:
        if len(parts) == 1:
            return parts[0]
        size = sum((part.shape[op.axis] for part in parts[1:]), parts[0].shape[op.axis])
        shape = with_size(e.result.shape, op.axis, size)
        return e.add("CONCATENATION", *parts, shape=shape, axis=op.axis)

    parts, most = [e[x] for x in operands], _MOST_CONCATENATED
    while len(parts) > most:
        parts = [join(parts[first : first + most]) for first in range(0, len(parts), most)]
    return e.add("CONCATENATION", *parts, axis=op.axis)


def _why_not_slice(op: ops.Slice, query: Query, x: Value) -> str | None:
    return why_not_narrow(x, takes_bool=True) or why_not_rank(x, 4)


@table.op(ops.Slice, why_illegal=_why_not_slice, prefer=PLAINER)
def slice_(op: ops.Slice, e: TfliteEmitter, x: Value) -> Tensor:
    if op.step == -1 and e.result.shape == x.shape:
        return e.add("REVERSE_V2", x, e.literal([op.axis]))
    return e.slice(e[x], e.result.shape, {op.axis: slice(op.start, op.stop, op.step)})


def _why_not_pad(op: ops.Pad, query: Query, x: Value) -> str | None:
    if op.mode == "edge" and max(map(max, op.pads)) > 1:
        return "it cannot repeat an edge"
    if mirrors_twice(op, x):
        return "it cannot mirror more cells than there are"
    return why_not_narrow(x) or why_not_rank(x, 5)


@table.op(ops.Pad, why_illegal=_why_not_pad, prefer=PLAINER)
def pad(op: ops.Pad, e: TfliteEmitter, x: Value) -> Tensor:
    amounts = e.literal(op.pads)
    if op.mode != "constant":
        return e.add("MIRROR_PAD", x, amounts, mode=int(op.mode != "reflect"))
    if op.value:
        return e.add("PADV2", x, amounts, e.literal(op.value, x.type.dtype))
    return e.add("PAD", x, amounts)


@table.op(ops.Gather, why_illegal=lambda op, query, x, _: why_not_narrow(x), prefer=PLAINER)
def gather(op: ops.Gather, e: TfliteEmitter, x: Value, indices: Value) -> Tensor:
    return e.add("GATHER", x, indices, axis=op.axis)
