"""Hashes of integers. Where the integers can take few values, a hash is a look-up in a table."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType, known
from kcc.compiler.ir.weights import Origin, Weight

_MAX_TABLE_ENTRIES = 1 << 17
_MAX_DEPTH = 12
_ANY = (-math.inf, math.inf)
_OF_TYPE = {DType.BOOL: (0, 1), DType.UINT8: (0, 255)}


def hashed(b: Builder, op: ops.Hash, operands: Sequence[Value]) -> Value:
    """A table runs on any target, and the hash itself only where there are 64-bit integers."""
    ids = [x if x.type.dtype is DType.INT32 else b.cast(x, DType.INT64) for x in operands]
    op.infer(*(x.type for x in ids))
    bounds = [_bounds(x) for x in ids]
    entries = math.prod(high - low + 1 for low, high in bounds)
    if not entries <= _MAX_TABLE_ENTRIES:
        return b.add(op, *ids)
    ranges = [np.arange(int(low), int(high) + 1) for low, high in bounds]
    table = Weight.synthetic(
        (int(entries),), lambda: op.evaluate(*np.meshgrid(*ranges, indexing="ij")).ravel(), np.int64
    )
    position = None
    for x, values in zip(ids, ranges, strict=True):
        offset = b.cast(b.minus(x, values[0]) if values[0] else x, DType.INT32)
        position = b.plus(b.times(position, len(values)), offset) if position else offset
    assert position
    return b.add(ops.Gather(0), table, position)


def _bounds(x: Value, depth: int = 0) -> tuple[float, float]:
    """The least and the greatest value of ids that bins, a vocabulary or another hash give."""
    if x.is_constant and x.weight.origin is not Origin.MODEL:
        data = x.weight.read()
        is_small = data.size and np.abs(data.astype(float)).max() < 1 << 24
        return (math.floor(data.min()), math.ceil(data.max())) if is_small else _ANY
    if x.type.dtype in _OF_TYPE or depth > _MAX_DEPTH:
        return _OF_TYPE.get(x.type.dtype, _ANY)
    op, operands = x.node.op, x.node.operands
    match op:
        case ops.Hash():
            return 0, op.bins - 1
        case ops.Cast() | ops.Gather() | ops.Slice() | ops.Rearrangement():
            return _bounds(operands[0], depth + 1)
        case ops.Reduce(fn="sum") if sizes := known([operands[0].shape[a] for a in op.axes]):
            low, high = _bounds(operands[0], depth + 1)
            return low * math.prod(sizes), high * math.prod(sizes)
        case ops.Binary(fn="add" | "sub"):
            (low, high), right = (_bounds(side, depth + 1) for side in operands)
            least, most = right if op.fn == "add" else (-right[1], -right[0])
            return low + least, high + most
        case ops.Where():
            lows, highs = zip(*(_bounds(side, depth + 1) for side in operands[1:]), strict=True)
            return min(lows), max(highs)
    return _ANY
