"""Ops that move elements. Of these, only a concatenation and a table's look-up add a layer."""

from __future__ import annotations

import itertools
from functools import partial

import numpy as np

from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.kerasify.emitter import KerasifyEmitter, MisplacedError
from kcc.backends.kerasify.format import GRAPH, SEQUENTIAL, Dialect, Layer
from kcc.backends.kerasify.ops.checks import ONLY_ORIGINAL, why_not_shapes
from kcc.backends.kerasify.rewrites.matrices import constant_as_bias, gather_as_matrix
from kcc.backends.kerasify.views import View, moved, only_moves
from kcc.compiler import ops
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.weights import Weight
from kcc.passes.decompose.linear import as_dense_matrix

_EXACT_FLOATS = 1 << 24

table, fork = OpTable(), OpTable()


def _why_not_move(op: Op, query: Query, x: Value, *rest: Value) -> str | None:
    keeps_features = isinstance(op, ops.Reshape) and query.result.shape[-1:] == x.shape[-1:]
    lack = None if only_moves(query.node) else f"it has no {type(op).__name__} operation"
    return why_not_shapes(query.node, keeps_features or isinstance(op, ops.Cast)) or lack


# `emulate-comparisons` has rewritten or refused every Cast that would change a value.
@table.op(ops.Cast, why_illegal=_why_not_move)
@table.op(ops.Reshape, ops.Flatten, ops.Transpose, ops.Slice, ops.Tile, why_illegal=_why_not_move)
@table.op(ops.Broadcast, why_illegal=_why_not_move, prefer=[constant_as_bias])
@table.op(ops.Pad, ops.Resize, why_illegal=_why_not_move, prefer=[as_dense_matrix])
def move(op: Op, e: KerasifyEmitter, x: Value, *rest: Value) -> View:
    return View(e[x].tensor, moved(e.node, e[x].cells))


def _why_not_concat(op: ops.Concat, query: Query, *parts: Value) -> str | None:
    if any(part.is_constant for part in parts):
        return "it cannot join a constant"
    return why_not_shapes(query.node, by_step=op.axis == query.result.rank - 1)


@table.op(ops.Concat, why_illegal=_why_not_concat, prefer=[as_dense_matrix])
def concat(op: ops.Concat, e: KerasifyEmitter, *parts: Value) -> View:
    return e.join([e[part] for part in parts], op.axis).reshaped(e.result.shape)


def _why_not_gather(
    dialect: Dialect, op: ops.Gather, query: Query, x: Value, ids: Value
) -> str | None:
    if ids.is_constant:
        return why_not_shapes(query.node)
    if op.axis or not x.is_constant:
        return "it cannot index by a computed tensor"
    if dialect is GRAPH:
        return f"{ONLY_ORIGINAL} an Embedding"
    return why_not_shapes(query.node, by_step=True, reads_table=True)


@table.op(ops.Gather, why_illegal=partial(_why_not_gather, SEQUENTIAL), prefer=[gather_as_matrix])
@fork.op(ops.Gather, why_illegal=partial(_why_not_gather, GRAPH), prefer=[gather_as_matrix])
def gather(op: ops.Gather, e: KerasifyEmitter, x: Value, ids: Value) -> View:
    if ids.is_constant:
        return move(op, e, x)
    return _embedding(e, x.weight, e[ids]).reshaped(e.result.shape)


def _embedding(e: KerasifyEmitter, weight: Weight, ids: View) -> View:
    source = ids.tensor
    if source.type != "Input" or len(source.shape) != 2 or source.shape[0] != 1:
        raise MisplacedError([e.node], "its Embedding must be the only layer that reads the input")
    if weight.shape[0] > _EXACT_FLOATS:
        raise UnsupportedError(f"its ids are floats, which count only to {_EXACT_FLOATS:,}")
    rows = weight.reshape(weight.shape[0], -1)
    count, size = rows.shape
    # The runtime finds a row at the float `id * width`, so that must never be rounded.
    width = next(w for w in itertools.count(size) if count * (w // (w & -w)) <= _EXACT_FLOATS)
    padded = rows.map(lambda data: np.pad(data, ((0, 0), (0, width - size))), (count, width))
    embedding = Layer("Embedding", weights=(padded if width > size else rows,))
    y = e.add_whole(embedding, source, (source.shape[1], width))
    return View(y.tensor, y.cells[ids.cells, :size])
