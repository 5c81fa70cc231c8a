"""Writes the ops that move, repeat or select elements."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby, pairwise

import numpy as np

from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.onnx import views
from kcc.backends.onnx.emitter import OnnxEmitter, Tensor
from kcc.backends.onnx.ops import int8
from kcc.backends.onnx.ops.checks import is_portable, needs_opset
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType
from kcc.compiler.ir.weights import Weight

table = OpTable()

_FAR = 2**63 - 1

# Up to 1.30, ONNX Runtime folds a Pad of zeros into the pool after it, which then ignores them.
_ALMOST_ZERO = 2.0**-126


@table.op(ops.Reshape)
def reshape(op: ops.Reshape, e: OnnxEmitter, x: Value, *like: Value) -> Tensor:
    return views.reshape(e, x, e.result.shape) or e.add("Reshape", x, _sizes(e, op.shape))


@table.op(ops.Flatten)
def flatten(op: ops.Flatten, e: OnnxEmitter, x: Value) -> Tensor:
    return views.reshape(e, x, e.result.shape) or e.add("Flatten", x)


@table.op(ops.Broadcast)
def broadcast(op: ops.Broadcast, e: OnnxEmitter, x: Value, *like: Value) -> Tensor:
    axes = zip(op.shape, x.shape, e.result.shape, strict=True)
    return e.add("Expand", x, _sizes(e, [1 if old == new else size for size, old, new in axes]))


def _sizes(e: OnnxEmitter, sizes: Sequence[ops.Size]) -> Tensor:
    """The vector of these sizes, some of which are those of the node's operands."""
    parts = []
    for operand, group in groupby(sizes, lambda s: None if isinstance(s, int) else s.operand):
        run = list(group)
        if operand is None:
            parts.append(e.ints(size for size in run if isinstance(size, int)))
            continue
        dynamic = [size for size in run if isinstance(size, ops.SizeOf)]
        part = views.size_of(e, e.node.operands[operand], [size.axis for size in dynamic])
        if any(size.times != 1 for size in dynamic):
            part = e.add("Mul", part, e.ints(size.times for size in dynamic))
        parts.append(part)
    return parts[0] if len(parts) == 1 else e.add("Concat", *parts, axis=0)


@table.op(ops.Transpose)
def transpose(op: ops.Transpose, e: OnnxEmitter, x: Value) -> Tensor:
    return views.transpose(e, x, op.perm)


@table.op(ops.Concat)
def concat(op: ops.Concat, e: OnnxEmitter, *parts: Value) -> Tensor:
    return e.joined.get((op.axis, parts)) or e.add("Concat", *parts, axis=op.axis)


def _why_not_slice(op: ops.Slice, query: Query, x: Value) -> str | None:
    if is_portable(query) and op.step < 0 and isinstance(x.shape[op.axis], int):
        return "OpenCV cannot slice backwards"
    if op.step != 1:
        return needs_opset(query, 10, "reversing or striding along an unknown size")
    return None


@table.op(ops.Slice, why_illegal=_why_not_slice)
def slice_(op: ops.Slice, e: OnnxEmitter, x: Value) -> Tensor:
    size = x.shape[op.axis]
    if isinstance(size, int):
        pieces: dict[range, Tensor] = e.once((x, op.axis), lambda: _split(e, x, op.axis, size))
        if piece := pieces.get(op.indices(size)):
            return piece
    # A run of slices along different axes, such as a cropping, is one node.
    cuts = {op.axis: op}
    while isinstance(x.op, ops.Slice) and x.op.axis not in cuts and e.graph.has_one_use(x):
        cuts[x.op.axis], x = x.op, x.node.operands[0]
    return cut(e, e[x], [cuts[axis] for axis in sorted(cuts)])


def cut(e: OnnxEmitter, x: Tensor, cuts: Sequence[ops.Slice]) -> Tensor:
    starts, axes, steps = zip(*((c.start, c.axis, c.step) for c in cuts), strict=True)
    ends = tuple(c.stop if c.stop is not None else _FAR if c.step > 0 else -_FAR for c in cuts)
    if e.opset < 10:
        return e.add("Slice", x, starts=starts, ends=ends, axes=axes)
    strides = None if set(steps) == {1} else e.ints(steps)
    return e.add("Slice", x, e.ints(starts), e.ints(ends), e.ints(axes), strides)


