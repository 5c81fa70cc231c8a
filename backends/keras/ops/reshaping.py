"""Changes of shape. A Keras model cannot read a size, so each dynamic one must be implied."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kcc.backends.common.op_table import OpTable
from kcc.backends.keras.emitter import KerasEmitter
from kcc.backends.keras.model import Tensor
from kcc.compiler import ops
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Dim, DType, Shape, static

table = OpTable()

_ALL = slice(None)


@table.op(ops.Flatten)
def flatten(op: ops.Flatten, e: KerasEmitter, x: Value) -> Tensor:
    is_moved = x.rank > 2 and x.op == ops.Transpose((0, *range(2, x.rank), 1)) and e.is_inner(x)
    if is_moved:
        return e.layer("Flatten", x.node.operands[0], data_format="channels_first")
    if _dynamic(x.shape[1:]):
        return e.layer("Reshape", x, target_shape=[-1])
    return e.layer("Flatten", x, data_format="channels_last")


@table.op(ops.Reshape)
def reshape(op: ops.Reshape, e: KerasEmitter, x: Value, *like: Value) -> Tensor:
    return _time_distributed(e, x) or reshaped(e, e[x], x.shape, e.result.shape, [x, *like])


def reshaped(
    e: KerasEmitter, x: Tensor, before: Shape, after: Shape, like: Sequence[Value]
) -> Tensor:
    """`like` are values that have the dynamic sizes of `after` among theirs."""
    sizes = [size if isinstance(size, int) else -1 for size in after]
    if len(after) > 1 and before[:1] == after[:1] and _dynamic(after[1:]) <= 1:
        return e.layer("Reshape", x, target_shape=sizes[1:])
    if _dynamic(after) <= 1:
        return e.function("Reshape", x, newshape=sizes)
    if [n for n in before if n != 1] == [n for n in after if n != 1]:
        return e.function("GetItem", x, _unit_axes_key(before, after))
    # The rows are flattened, and gathered again by their numbers.
    edge = max(axis for axis, size in enumerate(sizes) if size == -1) + 1
    rows = e.function("Reshape", x, newshape=[-1, *static(after[edge:])])
    return e.function("Take", rows, _row_numbers(e, after[:edge], like), axis=0)


def _dynamic(shape: Shape) -> int:
    return sum(not isinstance(size, int) for size in shape)


def _unit_axes_key(before: Shape, after: Shape) -> list[Any]:
    """The index that drops and adds axes of size 1."""
    key: list[Any] = []
    left = list(before)
    for size in after:
        while size != 1 and left[0] == 1:
            key.append(0)
            left.pop(0)
        key.append(_ALL if left and left[0] == size else None)
        left = left[1:] if key[-1] else left
    return key + [0] * len(left)


def _line_of(e: KerasEmitter, size: Dim, axis: int, rank: int, like: Sequence[Value]) -> Tensor:
    """Any tensor of this rank that has `size` along `axis`, and 1 along the others."""
    for value in like:
        if size in value.shape:
            line = [_ALL if i == value.shape.index(size) else 0 for i in range(value.rank)]
            key = [*[None] * axis, *line, *[None] * (rank - axis - 1)]
            return e.function("GetItem", e[value], key)
    raise UnsupportedError(f"Keras cannot learn the size {size}; give --input-shape")


def _ones(e: KerasEmitter, shape: Shape, like: Sequence[Value], dtype: DType) -> Tensor | None:
    """Ones with the dynamic sizes of `shape`, and 1 for the others. None if it has none."""
    total = None
    for axis, size in enumerate(shape):
        if not isinstance(size, int):
            line = _line_of(e, size, axis, len(shape), like)
            line = e.function("OnesLike", line, dtype=str(dtype))
            total = e.function(_times(dtype), total, line) if total else line
    return total


def _times(dtype: DType) -> str:
    return "LogicalAnd" if dtype is DType.BOOL else "Multiply"


def _tiled(e: KerasEmitter, x: Tensor, before: Shape, after: Shape) -> Tensor:
    """Repeats each axis of size 1 that has a known, larger size in `after`."""
    counts = [n if m == 1 and isinstance(n, int) else 1 for m, n in zip(before, after, strict=True)]
    return e.function("Tile", x, repeats=counts) if max(counts, default=1) > 1 else x


def _row_numbers(e: KerasEmitter, shape: Shape, like: Sequence[Value]) -> Tensor:
    """0, 1, 2 ... in memory order, in a tensor of this shape."""
    ones = _ones(e, shape, like, DType.INT32)
    assert ones
    ones = _tiled(e, ones, (1,) * len(shape), shape)
    numbers = e.function("Subtract", e.function("Cumsum", ones, axis=len(shape) - 1), ones)
    for axis in range(len(shape) - 1):
        inner = list(range(axis + 1, len(shape)))
        block = e.function("Sum", ones, axis=inner, keepdims=True)
        before = e.function("Subtract", e.function("Cumsum", block, axis=axis), block)
        numbers = e.function("Add", numbers, before)
    return numbers


@table.op(ops.Broadcast)
def broadcast(op: ops.Broadcast, e: KerasEmitter, x: Value, *like: Value) -> Tensor:
    shape, dtype = e.result.shape, x.type.dtype
    growing = tuple(n if m == 1 else 1 for m, n in zip(x.shape, shape, strict=True))
    ones = _ones(e, growing, [x, *like], dtype)
    return _tiled(e, e.function(_times(dtype), ones, x) if ones else e[x], x.shape, shape)


def _time_distributed(e: KerasEmitter, y: Value) -> Tensor | None:
    """One layer between a Reshape that folds the steps into the batch, and this one."""
    if e.source_class != "TimeDistributed" or e.result.shape[2:] != y.shape[1:]:
        return None
    call, folded = e[y].call, y
    while e.is_inner(folded) and [e[folded]] != call.inputs:
        folded = folded.node.operands[0]
    if not isinstance(folded.op, ops.Reshape) or [e[folded]] != call.inputs or e[y].position:
        return None
    x = folded.node.operands[0]
    if x.shape != (*e.result.shape[:2], *folded.shape[1:]) or not call.operation.is_layer:
        return None
    # Keras 3 runs each step apart: statistics would differ, and a loop would be one in a loop.
    if {"momentum", "return_state", "layer", "activity_regularizer"} & set(call.operation.config):
        return None
    return e.redo(y, args=[e.unmasked(x)], role="", stepwise=True)
