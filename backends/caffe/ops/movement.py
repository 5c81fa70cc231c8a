"""Moves data with Reshape, Slice, Concat and Tile; Caffe has no Permute, Pad or Gather."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from kcc.backends.caffe.emitter import Blob, CaffeEmitter, Operand
from kcc.backends.caffe.ops.checks import cuts_the_batch
from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.common.shapes import with_size
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Dim, Shape, Sym, product, static

table = OpTable()

# OpenCV reads no Tile, so a few copies are joined by a Concat instead.
_MAX_CONCAT_COPIES = 16


def concat(e: CaffeEmitter, parts: Sequence[Blob], axis: int) -> Blob:
    if len(parts) == 1:
        return parts[0]
    sizes = [part.shape[axis] for part in parts]
    shape = with_size(parts[0].shape, axis, sum(sizes[1:], sizes[0]))
    return e.add("Concat", parts, shape, axis=axis)


def tile(e: CaffeEmitter, x: Blob, axis: int, count: int) -> Blob:
    if count <= _MAX_CONCAT_COPIES:
        return concat(e, [x] * count, axis)
    shape = with_size(x.shape, axis, x.shape[axis] * count)
    return e.add("Tile", [x], shape, axis=axis, tiles=count)


class Pieces(NamedTuple):
    """A blob cut along one axis by a single Slice layer."""

    edges: list[int]
    blobs: list[Blob]

    @staticmethod
    def cut(e: CaffeEmitter, x: Blob, axis: int, spans: Iterable[range]) -> Pieces:
        ends = {end for span in spans for end in (span.start, span.stop)}
        edges = sorted({0, *static([x.shape[axis]]), *ends})
        if len(edges) == 2:
            return Pieces(edges, [x])
        shapes = [with_size(x.shape, axis, stop - start) for start, stop in pairwise(edges)]
        layer = e.add_layer("Slice", [x], shapes, axis=axis, slice_point=edges[1:-1])
        return Pieces(edges, layer.tops)

    def within(self, span: range) -> list[Blob]:
        return self.blobs[bisect_left(self.edges, span.start) : bisect_left(self.edges, span.stop)]


def take(e: CaffeEmitter, x: Blob, axis: int, indices: Iterable[int]) -> Blob:
    """The given positions along one axis."""
    runs: list[range] = []
    for index in indices:
        start = runs.pop().start if runs and runs[-1].stop == index else index
        runs.append(range(start, index + 1))
    pieces = Pieces.cut(e, x, axis, runs)
    return concat(e, [blob for run in runs for blob in pieces.within(run)], axis)


def swap(e: CaffeEmitter, x: Blob, outer: Dim, first: Dim, second: Dim, inner: Dim) -> Blob:
    """The elements of (outer, first, second, inner), with the middle two axes exchanged."""
    if first == 1 or second == 1:
        return x
    if isinstance(first, int) and (isinstance(second, Sym) or first <= second):
        view, cut, count = (outer, first * second, inner), 1, first
        piece = (outer, second, inner)
    else:
        view, cut, (count,) = (outer, first, second * inner), 2, static([second])
        piece = (outer, first, inner)
    pieces = e.add_layer("Slice", [e.reshape(x, view)], [piece] * count, axis=cut).tops
    return concat(e, pieces, 3 - cut)


def transpose(e: CaffeEmitter, x: Blob, perm: Sequence[int]) -> Blob:
    shape = x.shape
    wanted = [axis for axis in perm if shape[axis] != 1]
    order = sorted(wanted)
    for at, axis in enumerate(wanted):
        start = stop = order.index(axis)
        while stop < len(order) and order[stop] == wanted[at + stop - start]:
            stop += 1
        groups = order[:at], order[at:start], order[start:stop], order[stop:]
        x = swap(e, x, *(product(shape[a] for a in group) for group in groups))
        order = groups[0] + groups[2] + groups[1] + groups[3]
    return e.reshape(x, (shape[axis] for axis in perm))


def batch_zeros(e: CaffeEmitter, rows: Dim) -> Blob:
    """A column of zeros, as long as a multiple of the batch."""
    if isinstance(rows, int):
        return e.add("DummyData", [], (rows, 1), shape={"dim": (rows, 1)})

    def make() -> Blob:
        source = next(blob for blob in e.inputs if isinstance(blob.shape[0], Sym))
        flat = e.reshape(source, (source.shape[0], product(source.shape[1:])))
        return tile(e, e.power(take(e, flat, 1, [0]), 0), 0, rows.scale)

    return e.once((batch_zeros, rows), make)


def broadcast(e: CaffeEmitter, x: Operand, shape: Shape) -> Blob:
    blob = e.reshape(x, x.shape)
    for axis, size in enumerate(shape):
        if isinstance(size, int) and blob.shape[axis] != size:
            blob = tile(e, blob, axis, size)
    for axis, size in enumerate(shape):
        if blob.shape[axis] != size:
            outer, inner = static([product(shape[:axis]), product(shape[axis + 1 :])])
            zeros = tile(e, batch_zeros(e, size), 1, outer * inner)
            rows = e.add("Bias", [zeros, e.reshape(blob, [outer * inner])], axis=1)
            blob = e.reshape(swap(e, rows, 1, size, outer, inner), shape)
    return blob


def pad(e: CaffeEmitter, x: Blob, axis: int, before: int, after: int, value: float = 0.0) -> Blob:
    """Adds cells of `value` at the ends of one axis, or crops where an amount is negative."""
    (size,) = static([x.shape[axis]])
    x = take(e, x, axis, range(max(-before, 0), size + min(after, 0)))
    if before <= 0 and after <= 0:
        return x
    filler = e.power(take(e, x, axis, [0]), 0, value)
    return concat(e, [*[filler] * before, x, *[filler] * after], axis)


@table.op(ops.Reshape, ops.Flatten)
def emit_reshape(op: ops.Reshape | ops.Flatten, e: CaffeEmitter, x: Value, *like: Value) -> Blob:
    return e.reshape(e[x], e.result.shape)


@table.op(ops.Broadcast)
def emit_broadcast(op: ops.Broadcast, e: CaffeEmitter, x: Value, *like: Value) -> Blob:
    return broadcast(e, e[x], e.result.shape)


@table.op(ops.Transpose)
def emit_transpose(op: ops.Transpose, e: CaffeEmitter, x: Value) -> Blob:
    return transpose(e, e[x], op.perm)


@table.op(ops.Concat)
def emit_concat(op: ops.Concat, e: CaffeEmitter, *parts: Value) -> Blob:
    return concat(e, [e[part] for part in parts], op.axis)


@table.op(ops.Slice, why_illegal=cuts_the_batch)
def emit_slice(op: ops.Slice, e: CaffeEmitter, x: Value) -> Blob:
    """All the slices of a tensor share one layer, or an unrolled sequence would be quadratic."""
    (size,) = static([x.shape[op.axis]])
    if op.step != 1:
        return take(e, e[x], op.axis, op.indices(size))

    def cut() -> Pieces:
        slices = [user.op for user in e.graph.users(x) if isinstance(user.op, ops.Slice)]
        spans = [
            other.indices(size) for other in slices if (other.axis, other.step) == (op.axis, 1)
        ]
        return Pieces.cut(e, e[x], op.axis, spans)

    pieces = e.once((Pieces, x, op.axis), cut)
    return concat(e, pieces.within(op.indices(size)), op.axis)


@table.op(ops.Pad, why_illegal=cuts_the_batch)
def emit_pad(op: ops.Pad, e: CaffeEmitter, x: Value) -> Blob:
    blob = e[x]
    mode: Any = op.mode
    for axis, amounts in enumerate(op.pads):
        if any(amounts) and mode == "constant":
            blob = pad(e, blob, axis, *amounts, op.value)
        elif any(amounts):
            cells = np.arange(static([blob.shape[axis]])[0])
            blob = take(e, blob, axis, np.pad(cells, amounts, mode).tolist())
    return blob


@table.op(ops.Tile)
def emit_tile(op: ops.Tile, e: CaffeEmitter, x: Value) -> Blob:
    blob = e[x]
    for axis, count in enumerate(op.counts):
        blob = tile(e, blob, axis, count)
    return blob


def _why_not_gather(op: ops.Gather, query: Query, x: Value, indices: Value) -> str | None:
    if not (x.is_constant or indices.is_constant):
        return "Caffe's Embed looks up only in a constant table"
    return cuts_the_batch(op, query, x, indices)


@table.op(ops.Gather, why_illegal=_why_not_gather)
def emit_gather(op: ops.Gather, e: CaffeEmitter, x: Value, indices: Value) -> Blob:
    shape = e.result.shape
    if not x.is_constant:
        return e.reshape(take(e, e[x], op.axis, indices.weight.read().ravel().tolist()), shape)
    others = [axis for axis in range(x.rank) if axis != op.axis]
    matrix = x.weight.transpose(op.axis, *others).reshape(x.weight.shape[op.axis], -1)
    ids, (rows, width) = e[indices], matrix.shape
    found = e.add(
        "Embed",
        [ids],
        (*ids.shape, width),
        [matrix],
        num_output=width,
        input_dim=rows,
        bias_term=False,
    )
    found.layer.fields["propagate_down"] = False
    outer, inner = product(x.shape[: op.axis]), product(x.shape[op.axis + 1 :])
    return e.reshape(swap(e, found, 1, product(ids.shape), outer, inner), shape)