def _split(e: OnnxEmitter, x: Value, axis: int, size: int) -> dict[range, Tensor]:
    """One Split for all the slices of `x` along `axis`, if together they cover it once."""
    slices = (n.op for n in e.graph.users(x) if isinstance(n.op, ops.Slice))
    spans = sorted({op.indices(size) for op in slices if op.axis == axis}, key=lambda r: r.start)
    if (
        len(spans) < 2
        or any(span.step != 1 for span in spans)
        or (spans[0].start, spans[-1].stop) != (0, size)
        or any(left.stop != right.start for left, right in pairwise(spans))
    ):
        return {}
    widths = tuple(map(len, spans))
    if e.opset < 13:
        pieces = e.add_many("Split", len(spans), x, axis=axis, split=widths)
    else:
        pieces = e.add_many("Split", len(spans), x, e.ints(widths), axis=axis)
    return dict(zip(spans, pieces, strict=True))


def _why_not_pad(op: ops.Pad, query: Query, x: Value) -> str | None:
    if x.type.dtype in (DType.INT32, DType.INT64):
        return needs_opset(query, 11, "padding integers")
    return needs_opset(query, 10, "symmetric padding") if _needs_mirror(op) else None


def _needs_mirror(op: ops.Pad) -> bool:
    """Symmetric padding of one cell only repeats the edge."""
    return op.mode == "symmetric" and max(map(max, op.pads)) > 1


@table.op(ops.Pad, why_illegal=_why_not_pad)
def pad(op: ops.Pad, e: OnnxEmitter, x: Value) -> Tensor:
    dtype = x.type.dtype
    if _needs_mirror(op):
        return _mirror(e, e[x], op.pads)
    mode = "edge" if op.mode == "symmetric" else op.mode
    if dtype in (DType.BOOL, DType.UINT8):
        return e.cast(_pad(e, e.cast(x, DType.FLOAT32), op.pads, op.value, mode), dtype)
    is_pooled = any(isinstance(user.op, ops.Pool) for user in e.graph.users(e.result))
    fill = _ALMOST_ZERO if is_pooled and mode == "constant" and not op.value else op.value
    return _pad(e, e[x], op.pads, fill, mode, dtype)


def _pad(
    e: OnnxEmitter,
    x: Tensor,
    pads: ops.Pads,
    value: float,
    mode: str,
    dtype: DType = DType.FLOAT32,
) -> Tensor:
    amounts = flat_pads(pads)
    named = None if mode == "constant" else mode
    if e.opset < 11:
        return e.add("Pad", x, pads=amounts, mode=named, value=float(value) or None)
    return e.add("Pad", x, e.ints(amounts), e.literal(value, dtype) if value else None, mode=named)


def flat_pads(pads: ops.Pads) -> tuple[int, ...]:
    """ONNX's order: every axis's start, then every axis's end."""
    return tuple(pair[side] for side in (0, 1) for pair in pads)


def _mirror(e: OnnxEmitter, x: Tensor, pads: ops.Pads) -> Tensor:
    """ONNX Runtime has no symmetric Pad."""
    for axis, (before, after) in enumerate(pads):
        head = [cut(e, x, [ops.Slice(axis, before - 1, None, -1)])] if before else []
        tail = [cut(e, x, [ops.Slice(axis, -1, -after - 1, -1)])] if after else []
        if head or tail:
            x = e.add("Concat", *head, x, *tail, axis=axis)
    return x


@table.op(ops.Tile)
def tile(op: ops.Tile, e: OnnxEmitter, x: Value) -> Tensor:
    return e.add("Tile", x, e.ints(op.counts))


@table.op(ops.Gather)
def gather(op: ops.Gather, e: OnnxEmitter, x: Value, indices: Value) -> Tensor:
    return int8.lookup(op, e, x, indices) or e.add("Gather", x, indices, axis=op.axis or None)


@table.op(ops.OneHot)
def one_hot(op: ops.OneHot, e: OnnxEmitter, indices: Value) -> Tensor:
    """ONNX's own OneHot would count a negative index from the end."""
    depth, dtype = op.depth, indices.type.dtype
    classes = Weight.synthetic((depth,), lambda: np.arange(depth), dtype)
    column = views.unsqueeze(e, indices, indices.rank)
    hits = e.add("Equal", column, e.initializer(classes, f"{e.node.name}/classes"))
    return e.cast(hits, DType.FLOAT32)
