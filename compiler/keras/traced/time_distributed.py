"""Keras 3 traces TimeDistributed as one copy of its layer for each step. This makes them one."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Node, Value
from kcc.compiler.ir.types import BATCH, known
from kcc.compiler.ir.weights import Origin
from kcc.compiler.keras.traced.patterns import unreshaped

_Copies = tuple[Node, ...]
"""The same node in each step."""


def all_steps_at_once(b: Builder, y: Value) -> Value | None:
    """`stack([f(x[0]), f(x[1]), ...])`, as `f` of a batch that holds every step of every sample."""
    parts = y.node.operands
    if y.op != ops.Concat(0) or y.shape[:2] != (len(parts), BATCH):
        return None
    steps = [unreshaped(part) for part in parts]
    if steps[0].shape[:1] != (BATCH,) or len({x.index for x in steps}) > 1:
        return None
    root = tuple(x.node for x in steps)
    merged: dict[_Copies, Sequence[Value]] = {}
    pending, most = [root], len(b.graph)
    while pending:
        copies = pending[-1]
        if source := _sequence(copies):
            rows = b.move_axis(source, 0, 1)
            merged[copies] = [b.reshape(rows, (BATCH * len(parts), *copies[0].result.shape[1:]))]
        elif len(merged) > most or not _are_alike(copies):
            return None
        else:
            columns = zip(*(node.operands for node in copies), strict=True)
            inputs = [(tuple(x.node for x in column), column[0].index) for column in columns]
            if missing := [each for each, _ in inputs if each not in merged]:
                pending.append(missing[0])
                continue
            merged[copies] = _on_all(b, copies[0], [merged[n][i] for n, i in inputs], len(parts))
        pending.pop()
    result = b.reshape(merged[root][steps[0].index], (BATCH, len(parts), *y.shape[2:]))
    return b.move_axis(result, 1, 0)


def _sequence(copies: _Copies) -> Value | None:
    """The tensor, with time first, whose steps these are."""
    picks = [unreshaped(node.result) for node in copies]
    wanted = [ops.Slice(0, step, step + 1) for step in range(len(copies))]
    if [x.op for x in picks] != wanted or len({node.result.type for node in copies}) > 1:
        return None
    source, *others = {x.node.operands[0] for x in picks}
    fits = source.shape[:2] == (len(copies), BATCH) and copies[0].result.shape[:1] == (BATCH,)
    return source if fits and not others and known(source.shape[2:]) is not None else None


def _are_alike(copies: _Copies) -> bool:
    """Whether they do the same, and to each sample by itself."""
    first = copies[0]
    if first.result.is_constant:
        return all(_is_same_constant(node.result, first.result) for node in copies)
    form = first.op, [(x.type, x.index) for x in first.operands]
    if any((node.op, [(x.type, x.index) for x in node.operands]) != form for node in copies):
        return False
    if not first.operands or isinstance(first.op, ops.Opaque | ops.Broadcast):
        return False
    shapes = [x.shape for x in (*first.operands, *first.results) if known(x.shape) is None]
    if any(shape[0] != BATCH or known(shape[1:]) is None for shape in shapes):
        return False
    if shapes and known(first.result.shape) is not None:
        return False
    if not shapes or isinstance(first.op, ops.Reshaping):
        return True
    if isinstance(first.op, ops.Gather) and first.operands[0].is_constant:
        return first.op.axis == 0
    return 0 not in first.op.mixed_axes(*(x.type for x in first.operands))


def _is_same_constant(x: Value, y: Value) -> bool:
    if x is y or not x.is_constant or Origin.MODEL in (x.weight.origin, y.weight.origin):
        return x is y
    return x.type == y.type and np.array_equal(x.weight.read(), y.weight.read())


def _on_all(b: Builder, node: Node, operands: Sequence[Value], steps: int) -> Sequence[Value]:
    if known(node.result.shape) is not None:
        return node.results
    if isinstance(node.op, ops.Reshaping):
        return [b.reshape(operands[0], (BATCH * steps, *node.result.shape[1:]))]
    return b.add_node(node.op, *operands).results
